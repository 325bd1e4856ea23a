"""What static and rotating stars share: their global numbers, and their matter and metric at any point."""

import abc
import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from ..core import AbstractResult, InputError, Status, as_float, common_shape, nan_where
from ..core.quantities import quantity, user_field
from . import units
from .cell_averages import FlowField, sources_at
from .eos.base import AbstractEOS, any_table_length
from .interpolation import CUBIC_SLAB_POINTS, in_slabs


class Geometry(NamedTuple):
    """The metric −N²dt² + A²(dr² + r²dθ²) + B²ϖ²(dφ − ω dt)² at some points, where ϖ = r sin θ."""

    meridional: Array  # A²
    azimuthal: Array  # B²
    lapse: Array
    dragging: Array

    @property
    def conformal_factor(self) -> Array:
        """φ, for which φ⁶ is the volume element A²B."""
        return (self.meridional**2 * self.azimuthal) ** (1 / 12)


MetricField = Callable[[Array, Array, Array], tuple[Array, Array, Array]]
GeometryField = Callable[[Array, Array, Array], Geometry]

OUT_OF_RANGE = (
    "The equation of state is not physical, or the star needs a density outside its range: tables are not "
    "extrapolated. The unit of density, with G = c = M☉ = 1, is 6.18e17 g/cm³."
)


class AbstractStar(AbstractResult):
    """A star in units of G = c = M☉ = 1.

    Attributes:
        mass: The gravitational (ADM) mass.
        baryon_mass: The rest mass.
        radius: The circumferential radius of the equator.
        coordinate_radius: Its radius in the coordinates, which are isotropic, or quasi-isotropic in rotation.
        moment_of_inertia: J/Ω, in the limit of slow rotation for a static star.
        central_density: Of rest mass.
        central_lapse: N at the centre.
        central_conformal_factor: φ at the centre.
        error: An estimate of the relative error of the discretization.
        eos: The equation of state.
    """

    mass: Float[Array, ""] = quantity(unit="Msun")
    baryon_mass: Float[Array, ""] = quantity(unit="Msun")
    radius: Float[Array, ""] = quantity(unit="Msun")
    coordinate_radius: Float[Array, ""] = quantity(unit="Msun")
    moment_of_inertia: Float[Array, ""] = quantity(unit="Msun^3")
    central_density: Float[Array, ""] = quantity(unit="Msun^-2")
    central_lapse: Float[Array, ""] = quantity(unit="1")
    central_conformal_factor: Float[Array, ""] = quantity(unit="1")
    error: Float[Array, ""] = quantity(unit="1")
    status: Int[Array, ""]
    eos: AbstractEOS = user_field()

    rotates: ClassVar[bool] = False

    @property
    @abc.abstractmethod
    def central_log_enthalpy(self) -> Float[Array, ""]:
        """H = ln[(e + P)/ρ] at the centre."""

    @abc.abstractmethod
    def flow_field(self) -> FlowField:
        """The enthalpy, the volume element and the motion as a function of x, y and z."""

    @abc.abstractmethod
    def metric_field(self) -> MetricField:
        """`metric` as a plain function of arrays."""

    def geometry_field(self) -> GeometryField:
        """The whole metric as a function of x, y and z. This one is for a star that is conformally flat."""
        metric = self.metric_field()

        def at(*point: Array) -> Geometry:
            phi, lapse, dragging = metric(*point)
            return Geometry(phi**4, phi**4, lapse, dragging)

        return at

    @property
    def radius_km(self) -> Float[Array, ""]:
        """`radius` in km."""
        return self.radius / units.KM

    @property
    def message(self) -> str:
        """The first failure in words, or "ok". Needs concrete values."""
        limited = jnp.any(self.status == Status.INVALID_INPUT.value) and not self.eos.batch_shape
        return super().message + (self.eos.limitation() if limited else "")

    def density(self, x: ArrayLike, y: ArrayLike, z: ArrayLike) -> Float[Array, "..."]:
        """The rest-mass density.

        Args:
            x, y, z: Coordinates, which broadcast.
        """
        return _density(self, *self._checked(x=x, y=y, z=z))

    def sources(self, x: ArrayLike, y: ArrayLike, z: ArrayLike) -> tuple[Array, Array, Any]:
        """The matter that `CFC` takes, as a normal observer sees it.

        Args:
            x, y, z: Coordinates, which broadcast.

        Returns:
            φ⁶ times the energy density E, the stress S, and the three Sᵢ of momentum or None if at rest.
        """
        return star_sources(self, None, *self._checked(x=x, y=y, z=z))

    def metric(self, x: ArrayLike, y: ArrayLike, z: ArrayLike) -> tuple[Array, Array, Array]:
        """The conformal factor, the lapse and the rate ω of frame dragging. The shift is −ω(−y, x, 0).

        A rotating star is not quite conformally flat. Its φ⁶ is the volume element, and `initial_data` has
        the whole metric.

        Args:
            x, y, z: Coordinates, which broadcast.
        """
        return _metric(self, *self._checked(x=x, y=y, z=z))

    def _checked(self, **coordinates: ArrayLike) -> list[Array]:
        if self.status.ndim:
            raise InputError("This takes one star, not a batch: use jax.vmap, or pick one with jax.tree.map.")
        arrays = {name: as_float(name, value) for name, value in coordinates.items()}
        common_shape(arrays)
        return list(arrays.values())


@any_table_length
@jax.jit
def star_sources(
    star: AbstractStar, cell: Array | None, x: Array, y: Array, z: Array
) -> tuple[Array, Array, Any]:
    """`star.sources`, averaged over the distance `cell` unless that is None or zero."""
    at = functools.partial(sources_at, star.eos.barotrope(), star.flow_field(), cell)
    energy, stress, turning = nan_where(~star.ok, in_slabs(at, x, y, z))
    return energy, stress, (-y * turning, x * turning, 0 * turning) if star.rotates else None


@any_table_length
@jax.jit
def _density(star: AbstractStar, x: Array, y: Array, z: Array) -> Array:
    state, flow = star.eos.barotrope().state, star.flow_field()
    return nan_where(~star.ok, in_slabs(lambda *point: state(flow(*point).log_enthalpy).density, x, y, z))


@any_table_length
@jax.jit
def _metric(star: AbstractStar, x: Array, y: Array, z: Array) -> tuple[Array, Array, Array]:
    return in_slabs(star.metric_field(), x, y, z, CUBIC_SLAB_POINTS)

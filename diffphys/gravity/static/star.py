"""A spherical star: its global numbers, and its matter and metric at any point."""

from typing import TYPE_CHECKING, Annotated, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from ... import quadrature
from ...core import Status, nan_where, placeholder, quantity
from ...core.plots import axes, checked_axes
from .. import interpolation, units
from ..abstract_star import OUT_OF_RANGE, AbstractStar, MetricField
from ..cell_averages import Flow, FlowField
from ..eos.base import any_table_length, is_causal
from . import structure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Fields are tabulated uniformly in 1 − √(1 − r/R), which resolves a crust, before they go onto a large grid.
_TABLE_RADII = 1 - np.linspace(1, 0, 1025) ** 2


class Profile(NamedTuple):
    """A static star at some isotropic radii, in units of G = c = M☉ = 1. All fields have the shape of those.

    Attributes:
        density: Of rest mass.
        energy_density: e, which includes the rest mass.
        pressure: P.
        mass: The gravitational mass within each radius.
        conformal_factor: φ.
        lapse: N.
        areal_radius: The circumferential radius.
    """

    density: Annotated[Float[Array, "..."], quantity(axes="*point", unit="Msun^-2")]
    energy_density: Annotated[Float[Array, "..."], quantity(axes="*point", unit="Msun^-2")]
    pressure: Annotated[Float[Array, "..."], quantity(axes="*point", unit="Msun^-2")]
    mass: Annotated[Float[Array, "..."], quantity(axes="*point", unit="Msun")]
    conformal_factor: Annotated[Float[Array, "..."], quantity(axes="*point", unit="1")]
    lapse: Annotated[Float[Array, "..."], quantity(axes="*point", unit="1")]
    areal_radius: Annotated[Float[Array, "..."], quantity(axes="*point", unit="Msun")]


class Interior(NamedTuple):
    """The solution as the solver holds it: Hc, and three fields of `structure.Shell` on its mesh."""

    central: Annotated[Float[Array, ""], quantity(unit="1")]
    spread: Annotated[Float[Array, " nodes"], quantity(axes="node", unit="Msun^2")]
    mass: Annotated[Float[Array, " nodes"], quantity(axes="node", unit="Msun^-2")]
    stretch: Annotated[Float[Array, " nodes"], quantity(axes="node", unit="1")]


class Star(AbstractStar):
    """A static star in units of G = c = M☉ = 1, or a batch of them.

    Its `error` comes from Tolman's integral for the mass.

    Attributes:
        love_number: The tidal Love number k₂.
        tidal_deformability: Λ = (2/3) k₂ (R/M)⁵.
        interior: The solution on the solver's mesh, from which `profile` interpolates.
    """

    love_number: Float[Array, ""] = quantity(unit="1")
    tidal_deformability: Float[Array, ""] = quantity(unit="1")
    interior: Interior = quantity()

    advice: ClassVar = {
        Status.INVALID_INPUT: OUT_OF_RANGE,
        Status.NOT_CONVERGED: "The search for the central density did not converge.",
        Status.UNSTABLE: "There is no such stable star: see heaviest_star and mass_radius_curve.",
        Status.UNRESOLVED: (
            "The star is not resolved: raise steps, and check that its density is in units of 6.18e17 g/cm³. "
            "Very soft matter, with gamma near 6/5 or below, may have no surface. Your own equation of state "
            "must list each kink in its joints."
        ),
    }

    @property
    def central_log_enthalpy(self) -> Float[Array, ""]:
        """H = ln[(e + P)/ρ] at the centre."""
        return self.interior.central

    @property
    def compactness(self) -> Float[Array, ""]:
        """M/R."""
        return self.mass / self.radius

    @property
    def causal(self) -> Bool[Array, ""]:
        """Whether sound is no faster than light anywhere in the star. False for one that failed."""
        return is_causal(self.eos, self.interior.central) & self.ok

    def profile(self, r: ArrayLike) -> Profile:
        """The matter and the metric, inside or outside the star.

        Args:
            r: Isotropic radii, of any shape.
        """
        return _profile(self, *self._checked(r=r))

    def flow_field(self) -> FlowField:
        """The enthalpy and the volume element as a function of isotropic x, y and z."""
        metric, surface_lapse = self.metric_field(), _vacuum(self, self.coordinate_radius)[1]

        def at(*point: Array) -> Flow:
            phi, lapse, zero = metric(*point)
            return Flow(jnp.log(surface_lapse / lapse), phi**6, zero, zero)

        return at

    def metric_field(self) -> MetricField:
        """`metric` as a plain function of arrays."""
        surface = self.coordinate_radius
        table = _profile(self, _TABLE_RADII * surface)

        def at(x: Array, y: Array, z: Array) -> tuple[Array, Array, Array]:
            r = quadrature.root(x**2 + y**2 + z**2)
            inside, place = ~(r >= surface), 1 - quadrature.root(1 - r / surface)
            outer_phi, outer_lapse = _vacuum(self, jnp.where(inside, surface, r))
            phi = jnp.where(inside, interpolation.cubic(table.conformal_factor, place, inside), outer_phi)
            lapse = jnp.where(inside, interpolation.cubic(table.lapse, place, inside), outer_lapse)
            return phi, lapse, 0 * phi

        return at

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The profiles of one star, or mass against radius along the last axis of a batch.

        Args:
            ax: Where to draw. The default is a new figure.
        """
        if self.status.ndim:
            ax, shape = axes(ax), (-1, self.status.shape[-1])
            ax.plot(self.radius_km.reshape(shape).T, self.mass.reshape(shape).T, marker=".", markersize=4)
            ax.set(xlabel="radius (km)", ylabel=r"mass ($M_\odot$)")
            return ax
        ax, r = checked_axes(self, ax), np.linspace(0, 1.5, 301) * float(self.coordinate_radius)
        density, _, pressure, _, phi, lapse, _ = map(np.asarray, self.profile(r))
        curves = np.column_stack([phi, lapse, density / density[0], pressure / pressure[0]])
        labels = ["conformal factor", "lapse", "density / central", "pressure / central"]
        ax.plot(r / units.KM, curves, label=labels)
        ax.set(xlabel="isotropic radius (km)", xlim=(0, r[-1] / units.KM))
        ax.legend()
        return ax

    def _acausal_count(self) -> str:
        try:
            count = np.sum(~np.asarray(self.causal))
        except ValueError:  # a user's matter need not work as a batch outside `vmap`
            return ""
        return f", {count} acausal" if count else ", all causal"

    def __repr__(self) -> str:
        if text := placeholder(self, shows_batches=True):
            return text
        if self.status.ndim:
            title, mass, radius = f"Star{list(self.status.shape)}", self.mass, self.radius_km
            if not mass.size:
                return title
            return (
                f"{title}\n  mass {mass.min():.6g} to {mass.max():.6g} M☉, radius {radius.min():.6g} to "
                f"{radius.max():.6g} km\n  error at most {np.max(self.error):.0e}{self._acausal_count()}"
            )
        density = float(self.central_density)
        return (
            f"Star of {self.eos!r}\n"
            f"  mass {float(self.mass):.8g} M☉, baryon mass {float(self.baryon_mass):.8g} M☉\n"
            f"  radius {float(self.radius) / units.KM:.8g} km = {float(self.radius):.8g}\n"
            f"  tidal deformability {float(self.tidal_deformability):.7g}, "
            f"moment of inertia {float(self.moment_of_inertia):.7g}\n"
            f"  central density {density:.7g} = {density / units.G_PER_CM3:.4g} g/cm³\n"
            f"  central lapse {float(self.central_lapse):.8g}, "
            f"conformal factor {float(self.central_conformal_factor):.8g}\n"
            f"  error {float(self.error):.0e}, "
            + ("causal" if self.causal else "acausal: sound is faster than light in its core")
        )


def _vacuum(star: Star, r: Array) -> tuple[Array, Array]:
    """Schwarzschild's conformal factor and lapse."""
    half = star.mass / (2 * r)
    return 1 + half, (1 - half) / (1 + half)


def _on_nodes(star: Star) -> tuple[Array, Array, Array]:
    """The square of the isotropic radius over the surface's; H, φ and m/r̄³ there; and their slopes in it."""
    central, spread, mass, stretch = star.interior
    h, depth = structure.split(central, structure.mesh(spread.size - 1))
    _, e, p = (4 * np.pi * x for x in star.eos.barotrope().state(h))
    r_sq, phi = spread * depth, star.central_conformal_factor * jnp.exp(-stretch / 2)
    nodes, root = r_sq / (phi**2 * star.coordinate_radius) ** 2, jnp.sqrt(1 - 2 * mass * r_sq)
    rates = jnp.stack([-(mass + p) / root**2, -phi * mass / (root * (1 + root)), (e - 3 * mass) / r_sq])
    return nodes, jnp.stack([h, phi, mass]), rates * (r_sq * root / (2 * nodes))


@any_table_length
@jax.jit
def _profile(star: Star, r: Array) -> Profile:
    surface = star.coordinate_radius
    inside = jnp.abs(r) < surface
    nodes, values, slopes = _on_nodes(star)
    wanted = jnp.where(inside, (r / surface) ** 2, 0)
    within = jnp.where(wanted < nodes[0], nodes[0], wanted)  # H and φ are linear from there to the centre
    interval = interpolation.interval(nodes[1:-1], within)
    h, phi, mean = interpolation.hermite(interval, nodes, values, slopes, within)
    h, phi = h + slopes[0, 0] * (wanted - within), phi + slopes[1, 0] * (wanted - within)
    outer_phi, lapse = _vacuum(star, jnp.where(inside, surface, jnp.abs(r)))
    h, phi = jnp.where(inside, h, 0), jnp.where(inside, phi, outer_phi)
    areal = jnp.abs(r) * phi**2
    mass = jnp.where(inside, mean * areal**3, star.mass)
    profile = Profile(*star.eos.barotrope().state(h), mass, phi, lapse * jnp.exp(-h), areal)
    return nan_where(~star.ok | jnp.isnan(r), profile)

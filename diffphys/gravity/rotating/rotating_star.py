"""A rotating star: its global numbers, and its matter and metric at any point."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ...core import Status, placeholder, quantity
from ...core.arrays import in_numpy, stacked, without_compiling, xp
from ...core.plots import axes, checked_axes
from ...core.quantities import Labels
from .. import units
from ..abstract_star import OUT_OF_RANGE, AbstractStar, GeometryField, MetricField
from ..cell_averages import FlowField
from ..eos.base import is_causal
from . import exterior
from .spacetime import Spacetime

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class RotatingStar(AbstractStar):
    """A star that turns about z, or a batch of them, in units of G = c = M☉ = 1.

    Its `error` covers the masses, radii, rates, angular momentum and quadrupole, in the star's own theory.

    Attributes:
        axis_ratio: The polar over the equatorial coordinate radius.
        omega: The angular velocity on the axis.
        equatorial_omega: That of the equator.
        kepler_omega: That of an orbit at the equator. Mass is shed when `equatorial_omega` reaches it.
        angular_momentum: J.
        t_over_w: The kinetic energy of rotation over the gravitational binding energy.
        residual: The relative change of the fields in the last iteration.
        iterations: Their number, over all trials of a search.
        spacetime: The solution on the solver's grid.
    """

    axis_ratio: Float[Array, ""] = quantity(unit="1")
    omega: Float[Array, ""] = quantity(unit="Msun^-1")
    equatorial_omega: Float[Array, ""] = quantity(unit="Msun^-1")
    kepler_omega: Float[Array, ""] = quantity(unit="Msun^-1")
    angular_momentum: Float[Array, ""] = quantity(unit="Msun^2")
    t_over_w: Float[Array, ""] = quantity(unit="1")
    residual: Float[Array, ""] = quantity(unit="1")
    iterations: Int[Array, ""]
    spacetime: Spacetime = quantity()

    rotates: ClassVar = True
    advice: ClassVar = {
        Status.INVALID_INPUT: OUT_OF_RANGE
        + " The axis ratio must be above 0 and at most 1, the spin not negative, and j_law positive.",
        Status.NOT_CONVERGED: (
            "The iteration did not converge. There may be no equilibrium so flat or so fast at this central "
            "density, and under the j-law none that sheds mass: spin the star more slowly, or raise "
            "max_iterations."
        ),
        Status.UNSTABLE: (
            "The star is past mass shedding: its equator would turn faster than an orbit. Raise axis_ratio, "
            "lower the spin, or raise the central density; mass_shedding=True gives the limit. If a mass was "
            "given, it may also be one that no such star has: see heaviest_rotating_star."
        ),
        Status.UNRESOLVED: (
            "The star is not resolved: raise modes if it is very flat or near mass shedding, and otherwise "
            "cells. Next to the largest rate or mass, give mass_shedding=True, the axis ratio or the density "
            "instead. A table needs a crust, or a surface at zero pressure."
        ),
    }

    @property
    def theory(self) -> str:
        """That of the solver: "general" or "conformally_flat"."""
        return self.spacetime.theory

    @property
    def central_log_enthalpy(self) -> Float[Array, ""]:
        """H = ln[(e + P)/ρ] at the centre."""
        return self.spacetime.scales.surface - jnp.log(self.central_lapse)

    @property
    def frequency_hz(self) -> Float[Array, ""]:
        """Turns a second on the axis."""
        return self.omega / (2 * np.pi * units.HZ)

    @property
    def dimensionless_spin(self) -> Float[Array, ""]:
        """J/M²."""
        return self.angular_momentum / self.mass**2

    @property
    def quadrupole(self) -> Float[Array, ""]:
        """The mass quadrupole Q of Geroch and Hansen, negative if oblate. NaN if conformally flat."""
        return self._outside(exterior.quadrupole)

    @property
    def reduced_quadrupole(self) -> Float[Array, ""]:
        """−QM/J², which is 1 for a black hole. At rest it is not defined."""
        return -self.quadrupole * self.mass / jnp.where(self.omega == 0, np.nan, self.angular_momentum**2)

    @property
    def isco_radius(self) -> Float[Array, ""]:
        """The circumferential radius of the innermost stable circular orbit, or `radius` if all are."""
        return self._orbit(1)[0]

    @property
    def isco_omega(self) -> Float[Array, ""]:
        """The angular velocity of that orbit."""
        return self._orbit(1)[1]

    @property
    def retrograde_isco_radius(self) -> Float[Array, ""]:
        """`isco_radius` for orbits against the star's rotation."""
        return self._orbit(-1)[0]

    @property
    def retrograde_isco_omega(self) -> Float[Array, ""]:
        """The angular velocity of that orbit, which is negative."""
        return self._orbit(-1)[1]

    @property
    def polar_redshift(self) -> Float[Array, ""]:
        """Of light from the pole."""
        return without_compiling(lambda surface: xp.expm1(-surface))(self.spacetime.scales.surface)

    @property
    def forward_redshift(self) -> Float[Array, ""]:
        """Of light that leaves the equator in the direction of its motion."""
        return self._outside(exterior.equatorial_redshift, sense=1)

    @property
    def backward_redshift(self) -> Float[Array, ""]:
        """Of light that leaves the equator against its motion."""
        return self._outside(exterior.equatorial_redshift, sense=-1)

    @property
    def causal(self) -> Bool[Array, ""]:
        """Whether sound is no faster than light anywhere in the star. False for one that failed."""
        deepest = self._outside(lambda star: star.spacetime.inner_fluid(np.zeros(1))[1].log_enthalpy.max())
        return is_causal(self.eos, deepest) & self.ok

    @property
    def flatness_error(self) -> Float[Array, ""]:
        """For a conformally flat star, an estimate of its relative difference from general relativity.

        It is (1 − Nc)²(T/|W| + 0.015)/4, an envelope of the differences in radius, rate and spin that were
        measured for uniform rotation. The mass is about ten times closer. It is zero in general relativity.
        """
        return (1 - self.central_lapse) ** 2 * (self.t_over_w + 0.015) * (0.25 * (self.theory != "general"))

    def _outside(self, function: Callable[..., Any], **settings: Any) -> Any:
        star = exterior.Exterior(
            self.spacetime,
            self.mass,
            self.radius,
            self.coordinate_radius,
            self.omega,
            self.equatorial_omega,
            self.kepler_omega,
        )
        return _for_each(star, compute=functools.partial(function, **settings))

    def _orbit(self, sense: int) -> tuple[Array, Array]:
        return self._outside(exterior.innermost_orbit, sense=sense)

    def flow_field(self) -> FlowField:
        """The enthalpy, the volume element and the motion as a function of x, y and z."""
        return self.spacetime.flow_field(self.omega, self.coordinate_radius)

    def geometry_field(self) -> GeometryField:
        """The metric as a function of x, y and z."""
        return self.spacetime.geometry_field(self.omega, self.coordinate_radius)

    def metric_field(self) -> MetricField:
        """`metric` as a plain function of arrays."""
        geometry = self.geometry_field()

        def at(*point: Array) -> tuple[Array, Array, Array]:
            found = geometry(*point)
            return found.conformal_factor, found.lapse, found.dragging

        return at

    def saved_labels(self) -> Labels:
        """What other programs could not work out from a file."""
        if self.status.ndim:
            return {}
        return {
            "quadrupole": ("", self.quadrupole, "Msun^3"),
            "isco_radius": ("", self.isco_radius, "Msun"),
            "polar_redshift": ("", self.polar_redshift, "1"),
        }

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The density in a plane through the axis, or mass against radius along the last axis of a batch.

        Args:
            ax: Where to draw. The default is a new figure.
        """
        if self.status.ndim:
            ax, shape = axes(ax), (-1, self.status.shape[-1])
            ax.plot(self.radius_km.reshape(shape).T, self.mass.reshape(shape).T, marker=".", markersize=4)
            ax.set(xlabel="equatorial radius (km)", ylabel=r"mass ($M_\odot$)")
            return ax
        ax, x = checked_axes(self, ax), np.linspace(-1.05, 1.05, 401) * float(self.coordinate_radius)
        z = x[np.abs(x) <= x[-1] * min(1, float(self.axis_ratio) + 0.3)]
        density = np.ma.masked_equal(np.asarray(self.density(x, 0.0, z[:, None])) / units.G_PER_CM3, 0)
        mesh = ax.pcolormesh(x / units.KM, z / units.KM, density, vmin=0, rasterized=True)
        ax.figure.colorbar(mesh, ax=ax, label="rest-mass density (g/cm³)")
        ax.set(xlabel="x (km)", ylabel="z (km)", aspect="equal")
        return ax

    def __repr__(self) -> str:
        if text := placeholder(self, shows_batches=True):
            return text
        if self.status.ndim:
            return self._batch_summary()
        shear, omega, flat = self.spacetime.shear, float(self.omega), self.theory != "general"
        law = "uniformly" if shear is None else f"by the j-law with A = {float(shear) ** -0.5:.6g} r_e"
        isco = float(self.isco_radius)
        orbits = (
            f"from {isco / units.KM:.6g} km"
            if isco > 1.000001 * float(self.radius)
            else "down to the surface"
        )
        return (
            f"Star of {self.eos!r}, rotating {law}\n"
            f"  mass {float(self.mass):.6g} M☉, baryon mass {float(self.baryon_mass):.6g} M☉\n"
            f"  equatorial radius {float(self.radius) / units.KM:.6g} km = {float(self.radius):.6g}, "
            f"axis ratio {float(self.axis_ratio):.6g}\n"
            f"  omega {omega:.6g} = {omega / (2 * np.pi * units.HZ):.6g} Hz; the equator turns at "
            f"{float(self.equatorial_omega) / float(self.kepler_omega):.1%} of its orbital rate\n"
            f"  angular momentum {float(self.angular_momentum):.6g}, T/|W| {float(self.t_over_w):.5f}"
            + ("" if flat else f", quadrupole {float(self.quadrupole):.6g}")
            + f"\n  polar redshift {float(self.polar_redshift):.6g}; orbits are stable {orbits}\n"
            f"  central density {float(self.central_density):.6g}, lapse {float(self.central_lapse):.6g}\n"
            f"  error {float(self.error):.0e}"
            + (f" of the grid, about {float(self.flatness_error):.0e} of conformal flatness" if flat else "")
            + (", causal" if self.causal else ", acausal: sound is faster than light in its core")
            + f"\n  residual {float(self.residual):.0e} after {int(self.iterations)} iterations"
        )

    def _batch_summary(self) -> str:
        title = f"RotatingStar{list(self.status.shape)}"
        if not self.status.size:
            return title
        columns = (
            self.mass,
            np.asarray(self.radius) / units.KM,
            np.asarray(self.omega) / (2 * np.pi * units.HZ),
        )
        mass, radius, rate = (f"{np.min(x):.6g} to {np.max(x):.6g}" for x in map(np.asarray, columns))
        acausal = np.sum(~np.asarray(self.causal))
        return (
            f"{title}\n  mass {mass} M☉, equatorial radius {radius} km\n  frequency {rate} Hz\n"
            f"  error at most {np.asarray(self.error).max():.0e}, "
            + (f"{acausal} acausal" if acausal else "all causal")
        )


@without_compiling
def _for_each(star: exterior.Exterior, compute: Callable[[exterior.Exterior], Any]) -> Any:
    """A function of one star, over any batch."""
    if not star.mass.ndim:
        return compute(star)
    inner = functools.partial(_for_each, compute=compute)
    if not in_numpy():
        return jax.vmap(inner)(star)
    return stacked([inner(jax.tree.map(lambda leaf, i=i: leaf[i], star)) for i in range(len(star.mass))])

r"""A whole nucleus, by the optical Glauber model: dipoles that evolve alone at each impact parameter.

A dilute edge that evolved alone would grow too fast. Beyond the impact parameter $b_e$ at which the opacity
$A T_A \sigma_0/2$ falls to 1, an observable O is therefore that factor times the proton's:

$$O_A = \int_{b < b_e} d^2b\, O(b) + O_p\, \frac{\sigma_0}{2} \int_{b > b_e} d^2b\, A\, T_A(b)$$
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from ...core import (
    AbstractResult,
    InputError,
    Status,
    as_float,
    bracketed_root,
    placeholder,
    quantity,
    require_count,
    require_single,
)
from ...core.arguments import positive
from ...core.arrays import jit, without_compiling, xp
from ...core.plots import checked_axes
from ..dipole import Dipole
from ..dis import StructureFunctions, structure_functions
from ..initial import MILLIBARN, Nucleus
from ..kernels.base import AbstractKernel
from ..quadrature import gauss_nodes
from ..solver import Solver
from ..thickness import SKIN, nuclear_radius, woods_saxon_thickness

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class NuclearDipole(AbstractResult):
    """The evolved dipoles of a nucleus, and the weights that integrate over its impact parameter.

    Attributes:
        dipoles: A batch. The first is the proton's, and the others are at `impact_parameters`.
        impact_parameters: In 1/GeV.
        areas: The weight of each of the `dipoles` in mb. The proton's stands for the dilute edge.
        mass_number: A.
        sigma0_half: The proton's transverse area σ0/2 in mb.
    """

    dipoles: Dipole = quantity(axes="member")
    impact_parameters: Float[Array, " members-1"] = quantity(axes="b", unit="GeV^-1")
    areas: Float[Array, " members"] = quantity(axes="member", unit="mb")
    mass_number: Float[Array, ""] = quantity(unit="1")
    sigma0_half: Float[Array, ""] = quantity(unit="mb")
    status: Int[Array, ""]

    def structure_functions(self, x: ArrayLike, q_sq: ArrayLike, **options: Any) -> StructureFunctions:
        """F2 and FL of the whole nucleus.

        Args:
            x: Bjorken x, for one nucleon.
            q_sq: The photon's virtuality Q² in GeV².
            **options: Those of `bk.structure_functions`, such as `charm_mass` and `flavour`.
        """
        return StructureFunctions(
            *map(self.integral, structure_functions(self.dipoles, x, q_sq, 1, **options))
        )

    def modification(self, x: ArrayLike, q_sq: ArrayLike, **options: Any) -> StructureFunctions:
        """The ratios of F2 and of FL to A times the proton's.

        Args:
            x: Bjorken x, for one nucleon.
            q_sq: The photon's virtuality Q² in GeV².
            **options: Those of `bk.structure_functions`.
        """
        return StructureFunctions(*map(self.ratio, structure_functions(self.dipoles, x, q_sq, 1, **options)))

    def integral(self, values: ArrayLike) -> Float[Array, "..."]:
        """∫ d²b of an observable, with the area in mb.

        Args:
            values: The observable of `dipoles`, for unit area. Its first axis runs over them.
        """
        return _integral(self.areas, self._of_members(values))

    def ratio(self, values: ArrayLike) -> Float[Array, "..."]:
        """The modification ratio of an observable: its `integral`, divided by A σ0/2 times the proton's.

        Args:
            values: The observable of `dipoles`. Its first axis runs over them.
        """
        return _ratio(self.areas, self._of_members(values), self.mass_number, self.sigma0_half)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw Qs² against the impact parameter, beside the proton's.

        Args:
            ax: The axes, by default those of a new figure.
        """
        ax = checked_axes(self, ax, (7, 4.5))
        rapidities = np.unique(np.linspace(0, self.dipoles.y_max, 3))
        for i, (y, scales) in enumerate(
            zip(rapidities, np.asarray(self.dipoles.qs_sq(rapidities)).T, strict=True)
        ):
            ax.semilogy(self.impact_parameters, scales[1:], "o-", color=f"C{i}", label=f"Y = {y:.3g}")
            ax.axhline(scales[0], color=f"C{i}", linestyle=":", linewidth=1)
        ax.set(xlabel="b [1/GeV]", ylabel="Qs² [GeV²]")
        ax.legend(title="dotted: the proton")
        return ax

    @property
    def advice(self) -> dict[Status, str]:  # pyright: ignore[reportIncompatibleVariableOverride]
        (text,) = self.dipoles.advice.values()
        return dict.fromkeys(Status, text)

    def __repr__(self) -> str:
        if text := placeholder(self):
            return text
        b, edge = np.asarray(self.impact_parameters), np.asarray(self.areas)[0]
        share = edge / (float(self.mass_number) * float(self.sigma0_half))
        return (
            f"NuclearDipole for A = {self.mass_number:g}, to Y = {self.dipoles.y_max:g}\n"
            f"  evolved at {b.size} impact parameters up to {b[-1]:.4g} /GeV; "
            f"{100 * share:.3g} % of the nucleons are in the dilute edge"
        )

    def _of_members(self, values: ArrayLike) -> Array:
        values = as_float("values", values)
        if values.shape[: self.areas.ndim] != self.areas.shape:
            raise InputError(
                f"values must be computed from .dipoles, and so start with the shape {self.areas.shape}, "
                f"not {values.shape}."
            )
        return values


def evolve_nucleus(
    kernel: AbstractKernel,
    proton_initial: Callable[[Any], Any],
    mass_number: ArrayLike,
    sigma0_half: ArrayLike,
    y_max: float = 10.0,
    *,
    x0: ArrayLike | None = None,
    solver: Solver | None = None,
    edge_opacity: ArrayLike = 1.0,
    points: int = 8,
) -> NuclearDipole:
    """Evolve a `Nucleus` at the impact parameters that an integral over it needs, and the proton with it.

    Args:
        kernel: The proton's kernel.
        proton_initial: The proton's initial condition.
        mass_number: A.
        sigma0_half: The proton's transverse area σ0/2 in mb.
        y_max: The last rapidity, a Python number.
        x0: The Bjorken x at Y = 0, as for `Solver`.
        solver: By default `Solver()`.
        edge_opacity: Where A T_A σ0/2 is below this, the nucleus is that factor times the evolved proton.
        points: The number of impact parameters, for Gauss's rule.
    """
    solver = Solver() if solver is None else solver
    if not isinstance(solver, Solver):
        raise InputError(f"solver must be a bk.Solver, not {solver!r}.")
    mass_number, area = positive("mass_number", mass_number), positive("sigma0_half", sigma0_half)
    edge_opacity = positive("edge_opacity", edge_opacity)
    require_single("Each of mass_number, sigma0_half and edge_opacity", (mass_number, area, edge_opacity))
    b, sizes, areas = _members(mass_number, area, edge_opacity, require_count("points", points, 2, 31))
    Nucleus(proton_initial, mass_number, b, sizes)  # names bad input, which `vmap` would hide
    dipoles = jax.vmap(
        lambda *each: solver(kernel, Nucleus(proton_initial, mass_number, *each), y_max, x0=x0)
    )(b, sizes)
    result = NuclearDipole(
        dipoles=dipoles,
        impact_parameters=b[1:],
        areas=areas,
        mass_number=mass_number,
        sigma0_half=area,
        status=jnp.max(dipoles.status),
    )
    return result.check() if solver.throw else result


@jax.jit(static_argnames="points")
def _members(mass_number: Array, area: Array, edge_opacity: Array, points: int) -> tuple[Array, Array, Array]:
    """The impact parameter, the σ0/2 and the weight of each member. The first has the opacity 1."""

    def opacity(b: Array) -> Array:
        return mass_number * area * MILLIBARN * woods_saxon_thickness(mass_number, b)

    central = opacity(jnp.zeros(()))
    level = jnp.minimum(edge_opacity, (1 - 1e-6) * central)  # a light nucleus may be dilute throughout
    edge = bracketed_root(lambda b: jnp.log(opacity(b) / level), 0.0, nuclear_radius(mass_number) + 30 * SKIN)
    t, dt = gauss_nodes(points)
    b, rings = edge * t, 2 * np.pi * edge**2 * t * dt / MILLIBARN
    # The edge takes the remaining nucleons, so that the sum is exact for a transparent nucleus.
    remainder = mass_number * area - rings @ opacity(b)
    return (
        jnp.hstack([0, b]),
        jnp.hstack([area / central, jnp.full(points, area)]),
        jnp.hstack([remainder, rings]),
    )


@without_compiling
@jit
def _integral(areas: Array, values: Array) -> Array:
    return xp.sum(_in_front_of(areas, values.ndim) * values, axis=areas.ndim - 1)


@without_compiling
@jit
def _ratio(areas: Array, values: Array, mass_number: Array, sigma0_half: Array) -> Array:
    proton = xp.take(values, 0, axis=areas.ndim - 1)
    return _integral(areas, values) / (_in_front_of(mass_number * sigma0_half, proton.ndim) * proton)


def _in_front_of(array: Array, ndim: int) -> Array:
    return xp.reshape(array, array.shape + (1,) * (ndim - array.ndim))

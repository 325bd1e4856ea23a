"""The solver for rotating stars, and the checks of its arguments."""

from collections.abc import Callable
from typing import Any, Literal

import equinox as eqx
import numpy as np
from jaxtyping import ArrayLike

from ...core import InputError, SolverError, Status
from ...core.arguments import (
    bounded,
    is_traced,
    require_between,
    require_choice,
    require_count,
    require_single,
    require_switch,
)
from ...core.arrays import without_compiling
from .. import units
from ..eos.base import AbstractEOS, require_eos
from .problem import CENTRES, SPINS, Problem, Settings, solve
from .rotating_star import RotatingStar
from .spin_up import MASSES
from .theories import THEORIES

SPIN_NAMES = *SPINS[:2], "frequency_hz", *SPINS[2:]
_CELLS, _MODES = 72, 24


class Rotating(eqx.Module):
    """Stationary, axisymmetric stars in general relativity.

    The default grid has 72 cells and 24 modes. Unless either is given, a star of concrete values that this
    does not resolve is solved again with twice as many of each.

    Args:
        cells: Radial cells within the equatorial radius. Errors fall as the fourth power of their width, or
            as the second if the density jumps.
        modes: Even harmonics of the polar angle. There are three angles for every two.
        theory: "general" for Einstein's equations, or "conformally_flat" for that approximation to them.
        rtol: On the change of the fields in one iteration.
        max_iterations: For each attempt at a star.
        max_error: A star whose estimated error is larger fails as unresolved.
        throw: Whether a failure with concrete values raises `SolverError`.
    """

    cells: int = eqx.field(static=True)
    modes: int = eqx.field(static=True)
    rtol: float = eqx.field(static=True)
    max_iterations: int = eqx.field(static=True)
    max_error: float = eqx.field(static=True)
    throw: bool = eqx.field(static=True)
    theory: str = eqx.field(static=True, default="conformally_flat")  # which files that name none hold
    refines: bool = eqx.field(static=True, default=False)

    def __init__(
        self,
        cells: int | None = None,
        modes: int | None = None,
        *,
        theory: Literal["general", "conformally_flat"] = "general",
        rtol: float = 1e-11,
        max_iterations: int = 120,
        max_error: float = 1e-3,
        throw: bool = True,
    ) -> None:
        self.cells = _CELLS if cells is None else require_count("cells", cells, 16, 8192)
        self.modes = _MODES if modes is None else require_count("modes", modes, 4, 64)
        self.refines = cells is None and modes is None
        require_choice("theory", theory, THEORIES)
        self.rtol = require_between("rtol", rtol, 0, 1)
        self.max_error = require_between("max_error", max_error, 0, 1)
        self.max_iterations = require_count("max_iterations", max_iterations, 1)
        self.throw, self.theory = bool(throw), theory

    def __call__(
        self,
        eos: AbstractEOS,
        central_density: ArrayLike | None = None,
        axis_ratio: ArrayLike | None = None,
        j_law: ArrayLike | None = None,
        *,
        omega: ArrayLike | None = None,
        frequency_hz: ArrayLike | None = None,
        angular_momentum: ArrayLike | None = None,
        mass_shedding: bool = False,
        mass: ArrayLike | None = None,
        baryon_mass: ArrayLike | None = None,
        central_log_enthalpy: ArrayLike | None = None,
    ) -> RotatingStar:
        """The star that has two of a centre, a mass and a spin. Units are G = c = M☉ = 1.

        Of the two stars that may share a mass and a spin, it is the one whose mass rises with its density.

        Args:
            eos: The equation of state.
            central_density: The centre, by its density of rest mass in units of 6.18e17 g/cm³.
            axis_ratio: The spin, by the polar over the equatorial coordinate radius.
            j_law: A/r_e in the law u^t u_φ = A²(Ωc − Ω), with r_e the equatorial coordinate radius. None is
                uniform rotation.
            omega: The spin, by the central angular velocity Ωc.
            frequency_hz: The same as turns a second.
            angular_momentum: The spin, by J.
            mass_shedding: The spin at which the equator turns as fast as an orbit.
            mass: The gravitational mass.
            baryon_mass: The rest mass.
            central_log_enthalpy: The centre, by H = ln[(e + P)/ρ].
        """
        centres = {"central_density": central_density, "central_log_enthalpy": central_log_enthalpy}
        spins = {"axis_ratio": axis_ratio, "omega": omega, "frequency_hz": frequency_hz}
        spins |= {"angular_momentum": angular_momentum, "mass_shedding": mass_shedding}
        problem = posed(eos, centres | spins | {"mass": mass, "baryon_mass": baryon_mass, "j_law": j_law})
        star, found = solve(problem, self.settings)
        star = refined(self, star, lambda settings: solve(problem, settings)[0])
        if not self.throw or is_traced(star):
            return star
        if found.peak is not None and int(found.equilibrium.status) == Status.UNSTABLE:
            ((name, wanted),), most = problem.among(MASSES).items(), np.exp(float(found.peak.log_mass))
            side = f"above the maximum at this spin, {most:.6g} M☉" if most else "below the least"
            raise SolverError(f"A {name} of {float(wanted):.10g} is {side}, for stable stars of {eos!r}.")
        return star.check()

    @property
    def settings(self) -> Settings:
        """The numerical choices, as the compiled parts take them."""
        return Settings(self.theory, self.cells, self.modes, self.rtol, self.max_iterations, self.max_error)


def refined(solver: Rotating, stars: RotatingStar, again: Callable[[Settings], RotatingStar]) -> RotatingStar:
    """These stars or, if fewer of them fail there, those of a finer grid. A batch has one grid."""
    if not solver.refines or is_traced(stars) or Status.UNRESOLVED.value not in np.asarray(stars.status):
        return stars
    finer = again(solver.settings._replace(cells=2 * solver.cells, modes=2 * solver.modes))
    return min(stars, finer, key=lambda each: np.count_nonzero(np.asarray(each.status)))


def posed(
    eos: AbstractEOS, arguments: dict[str, Any], *, spin_alone: bool = False, arrays: bool = False
) -> Problem:
    """The problem of some arguments of `Rotating`, which are single numbers unless `arrays` are allowed."""
    require_eos(eos, for_stars=True)
    groups = (SPIN_NAMES,) if spin_alone else (SPIN_NAMES, CENTRES, MASSES)
    known = *sum(groups, ()), "j_law"
    if unknown := [name for name in arguments if name not in known]:
        raise InputError(f"There is no argument {unknown[0]} here. Choose from {', '.join(known)}.")
    sheds = require_switch("mass_shedding", arguments.get("mass_shedding", False))
    given: dict[str, Any] = {
        name: x
        for name, x in (arguments | {"mass_shedding": 1.0 if sheds else None}).items()
        if x is not None
    }
    chosen = [[name for name in group if name in given] for group in groups]
    for group, names in zip(groups, chosen, strict=True):
        if len(names) > 1:
            raise InputError(f"Give one of {_listed(group)}, not {' and '.join(names)}.")
    if not spin_alone and len(names := sum(chosen, [])) == 3:
        raise InputError(f"Two of {_listed(names)} fix a star: leave one out.")
    if not spin_alone and len(names := sum(chosen, [])) < 2:
        missing = CENTRES + MASSES if chosen[0] else SPIN_NAMES
        raise InputError(f"A star needs two of a centre, a mass and a spin. Give one of {_listed(missing)}.")

    for name, value in given.items():
        may_rest = name in ("omega", "frequency_hz", "angular_momentum")
        given[name] = bounded(name, value, 0, 1 if name == "axis_ratio" else np.inf, or_equal=may_rest)
        if not arrays:
            require_single(name, given[name])
    if "frequency_hz" in given:
        given["omega"] = _as_rate(given.pop("frequency_hz"))
    return Problem(eos, given)


_as_rate = without_compiling(lambda frequency: frequency * (2 * np.pi * units.HZ))


def _listed(names: Any) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}"

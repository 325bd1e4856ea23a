"""From what a star is asked to have to the star: a solve or a search, its derivatives, and its numbers."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jaxtyping import Array

from ...core import Status, is_traced, nan_where
from ...core.arrays import in_numpy, stop_gradient, suits_numpy, without_compiling, xp
from ..eos.base import AbstractEOS
from . import accuracy, searches
from .cell_matter import CellMatter, Samples, sample
from .equilibrium import Model
from .exterior import orbital_speed
from .meridian import meridian
from .rotating_star import RotatingStar
from .spacetime import Spacetime
from .spin_up import FLATTEST, SIZES, Equilibrium, Goals, Stage, at_rest, flaw, spin_up, with_derivatives
from .theories import THEORIES

CENTRES = "central_density", "central_log_enthalpy"
SPINS = "axis_ratio", "omega", "angular_momentum", "mass_shedding"

# Hc at which searches start: a light neutron star, or under the j-law one that is too dense to be a torus
_FIRST_CENTRE, _FIRST_SHEARED = 0.1, 0.3
_LIGHTEST = 1e-9  # Hc at which they end, far below that of any white dwarf
_LAST_BRANCH = 0.8  # Hc beyond which no second branch of stable stars starts


class Settings(NamedTuple):
    """Those of the solver."""

    theory: str
    cells: int
    modes: int
    rtol: float
    max_iterations: int
    max_error: float


class Problem(NamedTuple):
    """`given` has the solver's arguments by name: two of a centre, a mass and a spin, and perhaps `j_law`.

    A search over the centre ends at the Hc of a `ceiling` among them.
    """

    eos: AbstractEOS
    given: dict[str, Array]

    def among(self, names: tuple[str, ...]) -> Goals:
        return {name: value for name, value in self.given.items() if name in names}

    def samples(self, central: Array | None = None) -> Samples:
        """The matter for this Hc, or else for the given centre."""
        name, centre = ("", central) if central is not None else next(iter(self.among(CENTRES).items()))
        samples = sample(
            self.eos, centre, is_density=name == "central_density", off_centre="j_law" in self.given
        )
        valid = samples.valid
        for name, value in self.given.items():  # they were not checked if they are traced
            valid = valid & (value >= 0 if name in ("omega", "angular_momentum") else value > 0)
            valid = valid & (value <= 1 if name == "axis_ratio" else value < np.inf)
        return samples._replace(valid=valid)

    def model(self, settings: Settings, central: Array | None = None) -> Model:
        theory = THEORIES[settings.theory]
        shear = self.given["j_law"] ** -2 if "j_law" in self.given else None
        grid = meridian(theory.dimensions, settings.cells, max(settings.cells // 3, 24), settings.modes)
        return Model(theory, grid, CellMatter.of(self.samples(central)), shear)


class Found(NamedTuple):
    """A star without its derivatives.

    Attributes:
        equilibrium: Its unknowns.
        central: Its Hc, if that was searched for.
        sensitivity: By how much a search for a mass magnifies the error of that mass.
        last: The last trial of a search over the centre.
        peak: The heaviest maximum that it has met.
    """

    equilibrium: Equilibrium
    central: Array | None
    sensitivity: Array
    last: searches.Trial | None = None
    peak: searches.Trial | None = None


def _compiled_if_traced(function: Any) -> Any:
    """For a function of trees of arrays, and then `settings`."""
    in_place, compiled = without_compiling(function), jax.jit(function, static_argnames="settings")

    @functools.wraps(function)
    def call(*arguments: Any, settings: Settings) -> Any:
        return (in_place if in_numpy() or suits_numpy(arguments) else compiled)(*arguments, settings=settings)

    return call


def _stride(log_central: Array) -> Array:
    """Shorter for compact stars, of which each is a poorer guess for the next."""
    return xp.minimum(0.35, 0.14 * xp.exp(-log_central))


@_compiled_if_traced
def find(problem: Problem, *, settings: Settings) -> Found:
    """With a spin alone, the search is for the heaviest star."""
    spin, has_centre = problem.among(SPINS), bool(problem.among(CENTRES))
    start = _FIRST_SHEARED if "j_law" in problem.given else _FIRST_CENTRE
    first = problem.model(settings, None if has_centre else xp.asarray(start))
    if has_centre and spin:
        star = spin_up(first, spin, None, settings.rtol, settings.max_iterations)
        return Found(star, None, xp.zeros(()))

    name, mass = next(iter(problem.among(SIZES).items()), ("mass", None))

    def solve(y: Array, near: Array, rtol: Array) -> tuple[Equilibrium, Array]:
        model, goals = (
            (first, {"axis_ratio": 1 - y}) if has_centre else (problem.model(settings, xp.exp(y)), spin)
        )
        star = spin_up(model, goals, near, rtol, settings.max_iterations)
        return star, Stage.of(model, goals, star.unknowns).log_size(name)

    if has_centre:
        line = searches.Line(solve, 0.15, 0.0, 1 - FLATTEST, -np.inf, lambda _: 0.2, Status.UNSTABLE)
    else:
        lower, upper = xp.log(first.matter.samples.search_range + np.array([_LIGHTEST, 0]))
        upper = xp.minimum(upper, xp.log(problem.given.get("ceiling", np.inf)))
        line = searches.Line(
            solve,
            np.log(start),
            lower + searches.SPAN,
            upper,
            np.log(_LAST_BRANCH),
            _stride,
            Status.INVALID_INPUT,
        )
    star, last, peak = searches.search(
        line, None if mass is None else xp.log(mass), at_rest(first), settings.rtol
    )
    if has_centre:
        return Found(star, None, 1 / (last.slope * last.y))
    return Found(star, xp.exp(last.y), 1 / last.slope, last, peak)


@_compiled_if_traced
def _numbers(problem: Problem, found: Found, *, settings: Settings) -> dict[str, Any]:
    """The fields of the star, other than its equation of state."""
    model, goals = problem.model(settings, found.central), problem.among(SPINS + SIZES)
    unknowns, residual, iterations, status = found.equilibrium
    fixed = model._replace(matter=stop_gradient(model.matter), shear=stop_gradient(model.shear))
    stage, theory = Stage.of(fixed, stop_gradient(goals), unknowns), model.theory
    coefficients, measures = stage.balance.fields.coefficients, stage.measures()
    error = accuracy.estimate(stage, measures.totals, residual, found.sensitivity)
    if not in_numpy():
        coefficients, measures = with_derivatives(model, goals, unknowns)
    totals, scales, central, flattening, share, rim, rim_slopes, rim_rate = measures

    s, r_e = scales.strength, xp.sqrt(scales.strength / model.matter.samples.unit)
    spin_sq = share * scales.spin_sq - stop_gradient(xp.where(stage.wanted()[0] == 0, scales.spin_sq, 0))
    inertia, axis_ratio = s * r_e**3 * totals.inertia, 1 - share * flattening
    omega = _rate(goals, spin_sq / r_e**2, inertia)
    dragging = omega * scales.dragging_unit
    lever, (gravity, widening) = theory.lever(s, rim), theory.gradients(s, rim, rim_slopes)
    speed = orbital_speed(gravity, 1 + widening, lever * dragging * r_e * rim_slopes[2])
    coefficients = coefficients[0] * xp.where(np.arange(settings.modes) > 0, share, 1)
    centre, scales = coefficients[:, 0, 0], scales._replace(spin_sq=spin_sq)
    if (density := problem.given.get("central_density")) is None:
        density = problem.samples(central).density
    numbers = {
        "mass": s * r_e * totals.mass,
        "baryon_mass": s * r_e * totals.baryon_mass,
        "radius": r_e * lever * xp.exp(theory.log_lapse(s, rim)),
        "coordinate_radius": r_e,
        "axis_ratio": goals.get("axis_ratio", axis_ratio - stop_gradient(xp.maximum(axis_ratio - 1, 0))),
        "omega": omega,
        "equatorial_omega": omega * rim_rate,
        "kepler_omega": dragging * rim[2] + speed / (lever * r_e),
        "angular_momentum": omega * inertia,
        "moment_of_inertia": inertia,
        "t_over_w": spin_sq * totals.kinetic / totals.binding,
        "central_density": density,
        "central_lapse": xp.exp(theory.log_lapse(s, centre)),
        "central_conformal_factor": xp.sqrt(xp.sqrt(theory.area(s, centre))),
        "spacetime": Spacetime.of(model, coefficients, scales, settings.theory),
    }
    for failure in (
        flaw(stage, settings.rtol),
        xp.where(error <= settings.max_error, 0, Status.UNRESOLVED.value),
    ):
        status = xp.where(status == 0, failure, status).astype(np.int32)
    numbers = nan_where(status != 0, jax.tree.map(xp.asarray, numbers))
    return numbers | {"error": error, "residual": residual, "iterations": iterations, "status": status}


def _rate(goals: Goals, omega_sq: Array, inertia: Array) -> Array:
    if "omega" in goals:
        return goals["omega"]
    if "angular_momentum" in goals:
        return goals["angular_momentum"] / inertia
    # At rest the rate is zero whatever the matter, and only its slope in the axis ratio is infinite.
    flattening = 1 - goals.get("axis_ratio", 0.0)
    at_rest = flattening == 0
    edge = xp.where(at_rest, xp.sqrt(xp.where(at_rest, flattening, 1)), 0)
    return xp.where(omega_sq <= 0, 0, xp.sqrt(xp.where(omega_sq <= 0, 1, omega_sq))) + edge


def solve(problem: Problem, settings: Settings) -> tuple[RotatingStar, Found]:
    """The star, with the search that found it."""
    found = find(lax.stop_gradient(problem) if is_traced(problem) else problem, settings=settings)
    return RotatingStar(**_numbers(problem, found, settings=settings), eos=problem.eos), found

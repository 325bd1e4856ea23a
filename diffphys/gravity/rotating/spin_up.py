"""The star of a given centre and spin, as one fixed point.

Holding the axis ratio is what makes an iteration stable. So that ratio is one more unknown, which each
iteration moves towards the wanted spin, but never past mass shedding.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array

from ...core import Status, first_failure
from ...core.arrays import stop_gradient, while_loop, xp
from . import anderson
from .cell_matter import CellMatter
from .equilibrium import Balance, Equator, Model, Scales, Totals, find_scales, first_guess
from .theories import Fields

# What a star is asked to have, by the names of the solver's arguments: a spin, a size, or both.
Goals = dict[str, Array]
MASSES = "mass", "baryon_mass"
# These rise along a line of stars, and are found by a search. The last two go with `mass_shedding`.
SIZES = *MASSES, "shedding_omega", "shedding_angular_momentum"

FLATTEST = 0.02
_RINGS = 0.19  # the axis ratio below which even uniform matter, if it turns uniformly, could only be a ring
_WEIGHT = 30.0  # of the two numbers that lead the unknowns, against the many coefficients
_SLOWEST = 1e-8  # of the flattening, or (Ω/Ω_K)². Below it rounding would spoil the quadrupole.
_GAIN, _INERTIA_GROWTH = 0.8, 12.0  # of a step towards the goal; 2 d ln I over the flattening
_LONGEST_STEP, _SAFE_STEP = 0.15, 0.03  # of the axis ratio in one iteration: at all, and with extrapolation
_MIX_BELOW, _ON_THE_WAY = 0.2, 1e-3  # residuals: for extrapolation, and of a star on the way to the goal
# After each failure the star is approached in shorter stages of the axis ratio, and with more damping.
_ATTEMPTS = np.array([[1.0, 0.8], [0.12, 0.6], [0.05, 0.4], [0.02, 0.25]])


class Equilibrium(NamedTuple):
    """The unknowns are the flattening 1 − q, ln Hc less that of the samples, and the fields' coefficients."""

    unknowns: Array
    residual: Array
    iterations: Array
    status: Array


class Measures(NamedTuple):
    """The few numbers from which a star's own follow."""

    totals: Totals
    scales: Scales
    central: Array
    flattening: Array
    share: Array  # of the flattening that is wanted, which is below 1 for a very slow star
    rim: Array  # the first three fields at the equator
    rim_slopes: Array
    rim_rate: Array  # Ω/Ωc there


class Stage(NamedTuple):
    """What the unknowns stand for, and what the goals ask of that."""

    balance: Balance
    equator: Equator
    central: Array
    flattening: Array
    goals: Goals

    @staticmethod
    def of(model: Model, goals: Goals, unknowns: Array) -> "Stage":
        central, flattening = model.matter.samples.central, unknowns[0] / _WEIGHT
        central = central * xp.exp(unknowns[1] / _WEIGHT) if len(goals) == 2 else central
        fields = Fields.of(model.grid, unknowns[2:])
        scales, equator = find_scales(model, fields, central, 1 - flattening)
        return Stage(Balance.of(model, fields, scales), equator, central, flattening, goals)

    @property
    def orbital_share(self) -> Array:
        """(Ω/Ω_K)² at the equator, nearly. Mass is shed where it is 1."""
        return self.balance.scales.spin_sq / self.equator.kepler_sq

    def wanted(self) -> tuple[Array, Array]:
        """The flattening or else the `orbital_share` to solve for, and the goal's own as a part of that.

        The two differ for a very slow star. That is solved as a slightly faster one, which is scaled down.
        """
        balance, goals = self.balance, self.goals
        if "axis_ratio" in goals:
            true = 1 - goals["axis_ratio"]
        elif "omega" in goals:
            true = (goals["omega"] * balance.coordinate_radius) ** 2 / self.equator.kepler_sq
        elif "angular_momentum" in goals:
            inertia = balance.totals().inertia * balance.scales.strength * balance.coordinate_radius**2
            true = (goals["angular_momentum"] / inertia) ** 2 / self.equator.kepler_sq
        else:
            return xp.ones(()), xp.ones(())
        slow = (true > 0) & (true < _SLOWEST)
        lifted = true + stop_gradient(xp.where(slow, _SLOWEST - true, 0))
        return lifted, xp.where(slow, true, 1) / xp.where(slow, lifted, 1)

    def step(self, capped: bool) -> Array:
        """By how much to flatten the star."""
        wanted, rate = self.wanted()[0], _GAIN * self.equator.kepler_sq / self.equator.response
        if "angular_momentum" in self.goals:  # which a flatter star gains by its inertia too
            gain = 1 / (1 + _INERTIA_GROWTH * stop_gradient(self.flattening))
            wanted = self.orbital_share + gain * (wanted - self.orbital_share)
        if "axis_ratio" not in self.goals:
            return rate * ((xp.minimum(wanted, 1) if capped else wanted) - self.orbital_share)
        # Under the j-law a flatter star may hold together again.
        if not capped or self.balance.model.shear is not None:
            return wanted - self.flattening
        return xp.minimum(wanted - self.flattening, rate * (1 - self.orbital_share))

    def measures(self) -> Measures:
        balance, flow = self.balance, self.balance.flow
        rim, slopes, _ = balance.model.grid.at_equator(balance.fields.coefficients)
        shape = self.central, self.flattening, self.wanted()[1]
        return Measures(
            balance.totals(), balance.scales, *shape, rim, slopes, flow.slip[-1, 0] + flow.dragging[-1, 0]
        )

    def log_size(self, name: str) -> Array:
        """The logarithm of one of `SIZES`."""
        totals, (s, spin_sq, *_), r_e = (
            self.balance.totals(),
            self.balance.scales,
            self.balance.coordinate_radius,
        )
        if name in MASSES:
            return xp.log(getattr(totals, name) * s * r_e)
        return xp.log(
            xp.sqrt(spin_sq) * (1 / r_e if name == "shedding_omega" else s * r_e**2 * totals.inertia)
        )


def _packed(flattening: Array, shift: Array, coefficients: Array) -> Array:
    return xp.concatenate([_WEIGHT * xp.stack([flattening, shift]), coefficients.ravel()])


def at_rest(model: Model) -> Array:
    """Unknowns to start from."""
    zero = xp.zeros(())
    return _packed(zero, zero, first_guess(model.theory, model.grid, model.matter.samples.central))


def _tolerance(unknowns: Array, rtol: Array | float) -> Array:
    """Tighter for a slow star, whose departure from a sphere must converge too."""
    flattening = unknowns[0] / _WEIGHT
    return xp.where(
        flattening > _SLOWEST / 100, xp.minimum(rtol, 1e-5 * xp.maximum(flattening, _SLOWEST)), rtol
    )


def _residual(change: Array, image: Array) -> Array:
    step = xp.abs(change[0]) / _WEIGHT
    return xp.maximum(anderson.relative_change(change[2:], image[2:]), xp.where(step > _SAFE_STEP, 1, step))


def spin_up(
    model: Model, spin: Goals, near: Array | None, rtol: Array | float, max_iterations: int
) -> Equilibrium:
    """The star of this spin or, if that is too fast, the one at mass shedding: see `flaw`.

    The first attempt starts from the unknowns `near`, if there are any, and the others from a sphere.
    """
    sphere = at_rest(model)

    flattest = FLATTEST if model.shear is not None or "axis_ratio" in spin else _RINGS

    def attempt(state: tuple) -> tuple:
        failures, reached, before, _ = state
        stride, damping = xp.asarray(_ATTEMPTS)[failures]
        limit = reached[0] / _WEIGHT + stride

        def update(unknowns: Array) -> Array:
            stage = Stage.of(model, spin, unknowns)
            flattening = stage.flattening + xp.clip(stage.step(capped=True), -_LONGEST_STEP, _LONGEST_STEP)
            flattening = xp.minimum(flattening, xp.minimum(limit, 1 - flattest))
            return _packed(flattening, xp.zeros(()), stage.balance.new_fields())

        def is_halfway(unknowns: Array) -> Array:
            return unknowns[0] / _WEIGHT > limit - _ON_THE_WAY

        point = anderson.iterate(
            update,
            reached,
            lambda x: xp.where(is_halfway(x), _ON_THE_WAY, _tolerance(x, rtol)),
            max_iterations,
            watched=1 + sphere.size // 2,
            measure=_residual,
            mix_below=_MIX_BELOW,
            damping=damping,
            reach=_WEIGHT * _SAFE_STEP,
        )
        onward = is_halfway(point.x) & (point.residual <= _ON_THE_WAY)
        done = ~onward & ((point.residual <= rtol) | (failures == len(_ATTEMPTS) - 1))
        point = point._replace(iterations=before.iterations + point.iterations)
        reached = xp.where(onward, point.x, xp.where(failures == 0, sphere, reached))
        return xp.where(onward, failures, failures + 1), reached, point, done

    valid, none = model.matter.samples.valid, xp.asarray(0, int)
    start = sphere if near is None else near
    nothing = anderson.FixedPoint(start, xp.asarray(np.inf, float), none)
    point = while_loop(lambda state: ~state[-1], attempt, (none, start, nothing, ~valid))[2]
    failures = {Status.INVALID_INPUT: ~valid, Status.NOT_CONVERGED: ~(point.residual <= rtol)}
    return Equilibrium(*point, first_failure(failures))


def flaw(stage: Stage, rtol: float) -> Array:
    """The status of a converged star: whether it has the spin of its goals, and holds together."""
    h, margin = stage.balance.flow.log_enthalpy, 1e3 * rtol + 1e-9
    short = stage.step(capped=False) > margin if set(stage.goals) - set(SIZES) else False
    slack = 1e-2 * stage.central  # for the ringing of H around a cusp
    # The matter must fill the equatorial plane up to r_e, end there, and reach no farther elsewhere.
    bound = (h[:, 0] > -slack).all() & (h[-1] < slack).all() & (stage.orbital_share < 1 + margin)
    return first_failure(
        {
            Status.UNSTABLE: ~bound | (short & (stage.orbital_share > 1 - margin)),
            Status.NOT_CONVERGED: xp.asarray(short),
            Status.INVALID_INPUT: ~(h.max() * (1 - 1e-9) <= stage.balance.model.matter.samples.highest),
        }
    )


def with_derivatives(model: Model, goals: Goals, found: Array) -> tuple[Array, Measures]:
    """The coefficients and the measures of the unknowns `found`, as functions of the model and the goals.

    A size among the goals fixes the centre, or the flattening if no spin does.
    """
    size, samples = next((name for name in SIZES if name in goals), None), model.matter.samples
    fixed, grid = stop_gradient(samples), model.grid
    # Far away the fields are small, but hold the moments. Scaled up, their derivatives converge there too.
    powers = np.stack([grid.gentle_falls, grid.gentle_falls + 1])
    powers[1, 3:] = 0  # no slopes are kept there
    weights = np.append(np.ones(2), np.maximum(grid.r, 1)[:, None] ** powers)

    def update(unknowns: Array, given: tuple) -> tuple[Array, Measures]:
        unknowns, (pressures, jumps, central, shear, goals) = unknowns / weights, given
        matter = CellMatter.of(fixed._replace(pressures=pressures, jumps=jumps, central=central))
        stage = Stage.of(model._replace(matter=matter, shear=shear), goals, unknowns)
        lack = xp.zeros(()) if size is None else xp.log(goals[size]) - stage.log_size(size)
        step = lack if list(goals) == [size] else stage.step(capped=False)
        shift = unknowns[1] / _WEIGHT + lack / 2 if len(goals) == 2 else xp.zeros(())
        return _packed(stage.flattening + step, shift, stage.balance.new_fields()) * weights, stage.measures()

    given = samples.pressures, samples.jumps, samples.central, model.shear, goals
    unknowns, measures = anderson.implicit(update, found * weights, given, _tolerance(found, 1e-10))
    return Fields.of(grid, (unknowns / weights)[2:]).coefficients, measures

"""A larger aperture and lifetime from the sextupoles, at a fixed chromaticity."""

import dataclasses
import math
import time
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from ....core import AbstractResult, InputError, is_traced, require_between, require_count
from ....core.arguments import numpy_generator, require_switch
from ....core.devices.backends import on_gpu
from ....core.plots import axes
from ....core.quantities import Labels, quantity
from ....core.text import row, table
from ...apertures.dynamic import Aperture, as_axis, dynamic_aperture
from ...bunch.touschek import TouschekLifetime
from ...lattice.ring import Ring, require_ring
from ...optics import twiss
from ...optics.analysis import as_momenta, at_fixed_momentum
from ...optics.synchrotron import in_bucket
from ...particles import Particles
from ...tracker import Tracker, member, require_physical, tracker_or_default
from ..smear import FEWEST_TURNS, SMEAR, TUNE_SHIFT, TURNS, as_scales
from ..tunes import ModeBasis
from .descent import descend
from .evolution import Trials, evolve
from .knobs import Constraints, SextupoleKnobs, Vector, sextupole_knobs
from .lifetime import LifetimeScan, draw_scattered
from .objective import draw_particles, smear_gradient
from .record import ROUNDING, Record, median_areas, median_criteria, stated_criteria

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CPU_PARTICLES, GPU_PARTICLES = 256, 2048
CPU_POPULATION, GPU_POPULATION, LEAST_POPULATION = 12, 24, 4
CHECKS, GPU_GENERATIONS, GPU_LIFETIME_GENERATIONS = 20, 32, 16
# What limits the aperture depends on the ring. So the descent has several stages, each from the best ring
# so far, with these multiples of the amplitudes and of `tune_shift`. Small amplitudes are for rings whose
# tunes move so much across the aperture that the shift from turn to turn wraps round.
STAGES = ((1.0, 1.0), (0.4, 0.2), (1.0, 2.0), (1.0, 1.0))


class OptimizedSextupoles(AbstractResult):
    """The best setting that `optimize_sextupoles` tracked, and its aperture beside that of the start.

    Attributes:
        ring: The ring, or the stack of them, with the best setting.
        names: The free strengths.
        values, start_values: Their values in `ring` and at the start, each in its own units.
        chromaticity: Of `ring`, or of its first machine.
        aperture, start_aperture: Of `ring`, and of the start after its chromaticity was set.
        steps, areas: When the aperture was tracked, and its (median) area in m² at each momentum. The
            generations count on from the descent's last step.
        history: The objective at each step of the descent. It jumps where a stage changes the scales.
        lifetime, start_lifetime: If it was a criterion, the Touschek lifetime of `ring` and of the start.
        lifetimes: The lifetime in s at each of `steps`: for a stack, the median.
        generations: How many the evolution strategy made.
        reference_areas, reference_lifetime: What was to be beaten, if anything, in m² and s.
    """

    ring: Ring
    names: tuple[str, ...] = eqx.field(static=True)
    values: Float[Array, " strengths"] = quantity(axes="parameter")
    start_values: Float[Array, " strengths"] = quantity(axes="parameter")
    chromaticity: Float[Array, "2"] = quantity(axes="plane", unit="1")
    aperture: Aperture
    start_aperture: Aperture
    steps: Int[Array, " checks"] = quantity(axes="check")
    areas: Float[Array, "checks momenta"] = quantity(axes="check momentum", unit="m^2")
    history: Float[Array, " steps"] = quantity(axes="step")
    status: Int[Array, ""]
    lifetime: TouschekLifetime | None = None
    start_lifetime: TouschekLifetime | None = None
    lifetimes: Float[Array, " checks"] | None = quantity(axes="check", unit="s", default=None)
    generations: Int[Array, ""] | None = quantity(default=None)
    reference_areas: Float[Array, " momenta"] | None = quantity(axes="momentum", unit="m^2", default=None)
    reference_lifetime: Float[Array, ""] | None = quantity(unit="s", default=None)

    @property
    def _momenta(self) -> np.ndarray:
        return np.ravel(self.aperture.delta)[: self.areas.shape[1]]

    @property
    def strengths(self) -> dict[str, float]:
        """The free parameters, as `ring.set` takes them."""
        return dict(zip(self.names, np.asarray(self.values).tolist(), strict=True))

    def saved_labels(self) -> Labels:
        """The names of the parameters, for files."""
        return {"parameter": ("parameter", self.names)}

    def _criteria_rows(self) -> list[list[str]]:
        """Each at the start, in the result and in the reference, with what falls short."""
        columns = [
            median_criteria(self.start_aperture, self.start_lifetime),
            median_criteria(self.aperture, self.lifetime),
        ]
        if self.reference_areas is not None:
            lifetime = [] if self.reference_lifetime is None else self.reference_lifetime
            columns.append(np.append(self.reference_areas, lifetime))
        kinds = [(f"δ = {100 * delta:+g} %", 1e6, ".1f", "mm²", "(smaller)") for delta in self._momenta]
        kinds += [("lifetime", 1 / 3600, ".4g", "h", "(shorter)")] * (self.lifetime is not None)
        rows = [row("", ("start", "result", "reference")[: len(columns)])]
        for (label, scale, form, unit, less), figures in zip(kinds, np.transpose(columns), strict=True):
            start, result, *reference = figures
            notes = [less] * bool(result < (1 - ROUNDING) * start)
            notes += ["(not beaten)" for each in reference if result <= (1 + ROUNDING) * each]
            rows.append(row(label, scale * figures, form) + [unit, *notes])
        return rows

    def __repr__(self) -> str:
        before, after = (1e6 * median_areas(aperture) for aperture in (self.start_aperture, self.aperture))
        work = f"{self.history.size} steps" + f" and {self.generations} generations" * bool(self.generations)
        sums = f"{after.sum():.1f} mm², from {before.sum():.1f}"
        lines = [
            f"After {work} the {'median ' * self.ring.is_stack}areas add up to {sums}",
            row("chromaticity", self.chromaticity, ".4f"),
            *self._criteria_rows(),
        ]
        if after.min() <= (1 + ROUNDING) * before.min():
            lines.append("  The smallest area did not grow: try more generations, or a finer or wider grid.")
        if self.reference_areas is None and after.sum() < (1 - ROUNDING) * 1e6 * self.areas.sum(1).max():
            lines.append("  A larger sum was found at the cost of another criterion: see trade=True.")
        strengths = list(zip(self.names, self.start_values, self.values, strict=True))
        lines += [row(name, pair, ".6g") for name, *pair in strengths[:20]]
        lines += [f"  and {len(strengths) - 20} more"] * (len(strengths) > 20)
        return table([*lines, repr(self.aperture)])

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The tracked apertures, and the lifetime if it counted, against the step.

        Args:
            ax: The Matplotlib axes to draw on. The default is a new figure.
        """
        ax = axes(ax)
        steps, areas = np.asarray(self.steps), 1e6 * np.asarray(self.areas)
        ax.plot(steps, areas.sum(1), "k.-", label="sum")
        for delta, area in zip(self._momenta, areas.T, strict=True):
            ax.plot(steps, area, linewidth=1, label=f"δ = {100 * delta:g} %")
        ax.axhline(1e6 * median_areas(self.aperture).sum(), color="0.6", linestyle=":")
        ax.set(xlabel="step", ylabel="aperture [mm²]", title=f"Dynamic aperture, {self.aperture.turns} turns")
        lines = ax.lines[: 1 + self._momenta.size]
        if self.lifetimes is not None:
            right = ax.twinx()
            lines += right.plot(steps, np.asarray(self.lifetimes) / 3600, "--", color="0.4", label="lifetime")
            right.set(ylabel="lifetime [h]")
        ax.legend(handles=lines)
        return ax


def optimize_sextupoles(
    ring: Ring,
    x: ArrayLike,
    y: ArrayLike,
    delta: ArrayLike = 0.0,
    turns: int = 1000,
    tracker: Tracker | None = None,
    *,
    free: str | Iterable[str] | None = None,
    chromaticity: ArrayLike | None = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    lifetime: Mapping[str, Any] | None = None,
    reference: Ring | ArrayLike | None = None,
    objective: Callable[[Ring], Array] | None = None,
    steps: int = 200,
    checks: int | None = None,
    generations: int | None = None,
    population: int | None = None,
    max_seconds: float | None = None,
    rate: float = 0.03,
    particles: int | None = None,
    horizon: int = TURNS,
    smear: float = SMEAR,
    tune_shift: float | None = TUNE_SHIFT,
    trade: bool = False,
    key: Any = 0,
    progress: bool = False,
) -> OptimizedSextupoles:
    """Enlarge the area of `dynamic_aperture(ring, x, y, delta, turns, tracker)` at every momentum.

    Adam moves in the null space of the chromatic response. Its objective is `Smear.penalty` of particles
    drawn anew at each step, from the part of the grid that lasts a while: a smooth stand-in for the area that
    is lost. An evolution strategy then goes on from there, on the tracked criteria themselves.

    The best setting that was tracked is returned. Its aperture is at least as large as the start's at every
    momentum, and larger at the worst one if any such setting was found. Among those it has the largest
    product of the areas and the lifetime, or the largest least margin over `reference`. The search is local.

    Args:
        ring: One ring with concrete values, or a stack of machines, whose medians then count. The
            chromaticity is held in the first.
        x, y, delta, turns, tracker: As in `dynamic_aperture`; x and y are in m.
        free, chromaticity: As in `sextupole_knobs`.
        bounds: `{name: (lower, upper)}`, with None for no bound.
        lifetime: Makes the Touschek lifetime a criterion too. It holds arguments of `touschek_lifetime`, such
            as `bunch_current`, and of `momentum_aperture`. The default `tracker` there adds cavities and
            radiation to this one, if the ring has an RF voltage.
        reference: What to beat in every criterion: an area in m² for each momentum and then, with `lifetime`,
            one in s. Or a ring or a stack, which is tracked for those figures and not otherwise used.
        objective: A JAX function of the ring to minimise in place of the smear.
        steps: The number of Adam's steps.
        checks: How many times to track the aperture during those steps. The default is 20.
        generations: Of the evolution strategy. The default on a GPU is 32, or 16 with `lifetime`. A CPU
            makes up to one for every four `checks`, and only until the worst area has risen and `reference`
            is beaten. With `objective` the default is none.
        population: The settings that a generation tracks, on one machine. The default is 12 on a CPU and 24
            on a GPU.
        max_seconds: Of wall-clock time. The step or generation in hand and one check then end the search.
        rate: The first step, over the typical strength of a sextupole. Later ones are shorter. The first
            generation is about as wide.
        particles: For each step. The default is 256 on a CPU and 2048 on a GPU.
        horizon, smear, tune_shift: The turns of `action_smear`, and the scales of `Smear.penalty`.
        trade: Return the largest sum, even if its aperture is smaller than the start's at some momentum.
            With `lifetime`, it is the largest product of that sum and the lifetime.
        key: A JAX random key for the draws, or an integer to make one from.
        progress: Whether to show a progress bar.

    Raises:
        SolverError: If the ring is unstable, the chromaticity is out of reach, or a gradient is not finite.
    """
    deadline = time.monotonic() + (
        math.inf if max_seconds is None else require_between("max_seconds", max_seconds, 0, np.inf)
    )
    tracker, x, y, delta = tracker_or_default(tracker), as_axis("x", x), as_axis("y", y), as_momenta(delta, 1)
    if is_traced(x, y, delta) or min(x.size, y.size) < 2:
        raise InputError("An area needs concrete axes x and y, of two or more points each.")
    require_physical({"x": x, "y": y})
    if objective is not None and not callable(objective):
        raise InputError(f"objective must be a function of a ring, not {objective!r}.")
    require_ring(ring)
    usual = (GPU_PARTICLES, GPU_POPULATION) if on_gpu() else (CPU_PARTICLES, CPU_POPULATION)
    particles = require_count("particles", usual[0] if particles is None else particles, 1)
    population = require_count("population", usual[1] if population is None else population, LEAST_POPULATION)
    checks = require_count("checks", CHECKS if checks is None else checks, 1)
    if_needed = generations is None and not on_gpu()
    if generations is None:
        on_a_gpu = GPU_GENERATIONS if lifetime is None else GPU_LIFETIME_GENERATIONS
        generations = 0 if objective else checks // 4 if if_needed else on_a_gpu
    generations = require_count("generations", generations)
    if require_switch("trade", trade) and reference is not None:
        raise InputError("reference is to be beaten in every criterion, so it cannot go with trade=True.")
    to_beat: Any = reference
    if not isinstance(reference, Ring | None):
        grid_area = math.prod(np.abs(np.gradient(np.asarray(axis))).sum() for axis in (x, y))
        to_beat = stated_criteria(reference, delta.size, lifetime is not None, grid_area)
    steps, random = require_count("steps", steps, 1), numpy_generator(key)
    turns, horizon = require_count("turns", turns, 1), require_count("horizon", horizon, FEWEST_TURNS)
    rate = require_between("rate", rate, 0, np.inf)
    scales = as_scales(smear, tune_shift)

    members = [member(ring, index=i) for i in range(len(ring.numbers.values))] if ring.is_stack else [ring]
    knobs = sextupole_knobs(
        members[0], free, tracker, chromaticity=chromaticity, radius=float(np.abs(x).max()) / 2
    )
    if not knobs.start.size:
        raise InputError(
            f"Holding the chromaticity leaves no freedom in {', '.join(knobs.names)}: free more."
        )
    constraints = Constraints(knobs, tracker, bounds)
    machines = _with_knobs(knobs, members)

    def with_strengths(values: Vector) -> Ring:
        rings = [machine.with_strengths(values) for machine in machines]
        return Ring.stack(rings) if ring.is_stack else rings[0]

    scan = (
        None
        if lifetime is None
        else LifetimeScan(lifetime, with_strengths(np.asarray(knobs.values)), tracker)
    )
    record = Record(
        constraints,
        with_strengths,
        lambda ring: dynamic_aperture(ring, x, y, delta, turns, tracker),
        scan,
        to_beat,
        trade,
        deadline,
    )
    own = objective and _own_gradient(objective, machines)
    fixed, offset = at_fixed_momentum(tracker), float(in_bucket(Particles(), knobs.ring, tracker)[0].delta)
    others = [twiss(machine.ring, tracker).check() for machine in machines[1:]]

    def value_and_gradient(values: Vector, step: int, stage: int) -> tuple[Array, Array]:
        """The steps take the machines in turn, and Adam's momentum averages over them."""
        if own:
            return own(values)
        (size, shift), latest, index = STAGES[stage], record.latest, step % len(machines)
        optics, weights, tracked = (
            [latest.optics, *others][index],
            record.weights,
            (latest.aperture, latest.acceptance),
        )
        aperture, acceptance = (
            jax.tree.map(lambda x: np.asarray(x)[index], tracked) if ring.is_stack else tracked
        )
        scattered = int(particles * weights[delta.size :].sum())
        starts = draw_particles(aperture, weights[: delta.size], particles - scattered, horizon, random)
        if acceptance is not None:
            starts = np.hstack([starts, draw_scattered(acceptance, optics, scattered, random)])
        starts = starts * [[size], [size], [1]] + [[0], [0], [offset]]
        basis = ModeBasis.of(optics)
        return smear_gradient(machines[index], values, starts, basis, scales * [1, shift], fixed, horizon)

    def try_out(settings: list[Vector], index: int, with_lifetime: bool) -> Trials:
        rings = Ring.stack([machines[index].with_strengths(values) for values in settings])
        apertures = dynamic_aperture(rings, x, y, delta, turns, tracker.with_options(throw=False))
        lifetimes = [scan.of_trials(rings)] if scan and with_lifetime else []
        criteria = np.nan_to_num(np.column_stack([np.asarray(apertures.area), *lifetimes]))
        return Trials(
            criteria, np.log1p(np.asarray(apertures.turns_survived)).reshape(len(settings), -1).mean(1)
        )

    # A stage needs a few checks, or it would be thrown away unseen.
    stages = 1 if own else min(len(STAGES), max(1, min(checks // 3, steps // 25)))
    history = descend(value_and_gradient, record, steps, stages, checks, rate, progress)
    spread = rate if if_needed else 2 * rate  # a few generations cannot go far
    made = evolve(try_out, record, len(history), generations, population, spread, random, if_needed, progress)
    start, best, criteria = record.start, record.best, np.array([each.criteria for each in record.tracked])
    return OptimizedSextupoles(
        ring=with_strengths(best.values),
        names=knobs.names,
        values=jnp.asarray(best.values),
        start_values=jnp.asarray(start.values),
        chromaticity=best.optics.chromaticity,
        aperture=best.aperture,
        start_aperture=start.aperture,
        steps=jnp.asarray(np.array([each.step for each in record.tracked])),
        areas=jnp.asarray(criteria[:, : delta.size]),
        history=jnp.asarray(np.array(history)),
        status=best.aperture.status.max(),
        lifetime=best.lifetime,
        start_lifetime=start.lifetime,
        lifetimes=None if scan is None else jnp.asarray(criteria[:, -1]),
        generations=jnp.asarray(made),
        reference_areas=None if record.reference is None else jnp.asarray(record.reference[: delta.size]),
        reference_lifetime=None
        if record.reference is None or scan is None
        else jnp.asarray(record.reference[-1]),
    )


def _with_knobs(knobs: SextupoleKnobs, members: list[Ring]) -> list[SextupoleKnobs]:
    """The knobs of the first machine, on each of them."""
    for name in knobs.names:
        if len({float(ring[name]) for ring in members}) > 1:
            raise InputError(
                f"The machines differ in {name!r}, which is to be one setting for all. Give their errors as "
                "dk or dknl."
            )
    others = [dataclasses.replace(knobs, ring=ring).with_strengths(knobs.values) for ring in members[1:]]
    return [knobs, *(dataclasses.replace(knobs, ring=ring) for ring in others)]


def _own_gradient(
    objective: Callable[[Ring], Array], machines: list[SextupoleKnobs]
) -> Callable[[Vector], tuple[Array, Array]]:
    """Of the mean of the user's objective over the machines."""
    if len(machines) == 1:
        return jax.jit(jax.value_and_grad(lambda values: objective(machines[0].with_strengths(values))))
    one = jax.jit(jax.value_and_grad(lambda values, machine: objective(machine.with_strengths(values))))
    return lambda values: jax.tree.map(lambda *x: np.mean(x, 0), *(one(values, each) for each in machines))

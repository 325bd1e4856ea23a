"""A larger aperture and lifetime by gradient descent on the sextupoles, at a fixed chromaticity."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from ....core import AbstractResult, InputError, SolverError, is_traced, require_between, require_count
from ....core.devices.backends import on_gpu
from ....core.plots import axes
from ....core.quantities import Labels, quantity
from ....core.text import progress_bar, row, table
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
from .knobs import Constraints, SextupoleKnobs, Vector, sextupole_knobs
from .lifetime import LifetimeScan, draw_scattered
from .objective import draw_particles, numpy_generator, smear_gradient
from .record import ROUNDING, Record, median_areas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CPU_PARTICLES, GPU_PARTICLES = 256, 2048
CPU_CHECKS, GPU_CHECKS = 20, 100
# What limits the aperture depends on the ring. So the descent has several stages, each from the best ring
# so far, with these multiples of the amplitudes and of `tune_shift`. Small amplitudes are for rings whose
# tunes move so much across the aperture that the shift from turn to turn wraps round.
STAGES = ((1.0, 1.0), (0.4, 0.2), (1.0, 2.0), (1.0, 1.0))
LAST_RATE = 0.3  # of the first: the best aperture lies near the least penalty, not on it


class OptimizedSextupoles(AbstractResult):
    """The best setting that `optimize_sextupoles` tracked, and its aperture beside that of the start.

    Attributes:
        ring: The ring, or the stack of them, with the best setting.
        names: The free strengths.
        values, start_values: Their values in `ring` and at the start, each in its own units.
        chromaticity: Of `ring`, or of its first machine.
        aperture, start_aperture: Of `ring`, and of the start after its chromaticity was set.
        steps, areas: When the aperture was tracked, and its (median) area in m² at each momentum.
        history: The objective at each step. It jumps where a stage of the descent changes the scales.
        lifetime, start_lifetime: If it was a criterion, the Touschek lifetime of `ring` and of the start.
        lifetimes: The lifetime in s at each of `steps`: for a stack, the median.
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

    def __repr__(self) -> str:
        before, after = (1e6 * median_areas(aperture) for aperture in (self.start_aperture, self.aperture))
        sums = f"{after.sum():.1f} mm², from {before.sum():.1f}"
        lines = [
            f"After {self.history.size} steps the {'median ' * self.ring.is_stack}areas add up to {sums}",
            row("chromaticity", self.chromaticity, ".4f"),
            row("", ("start", "result")),
        ]
        for delta, *pair in zip(self._momenta, before, after, strict=True):
            note = "(smaller)" * bool(pair[1] < pair[0])
            lines.append(row(f"δ = {100 * delta:+g} %", pair, ".1f") + ["mm²", note])
        if self.lifetime is not None and self.start_lifetime is not None:
            pair = [np.median(each.seconds) / 3600 for each in (self.start_lifetime, self.lifetime)]
            lines.append(row("lifetime", pair, ".4g") + ["h", "(shorter)" * bool(pair[1] < pair[0])])
        if after.sum() < (1 - ROUNDING) * 1e6 * self.areas.sum(1).max():
            lines.append("  A larger sum was found at the cost of another criterion: see trade=True.")
        strengths = list(zip(self.names, self.start_values, self.values, strict=True))
        lines += [row(name, pair, ".6g") for name, *pair in strengths[:20]]
        lines += [f"  and {len(strengths) - 20} more"] * (len(strengths) > 20)
        return table([*lines, repr(self.aperture)])

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The tracked apertures against the step.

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
        ax.legend()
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
    objective: Callable[[Ring], Array] | None = None,
    steps: int = 200,
    checks: int | None = None,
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
    is lost. The true aperture is tracked now and then, and the best one is returned. It is at least as large
    as the start's at every momentum, and larger at the worst one if any such setting was found. Among those
    it has the largest product of the areas and the lifetime. The search is local.

    Args:
        ring: One ring with concrete values, or a stack of machines, whose medians then count. The
            chromaticity is held in the first.
        x, y, delta, turns, tracker: As in `dynamic_aperture`; x and y are in m.
        free, chromaticity: As in `sextupole_knobs`.
        bounds: `{name: (lower, upper)}`, with None for no bound.
        lifetime: Makes the Touschek lifetime a criterion too. It holds arguments of `touschek_lifetime`, such
            as `bunch_current`, and of `momentum_aperture`. The default `tracker` there adds cavities and
            radiation to this one, if the ring has an RF voltage.
        objective: A JAX function of the ring to minimise in place of the smear.
        steps: The number of Adam's steps.
        checks: How many times to track the aperture on the way. The default is 20, or 100 for the aperture
            alone of one ring on a GPU.
        rate: The first step, over the typical strength of a sextupole. Later ones are shorter.
        particles: For each step. The default is 256 on a CPU and 2048 on a GPU.
        horizon, smear, tune_shift: The turns of `action_smear`, and the scales of `Smear.penalty`.
        trade: Return the largest sum, even if its aperture is smaller than the start's at some momentum.
            With `lifetime`, it is the largest product of that sum and the lifetime.
        key: A JAX random key for the draws, or an integer to make one from.
        progress: Whether to show a progress bar.

    Raises:
        SolverError: If the ring is unstable, the chromaticity is out of reach, or a gradient is not finite.
    """
    tracker, x, y, delta = tracker_or_default(tracker), as_axis("x", x), as_axis("y", y), as_momenta(delta, 1)
    if is_traced(x, y, delta) or min(x.size, y.size) < 2:
        raise InputError("An area needs concrete axes x and y, of two or more points each.")
    require_physical({"x": x, "y": y})
    if objective is not None and not callable(objective):
        raise InputError(f"objective must be a function of a ring, not {objective!r}.")
    require_ring(ring)
    is_quick = on_gpu() and not ring.is_stack and lifetime is None
    usual = GPU_CHECKS if is_quick else CPU_CHECKS, GPU_PARTICLES if on_gpu() else CPU_PARTICLES
    checks = require_count("checks", usual[0] if checks is None else checks, 1)
    particles = require_count("particles", usual[1] if particles is None else particles, 1)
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
        trade,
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

    # A stage needs a few checks, or it would be thrown away unseen.
    stages = 1 if own else min(len(STAGES), max(1, min(checks // 3, steps // 25)))
    history = _descend(value_and_gradient, record, steps, stages, checks, rate, progress)
    start, best, criteria = record.start, record.best, np.array(list(record.criteria.values()))
    return OptimizedSextupoles(
        ring=with_strengths(best.values),
        names=knobs.names,
        values=jnp.asarray(best.values),
        start_values=jnp.asarray(start.values),
        chromaticity=best.optics.chromaticity,
        aperture=best.aperture,
        start_aperture=start.aperture,
        steps=jnp.asarray(np.array(list(record.criteria))),
        areas=jnp.asarray(criteria[:, : delta.size]),
        history=jnp.asarray(np.array(history)),
        status=best.aperture.status.max(),
        lifetime=best.lifetime,
        start_lifetime=start.lifetime,
        lifetimes=None if scan is None else jnp.asarray(criteria[:, -1]),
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


def _descend(
    value_and_gradient: Callable[[Vector, int, int], tuple[Array, Array]],
    record: Record,
    steps: int,
    stages: int,
    checks: int,
    rate: float,
    progress: bool,
) -> list[float]:
    """Projected gradient descent by Adam. Adds its checks to `record`, and returns the losses."""
    import optax

    constraints, values, history = record.constraints, record.start.values, []
    knobs = constraints.knobs
    directions = np.asarray(knobs.units)[:, None] * np.asarray(knobs.null_space)
    adam = optax.adam(optax.cosine_decay_schedule(rate, steps, LAST_RATE), b1=0.8, b2=0.95)
    state, update = adam.init(knobs.start), jax.jit(adam.update)
    for step in progress_bar(progress, range(1, steps + 1)):
        loss, gradient = map(np.asarray, value_and_gradient(values, step, (step - 1) * stages // steps))
        if not np.isfinite(gradient).all():
            raise SolverError(f"The gradient of the objective is not finite at step {step}.")
        history.append(float(loss))
        change, state = update(constraints.projected_gradient(values, gradient), state)
        values = constraints.project(values + directions @ np.asarray(change))
        ends_stage, is_due = (step * count % steps < count for count in (stages, checks))
        if ends_stage or is_due:
            values = record.add(step, values, restart=ends_stage)
    return history

"""`match`: the values of some parameters at which the optics meet their targets."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from ...core import AbstractResult, InputError, Status, is_traced, nan_where
from ...core.arrays import jit, without_compiling, xp
from ...core.quantities import Labels, quantity
from ...core.text import row, table
from ..engine.lowering import RING_ADVICE, lower
from ..lattice.ring import Ring
from ..maps.steps import Scheme
from ..nonlinear.sextupoles.knobs import bounds_of
from ..optics import Optics
from ..optics.analysis import UNLIMITED, as_momenta, numpy_or_compiled, tracker_for
from ..optics.chain import build_chain, linearise
from ..optics.rows import Initial, Row, as_initial
from ..optics.symplectic import accumulate
from ..optics.twiss import compute_optics
from ..tracker import Tracker
from .search import Problem, Vector, first_widths
from .targets import Limits, Target, as_targets, limits_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

RESTARTS = 12  # of the search for a stable ring
DESCENTS = 4  # from the stable rings that it finds, which may lie on different islands of stability
HALF_TRACE = 0.7  # the largest that it aims at


class Match(AbstractResult):
    """The outcome of `match`.

    Attributes:
        ring: With the matched values.
        optics: Of that ring.
        names: The free parameters.
        values, start_values: Their values at the end and at the start, each in its own units.
        labels: The targets in words.
        achieved: For each target, the entry that is furthest from its value, or nearest to its limit.
        wanted: That value or limit.
        misses: How far that entry is from it, in tolerances. These last three stay if the match fails.
    """

    ring: Ring
    optics: Optics
    names: tuple[str, ...] = eqx.field(static=True)
    values: Float[Array, " free"] = quantity(axes="parameter")
    start_values: Float[Array, " free"] = quantity(axes="parameter")
    labels: tuple[str, ...] = eqx.field(static=True)
    achieved: Float[Array, " targets"] = quantity(axes="target")
    wanted: Float[Array, " targets"] = quantity(axes="target")
    misses: Float[Array, " targets"] = quantity(axes="target", unit="1")
    status: Int[Array, ""]

    @property
    def advice(self) -> Any:  # pyright: ignore[reportIncompatibleVariableOverride]
        columns = self.achieved, self.wanted, self.misses
        first = (
            np.reshape(np.asarray(x), (-1, len(self.labels)))[np.flatnonzero(self.status)[0]] for x in columns
        )
        missed = [
            f"{label} is {a:.8g} for {b:.8g}"
            for label, a, b, x in zip(self.labels, *first, strict=True)
            if x > 1
        ]
        return RING_ADVICE | {
            Status.UNSTABLE: "No stable ring with a closed orbit was found. Free more quadrupoles.",
            Status.NOT_CONVERGED: (
                f"The targets were not reached. At best {', and '.join(missed) or 'they are not finite'}. "
                "Free more parameters, widen the bounds or the tolerances, or start nearer."
            ),
        }

    @property
    def strengths(self) -> dict[str, float]:
        """The free parameters, as `ring.set` takes them."""
        return dict(zip(self.names, np.asarray(self.values).tolist(), strict=True))

    def saved_labels(self) -> Labels:
        """The names of the parameters and the targets, for files."""
        return {"parameter": ("parameter", self.names), "target": ("target", self.labels)}

    def __repr__(self) -> str:
        if is_traced(self):
            return "Match(traced)"
        if self.status.ndim or self.status:
            return f"Match{list(self.status.shape) or ''}: {self.message}"
        targets = zip(self.labels, np.asarray(self.wanted), np.asarray(self.achieved), strict=True)
        free = zip(self.names, np.asarray(self.start_values), np.asarray(self.values), strict=True)
        lines = [row("", ("target", "achieved")), *(row(label, pair, ".8g") for label, *pair in targets)]
        lines += [row("", ("start", "result")), *(row(name, pair, ".8g") for name, *pair in free)]
        return table(["All targets are met; the worst entry of each is shown", *lines])

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The matched optics.

        Args:
            ax: The Matplotlib axes to draw on. The default is a new figure.
        """
        return self.check().optics.plot(ax)


class _Task(eqx.Module):
    """A match with all its arguments."""

    ring: Ring
    targets: tuple[Target, ...]
    delta: Float[Array, ""]
    initial: Initial | None
    names: tuple[str, ...] = eqx.field(static=True)
    bounds: tuple[tuple[float, ...], ...] = eqx.field(static=True)
    scheme: Scheme = eqx.field(static=True)

    def ring_at(self, x: Any) -> Ring:
        return self.ring.set(
            dict(zip(self.names, x if is_traced(x) else np.asarray(x).tolist(), strict=True))
        )

    def run(self, function: Any, ring: Ring, *arrays: Any) -> Any:
        """A concrete ring of built-in elements compiles nothing, so the search can run in a callback."""
        return numpy_or_compiled(UNLIMITED, function, ring, *arrays, scheme=self.scheme)

    def optics_at(self, x: Any) -> Optics:
        return self.run(compute_optics, self.ring_at(x), self.delta, self.initial)

    def quantities(self, x: Any) -> list[Any]:
        optics = self.optics_at(x)
        return [target(optics) for target in self.targets]

    @property
    def start(self) -> Any:
        values = [self.ring[name] for name in self.names]
        return jnp.stack(values) if is_traced(values) else np.array(values)


class _Solution(NamedTuple):
    """What the search finds. The last two are those of `Problem.inverse`, or None."""

    values: Any
    status: Any
    report: Any
    inverse: Any
    is_upper: Any


def match(
    ring: Ring,
    free: str | Iterable[str],
    targets: Iterable[Target] | Mapping[str, Any] | Target,
    tracker: Tracker | None = None,
    *,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    initial: Initial | Row | None = None,
    delta: ArrayLike = 0.0,
) -> Match:
    """Vary parameters until the optics meet all targets, in steps of least change. The search is local.

    A ring that is unstable at the start is first brought to a stable point. The result has first derivatives
    in the targets, in `initial` and in the ring's other parameters. They are unique, and equal differences,
    if as many targets and bounds hold the solution as there are free parameters.

    Args:
        ring: One ring or line.
        free: Parameters, as `ring.set` names them.
        targets: A list of `Target`, or a dict such as `{"tune": (18.19, 8.33)}`.
        tracker: Gives the model, the slicing and `throw`.
        bounds: `{name: (lower, upper)}`, with None for no bound.
        initial, delta: As in `twiss`.

    Raises:
        SolverError: If a target is missed by more than its tolerance. The message says by how much.
    """
    tracker = tracker_for(ring, tracker)
    if ring.is_stack:
        raise InputError("match takes one ring: use jax.vmap for a stack.")
    free = [free] if isinstance(free, str) else list(free) if isinstance(free, Iterable) else []
    if not free or not all(isinstance(name, str) for name in free):
        raise InputError("free must be a list of parameters, such as ['qf->k1', 'qd->k1'].")
    names = tuple(dict.fromkeys(name.strip().lower() for name in free))
    limits = tuple(tuple(x.tolist()) for x in bounds_of(names, bounds))
    task = _Task(
        ring, as_targets(targets), as_momenta(delta, 0), as_initial(initial), names, limits, tracker.scheme
    )
    found = _differentiable(task) if is_traced(task) else _search(task, None)
    failed = found.status != 0
    ring, optics, values = without_compiling(nan_where)(
        failed, (task.ring_at(found.values), task.optics_at(found.values), found.values)
    )
    start, (achieved, wanted, misses), status = jax.tree.map(
        jax.device_put, (task.start, tuple(found.report), found.status)
    )
    labels = tuple(x.label for x in task.targets)
    result = Match(
        ring=ring,
        optics=optics,
        names=names,
        values=values,
        start_values=start,
        labels=labels,
        achieved=achieved,
        wanted=wanted,
        misses=misses,
        status=status,
    )
    return result.check() if tracker.throw else result


@functools.partial(jit, static_argnames="scheme")
def _half_traces(ring: Ring, delta: Float[Array, ""], scheme: Scheme) -> Float[Array, "2"]:
    """Of the two planes, about the axis. Their arcsinh grows only as fast as the strengths."""
    chain, _ = build_chain(lower(ring, scheme), scheme, ring.layout.has_gap, delta)
    turn = accumulate(linearise(chain, chain.design_orbit()[:-1], delta).matrices)[-1]
    return xp.arcsinh(xp.diag(turn).reshape(2, 2).mean(1))


def _or_nan(function: Any, size: int) -> Any:
    """A value that the ring refuses, such as a length that makes elements overlap, is a rejected step."""

    def measure(x: Vector) -> Vector:
        try:
            return np.concatenate([np.ravel(part) for part in function(x)])
        except InputError:
            return np.full(size, np.nan)

    return measure


def _stable_points(task: _Task, start: Vector) -> Iterator[Vector]:
    """Points ever further from the start at which there are periodic optics."""
    edge, (lowest, highest) = np.full(2, np.arcsinh(HALF_TRACE)), np.array(task.bounds)
    traces = _or_nan(lambda x: [task.run(_half_traces, task.ring_at(x), task.delta)], 2)
    problem, random = (
        Problem(traces, Limits(-edge, edge, np.ones(2), edge / 10), lowest, highest),
        np.random.default_rng(0),
    )
    gains = np.abs(problem.slopes(start, traces(start), first_widths(start))[0]).max(0)
    spread = np.where(gains > 0, np.maximum(0.02 * np.abs(start), 0.5 / np.where(gains > 0, gains, 1)), 0)
    for attempt in range(RESTARTS):
        x, _ = problem.solve(
            np.clip(start + attempt * spread * random.normal(size=start.size), lowest, highest), 2
        )
        if not _or_nan(lambda x: [task.optics_at(x).status], 1)(x).any():
            yield x


def _search(task: _Task, entries: int | None) -> _Solution:
    """For concrete values. Given the number of `entries`, it also finds what the derivatives need."""
    x, starts = np.clip(task.start, task.bounds[0], task.bounds[1]), iter(())
    if task.initial is None and int(task.optics_at(x).status) in (Status.UNSTABLE, Status.NOT_CONVERGED):
        starts = itertools.islice(_stable_points(task, x), DESCENTS)
        x = next(starts, x)
    shapes, status = [np.shape(part) for part in task.quantities(x)], int(task.optics_at(x).status)
    limits = limits_of(task.targets, shapes)
    problem = Problem(_or_nan(task.quantities, limits.lower.size), limits, *np.array(task.bounds))
    edges = np.cumsum([0, *(int(np.prod(s)) for s in shapes)])
    x, found = problem.settle(x, *problem.solve(x), edges)
    while np.abs(problem.misses(found)).max() > 1 and (other := next(starts, None)) is not None:
        x, found = min((x, found), problem.solve(other), key=lambda end: np.abs(problem.misses(end[1])).max())
    misses = np.abs(problem.misses(found))
    if status:
        status = Status.UNSTABLE if status == Status.NOT_CONVERGED and task.initial is None else status
    elif not misses.max() <= 1:
        status = Status.NOT_CONVERGED
    below, above = limits.lower - found, found - limits.upper
    excess = np.maximum(below, above) / limits.tolerance
    worst = [a + excess[a:b].argmax() for a, b in zip(edges, edges[1:], strict=False)]
    report = np.array([found, np.where(below > above, limits.lower, limits.upper), misses])[:, worst]
    return _Solution(x, np.int32(status), report, *(problem.inverse(x, found) if entries else (None, None)))


def _in_callback(task: _Task, with_inverse: bool) -> _Solution:
    """The search for traced values. A callback has no derivative, so second derivatives raise."""
    free, shapes = len(task.names), jax.eval_shape(lambda task: task.quantities(task.start), task)
    entries = sum(part.size for part in shapes) if with_inverse else None
    inverse = (np.zeros((free, entries)), np.zeros(entries, bool)) if entries else (None, None)
    like = _Solution(np.zeros(free), np.int32(0), np.zeros((3, len(task.targets))), *inverse)

    def search(task: _Task) -> _Solution:
        is_finite = all(np.isfinite(x).all() for x in jax.tree.leaves((task.ring, task.delta, task.initial)))
        return _search(task, entries) if is_finite else like._replace(status=np.int32(Status.INVALID_INPUT))

    return jax.pure_callback(search, like, task, vmap_method="sequential")


@eqx.filter_custom_jvp
def _differentiable(task: _Task) -> _Solution:
    return _in_callback(task, with_inverse=False)


@_differentiable.def_jvp
def _differentiable_jvp(primals: Any, tangents: Any) -> tuple[_Solution, _Solution]:
    """Implicit: the values move so that the entries which hold them keep their distance from their limits."""
    found = _in_callback(*primals, with_inverse=True)

    def distances(task: _Task) -> Array:
        parts = task.quantities(found.values)
        limits = limits_of(task.targets, [part.shape for part in parts])
        return jnp.concatenate([part.ravel() for part in parts]) - jnp.where(
            found.is_upper, limits.upper, limits.lower
        )

    _, moved = eqx.filter_jvp(distances, primals, tangents)
    change = jnp.zeros_like(found.values) if moved is None else -found.inverse @ moved
    tangent = _Solution(change, None, jnp.zeros_like(found.report), None, None)
    return found._replace(inverse=None, is_upper=None), tangent

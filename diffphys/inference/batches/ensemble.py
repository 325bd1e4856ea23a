"""The data sets of a batch of fits, and the search for all their minima and intervals."""

from typing import Any

import jax
import numpy as np
import scipy
from jax.sharding import Mesh
from jaxtyping import Bool, Int

from ...core import InputError, Status
from ...core.devices.memory import require_memory
from ...core.text import progress_bar
from ...core.trees import Matrix, Vector
from ..optimizers.descent import likelihood_about
from ..optimizers.scaling import sizes
from ..problem.description import Problem, as_events
from ..problem.objective import FEW
from ..uncertainty.crossings import crossings
from ..uncertainty.profiles import FARTHEST
from .chunks import Chunks
from .newton import RUNNING, Member, Method, Outcome, Shared, search

_SPARE = 8  # a chunk ends when fewer than one in so many of its members are still running
_LOWER = 2e-3  # a fall below a member's minimum, along its profile, which voids its interval


class Ensemble:
    """Many data sets for one problem, whose fits start from the result of the first.

    Attributes:
        dof: What χ² is divided by to give the variance of data without errors, or else zero.
    """

    def __init__(
        self,
        problem: Problem,
        best: Vector,
        errors: Vector,
        mesh: Mesh | None,
        most_steps: int,
        progress: bool | None,
    ) -> None:
        if best.size > FEW:
            raise InputError(f"A batch of fits takes up to {FEW} free parameters, not {best.size}.")
        self.problem, self.best, self.errors, self._mesh, self._progress = (
            problem,
            best,
            errors,
            mesh,
            progress,
        )
        objective, model = problem.objective, problem.objective.model
        self.dof = 0 if problem.cost.has_errors else problem.cost.rows - best.size
        if self.dof <= 0 and not problem.cost.has_errors:
            raise InputError("With no more data than parameters their scatter is unknown: fit with sigma.")
        with np.errstate(all="ignore"):
            point, local = objective.start(best), likelihood_about(objective, best)
            assert local is not None
            variance = (
                1.0 if problem.cost.has_errors else max(point.value, np.finfo(float).tiny) / problem.cost.rows
            )
            size, widths = (
                sizes(np.maximum(np.abs(best), np.abs(model.parameters.initial))),
                np.abs(np.diag(local.curvature) * variance) ** -0.5,
            )
        self._point, self._size = point, size
        self._widths = np.where((widths > 0) & (widths < np.inf), widths, size)
        self._reach, self._most_steps = np.where(errors < np.inf, errors + 1e-3 * size, np.inf), most_steps
        kind = (
            "jacobian"
            if problem.cost.is_chi_square
            else "exact"
            if objective.exact_hessian
            else "differences"
        )
        self._method = Method(problem.cost, kind, model.working_mode, model.eps, self.dof)
        self._chunks: Chunks | None = None

    def take(self, data: Any, sigma: Any) -> None:
        """Check the arguments of `refit`."""
        problem, observations = self.problem, self.problem.observations
        if sigma is not None and "sigma" not in problem.keywords:
            raise InputError("Data sets can have their own sigma only if the fit was given one.")
        if observations is None:
            events = self._events(data)
            return self._set(np.zeros((len(jax.tree.leaves(events)[0]), 0)), None, events)
        values, whitener = observations.stacked("data", data), None
        if sigma is not None:
            if (errors := observations.stacked("sigma", sigma)).shape != values.shape:
                raise InputError(f"sigma is for {len(errors)} data sets, but data holds {len(values)}.")
            whitener = 1 / np.where(errors > 0, errors, np.nan)
            values = np.where(np.isnan(errors), np.nan, values)
        if observations.omits and observations.whitener.ndim == 1 and (gaps := np.isnan(values)).any():
            if self.dof:
                raise InputError("Data sets can have gaps of their own only if the fit was given sigma.")
            whitener = np.where(gaps, 0.0, observations.whitener if whitener is None else whitener)
            values = np.where(gaps, 0.0, values)
        self._set(values, whitener, None)

    def simulate(self, count: int, random: np.random.Generator) -> None:
        """Draw the data, and the values of the constraints, about what the best fit predicts."""
        problem, rows = self.problem, self.problem.cost.rows
        if problem.observations is None:
            raise InputError("A bare likelihood cannot be simulated: draw the data yourself, and refit them.")
        whitener = problem.targets.whitener
        require_memory(f"Drawing {count} toys", 3 * 8 * count * len(whitener), "take fewer at a time")
        means = problem.objective.output(self._point)[: len(whitener)]
        noise = random.standard_normal((count, means.size)) * (
            np.sqrt(self._point.value / self.dof) if self.dof else 1
        )
        shifts = (
            noise / whitener
            if whitener.ndim == 1
            else scipy.linalg.solve_triangular(whitener, noise.T, lower=True).T
        )
        values = means + shifts
        if problem.cost.likelihood == "poisson":
            values[:, :rows] = random.poisson(np.maximum(means[:rows], 0), (count, rows))
        self._set(values, None, None)

    def fit(self) -> Outcome:
        """The minimum of each data set."""
        which, initial = np.flatnonzero(self._is_valid), self.problem.parameters.initial
        count, size = len(self._is_valid), self.best.size
        outcome = Outcome(
            *(np.full((count, *shape), np.nan) for shape in ((size,), (), (size,), (size, size), ())),
            np.zeros(count, int),
            np.full(count, Status.INVALID_INPUT.value, np.int32),
        )
        # Counts in a bin for which the best fit predicts none make that an invalid start.
        for start in (self.best, initial):
            if which.size:
                _put(outcome, which, self._solve(which, np.tile(start, (which.size, 1))))
                which = which[outcome.status[which] == Status.NOT_FINITE]
        # A parameter that has lost its effect has run onto a plateau, unless a bound explains that.
        lost = (np.isinf(np.diagonal(outcome.covariance, 0, 1, 2)) & (self.errors < np.inf)).any(1)
        lost &= ~self.problem.box.touched(outcome.x).any(1) & (outcome.status == Status.OK)
        outcome.status[lost] = Status.NOT_CONVERGED
        return outcome

    def ends(
        self, x: Matrix, cost: Vector, covariance: np.ndarray, index: int, sign: int, sigmas: float
    ) -> Vector:
        """One end of each member's profile interval, from its minimum. NaN where none is found."""
        sets, box = np.flatnonzero(np.isfinite(cost)), self.problem.box
        origin, lowest, bound = x[sets, index], cost[sets], (box.upper if sign > 0 else box.lower)[index]
        errors, unit = (
            np.sqrt(covariance[sets, index, index]),
            lowest / self.dof if self.dof else np.ones(sets.size),
        )
        usual = self.errors[index] if 0 < self.errors[index] < np.inf else self._size[index]
        widths = np.where((errors > 0) & (errors < 30 * usual), errors, usual)
        trend = np.nan_to_num(covariance[sets, index] / errors[:, None] ** 2, posinf=0, neginf=0)
        latest, is_void = x[sets], np.zeros(sets.size, bool)
        room = np.minimum(np.abs(bound - origin) / widths, FARTHEST)

        def excess(distance: Vector, which: Int[np.ndarray, " k"]) -> tuple[Vector, Vector]:
            value = box.clip((origin[which] + sign * distance * widths[which])[:, None])[:, index]
            guess = box.clip(latest[which] + trend[which] * (value - latest[which, index])[:, None])
            guess[:, index] = value
            found = self._solve(sets[which], guess, index)
            is_ok = found.status == Status.OK
            rise = np.where(is_ok, found.cost - lowest[which], np.nan) / unit[which]
            is_void[which] |= rise < -_LOWER
            moved = found.x[is_ok] - latest[which[is_ok]]
            trend[which[is_ok]], latest[which[is_ok]] = (
                np.nan_to_num(moved / moved[:, [index]], posinf=0, neginf=0),
                found.x[is_ok],
            )
            root = np.sqrt(np.maximum(rise, 1e-16))
            return root - sigmas, sign * found.gradient[:, index] * widths[which] / (2 * root * unit[which])

        ends = np.full(len(cost), np.nan)
        if sets.size:
            first = np.full(sets.size, sigmas)
            distance, is_found = crossings(
                excess, first, 0 * first, room, 1e-3, is_bracket=False, most_steps=30
            )
            unreached = np.where(distance >= room, bound, np.nan)
            ends[sets] = np.where(
                is_void, np.nan, np.where(is_found, origin + sign * distance * widths, unreached)
            )
        return ends

    def _events(self, data: Any) -> Any:
        if self.problem.events is None:
            raise InputError(
                "This likelihood holds its data itself, so they cannot be replaced. Write it as "
                "log_likelihood(params, data), and fit with data=."
            )
        events, like = as_events(data), self.problem.events
        shapes, wanted = (jax.tree.map(lambda array: str(array.shape), tree) for tree in (events, like))
        if jax.tree.structure(events) == jax.tree.structure(like):
            pairs = list(zip(jax.tree.leaves(events), jax.tree.leaves(like), strict=True))
            lengths = {len(new) if new.ndim and new.shape[1:] == old.shape else 0 for new, old in pairs}
            if len(lengths) == 1 and 0 not in lengths:
                if all(np.can_cast(new.dtype, old.dtype, "same_kind") for new, old in pairs):
                    return jax.tree.map(lambda new, old: new.astype(old.dtype, copy=False), events, like)
                raise InputError(
                    "data must be of the type that the fit had: give that floating-point numbers."
                )
        raise InputError(
            f"data must have the shapes {wanted} after a leading axis of data sets, not {shapes}."
        )

    def _set(self, values: Matrix, whitener: Matrix | None, events: Any) -> None:
        """The constraints are appended, unless `values` has its own."""
        targets, rows, size = self.problem.targets, self.problem.cost.rows, self.best.size
        require_memory(f"A batch of {len(values)} fits", 32 * len(values) * size**2, "take fewer at a time")
        self._is_valid: Bool[np.ndarray, " sets"] = np.isfinite(values.sum(1))
        if self.problem.cost.likelihood == "poisson":
            self._is_valid &= values[:, :rows].min(1) >= 0
        if whitener is not None:
            self._is_valid &= whitener.any(1)
            whitener = np.pad(whitener, ((0, 0), (0, targets.values.size - rows)), constant_values=1)
        if rest := targets.values[values.shape[1] :].tolist():
            values = np.hstack([values, np.tile(rest, (len(values), 1))])
        self._data = values, whitener, events

    def _solve(self, which: Int[np.ndarray, " k"], x: Matrix, held: int | None = None) -> Outcome:
        box, count = self.problem.box, which.size
        lower, upper = np.tile(box.lower, (count, 1)), np.tile(box.upper, (count, 1))
        if held is not None:
            lower[:, held] = upper[:, held] = x[:, held]
        data = self._data if count == len(self._is_valid) else jax.tree.map(lambda a: a[which], self._data)
        members = Member(x, lower, upper, np.zeros(count), np.zeros(count, int), *data)
        chunks = self._chunks = self._chunks or self._compile(members)
        spare = chunks.size // _SPARE // (self._mesh.size if self._mesh else 1)
        outcome, active = None, np.arange(count)
        with progress_bar(self._progress, total=count, unit=" fits") as bar:
            while active.size:
                found = chunks(
                    members, self._shared(self._most_steps, spare * (active.size > chunks.size)), bar
                )
                outcome = found if outcome is None else _put(outcome, active, found)
                left = np.flatnonzero(found.status == RUNNING)
                members = members._replace(x=found.x, damping=found.damping, steps=found.steps)
                members, active = jax.tree.map(lambda a, left=left: a[left], members), active[left]
                bar.update(-left.size)
        assert outcome is not None
        return outcome

    def _shared(self, most_steps: int, spare: int) -> Shared:
        arrays, targets = self.problem.objective.arguments
        return Shared(
            arrays, targets.whitener, self._widths, self._reach, np.int64(most_steps), np.int64(spare)
        )

    def _compile(self, members: Member) -> Chunks:
        model, size = self.problem.objective.model, self.best.size
        numbers = (model.size + sum(np.size(leaf) for leaf in jax.tree.leaves(self.problem.events))) * (
            size + 1
        )
        shared = self._shared(0, 0)
        chunks = Chunks(
            model, search, members, shared, numbers, self._mesh, len(self._is_valid), method=self._method
        )
        own = jax.tree.map(lambda a: a[:1], members)._replace(
            x=self.best[None], values=self.problem.targets.values[None]
        )
        own = own._replace(
            whitener=None if own.whitener is None else self.problem.targets.whitener[None],
            events=jax.tree.map(lambda leaf: leaf[None], self.problem.events),
        )
        require_unchanged(float(chunks(own, shared).cost[0]), self._point.value, self._point.noise)
        return chunks


def require_unchanged(cost: float, expected: float, noise: float) -> None:
    """Refuse to go on from a fit whose model no longer gives its cost."""
    if not abs(cost - expected) <= 1e-7 * abs(expected) + 100 * noise:
        raise InputError(
            f"The model has changed since the fit, as when one of its arrays is changed in place: it gave "
            f"chi2 = {expected:.8g}, and now gives {cost:.8g}. Fit again."
        )


def _put(outcome: Outcome, which: Int[np.ndarray, " k"], part: Outcome) -> Outcome:
    for whole, rows in zip(outcome, part, strict=True):
        whole[which] = rows
    return outcome

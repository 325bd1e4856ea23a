"""Runs the compiled searches of a batch from Python, and regroups the members that are not done."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Int

from ...core import InputError, Status
from ...core.text import progress_bar
from ...core.trees import Matrix, Vector
from ..optimizers.descent import likelihood_about
from ..optimizers.scaling import magnitudes
from ..problem.description import Problem, require_unchanged
from ..problem.likelihoods import WALL_STAGES
from ..problem.objective import FEW
from .chunks import Chunks
from .data_sets import DataSets
from .newton import RUNNING, Member, Method, Outcome, Shared, search

_SPARE = 8  # a chunk ends when fewer than one in so many of its members are still running


class Job(NamedTuple):
    """The data sets of a batch, and its options."""

    sets: DataSets
    mesh: Mesh | None
    most_steps: int
    progress: bool | None


class Driver:
    """What all batches from one fit share: its scales, and their programs.

    Attributes:
        point: That of the fit.
        size: The magnitude of each parameter.
        dof: What χ² is divided by to give the variance of data without errors, or else zero.
    """

    def __init__(self, problem: Problem, best: Vector, errors: Vector) -> None:
        objective, model, cost = problem.objective, problem.objective.model, problem.cost
        if best.size > FEW:
            raise InputError(f"A batch of fits takes up to {FEW} free parameters, not {best.size}.")
        if not cost.has_errors and cost.rows <= best.size:
            raise InputError("With no more data than parameters their scatter is unknown: fit with sigma.")
        self.problem, self.best, self.errors, self.size = problem, best, errors, magnitudes(objective, best)
        self.dof = 0 if cost.has_errors else cost.rows - best.size
        with np.errstate(all="ignore"):
            self.point, local = objective.start(best), likelihood_about(objective.with_wall(0), best)
            variance = 1.0 if cost.has_errors else self.point.value / cost.rows
            widths = self.size if local is None else np.abs(np.diag(local.curvature) * variance) ** -0.5
        widths = np.where((widths > 0) & (widths < np.inf), widths, self.size)
        reach = np.where(errors < np.inf, errors + 1e-3 * self.size, np.inf)
        arrays, targets = objective.arguments
        widths, reach = jax.device_put((widths, reach))
        self._shared = Shared(arrays, targets.whitener, widths, reach, np.int64(0), np.int64(0))
        curvature = (
            "jacobian" if cost.is_chi_square else "exact" if objective.exact_hessian else "differences"
        )
        self._method = Method(cost, curvature, model.working_mode, model.eps, self.dof)
        self._programs: dict[Hashable, Chunks] = {}
        self._wider: dict[bytes, Driver] = {}

    def covering(self, data: Any, sigma: Any) -> "Driver":
        """Itself, or one that also predicts the gaps of the fit at which these sets have data."""
        problem, observations = self.problem, self.problem.observations
        if observations is None or observations.kept is None:
            return self
        if not (gaps := observations.gaps_filled_by(data, sigma)).any():
            return self
        if (key := gaps.tobytes()) not in self._wider:
            wider = Driver(problem.filled(gaps), self.best, self.errors)
            added = np.flatnonzero(gaps[gaps | observations.kept])
            output = np.delete(wider.problem.objective.output(wider.point), added)
            require_unchanged(problem.cost(output, problem.targets, np), self.point.value, self.point.noise)
            self._wider[key] = wider
        return self._wider[key]

    def minima(self, job: Job, which: Int[np.ndarray, " k"], x: Matrix, held: int | None = None) -> Outcome:
        """Those of some sets from the points `x`, where one parameter may be held."""
        wall, active = self.problem.targets.wall, np.arange(which.size)
        members = self._members(job.sets, which, x, WALL_STAGES[0] * wall, held)
        chunks, outcome = self._chunks(job, members), None
        spare = chunks.size // _SPARE // (job.mesh.size if job.mesh else 1)
        with progress_bar(job.progress, total=which.size, unit=" fits") as bar:
            while outcome is None or active.size:
                limits = {"most_steps": job.most_steps, "spare": spare * (active.size > chunks.size)}
                found = chunks(members, self._shared._replace(**jax.tree.map(np.int64, limits)), bar)
                outcome = found if outcome is None else put(outcome, active, found)
                hardens = (found.status == Status.OK) & found.is_negative & (members.wall < 0.999 * wall)
                left = np.flatnonzero((found.status == RUNNING) | hardens)
                walls = members.wall * np.where(hardens, WALL_STAGES[1] / WALL_STAGES[0], 1)
                members = members._replace(
                    x=found.x, damping=found.damping * ~hardens, steps=found.steps, wall=walls
                )
                members, active = jax.tree.map(lambda rows, left=left: rows[left], members), active[left]
                bar.update(-left.size)
        return outcome

    def covariances(self, job: Job, which: Int[np.ndarray, " k"], x: Matrix) -> np.ndarray:
        """Those at the points `x`, without the wall against negative counts."""
        members = self._members(job.sets, which, x, 0.0)
        return self._chunks(job, members)(members, self._shared).covariance

    def _members(
        self, sets: DataSets, which: Int[np.ndarray, " k"], x: Matrix, wall: float, held: int | None = None
    ) -> Member:
        box, count = self.problem.box, which.size
        lower, upper = np.tile(box.lower, (count, 1)), np.tile(box.upper, (count, 1))
        if held is not None:
            lower[:, held] = upper[:, held] = x[:, held]
        data = sets[:3] if count == len(sets.values) else jax.tree.map(lambda rows: rows[which], sets[:3])
        return Member(x, lower, upper, np.zeros(count), np.zeros(count, int), np.full(count, wall), *data)

    def _chunks(self, job: Job, members: Member) -> Chunks:
        problem, count = self.problem, len(job.sets.values)
        if (key := (count, job.mesh, members.whitener is None)) not in self._programs:
            model, (values, whitener, wall) = problem.objective.model, problem.targets
            numbers = (model.size + sum(map(np.size, jax.tree.leaves(problem.events)))) * (self.best.size + 1)
            chunks = Chunks(
                model, search, members, self._shared, numbers, job.mesh, count, method=self._method
            )
            # The program is made later than that of the fit, so it must show that it has the same model.
            own = values, None if members.whitener is None else whitener, problem.events, np.ones((), bool)
            sets = DataSets(*jax.tree.map(lambda array: array[None], own))
            first = chunks(self._members(sets, np.arange(1), self.best[None], wall), self._shared)
            require_unchanged(float(first.cost[0]), self.point.value, self.point.noise)
            self._programs[key] = chunks
        return self._programs[key]


def put(outcome: Outcome, which: Int[np.ndarray, " k"], part: Outcome) -> Outcome:
    """`outcome`, with these rows replaced in place."""
    for whole, rows in zip(outcome, part, strict=True):
        whole[which] = rows
    return outcome

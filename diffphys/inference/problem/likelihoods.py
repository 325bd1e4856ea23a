r"""The cost of a model's output, $-2 \ln L$, for each kind of data. It runs in NumPy and in JAX."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from ...core.trees import Matrix, Vector
from .observations import whiten

# ρ(z) and ρ'(z), for the square z of a residual in units of the threshold. The names are SciPy's.
_ROBUST = {
    "huber": (
        lambda xp, z: xp.where(z <= 1, z, 2 * xp.sqrt(xp.maximum(z, 1)) - 1),
        lambda z: np.maximum(z, 1) ** -0.5,
    ),
    "soft_l1": (lambda xp, z: 2 * z / (xp.sqrt(1 + z) + 1), lambda z: (1 + z) ** -0.5),
    "cauchy": (lambda xp, z: xp.log1p(z), lambda z: 1 / (1 + z)),
}
LIKELIHOODS = ("gaussian", "poisson", *_ROBUST)
ROUNDING = 1e-9  # counts: so far below zero a prediction may be, as the difference of two integrals can
WALL = 100.0  # times the number of bins: see `Targets`
WALL_STAGES = (
    1e-3,
    1e-2,
    1e-1,
    1.0,
)  # of that. A search slides along a wall only if it comes from a softer one
_SMALLEST_MEAN = 1e-3  # of the mean count or of 1: the least that an empty bin is taken to vary by


class Targets(NamedTuple):
    """What the model's output is compared with: the data, and then the constraints.

    Attributes:
        values: Their numbers.
        whitener: See `whiten`. A count has the weight 1, or 0 if it is left out.
        wall: An empty bin would gain from a negative prediction μ. So it then costs (wall · μ)² more, which
            the searches can follow as they could not an edge. That lowers the minimum by about 1e-4 at most.
    """

    values: Vector
    whitener: Vector | Matrix
    wall: float = 0.0


class Cost(NamedTuple):
    """How the output of a model is judged. It holds no array, so it is part of the key of a program.

    The output has the predictions of the data, then those of the constraints, and then any logarithms.

    Attributes:
        likelihood: One of `LIKELIHOODS`, or "custom" if there are no data but only a logarithm.
        rows: The number of data.
        has_errors: False for Gaussian data without errors, whose cost is in units of their unknown variance.
        threshold: In errors of the data, where a robust loss leaves the parabola.
        logarithms: The names of the user's functions that give a log-likelihood or a log-prior.
    """

    likelihood: str
    rows: int
    has_errors: bool = True
    threshold: float = 1.0
    logarithms: tuple[str, ...] = ()

    @property
    def is_chi_square(self) -> bool:
        """Whether the cost is a plain sum of squares, whose errors come from the Jacobian alone."""
        return self.likelihood == "gaussian" and not self.logarithms

    def __call__(self, output: Any, targets: Targets, xp: Any = jnp) -> Any:
        count, rows = len(targets.values), self.rows
        squares = (
            whiten(targets.whitener, (output[:count] if self.logarithms else output) - targets.values) ** 2
        )
        if self.likelihood == "poisson":
            means = output[:rows]
            penalties = xp.where(means < 0, targets.wall * means, 0.0) ** 2
            of_data = targets.whitener[:rows] * (deviances(means, targets.values[:rows], xp) + penalties)
        elif self.likelihood in _ROBUST:
            of_data = self.threshold**2 * _ROBUST[self.likelihood][0](xp, squares[:rows] / self.threshold**2)
        else:
            of_data, rows = squares, count
        total = of_data.sum() + squares[rows:].sum() if rows < count else of_data.sum()
        return total - 2 * output[count:].sum() if self.logarithms else total

    def linearized(self, output: Vector, targets: Targets) -> tuple[Vector, Vector | Matrix]:
        """Residuals and their whitener, for a sum of squares that has the gradient of the cost.

        Its curvature is nearly that of the cost, as in iteratively reweighted least squares.
        """
        residuals, rows = whiten(targets.whitener, output - targets.values), self.rows
        if self.likelihood == "gaussian":
            return residuals, targets.whitener
        roots = np.ones(output.size)
        if self.likelihood == "poisson":
            residuals[:rows], roots[:rows] = _poisson_residuals(
                output[:rows], targets.values[:rows], targets.wall
            )
        else:
            roots[:rows] = np.sqrt(_ROBUST[self.likelihood][1]((residuals[:rows] / self.threshold) ** 2))
            residuals *= roots
        return residuals, roots * targets.whitener

    def is_negative(self, output: Any) -> Any:
        """Whether it predicts a negative count."""
        return (output[: self.rows * (self.likelihood == "poisson")] < -ROUNDING).any()

    def fault(self, output: Vector, targets: Targets) -> str | None:
        """Why the cost of this output is not finite, if the cause is particular to the likelihood."""
        for name, value in zip(self.logarithms, output[len(targets.values) :], strict=True):
            if not np.isfinite(value):
                return f"{name} is {value}, and must be finite"
        if self.likelihood == "poisson" and np.isfinite(output).all():
            means, counts = output[: self.rows], targets.values[: self.rows]
            for i in np.flatnonzero(~np.isfinite(deviances(means, counts, np))):
                place = f"bin {i}, with {counts[i]:g} counts,"
                return f"the prediction for {place} is {means[i]:g} and must be positive"
        return None


def deviances(means: Any, counts: Any, xp: Any) -> Any:
    """2 (μ − n + n ln(n/μ)) for each bin (Baker and Cousins 1984)."""
    is_filled = counts > 0
    ratio = xp.where(is_filled, means, 1.0) / xp.where(is_filled, counts, 1.0)
    return 2 * xp.where(is_filled, counts * (ratio - 1 - xp.log(ratio)), means)


def _poisson_residuals(means: Vector, counts: Vector, wall: float) -> tuple[Vector, Vector]:
    """The residuals and the roots of the weights.

    The weights are Fisher's, 1/μ, with two changes. That of an empty bin stays finite as μ goes to zero. And
    a bin with more counts than μ asks for a step of ln(n/μ) in ln μ, not for one of n/μ.
    """
    least = _SMALLEST_MEAN * min(1.0, max(counts.sum(), 1.0) / counts.size)
    variances = np.where(counts > 0, means, np.maximum(means, least))
    ratio, is_held = counts / variances, (means < -ROUNDING) & (wall > 0)
    excess = np.maximum(ratio - 1, 1e-8)
    roots = np.where(is_held, wall, np.sqrt(excess / np.log1p(excess)) / np.sqrt(variances))
    return (1 - ratio + wall**2 * np.minimum(means, 0)) / roots, roots

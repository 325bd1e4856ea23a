"""The linear approximation of a least-squares problem, free of units, and the errors that follow from it."""

from typing import cast

import equinox as eqx
import numpy as np
import scipy
from jaxtyping import Bool

from ...core.devices.memory import require_memory
from ...core.quantities import quantity
from ...core.trees import Matrix, Vector
from ..problem.objective import Point

_CANCELLED = 1e-6  # of its terms: the change of a quantity along a degenerate direction that counts as none


def decompose(matrix: Matrix, eps: float) -> tuple[Matrix, Vector, Matrix]:
    """The singular value decomposition of a scaled Jacobian, without what is lost in its rounding `eps`."""
    if not matrix.size:
        return np.zeros((len(matrix), 0)), np.zeros(0), np.zeros((0, matrix.shape[1]))
    try:
        left, singular, right = np.linalg.svd(matrix, full_matrices=False)
    except np.linalg.LinAlgError:
        left, singular, right = scipy.linalg.svd(matrix, full_matrices=False, lapack_driver="gesvd")
    kept = singular > max(1e-12, 8 * eps) * singular[0]
    return left[:, kept], singular[kept], right[kept]


def scaled_eigh(matrix: Matrix) -> tuple[Vector, Vector, Matrix]:
    """The scales that give a symmetric matrix a unit diagonal, and its eigenvalues and vectors in those."""
    scale = np.sqrt(np.where(np.diag(matrix) == 0, 1.0, np.abs(np.diag(matrix))))
    values, vectors = np.linalg.eigh(np.nan_to_num(matrix / scale / scale[:, None]))
    return scale, values, vectors


def convex(matrix: Matrix) -> Matrix:
    """A symmetric matrix with its negative eigenvalues made positive."""
    scale, values, vectors = scaled_eigh(matrix)
    return matrix if np.all(values >= 0) else (vectors * np.abs(values)) @ vectors.T * scale * scale[:, None]


def column_norms(point: Point) -> Vector:
    """The length of each column of the Jacobian, or zero where it is lost in rounding.

    A column that is zero in theory often comes out as 1e-17, and scaling would make it look real.
    """
    assert point.residuals is not None and point.residuals.jacobian is not None
    jacobian = np.abs(point.residuals.jacobian)
    effect = jacobian * np.maximum(np.abs(point.x), 1.0)
    visible = effect > 4 * np.finfo(float).eps * point.residuals.size[:, None]
    return np.where(visible.any(axis=0), np.linalg.norm(jacobian, axis=0), 0.0)


class Linearization:
    """The Gauss-Newton approximation at a point, for the parameters in `movable`.

    Attributes:
        norms: The length of each column; zero for those without effect or not movable.
        step: The Gauss-Newton step.
        stationarity: How far the terms of the gradient are from cancelling, in the worst direction:
            0 at a stationary point and at most 1. A residual that no parameter affects has no part in it.
    """

    def __init__(self, point: Point, movable: Bool[np.ndarray, " n"], eps: float) -> None:
        assert point.residuals is not None and point.residuals.jacobian is not None
        residuals = point.residuals.values
        self.norms = column_norms(point) * movable
        self.used = self.norms > 0
        self.scaled = point.residuals.jacobian[:, self.used] / self.norms[self.used]
        self.left, self.singular, self.right = decompose(self.scaled, eps)
        projections = residuals @ self.left
        self.step = np.zeros(point.x.size)
        self.step[self.used] = -(projections / self.singular) @ self.right / self.norms[self.used]
        total = np.abs(residuals) @ np.abs(self.left)
        self.stationarity = float(np.max(np.abs(projections) / np.where(total > 0, total, 1.0), initial=0.0))

    def null_directions(self) -> Matrix:
        """Rows that span the scaled steps without effect, each with one parameter that no other has."""
        rank, count = self.right.shape
        directions = np.zeros((count - rank, self.used.size))
        if rank < count:
            from scipy.linalg import qr, solve_triangular

            triangle, order = cast(tuple[Matrix, np.ndarray], qr(self.right, mode="r", pivoting=True))
            columns = np.flatnonzero(self.used)[order]
            directions[:, columns[:rank]] = -solve_triangular(triangle[:, :rank], triangle[:, rank:]).T
            directions[np.arange(count - rank), columns[rank:]] = 1.0
        return directions


def is_solved(point: Point, error: float, max_abs_x: Vector | None = None) -> bool:
    """Whether every residual is zero, given a relative `error` of the model.

    A solution at zero has no scale of its own. `max_abs_x`, the parameters' earlier sizes, then gives one.
    """
    if point.residuals is None:
        return False
    size = point.residuals.size
    if point.residuals.jacobian is not None:  # a prediction of zero may be a sum of terms that are not
        size = size + np.abs(point.residuals.jacobian) @ np.abs(point.x if max_abs_x is None else max_abs_x)
    return bool(np.all(np.abs(point.residuals.values) <= error * size))


def expected_gain(point: Point, x: Vector) -> float:
    """How much lower the sum of squares would be at `x` if the model were linear."""
    assert point.residuals is not None and point.residuals.jacobian is not None
    shift = point.residuals.jacobian @ (x - point.x)
    return -float(shift @ (2 * point.residuals.values + shift))


class Uncertainty(eqx.Module):
    """The covariance in factors, which stay small when parameters far outnumber the data.

    Attributes:
        factor: The covariance is `factor @ factor.T`, for the parameters that are determined.
        undetermined: The parameters with an infinite error.
        null: Each row is a change of the parameters that leaves the prediction as it is.
    """

    factor: Matrix = quantity(axes="parameter rank")
    undetermined: Bool[np.ndarray, " n"] = quantity(axes="parameter")
    null: Matrix = quantity(axes="direction parameter")

    @property
    def errors(self) -> Vector:
        return np.where(self.undetermined, np.inf, np.linalg.norm(self.factor, axis=1))

    @property
    def covariance(self) -> Matrix:
        require_memory("The covariance", 8 * len(self.factor) ** 2, "use the errors alone")
        matrix = self.factor @ self.factor.T
        matrix[self.undetermined] = matrix[:, self.undetermined] = np.nan
        np.fill_diagonal(matrix, self.errors**2)
        return matrix

    @property
    def correlation(self) -> Matrix:
        with np.errstate(invalid="ignore"):
            return self.covariance / self.errors / self.errors[:, None]

    @classmethod
    def unknown(cls, count: int) -> "Uncertainty":
        """Errors that are NaN."""
        return cls(np.full((count, 1), np.nan), np.zeros(count, bool), np.zeros((0, count)))

    def propagated(self, jacobian: Matrix) -> "Uncertainty":
        """That of quantities with these derivatives. They may be determined where the parameters are not."""
        is_known, depends = np.isfinite(self.factor).all(axis=1), jacobian != 0
        factor = jacobian[:, is_known] @ self.factor[is_known]
        factor[depends[:, ~is_known].any(axis=1)] = np.nan
        drifts = np.abs(jacobian @ self.null.T) > _CANCELLED * (np.abs(jacobian) @ np.abs(self.null.T))
        is_free = self.undetermined & ~self.null.any(axis=0)  # for want of a scatter
        return Uncertainty(factor, drifts.any(axis=1) | depends[:, is_free].any(axis=1), self.null[:0, :0])


def estimate(point: Point, eps: float, has_errors: bool, weights: Vector | None) -> Uncertainty:
    """The inverse of JᵀWJ, scaled by the scatter of the residuals if the data came without errors.

    `weights` are those by which the point's residuals were balanced, if they were.
    """
    count = point.x.size
    if point.residuals is None or point.residuals.jacobian is None:
        return Uncertainty.unknown(count)
    linear = Linearization(point, np.ones(count, bool), eps)
    used, rank = linear.used, len(linear.singular)
    factor = np.zeros((count, rank))
    factor[used] = linear.right.T / linear.singular / linear.norms[used, None]
    if weights is not None:
        factor = factor @ (linear.left.T * weights)

    null = linear.null_directions()
    if null.size:
        # Rounding leaks into the null directions, the more so the worse the rest is conditioned.
        leak = min(max(1e-9, 100 * eps * linear.singular[0] / linear.singular[-1]), 1e-3)
        null[np.abs(null) < leak] = 0.0
        null[:, used] /= linear.norms[used]
        null /= null[np.arange(len(null)), np.abs(null).argmax(axis=1), None]
    without_effect = np.arange(count) == np.flatnonzero(~used)[:, None]
    null = np.vstack([without_effect, null])
    undetermined = np.count_nonzero(null, axis=0) > 0

    if not has_errors:
        if (spare := point.residuals.values.size - rank) > 0:
            factor = factor * np.sqrt(point.value / spare)
        else:
            undetermined = np.ones(count, bool)
    return Uncertainty(factor, undetermined, null)

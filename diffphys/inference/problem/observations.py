"""Data and their errors as one real vector, and predictions matched to it entry by entry."""

import copy
from collections.abc import Iterator, Mapping
from numbers import Number
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Bool, Float

from ...core import InputError, require_choice, trees
from ...core.devices.memory import require_memory
from ...core.trees import Matrix, Vector
from . import labels


class Observations:
    """Checked data.

    Attributes:
        values: All numbers, in the order in which the data were written.
        sigma: Their standard deviations, or None if the user gave no errors.
        whitener: Turns differences into independent residuals of unit variance: see `whiten`.
        kept: Which numbers of the data are in those three, if some are missing. Else None.
        positions: The labels of the data, if they are one row of numbers. Else None.
    """

    def __init__(
        self, data: Any, sigma: Any, covariance: Any, missing: str = "raise", are_counts: bool = False
    ) -> None:
        require_choice("missing", missing, ("raise", "omit"))
        if sigma is not None and covariance is not None:
            raise InputError("Give sigma or covariance, not both.")
        if are_counts and (sigma is not None or covariance is not None):
            raise InputError(
                'Counts set their own errors: with likelihood="poisson", give no sigma or covariance.'
            )
        self._data, self.omits = data, missing == "omit"
        parts = [(path, _finite(path, values, self.omits)) for path, values, _ in _pairs(data, data, "data")]
        for path, values in parts * are_counts:
            _require_counts(path, values)
        whole = np.concatenate([np.zeros(0), *(trees.to_reals(values) for _, values in parts)])
        self.positions = labels.positions(data) if whole.size == sum(v.size for _, v in parts) else None
        if sigma is not None:
            sigma = np.concatenate([_sigma(*pair, self.omits) for pair in _pairs(data, sigma, "sigma")])
        if covariance is not None:
            covariance = labels.aligned("covariance", covariance, data, is_square=True)
        self._keep(whole, sigma, covariance)

    def _keep(self, values: Vector, sigma: Vector | None, covariance: Any) -> None:
        """Take the data that are not NaN and have an error."""
        kept = ~np.isnan(values if sigma is None else values + sigma)
        if not kept.any():
            raise InputError("All the data are missing." if kept.size else "data is empty.")
        self.kept, self.values = None if kept.all() else kept, values[kept]
        self.sigma: Vector | None = None if sigma is None else sigma[kept]
        self.whitener: Vector | Matrix = np.ones(self.values.size) if self.sigma is None else 1 / self.sigma
        if covariance is not None:
            self.sigma, self.whitener = _factorize(covariance, kept)
        if self.kept is not None:
            self._errors = sigma, None if covariance is None else _numbers("covariance", covariance)

    def gaps_filled_by(self, data: Any, sigma: Any) -> Bool[np.ndarray, " all"]:
        """The gaps at which one of many data sets has a number, whose error is known."""
        assert self.kept is not None
        is_there, (own, covariance) = ~np.isnan(self.stacked("data", data, whole=True)), self._errors
        if sigma is not None:
            own = self.stacked("sigma", sigma, whole=True)
        elif covariance is not None:
            own = np.diag(covariance)
        has_error = True if own is None else np.isfinite(np.atleast_2d(own)).any(0)
        return is_there.any(0) & has_error & ~self.kept

    def filled(self, gaps: Bool[np.ndarray, " all"]) -> "Observations":
        """The same with a datum of zero in these gaps, which holds the place for those of other sets."""
        other, (sigma, covariance) = copy.copy(self), self._errors
        sigma = None if sigma is None else np.where(gaps & np.isnan(sigma), np.nanmax(sigma), sigma)
        other._keep(np.where(gaps, 0.0, self.with_gaps(self.values)), sigma, covariance)
        return other

    def with_gaps(self, values: Vector) -> Vector:
        """One number for each of `values`, at its place in the data. The missing ones are NaN."""
        if self.kept is None:
            return values
        whole = np.full(self.kept.size, np.nan)
        whole[self.kept] = values
        return whole

    def whiteners(self, gaps: Bool[np.ndarray, "sets m"]) -> Float[np.ndarray, "sets m m"]:
        """For correlated data, the `whitener` of each set without its gaps, whose rows are zero."""
        require_memory("A covariance for each set", 16 * gaps.size * gaps.shape[1], "take fewer at a time")
        factor = scipy.linalg.solve_triangular(self.whitener, np.eye(gaps.shape[1]), lower=True)
        covariance, (patterns, which) = factor @ factor.T, np.unique(~gaps, axis=0, return_inverse=True)
        whiteners = np.zeros((len(patterns), *covariance.shape))
        for i, kept in enumerate(patterns):
            if kept.any():
                whiteners[i, *np.ix_(kept, kept)] = _factorize(covariance, kept)[1]
        return whiteners[which.ravel()]

    def stacked(self, name: str, many: Any, *, whole: bool = False) -> Matrix:
        """Data sets along a leading axis, as rows in the order of `values`, or `whole` with the gaps."""
        parts = []
        for path, data, part in _pairs(self._data, many, name):
            part = _numbers(name, part)
            if part.shape[1:] != data.shape or not part.ndim or not len(part):
                raise InputError(
                    f"{name} must have the shape {data.shape} of {path} after a leading axis of data sets, "
                    f"but has the shape {part.shape}."
                )
            if np.iscomplexobj(data):
                part = part * (1 + 1j) if name == "sigma" else part + 0j
            elif np.iscomplexobj(part):
                raise InputError(f"{name} is complex but {path} is real.")
            parts.append(trees.to_reals(part).reshape(len(part), -1))
        if len(lengths := {len(part) for part in parts}) > 1:
            raise InputError(f"The arrays of {name} must hold equally many data sets, not {sorted(lengths)}.")
        rows = np.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]
        return rows if whole or self.kept is None else rows[:, self.kept]

    def flatten(self, prediction: Any, xp: Any = jnp) -> Float[Array, " m"]:
        """A prediction in the order of `values`, by JAX or NumPy. Its shapes must be those of the data."""
        parts = []
        for path, data, part in _pairs(self._data, prediction, "the prediction"):
            try:
                part = xp.asarray(part)
            except (TypeError, ValueError) as error:
                raise InputError(f"The prediction for {path} is not an array: {part!r}.") from error
            if part.shape != data.shape:
                raise InputError(f"The prediction has shape {part.shape} but {path} has shape {data.shape}.")
            if np.iscomplexobj(data):
                part = part + 0j
            elif xp.iscomplexobj(part):
                raise InputError(f"The prediction is complex but {path} is real.")
            parts.append(trees.to_reals(part * 1.0))
        return (
            xp.concatenate(parts) if self.kept is None else xp.concatenate(parts)[np.flatnonzero(self.kept)]
        )


def whiten(whitener: Any, rows: Any) -> Any:
    """Apply weights, or the inverse Cholesky factor of a covariance, to a vector or a matrix."""
    return whitener @ rows if whitener.ndim == 2 else (whitener * rows.T).T


def _is_scalar(node: Any) -> bool:
    return isinstance(node, Number) or (eqx.is_array(node) and node.ndim == 0)


def is_table(node: Any) -> bool:
    """Whether a node is an array that was typed as a plain sequence, or as equally long lists."""
    if type(node) not in (list, tuple):
        return False
    rows = all(type(row) is list and len(row) == len(node[0]) and is_table(row) for row in node)
    return all(map(_is_scalar, node)) or (rows and type(node) is list)


def _pairs(data: Any, other: Any, what: str, path: str = "data") -> Iterator[tuple[str, np.ndarray, Any]]:
    """The name and the values of each array of `data`, with the matching part of `other`."""
    if labels.is_a(data, "xarray.Dataset"):
        data = labels.as_dict(data)
    split = None if is_table(data) else trees.branches(data)
    if split is None:
        if labels.is_a(data, "pandas.DataFrame") and isinstance(other, Mapping) and set(other) == set(data):
            other = jnp.stack([jnp.asarray(labels.aligned(what, other[key], data[key])) for key in data], -1)
        yield path, _numbers(path, data), labels.aligned(what, other, data)
        return
    other = labels.as_dict(other)
    children = split[0]
    if what == "sigma" and _is_scalar(other):
        others = dict.fromkeys(children, other)
    elif eqx.is_array(other) and other.ndim > 1:
        others = dict(enumerate(other))
    else:
        others = (trees.branches(other) or [{}])[0]
    if others.keys() != children.keys():
        found = f"the entries {list(others)}" if others else "none"
        raise InputError(f"{path} has the entries {list(children)}, but {what} has {found}.")
    for key, child in children.items():
        yield from _pairs(child, others[key], what, trees.join(path, key))


def _numbers(name: str, value: Any) -> np.ndarray:
    """Masked entries become NaN."""
    try:
        array = np.asarray(labels.unlabelled(value))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of concrete numbers.") from error
    if array.dtype.kind not in "biufc":
        raise InputError(f"{name} must hold numbers, not {value!r}.")
    array = array.astype(complex if array.dtype.kind == "c" else float, order="C")
    return np.where(np.ma.getmaskarray(value), np.nan, array) if np.ma.isMaskedArray(value) else array


def _first(name: str, array: np.ndarray, bad: Any) -> str:
    """The first entry that is bad, with its value."""
    index = np.argwhere(bad)[0]
    return f"{name}{index.tolist() if array.ndim else ''} is {array[tuple(index)]}"


def _finite(name: str, array: np.ndarray, omits: bool = False) -> np.ndarray:
    if (bad := np.isinf(array) if omits else ~np.isfinite(array)).any():
        is_gap = np.isnan(array[bad][0]) and name != "covariance"
        remedy = ' To leave out NaN and masked entries, give missing="omit".' * bool(is_gap)
        raise InputError(f"{_first(name, array, bad)}; it must be finite.{remedy}")
    return np.where(np.isnan(array), array * np.nan, array) if omits else array  # both parts, if complex


def _require_counts(name: str, array: np.ndarray) -> None:
    if np.iscomplexobj(array):
        raise InputError(f"{name} is complex, but counts are real.")
    if (array < 0).any():
        raise InputError(f"{_first(name, array, array < 0)}, but counts cannot be negative.")


def _sigma(path: str, values: np.ndarray, given: Any, omits: bool) -> Vector:
    name = path.replace("data", "sigma", 1)
    sigma = _numbers(name, given)
    if sigma.ndim and sigma.shape != values.shape:
        raise InputError(f"{name} has shape {sigma.shape} but {path} has shape {values.shape}.")
    if sigma.ndim:  # that of a missing datum may be anything
        sigma = np.where(np.isnan(values) & ~(np.isfinite(sigma) & (sigma.real > 0)), np.nan, sigma)
    sigma = _finite(name, sigma, omits)
    if np.iscomplexobj(sigma) or np.any(sigma <= 0):
        raise InputError(f"{name} must be real and positive, but holds {np.nanmin(sigma)}.")
    return np.repeat(np.broadcast_to(sigma, values.shape), 2 if np.iscomplexobj(values) else 1)


def _factorize(covariance: Any, kept: Bool[np.ndarray, " m"]) -> tuple[Vector, Matrix]:
    size = kept.size
    require_memory(f"Factorising a covariance of {size} data", 4 * 8 * size**2, "give sigma, or fewer data")
    matrix = _numbers("covariance", covariance)
    if matrix.shape != (size, size) or np.iscomplexobj(matrix):
        raise InputError(
            f"covariance must be a real matrix of shape {(size, size)}, with one row for each real number "
            f"of the data, but it is {matrix.dtype} of shape {matrix.shape}."
        )
    if not kept.all():
        matrix, size = matrix[np.ix_(kept, kept)], int(kept.sum())
    _finite("covariance", matrix)
    if np.any(np.diag(matrix) <= 0):
        raise InputError("covariance is not positive definite: its diagonal must be positive.")
    sigma = np.sqrt(np.diag(matrix))
    correlation = matrix / np.outer(sigma, sigma)
    if np.abs(correlation - correlation.T).max() > 1e-7:
        raise InputError("covariance is not symmetric.")
    try:
        factor = np.linalg.cholesky((correlation + correlation.T) / 2)
    except np.linalg.LinAlgError:
        raise InputError("covariance is not positive definite.") from None
    if np.diag(factor).min() ** 2 < 4 * size * np.finfo(float).eps:
        raise InputError("covariance is not positive definite: it is singular to rounding error.")
    return sigma, scipy.linalg.solve_triangular(factor, np.eye(size), lower=True) / sigma

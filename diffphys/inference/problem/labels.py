"""Objects of pandas and xarray as arrays, matched by their labels. Neither library is imported for it."""

import sys
from typing import Any

import numpy as np

from ...core import InputError


def is_a(value: Any, *classes: str) -> bool:
    """Whether `value` is of one of the classes, such as "pandas.Series"."""
    found = (getattr(sys.modules.get(name.split(".")[0]), name.split(".")[1], ()) for name in classes)
    return isinstance(value, tuple(found))


def as_dict(value: Any) -> Any:
    """The columns of a DataFrame or the variables of a Dataset. Anything else stays as it is."""
    return (
        {name: value[name] for name in value} if is_a(value, "pandas.DataFrame", "xarray.Dataset") else value
    )


def unlabelled(value: Any) -> Any:
    """The numbers of a Series, a DataFrame or a DataArray, with NaN for those that are missing."""
    if is_a(value, "pandas.Series", "pandas.DataFrame") and value.to_numpy().dtype == object:
        return np.array(value.astype(object).where(value.notna(), np.nan).to_numpy().tolist())
    return np.asarray(value) if indexes(value) is not None else value


def indexes(value: Any) -> list[Any] | None:
    """The labels along each axis, with None for an axis that has none. None for a plain array."""
    if is_a(value, "xarray.DataArray"):
        return [value.indexes.get(axis) for axis in value.dims]
    return value.axes if is_a(value, "pandas.Series", "pandas.DataFrame") else None


def aligned(name: str, value: Any, data: Any, *, is_square: bool = False) -> Any:
    """The numbers of `value`, with its last axes in the order of the labels of `data`.

    Axes that share no label go by position, as do those that are only numbered. With `is_square`, both axes
    of `value` are the one axis of `data`.
    """
    if (wanted := indexes(data)) is None or indexes(value) is None or (is_square and len(wanted) > 1):
        return unlabelled(value)
    if is_a(value, "xarray.DataArray") and set(getattr(data, "dims", [None])) <= set(value.dims):
        value = value if is_square else value.transpose(..., *data.dims)
    array = unlabelled(value)
    pairs = zip((indexes(value) or [])[::-1], wanted[::-1] * (1 + is_square), strict=False)
    for axis, (own, other) in enumerate(pairs, 1):
        if own is None or other is None or own.equals(other) or not (shared := other.isin(own)).any():
            continue
        if shared.all() and own.is_unique and len(own) == len(other):
            array = np.take(array, own.get_indexer(other), axis=-axis)
        elif not any(list(labels) == list(range(len(labels))) for labels in (own, other)):
            raise InputError(f"{name} has other labels than the data. Select the same, or use .to_numpy().")
    return array


def positions(data: Any) -> np.ndarray | None:
    """The labels of one-dimensional data, if they are numbers."""
    found = indexes(data) or []
    if len(found) != 1 or found[0] is None or np.asarray(found[0]).dtype.kind not in "iuf":
        return None
    return np.array(found[0], float)

"""Coordinates and derived quantities that make a file readable without this library."""

from typing import Any

import numpy as np

_LARGEST_COVARIANCE = 1000  # rows


def _text(words: Any) -> np.ndarray:
    return np.array(list(words), dtype=object)


def grid(result: Any) -> dict[str, Any]:
    return {name: np.ravel(axis) for name, axis in zip("xyz", result.grid.coordinates, strict=False)}


def parameters(result: Any) -> dict[str, Any]:
    return {"parameter": _text(result.names)}


def fit(result: Any) -> dict[str, Any]:
    labels = parameters(result)
    if np.ndim(result.values) == 1:
        labels["error"] = result._uncertainty.errors
        if len(result.names) <= _LARGEST_COVARIANCE:
            labels["covariance"] = result.covariance
    return labels


def sensitivity(result: Any) -> dict[str, Any]:
    return parameters(result) | {"output": _text(result.outputs)}


def optics(result: Any) -> dict[str, Any]:
    return {"name": _text(result.names), "plane": _text("xy"), "coordinate": _text(["x", "px", "y", "py"])}


def channels(result: Any) -> dict[str, Any]:
    return {"monitor": _text(result.rows), "corrector": _text(result.columns)}


def response_fit(result: Any) -> dict[str, Any]:
    return parameters(result) | channels(result)


def driving_terms(_: Any) -> dict[str, Any]:
    from ..tracking.nonlinear.driving import FOURTH, THIRD

    orders = {"third_order": THIRD, "fourth_order": FOURTH}
    return {axis: _text("h" + "".join(map(str, term)) for term in terms) for axis, terms in orders.items()}


def ring(ring: Any) -> dict[str, Any]:
    """The kind of each element and, unless it is a stack, its position and the attributes in use."""
    labels = {"kind": _text(ring.kinds)}
    if not ring.is_stack:
        with np.errstate(all="ignore"):
            labels["s"] = np.asarray(ring.positions)[1:]
        labels |= {name: column for name, column in ring.attributes().items() if name != "gap"}
    return {name: column for name, column in labels.items() if name == "kind" or np.any(np.asarray(column))}

"""The axes and units of rings and elements, whose variables in a file are not their fields."""

from typing import Any

import numpy as np

from ..core.quantities import Labels, Quantity

_UNITS = {
    "m": "s l hgap lrad dx dy ds",
    "rad": "angle e1 e2 tilt ksi hkick vkick dtheta dphi dpsi",
    "1": "fint fintx harmon dk lag",
    "m^-1": "h k0 ks",
    "MV": "volt",
    "MHz": "freq",
} | {f"m^-{n + 1}": f"k{n} k{n}s" for n in (1, 2, 3)}
_AXES = {
    "element": "element_name pieces",
    "parameter": "parameter value",
    "overridden": "overridden override override_mask",
    "setting": "single_element single_attribute single single_mask",
    "term": "constant",
    "": "holds",
}

ATTRIBUTE_UNITS = {name: unit for unit, names in _UNITS.items() for name in names.split()}
QUANTITIES = {name: Quantity(axis) for axis, names in _AXES.items() for name in names.split()}
QUANTITIES["attributes"] = Quantity(unit=ATTRIBUTE_UNITS)


def ring_labels(ring: Any) -> Labels:
    """The kind of each element and, unless it is a stack, its position and the attributes in use."""
    columns = {}
    if not ring.is_stack:
        with np.errstate(all="ignore"):
            columns = {"s": np.asarray(ring.positions)[1:], **ring.attributes()}
    return {"kind": ("element", ring.kinds)} | {
        name: ("element", column, ATTRIBUTE_UNITS.get(name))
        for name, column in columns.items()
        if name != "gap" and np.any(np.asarray(column))
    }

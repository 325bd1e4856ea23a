"""What a match asks of the optics."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...core import InputError, as_float, is_traced, require_between
from ...core.quantities import user_field
from ...core.text import suggestion
from ..optics import Optics
from ..optics.rows import row_indices

TOLERANCE = 1e-6
_PLANES, _COORDINATES = ("x", "y"), ("x", "px", "y", "py")
LOCAL = {
    "beta": _PLANES,
    "alpha": _PLANES,
    "phase": _PLANES,
    "orbit": _COORDINATES,
    "dispersion": _COORDINATES,
}
GLOBAL = {"tune": _PLANES, "chromaticity": _PLANES, "momentum_compaction": ()}
GLOBAL |= dict.fromkeys(("emittance", "vertical_emittance", "energy_spread", "energy_loss"), ())
ABSOLUTE = (
    "tune",
    "chromaticity",
    "alpha",
    "phase",
    "orbit",
    "dispersion",
)  # the others' errors are relative
QUANTITIES: dict[str, tuple[str, Any]] = {
    name: (field, component)
    for field, parts in (LOCAL | GLOBAL).items()
    for name, component in [(field, ...), *((f"{field}_{part}", (..., i)) for i, part in enumerate(parts))]
}


class Target(eqx.Module):
    """A value or a range for something of the optics.

    Args:
        quantity: A field of `Optics`, alone or with a plane: "tune", "beta_x", "dispersion_px", "emittance".
            Or a function of the optics.
        value: What it must equal: one number, or one for each plane or coordinate.
        at: For a function along the ring, the place, as for `Optics.at`. Without one, `minimum` and
            `maximum` hold at the exit of every element.
        minimum, maximum: Limits, in place of a value.
        since: Another place, whose value is subtracted, as for a phase advance.
        tolerance: In the units of the quantity. The default is 1e-6, and 1e-6 of the target for β, the
            radiation's quantities, the momentum compaction and functions.
    """

    quantity: str | Callable[[Optics], Any] = user_field(static=True)
    lower: Float[Array, "..."]
    upper: Float[Array, "..."]
    at: Any = eqx.field(static=True)
    since: Any = eqx.field(static=True)
    tolerance: float | None = eqx.field(static=True)

    def __init__(
        self,
        quantity: str | Callable[[Optics], Any],
        value: Any = None,
        at: Any = None,
        *,
        minimum: Any = None,
        maximum: Any = None,
        since: Any = None,
        tolerance: float | None = None,
    ) -> None:
        self.quantity = quantity if callable(quantity) else str(quantity).strip().lower()
        self.at, self.since = (tuple(np.ravel(np.array(x, object))) if np.ndim(x) else x for x in (at, since))
        self.tolerance = tolerance and require_between("tolerance", tolerance, 0, np.inf)
        if not callable(quantity) and self.quantity not in QUANTITIES:
            raise InputError(
                f"A target is for {', '.join(LOCAL | GLOBAL)}, one of their planes such as 'beta_x', or a "
                f"function of the optics; not for {quantity!r}.{suggestion(str(self.quantity), QUANTITIES)}"
            )
        if (value is None) == (minimum is None and maximum is None):
            raise InputError(f"The target for {self.label} needs either a value, or a minimum or a maximum.")
        if self.field not in LOCAL and (at, since) != (None, None):
            raise InputError(
                f"The target for {self.label} is not a function along the ring, so it has no place."
            )
        if self.field in LOCAL and at is None and value is not None:
            raise InputError(f"The value of {self.label} needs a place, such as at='ip' or at='#end'.")
        ends = (-np.inf if minimum is None else minimum, np.inf if maximum is None else maximum)
        self.lower, self.upper = (
            as_float(f"The target for {self.label}", x if value is None else value) for x in ends
        )
        if not is_traced(self.lower, self.upper):
            lower, upper = np.asarray(self.lower), np.asarray(self.upper)
            if not np.all((lower <= upper) & (lower < np.inf) & (upper > -np.inf)):
                raise InputError(
                    f"The target for {self.label} must be finite, and its minimum below its maximum."
                )

    @property
    def field(self) -> str | None:
        """The field of `Optics`, or None for a function."""
        return None if callable(self.quantity) else QUANTITIES[self.quantity][0]

    @property
    def label(self) -> str:
        """The quantity and its place, in words."""
        places = (f" {word} {x}" for word, x in (("at", self.at), ("since", self.since)) if x is not None)
        return getattr(self.quantity, "__name__", str(self.quantity)).replace(
            "<lambda>", "function"
        ) + "".join(places)

    def __call__(self, optics: Optics) -> Float[Array, "..."]:
        """The quantity in these optics."""
        xp: Any = jnp if is_traced(optics) else np
        if callable(self.quantity):
            return xp.asarray(self.quantity(optics), float)
        field, component = QUANTITIES[self.quantity]
        column = xp.asarray(getattr(optics, field))[component]
        values = column if self.at is None else column[row_indices(optics.layout, self.at)]
        if self.since is None:
            return values
        if (origin := row_indices(optics.layout, self.since)).ndim:
            raise InputError(f"since must be one place, but {self.since!r} is {origin.size}.")
        return values - column[origin]


class Limits(NamedTuple):
    """The entries of all targets in a row, with the `scale` on which each varies."""

    lower: Any
    upper: Any
    scale: Any
    tolerance: Any


def as_targets(targets: Any) -> tuple[Target, ...]:
    """From one target, a list, or a dict of the values of global quantities."""
    if isinstance(targets, Mapping):
        targets = [Target(*pair) for pair in targets.items()]
    targets = tuple(targets) if isinstance(targets, Iterable) else (targets,)
    if not targets or not all(isinstance(target, Target) for target in targets):
        raise InputError(
            "targets must be a list of tracking.Target, or a dict such as {'tune': (18.2, 8.3)}."
        )
    return tuple(part for target in targets for part in _by_plane(target))


def _by_plane(target: Target) -> list[Target]:
    """Tunes and chromaticities as two targets each, so that a summary shows both planes."""
    ends = target.lower, target.upper
    if target.quantity not in ("tune", "chromaticity") or any(x.shape not in ((), (2,)) for x in ends):
        return [target]
    xp = jnp if is_traced(ends) else np
    lower, upper = (xp.broadcast_to(xp.asarray(x), (2,)) for x in ends)
    return [
        Target(f"{target.quantity}_{plane}", minimum=lower[i], maximum=upper[i], tolerance=target.tolerance)
        for i, plane in enumerate(_PLANES)
    ]


def limits_of(targets: tuple[Target, ...], shapes: list[tuple[int, ...]]) -> Limits:
    """For quantities of these shapes."""
    xp: Any = jnp if is_traced(targets) else np
    parts = []
    for target, shape in zip(targets, shapes, strict=True):
        try:
            lower, upper = (
                xp.broadcast_to(xp.asarray(x), shape).ravel() for x in (target.lower, target.upper)
            )
        except ValueError:
            raise InputError(
                f"The target for {target.label} does not fit its shape, which is {shape}."
            ) from None
        size = xp.abs(xp.where(xp.isfinite(upper), upper, xp.where(xp.isfinite(lower), lower, 0)))
        scale = xp.where((size == 0) | (target.field in ABSOLUTE), 1.0, size)
        parts.append(Limits(lower, upper, scale, 0 * scale + (target.tolerance or TOLERANCE * scale)))
    return jax.tree.map(lambda *columns: xp.concatenate(columns), *parts)

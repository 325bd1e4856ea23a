"""An integral and the evidence for it."""

from typing import TYPE_CHECKING, Any, ClassVar

import jax
import numpy as np
from jaxtyping import Array, Int

from ..core import AbstractResult, Status, placeholder
from ..core.plots import axes, require_member
from ..core.quantities import quantity, user_field

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Integral(AbstractResult):
    """The result of `Nested`. `value` and `error` are shaped like the integrand.

    Attributes:
        value: The integral, in the units of the integrand times those of its variables.
        error: An estimate of the absolute error. It has no derivative.
        sums: On a first axis, the sums by the rule and by three others, from which the error comes. They
            remain when a tolerance is missed, and have no derivative. Iterated quadrature has one sum,
            which fills all four.
        points: Those rules' points in a panel, for each level, counting all its intervals. For iterated
            quadrature, the most that any one integral over that level took.
        status: A `diffphys.Status`.
    """

    value: Any = user_field(axes="*axis")
    error: Any = user_field(axes="*axis")
    status: Int[Array, ""]
    sums: Any = user_field(axes="rule *axis")
    points: Int[Array, "4 levels"] = quantity(axes="rule level")

    advice: ClassVar = {
        Status.NOT_FINITE: (
            "The integral is not finite: the integrand was NaN or infinite at a node, a limit was NaN or "
            "overflowed, a breakpoint was NaN, or a map's width or scale was not positive. Put a breakpoint "
            "where the integrand is undefined, and use quadrature.root where rounding can make the argument "
            "of a square root negative."
        ),
        Status.NOT_CONVERGED: (
            "The tolerance was not reached, or without one the value has too few certain digits. For "
            "singular ends, kinks and slow tails give rtol and leave points out. Add breakpoints at jumps "
            "and narrow peaks; raise points for oscillations; give atol if the integral may be zero. It may "
            "also diverge."
        ),
    }

    @property
    def message(self) -> str:
        text = super().message
        if self.status.ndim or self.status != Status.NOT_CONVERGED.value:
            return text
        last = jax.tree.map(lambda sums: sums[0], self.sums)
        return (
            f"{text} With {self.points[0].tolist()} points it is {_show(last, 10)} ± {_show(self.error, 1)}."
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """How the other rules differ from the one that gave the value, and the estimated error.

        Args:
            ax: Where to draw. By default, in a new figure.
        """
        require_member(self)
        sums = np.hstack([np.reshape(leaf, (4, -1)) for leaf in jax.tree.leaves(self.sums)])
        error = max(np.max(leaf) for leaf in jax.tree.leaves(self.error))
        points, ax = np.max(np.asarray(self.points), axis=1), axes(ax)
        ax.plot(points[1:], np.abs(sums[1:] - sums[0]).max(axis=1), "o-", label="difference from the value")
        ax.plot(points[:1], [error], "s", label="estimated error of the value")
        ax.set(xlabel="points in a panel", ylabel="largest absolute difference")
        ax.set_yscale("log" if error else "linear")
        ax.legend()
        return ax

    def __repr__(self) -> str:
        if text := placeholder(self, shows_batches=True):
            return text
        name = f"Integral{list(self.status.shape) or ''}"
        pairs = zip(jax.tree.leaves(self.error), jax.tree.leaves(self.value), strict=True)
        doubt = any(np.any(error > np.abs(value)) for error, value in pairs)
        points = np.asarray(self.points).reshape(-1, self.points.shape[-1])[::4].max(axis=0, initial=0)
        return (
            f"{name}\n  value {_show(self.value, 12)}\n  error {_show(self.error, 1)}"
            f"{', more than the value: it is zero, unresolved or divergent' if doubt else ''}\n"
            f"  {' × '.join(map(str, points))} points in a panel"
        )


def _show(tree: Any, digits: int) -> str:
    def show(x: Array) -> str:
        style: Any = {"all": lambda number: f"{number:.{digits}g}"}
        return np.array2string(np.asarray(x), threshold=8, edgeitems=2, formatter=style)

    return str(jax.tree.map(show, tree)).replace("'", "")

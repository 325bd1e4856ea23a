"""Kernels that order the gluons in time by delaying the daughters in rapidity."""

import abc
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from ...core import InputError, nan_where, quantity, require_single
from ...core.arguments import known, positive
from ..nlo.delays import Delayed, DelayOperator
from ..operators import Instantaneous, Operator
from ..quadrature import Grid, all_cells
from .base import FINER_DENSITY, AbstractKernel, Scalar, Scales, require_kernel

_USUAL_START = math.log(100)


class AbstractDelayedKernel(AbstractKernel):
    """A leading-order `kernel` whose daughters are taken at earlier rapidities."""

    kernel: AbstractKernel

    def __check_init__(self) -> None:
        require_kernel(self.kernel)
        kind = type(self.kernel)
        if (
            kind.operator is not AbstractKernel.operator
            or kind.operator_up_to is not AbstractKernel.operator_up_to
        ):
            raise InputError(
                f"{type(self).__name__} takes a kernel that is one effective coupling, such as "
                f"bk.RunningCoupling(...). {kind.__name__} has further terms or a memory of its own."
            )

    @property
    def finite_nc(self) -> bool:  # pyright: ignore[reportIncompatibleVariableOverride]
        """That of `kernel`."""
        return self.kernel.finite_nc

    @abc.abstractmethod
    def _head_start(self) -> Scalar:
        """How much longer than the evolution so far a delay may be."""

    @abc.abstractmethod
    def _spans(self, cells: range, count: int) -> tuple[range, range]:
        """The cells of u without a delay, and the first `count` of those with one."""

    def effective_coupling(self, log_r: Scalar, u: Scalar, gap: Scalar) -> Scalar:
        return self.kernel.effective_coupling(log_r, u, gap)

    def scales(self) -> Scales:
        return self.kernel.scales()._replace(points_per_octave=FINER_DENSITY)

    def operator(self, grid: Grid, dtype: np.dtype) -> Operator:
        return self.operator_up_to(math.inf, grid, dtype)

    def operator_up_to(self, y_max: float, grid: Grid, dtype: np.dtype) -> Operator:
        cells, head_start = all_cells(grid), self._head_start()
        with jax.ensure_compile_time_eval():
            start, has_kink = known(lax.stop_gradient(head_start)), self.kernel.scales().has_kink
        # Whole octaves, so that evolutions of about the same length share their weights.
        octaves = (y_max + start) / math.log(4) if start is not None and start >= 0 else math.inf
        count = grid.points_per_octave * (1 + math.floor(min(octaves, len(cells))))
        prompt, late = self._spans(cells, count)
        scheme = Delayed(grid, late, dtype, has_kink)
        now, before = (
            self.kernel.discretized(Instantaneous(grid, prompt, dtype)),
            self.kernel.discretized(scheme),
        )
        is_valid = (head_start >= 0) & (head_start < np.inf) & (before.factor >= 0)
        factor = nan_where(~is_valid, jnp.asarray(now.factor))
        return DelayOperator(
            now.weights, factor, now.positive, now.kinked, before.weights, scheme.rule().nodes, head_start
        )


class KinematicalConstraint(AbstractDelayedKernel):
    r"""The kinematically constrained equation, KCBK, as in the fits of Beuf et al. (2020).

    Both daughters are taken at the rapidity $Y - \Delta$, with $\Delta = \max(0, \ln(r_1^2/r^2))$ for the
    smaller of them, and count only if $\Delta < Y_0 + Y$. Y counts from the start, before which N is frozen.

    Attributes:
        kernel: Any leading-order kernel.
        y0: The rapidity $Y_0 = \ln(1/x_0)$ at which the evolution starts. It sets the solver's default x0.
    """

    y0: Float[Array, ""] = quantity(unit="1")

    def __init__(self, kernel: AbstractKernel, y0: ArrayLike = _USUAL_START) -> None:
        self.kernel, self.y0 = kernel, positive("y0", y0, or_zero=True)

    def impact_coupling(self, log_r: Float[Array, "..."], u: Float[Array, "..."]) -> Float[Array, "..."]:
        return self.kernel.impact_coupling(log_r, u)

    def scales(self) -> Scales:
        require_single("y0", self.y0)
        return super().scales()._replace(x0=jnp.exp(-self.y0))

    def _head_start(self) -> Scalar:
        return self.y0

    def _spans(self, cells: range, count: int) -> tuple[range, range]:
        return range(cells.start, 0), range(min(cells.stop, count))


class TargetRapidity(AbstractDelayedKernel):
    r"""The equation in the rapidity $\eta$ of the target, TBK, as in the fits of Beuf et al. (2020).

    Each daughter is taken at $\eta - \delta_i$, with $\delta_i = \max(0, \ln(r^2/r_i^2))$, and counts only if
    that is after the start. The dipole's y is $\eta$, counted from the start.

    Attributes:
        kernel: Any leading-order kernel.
    """

    def __init__(self, kernel: AbstractKernel) -> None:
        self.kernel = kernel

    def scales(self) -> Scales:
        return super().scales()._replace(target_rapidity=True)

    def _head_start(self) -> Scalar:
        return np.float64(0)  # pyright: ignore[reportReturnType]

    def _spans(self, cells: range, count: int) -> tuple[range, range]:
        return range(cells.stop), range(max(cells.start, -count), 0)

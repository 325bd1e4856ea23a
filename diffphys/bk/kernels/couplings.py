"""The built-in kernels: a fixed or a running coupling, with or without collinear resummation."""

import abc
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ...core import InputError, is_traced, nan_where, quantity, require_choice, require_count, require_single
from ...core.arguments import positive, require_switch
from ...core.arrays import jit, without_compiling, xp
from ..bessel import j_ratio
from ..operators import AbstractScheme, Operator, cached_weights
from ..quadrature import COLOURS, Nodes
from .base import (
    FINER_DENSITY,
    SPECTRAL_DENSITY,
    USUAL_DENSITY,
    USUAL_FIXED,
    USUAL_FROZEN,
    AbstractKernel,
    Scalar,
    Scales,
)

LAMBDA_QCD = 0.241  # GeV
PRESCRIPTIONS = ("balitsky", "smallest", "parent")
FREEZINGS = ("sharp", "smooth")

_SMOOTHING = 0.2  # the width of smooth freezing, in ln r²
_SINGLE_LOG = 11 / 12  # the finite part of the DGLAP anomalous dimension


class FixedCoupling(AbstractKernel):
    r"""The kernel with a constant coupling.

    Attributes:
        alpha_s: $\alpha_s$, not $\bar\alpha_s = \alpha_s N_c/\pi$.
        resummed: Whether to resum the double and single collinear logarithms (Iancu et al. 2015).
        finite_nc: Whether to evolve in the Gaussian truncation at $N_c = 3$, and not at large $N_c$.
        k_sub: $K_{sub}$ in the single logarithm $|\ln(K_{sub} r^2/r_1^2)|$, if it is not 1.
    """

    alpha_s: Float[Array, ""] = quantity(unit="1")
    resummed: bool = eqx.field(static=True)
    finite_nc: bool = eqx.field(static=True)
    k_sub: Float[Array, ""] | None = quantity(unit="1", default=None)
    scale_invariant = True

    def __init__(
        self,
        alpha_s: ArrayLike,
        *,
        resummed: bool = False,
        k_sub: ArrayLike | None = None,
        finite_nc: bool = False,
    ) -> None:
        self.alpha_s = positive("alpha_s", alpha_s, or_zero=True)
        self.resummed, self.k_sub = _resummation(resummed, k_sub)
        self.finite_nc = require_switch("finite_nc", finite_nc)

    def effective_coupling(self, log_r: Scalar, u: Scalar, gap: Scalar) -> Scalar:
        return Form(self.resummed).at(_given(self.alpha_s, self.k_sub), log_r, u, gap)

    def impact_coupling(self, log_r: Float[Array, "..."], u: Float[Array, "..."]) -> Float[Array, "..."]:
        return nan_where(self.alpha_s < 0, self.alpha_s)

    def scales(self) -> Scales:
        require_single("alpha_s", self.alpha_s)
        require_single("k_sub", self.k_sub)
        return Scales(self.alpha_s / USUAL_FIXED)

    def discretized(self, scheme: AbstractScheme) -> Operator:
        """Without resummation the coupling is a factor, so all couplings share one set of weights."""
        if type(self) is not FixedCoupling:
            return super().discretized(scheme)
        if not self.resummed:
            return Operator(cached_weights(Form(False), [1.0], scheme, True), self.alpha_s, (), np.False_)
        weights = cached_weights(Form(True), _given(self.alpha_s, self.k_sub), scheme, True)
        factor = jnp.where(self.alpha_s >= 0, 1.0, jnp.nan) if is_traced(self.alpha_s) else np.float64(1)
        return Operator(weights, factor, _given(self.k_sub), np.False_)


class AbstractRunningCoupling(AbstractKernel):
    """What the kernels with a one-loop coupling share."""

    c_sq: Float[Array, ""] = quantity(unit="1")
    lambda_qcd: Float[Array, ""] = quantity(unit="GeV")
    alpha_max: Float[Array, ""] = quantity(unit="1")
    freezing: str = eqx.field(static=True)
    flavours: int = eqx.field(static=True)
    k_sub: Float[Array, ""] | None = quantity(unit="1", default=None, kw_only=True)

    def __init__(
        self,
        c_sq: ArrayLike,
        freezing: str,
        lambda_qcd: ArrayLike,
        alpha_max: ArrayLike | None,
        flavours: int,
    ) -> None:
        require_choice("freezing", freezing, FREEZINGS)
        self.freezing, self.flavours = freezing, require_count("flavours", flavours, 0, 6)
        if alpha_max is None:
            alpha_max = 0.7 if freezing == "sharp" else 1 / (_b0(self.flavours) * 2 * np.log(2.5))
        self.c_sq, self.lambda_qcd = positive("c_sq", c_sq), positive("lambda_qcd", lambda_qcd)
        self.alpha_max = positive("alpha_max", alpha_max)

    @abc.abstractmethod
    def _form(self) -> "Form": ...

    def effective_coupling(self, log_r: Scalar, u: Scalar, gap: Scalar) -> Scalar:
        return self._form().at(_given(self.alpha_max, self.k_sub), log_r - _log_freezing_radius(self), u, gap)

    def impact_coupling(self, log_r: Float[Array, "..."], u: Float[Array, "..."]) -> Float[Array, "..."]:
        form = self._form()
        size = log_r - _log_freezing_radius(self) + (0 if form.has_parent_logs else xp.minimum(u, 0))
        return nan_where(~(self.alpha_max > 0), form.coupling(self.alpha_max, 2 * size))

    def scales(self) -> Scales:
        require_single("Each of c_sq, lambda_qcd, alpha_max and k_sub", self)
        has_kink = self.freezing == "sharp"
        at_leading_order = USUAL_DENSITY if has_kink else SPECTRAL_DENSITY
        density = at_leading_order if self.k_sub is None else FINER_DENSITY
        return Scales(self.alpha_max / USUAL_FROZEN, _log_freezing_radius(self), has_kink, density)

    def discretized(self, scheme: AbstractScheme) -> Operator:
        """C² only moves the grid, so the weights depend on no parameter but `alpha_max` and `k_sub`."""
        if not type(self).__module__.startswith(str(__package__)):  # a subclass may have another coupling
            return super().discretized(scheme)
        weights = cached_weights(self._form(), _given(self.alpha_max, self.k_sub), scheme, False)
        return Operator(weights, np.float64(1), jax.tree.leaves(self), np.bool_(self.freezing == "sharp"))


class RunningCoupling(AbstractRunningCoupling):
    r"""The kernel with the coupling $1/\alpha_s(r) = b_0 \ln(4C^2/(r^2\Lambda^2))$, frozen at large r.

    Attributes:
        c_sq: $C^2$.
        prescription: Where the coupling is taken: "balitsky" (Balitsky 2007), at the "smallest" of the three
            dipoles, or at the "parent".
        freezing: "sharp" cuts the coupling off at `alpha_max`; "smooth" rounds that corner.
        resummed: Whether to resum the double and single collinear logarithms, after Iancu et al. (2015).
        k_sub: $K_{sub}$ in the single logarithm $|\ln(K_{sub} r^2/r_1^2)|$. With 0.65 the kernel is that of
            Beuf et al. (2020), in which the logarithms take the parent's coupling under the parent
            prescription. Without it $K_{sub}$ is 1, and they always take that of the smallest dipole.
        finite_nc: Whether to evolve in the Gaussian truncation at $N_c = 3$, and not at large $N_c$.
        lambda_qcd: $\Lambda$ in GeV. Only $C/\Lambda$ matters, so fit one of the two.
        alpha_max: The frozen coupling. By default 0.7 if sharp, and if smooth the value at the scale
            $2.5\Lambda$, which is 0.762.
        flavours: $n_f$ in $b_0 = (11 - 2n_f/3)/(4\pi)$.
    """

    prescription: str = eqx.field(static=True)
    resummed: bool = eqx.field(static=True)
    finite_nc: bool = eqx.field(static=True)

    def __init__(
        self,
        c_sq: ArrayLike,
        prescription: str = "balitsky",
        freezing: str = "sharp",
        resummed: bool = False,
        *,
        k_sub: ArrayLike | None = None,
        finite_nc: bool = False,
        lambda_qcd: ArrayLike = LAMBDA_QCD,
        alpha_max: ArrayLike | None = None,
        flavours: int = 3,
    ) -> None:
        require_choice("prescription", prescription, PRESCRIPTIONS)
        super().__init__(c_sq, freezing, lambda_qcd, alpha_max, flavours)
        self.prescription, self.finite_nc = prescription, require_switch("finite_nc", finite_nc)
        self.resummed, self.k_sub = _resummation(resummed, k_sub)

    def _form(self) -> "Form":
        return Form(self.resummed, self.prescription, self.freezing, self.flavours)


def _resummation(resummed: bool, k_sub: ArrayLike | None) -> tuple[bool, Scalar | None]:
    if not require_switch("resummed", resummed) and k_sub is not None:
        raise InputError("k_sub belongs to the resummed logarithms: pass resummed=True with it.")
    return bool(resummed), None if k_sub is None else positive("k_sub", k_sub)


def _given(*numbers: Scalar | None) -> list[Scalar]:
    return [number for number in numbers if number is not None]


def _b0(flavours: int) -> float:
    return (11 - 2 * flavours / 3) / (4 * np.pi)


def _log_freezing_radius(kernel: AbstractRunningCoupling) -> Scalar:
    return _log_radius_of(kernel.c_sq, kernel.lambda_qcd, kernel.alpha_max, _b0(kernel.flavours))


@without_compiling
@jit
def _log_radius_of(c_sq: Scalar, lambda_qcd: Scalar, alpha: Scalar, b0: float) -> Scalar:
    return xp.log(2 * xp.sqrt(c_sq) / lambda_qcd) - 0.5 / (b0 * alpha)


class Form(NamedTuple):
    """What a kernel is, apart from its numbers: the fixed or frozen coupling, and any K_sub.

    A fixed coupling has no `freezing`. Sizes are in units of the freezing radius. With `nlo` it is the part
    of the next-to-leading-order kernel that has one gluon.
    """

    resummed: bool
    prescription: str = "parent"
    freezing: str | None = None
    flavours: int = 0
    nlo: bool = False

    @property
    def b0(self) -> float:
        return 0.0 if self.freezing is None else _b0(self.flavours)

    @property
    def has_parent_logs(self) -> bool:
        """Whether the published higher orders take the parent's coupling, or the smallest dipole's."""
        return self.nlo or self.prescription == "parent"

    def coupling(self, alpha: Scalar, log_r_sq: Any) -> Array:
        return alpha / (1 + alpha * _running(self, log_r_sq))

    def __call__(self, numbers: Sequence[Scalar], log_r: ArrayLike, nodes: Nodes) -> Float[Array, "..."]:
        """The effective coupling at the nodes, with the cell of the single logarithm's kink cut there."""
        below = nodes.share_below(xp.log(numbers[1]) / 2)[..., None] if len(numbers) > 1 else None
        return self.at(numbers, log_r, nodes.u, nodes.gap, below)

    def at(self, numbers: Sequence[Scalar], log_r: Any, u: Any, gap: Any, below: Any = None) -> Array:
        """The effective coupling. `below` is the share of the branch r1² < K_sub r² in it."""
        (alpha, *k_sub), parent, u, gap = numbers, 2 * xp.asarray(log_r), xp.asarray(u), xp.asarray(gap)
        of_parent, smallest = (
            self.coupling(alpha, parent),
            self.coupling(alpha, parent + 2 * xp.minimum(u, 0)),
        )
        result = smallest if self.prescription == "smallest" else of_parent
        if self.prescription == "balitsky":
            # The terms (a1/a2 - 1)/r1² and (a2/a1 - 1)/r2², joined so that nothing large cancels.
            d = self.coupling(alpha, parent + 2 * u) * _running_between(self, parent + 2 * u, gap)
            result = result * (1 + d / (1 + d) * xp.exp(2 * u) * (d * xp.exp(gap) + xp.expm1(gap)))
        if self.resummed:
            bar = (of_parent if k_sub and self.has_parent_logs else smallest) * COLOURS / np.pi
            log = (xp.log(k_sub[0]) if k_sub else 0) - 2 * u
            below = xp.where(log > 0, 1.0, 0.0) if below is None else below
            # Each branch is continued only as far as a cell reaches.
            branches = [(below, xp.maximum(log, -1)), (1 - below, xp.maximum(-log, -1))]
            single_logs = sum(share * xp.exp(-bar * _SINGLE_LOG * size) for share, size in branches)
            result = result * j_ratio(1, bar * 2 * u * (2 * u + gap)) * single_logs
            if self.nlo:
                constant = (67 / 9 - np.pi**2 / 3 - 10 * self.flavours / (9 * COLOURS)) / 4
                result = result + of_parent * bar * (_SINGLE_LOG * (2 * below - 1) * log + constant)
        return xp.broadcast_to(result, gap.shape)


def _running(form: Form, log_r_sq: Array) -> Array:
    """What the running adds to the inverse of the frozen coupling."""
    if form.freezing == "smooth":
        return form.b0 * _SMOOTHING * xp.logaddexp(-log_r_sq / _SMOOTHING, 0)
    return form.b0 * xp.maximum(-log_r_sq, 0)


def _running_between(form: Form, log_r_sq: Array, gap: Array) -> Array:
    """`_running` at `log_r_sq + gap` less that at `log_r_sq`, to full relative precision."""
    if form.freezing == "sharp":
        return -form.b0 * xp.clip(-log_r_sq, 0, gap)
    sigmoid = xp.exp(-xp.logaddexp(log_r_sq / _SMOOTHING, 0))
    near = xp.log1p(sigmoid * xp.expm1(-gap / _SMOOTHING))
    far = _running(form, log_r_sq + gap) - _running(form, log_r_sq)
    return xp.where(gap < _SMOOTHING, form.b0 * _SMOOTHING * near, far)

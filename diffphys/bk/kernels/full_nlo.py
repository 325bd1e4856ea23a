"""The full next-to-leading-order kernel."""

import jax
import numpy as np
from jax import lax
from jaxtyping import ArrayLike

from ...core.arguments import known, positive
from ..nlo.two_partons import NLOOperator, two_parton_weights
from ..operators import Operator
from ..quadrature import COLOURS, Grid
from .base import Scales
from .couplings import LAMBDA_QCD, AbstractRunningCoupling, Form


class NLO(AbstractRunningCoupling):
    r"""The next-to-leading-order equation (Balitsky and Chirilli 2008) at large $N_c$.

    Its collinear logarithms are resummed, as in Lappi and Mäntysaari (2016). The leading term has Balitsky's
    coupling, and all others have the parent's.

    Attributes:
        c_sq: $C^2$ in the coupling $1/\alpha_s(r) = b_0 \ln(4C^2/(r^2\Lambda^2))$.
        k_sub: $K_{sub}$ in the single logarithm $|\ln(K_{sub} r^2/r_1^2)|$.
        freezing, lambda_qcd, alpha_max: As for `RunningCoupling`.
        flavours: $n_f$, in the coupling and in the quark loops.
    """

    def __init__(
        self,
        c_sq: ArrayLike,
        k_sub: ArrayLike = 0.65,
        *,
        freezing: str = "smooth",
        lambda_qcd: ArrayLike = LAMBDA_QCD,
        alpha_max: ArrayLike | None = None,
        flavours: int = 3,
    ) -> None:
        super().__init__(c_sq, freezing, lambda_qcd, alpha_max, flavours)
        self.k_sub = positive("k_sub", k_sub)

    def scales(self) -> Scales:
        # The second order is twice as stiff at the usual frozen coupling, which a traced one is taken to be.
        scales = super().scales()
        ratio = known(lax.stop_gradient(scales.stiffness))
        return scales._replace(stiffness=2.0 if ratio is None else 2 * ratio**2)

    def operator(self, grid: Grid, dtype: np.dtype) -> Operator:
        one = super().operator(grid, dtype)
        strength = _strength(self._form(), self.alpha_max, grid).astype(dtype)
        two = two_parton_weights(grid, self.flavours, dtype)
        return NLOOperator(one.weights, one.factor, one.positive, one.kinked, two, strength)

    def _form(self) -> Form:
        return Form(True, "balitsky", self.freezing, self.flavours, nlo=True)


@jax.jit(static_argnums=(0, 2))
def _strength(form: Form, alpha_max: jax.Array, grid: Grid) -> jax.Array:
    return (COLOURS * form.coupling(alpha_max, 2 * grid.log_r)) ** 2 / (8 * np.pi**4)

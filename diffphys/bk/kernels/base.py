"""The interface of a kernel, the operator of any effective coupling, and a kernel from a function."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from ...core import InputError, as_constant, as_float, is_traced
from ...core.devices.memory import require_memory
from ..momentum import PROBE_SPACING, has_kinks
from ..operators import AbstractScheme, Instantaneous, Operator, build_weights
from ..quadrature import Grid, all_cells

Scalar = Float[Array, ""]

# The couplings at small and at large r up to which the solver's default step serves.
USUAL_FIXED, USUAL_FROZEN = 0.3, 0.8
# Fits beyond leading order have initial conditions as steep as γ = 3.5, which need the finer grid.
USUAL_DENSITY, FINER_DENSITY = 4, 6
SPECTRAL_DENSITY = 8  # gives the tail of the S-matrix in momentum space to 1e-3, if N has no kink
# u and gap of two triangles. No sides are equal, since a formula may be 0/0 there.
_NEARLY_EQUILATERAL, _SCALENE = np.array([[-1e-4], [5e-4]]), np.array([[-0.5], [1.2]])


class Scales(NamedTuple):
    """What the solver needs to know of a kernel to choose its grid and its step.

    Attributes:
        stiffness: The coupling over the largest for which the default step serves.
        log_unit: ln of the radius, in 1/GeV, at which a running coupling freezes. The grid is tied to it.
        has_kink: Whether the coupling has a kink there. Interpolation then keeps the kink in N.
        points_per_octave: That of the default grid.
        x0: The default Bjorken x at which the evolution starts.
        target_rapidity: Whether the evolution is in the rapidity of the target.
    """

    stiffness: ArrayLike
    log_unit: Scalar | None = None
    has_kink: bool = False
    points_per_octave: int = USUAL_DENSITY
    x0: ArrayLike = 0.01
    target_rapidity: bool = False


class AbstractKernel(eqx.Module):
    r"""The kernel of the BK equation, $K = N_c \alpha_{eff}\, r^2 / (2\pi^2 r_1^2 r_2^2)$.

    A subclass defines `effective_coupling`. Its array fields can be fitted, batched and differentiated.

    Attributes:
        scale_invariant: Whether the coupling depends only on the shape of the triangle and not on its size,
            which makes the evolution much faster. The claim is checked.
        finite_nc: Whether to evolve in the Gaussian truncation at $N_c = 3$, and not at large $N_c$.
    """

    scale_invariant = False
    finite_nc = False

    @abc.abstractmethod
    def effective_coupling(self, log_r: Scalar, u: Scalar, gap: Scalar) -> Scalar:
        r"""$\alpha_{eff}$ for one parent $r$ and daughters $r_1 \le r_2$, written with `jax.numpy`.

        Args:
            log_r: $\ln r$, with r in 1/GeV.
            u: $\ln(r_1/r)$.
            gap: $\ln(r_2^2/r_1^2)$, to full relative precision, since it is tiny for large daughters.
        """

    def impact_coupling(self, log_r: Float[Array, "..."], u: Float[Array, "..."]) -> Float[Array, "..."]:
        r"""$\alpha_s$ in the next-to-leading-order impact factors. Define it to pass this kernel as `nlo`.

        Args:
            log_r: $\ln r$ of the quark and the antiquark, with r in 1/GeV.
            u: $\ln(r_1/r)$ of the smaller dipole that the gluon makes. It is zero for virtual gluons.
        """
        raise InputError(
            f"{type(self).__name__} does not say which coupling the impact factors take. Pass a built-in "
            "kernel as nlo, or define impact_coupling in a subclass of bk.AbstractKernel."
        )

    def scales(self) -> Scales:
        """The strength of the coupling, and any radius to which the grid is to be tied."""
        small, large = jnp.abs(_sample(self, np.log([1e-6, 200.0]), *_NEARLY_EQUILATERAL))[:, 0]
        return Scales(jnp.maximum(small / USUAL_FIXED, large / USUAL_FROZEN))

    def operator(self, grid: Grid, dtype: np.dtype) -> Operator:
        """The right-hand side on a grid. Override it to add terms or a memory.

        Args:
            grid: The solver's grid, in units of the radius in `scales`, or else of 1/GeV.
            dtype: The precision of the evolution.
        """
        return self.discretized(Instantaneous(grid, all_cells(grid), dtype))

    def operator_up_to(self, y_max: float, grid: Grid, dtype: np.dtype) -> Operator:
        """`operator` for an evolution to `y_max`. A kernel with a memory can spare work by knowing that.

        Args:
            y_max: The last rapidity.
            grid, dtype: As for `operator`.
        """
        return self.operator(grid, dtype)

    def discretized(self, scheme: AbstractScheme) -> Operator:
        """The integral of `effective_coupling`, as weights. Override it to cache them.

        Args:
            scheme: Which daughters count, on which grid, and how the weights are laid out.
        """
        grid, rule, log_unit = scheme.grid, scheme.rule(), self.scales().log_unit
        u, gap = (each.ravel() for each in np.broadcast_arrays(rule.nodes.u, rule.nodes.gap))
        log_r = grid.log_r + (0.0 if log_unit is None else log_unit)
        rows = log_r[np.array([0, grid.size // 2, -1])] if self.scale_invariant else log_r
        job = f"{type(self).__name__} on {grid.size} points"
        require_memory(job, 16 * rows.size * gap.size, "lower points_per_octave", self)
        # Sampled anew at each call: a compiled copy would miss changes in what a user's function refers to.
        couplings = _sample(self, rows, u, gap)
        probes = log_r[0] + np.arange(0, grid.size * grid.spacing, PROBE_SPACING)
        probed = _sample(self, probes, *_SCALENE)[:, 0]
        false_claim = self.scale_invariant and _depends_on_r(couplings) | _depends_on_r(probed)
        if not is_traced(false_claim) and false_claim:
            raise InputError(f"{type(self).__name__} is declared scale_invariant, but it depends on r.")
        weights = build_weights(None, couplings, rule, scheme, self.scale_invariant)
        valid = jnp.isfinite(couplings).all() & jnp.logical_not(false_claim)
        return Operator(weights, jnp.where(valid, 1.0, jnp.nan), (), has_kinks(probed))


class CustomKernel(AbstractKernel):
    r"""The kernel $K = N_c \alpha_{eff}\, r^2 / (2\pi^2 r_1^2 r_2^2)$, with any function for $\alpha_{eff}$.

    Args:
        function: `function(r, r1, r2, **parameters)` gives $\alpha_{eff}$ for one parent and its daughters,
            in 1/GeV, with `jax.numpy`. Either daughter may be the smaller. The arrays of an Equinox module
            can be fitted, as `function.weight`.
        **parameters: Numbers or arrays, which can be fitted, as `parameters.alpha`.
    """

    function: Any
    parameters: dict[str, Array]

    def __init__(self, function: Callable[..., Any], **parameters: ArrayLike) -> None:
        if not callable(function):
            raise InputError(f"function must be a function of r, r1 and r2, not {function!r}.")
        self.function = function if isinstance(function, eqx.Module) else jax.tree_util.Partial(function)
        self.parameters = {name: as_constant(name, value) for name, value in parameters.items()}

    def effective_coupling(self, log_r: Scalar, u: Scalar, gap: Scalar) -> Scalar:
        """The mean over the two orders of the daughters, which is all that the equation sees."""
        r, r1, r2 = jnp.exp(log_r), jnp.exp(log_r + u), jnp.exp(log_r + u + gap / 2)
        try:
            both = [self.function(r, *daughters, **self.parameters) for daughters in ((r1, r2), (r2, r1))]
        except TypeError as error:
            if isinstance(error, jax.errors.JAXTypeError):
                raise
            raise InputError(f"function(r, r1, r2, **parameters) raised TypeError: {error}") from error
        return as_constant("The value of function", both).mean(axis=0)


def require_kernel(kernel: Any, name: str = "kernel") -> None:
    if not isinstance(kernel, AbstractKernel):
        raise InputError(
            f"{name} must be bk.FixedCoupling(...), bk.RunningCoupling(...), bk.CustomKernel(function) or an "
            f"instance of a subclass of bk.AbstractKernel, not {kernel!r}."
        )


def _depends_on_r(couplings: Float[Array, "rows *nodes"]) -> Bool[Array, ""]:
    return jnp.ptp(couplings, axis=0).max() > 1e-9 * jnp.abs(couplings).max()


def _sample(kernel: AbstractKernel, log_r: Any, u: Any, gap: Any) -> Float[Array, "rows nodes"]:
    """The effective coupling of each parent at each node, with its faults put in words."""
    name = f"The effective coupling of {type(kernel).__name__}"

    def at(log_r: Scalar, u: Scalar, gap: Scalar) -> Scalar:
        value = as_float(name, kernel.effective_coupling(log_r, u, gap))
        if value.size != 1:
            raise InputError(f"{name} must be one number, not of shape {value.shape}. Batch with jax.vmap.")
        return value.reshape(())

    try:
        values = jax.vmap(lambda parent: jax.vmap(at, (None, 0, 0))(parent, u, gap))(log_r)
    except jax.errors.JAXTypeError as error:
        raise InputError(f"{name} is traced: write it with jax.numpy, and jnp.where for if.") from error
    if not is_traced(values) and not (finite := np.isfinite(np.asarray(values))).all():
        row, node = np.argwhere(~finite)[0]
        r, r1, r2 = np.exp(float(log_r[row]) + np.array([0, u[node], u[node] + gap[node] / 2]))
        raise InputError(
            f"{name} is not finite at r = {r:.3g}, r1 = {r1:.3g}, r2 = {r2:.3g}. It is needed far beyond "
            "r_min and r_max: freeze a running coupling at large sizes."
        )
    return values

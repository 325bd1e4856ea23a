"""The log posterior density, in coordinates without bounds in which the fit's Gaussian has unit width."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ...core import InputError
from ...core.tracing.reuse import inlined, shared_jit
from ...core.trees import Matrix, Vector
from ..optimizers.linearization import scaled_eigh
from ..problem.model import Model, require_function
from ..problem.objective import Likelihood
from ..problem.parameters import Bounds, Parameters

_FLAT = 1e-13  # of the largest curvature, after scaling: below it a direction is not determined
_REMOTE = 1e100  # widths of the fit: a bound so far away counts as none, since its square would overflow
_ESCAPED = 1e20  # times the first distance from a bound

Density = Callable[[Float[Array, " n"], Any], Float[Array, ""]]
"""A log density, as a function of the coordinates and of the arrays of the model and the data."""


class Unbounded(NamedTuple):
    """The parameters are x(u) with u = centre + axes·v.

    x(u) is a logistic function between two bounds, an exponential from one, and the identity without any.
    `origin` is x(centre).
    """

    lower: Vector
    upper: Vector
    origin: Vector
    centre: Vector
    axes: Matrix

    def __call__(self, v: Float[Array, " n"]) -> tuple[Float[Array, " n"], Float[Array, ""]]:
        """The parameters, and the logarithm of the volume that they have for a unit volume of u."""
        has_lower, has_upper = np.isfinite(self.lower), np.isfinite(self.upper)
        both, one = has_lower & has_upper, has_lower ^ has_upper
        lower, upper = np.where(has_lower, self.lower, 0), np.where(has_upper, self.upper, 0)
        step = self.axes @ v
        u = self.centre + step
        distance = jnp.exp(jnp.where(one, u, 0))
        inside = jnp.where(
            u < 0, lower + (upper - lower) * jax.nn.sigmoid(u), upper - (upper - lower) * jax.nn.sigmoid(-u)
        )
        x = jnp.select([both, has_lower, has_upper], [inside, lower + distance, upper - distance], u)
        near = (both | one) & (jnp.abs(step) < 0.5)
        x = jnp.where(near, self._from_origin(jnp.where(near, step, 0)), x)
        volumes = jnp.select([both, one], [jax.nn.log_sigmoid(u) + jax.nn.log_sigmoid(-u), u], 0.0)
        return x, volumes.sum()

    def _from_origin(self, step: Float[Array, " n"]) -> Float[Array, " n"]:
        """x(centre + step), with the digits that measuring from a distant bound would round away."""
        above, below = self.origin - self.lower, self.upper - self.origin
        has_lower, has_upper = np.isfinite(above), np.isfinite(below)
        first = np.select([has_lower, has_upper], [1 / above, -1 / below], 1.0)
        return jnp.expm1(step) / (first + np.where(has_lower, 1 / below, 0) * jnp.exp(step)) + self.origin

    def escaped(self, v: Float[np.ndarray, "draws n"]) -> Bool[np.ndarray, " n"]:
        """Which parameters ran away along a half line. Overflow stops all chains alike, so they agree."""
        one = np.isfinite(self.lower) ^ np.isfinite(self.upper)
        return one & (np.median(v @ self.axes.T, axis=0) > np.log(_ESCAPED))

    @classmethod
    def about(
        cls, x: Vector, curvature: Matrix, box: Bounds, has_prior: bool, names: tuple[str, ...]
    ) -> "Unbounded":
        """Centred on `x`, and scaled by the inverse covariance of the likelihood and the prior there."""
        lower, upper = box.lower, box.upper
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            margin = np.minimum(np.diag(curvature) ** -0.5, (upper - lower) / 4)
            margin = np.where(np.isfinite(margin), margin, np.where(x == 0, 1.0, np.abs(x)))
            lower = np.where((x - lower) / margin > _REMOTE, -np.inf, lower)
            upper = np.where((upper - x) / margin > _REMOTE, np.inf, upper)
            x = np.clip(x, lower + margin, upper - margin)
            above, below = x - lower, upper - x
            logs = [np.where(np.isfinite(gap), np.log(gap), 0) for gap in (above, below)]
            slope = np.where(np.isfinite(above) | np.isfinite(below), 1 / (1 / above + 1 / below), 1.0)
        has_lower, has_upper = np.isfinite(lower), np.isfinite(upper)
        centre = np.select([has_lower, has_upper], [logs[0] - logs[1], logs[1]], x)
        slope = np.where(has_upper & ~has_lower, -slope, slope)
        curvature = curvature * np.outer(slope, slope)
        # A flat prior between two bounds has this curvature in u; on a half line it confines only from below.
        confined = (has_lower & has_upper) | (has_prior and has_lower | has_upper)
        _axes(curvature + np.diag(0.3 * confined), names)
        axes = _axes(curvature + np.diag(0.3 * (has_lower | has_upper)), names)
        return cls(lower, upper, x, centre, axes)


def _axes(curvature: Matrix, names: tuple[str, ...]) -> Matrix:
    """The principal axes of the Gaussian with this curvature."""
    scale, values, vectors = scaled_eigh(curvature)
    if not values[0] > _FLAT * values[-1]:
        loose = ", ".join(name for name, part in zip(names, vectors[:, 0], strict=True) if abs(part) > 0.05)
        raise InputError(
            f"The data do not determine {loose}, so there is no posterior. Give both bounds, or a log_prior "
            "that is curved at the best fit, or leave a parameter out of free."
        )
    return vectors / np.sqrt(values) / scale[:, None]


class Prior:
    """The user's `log_prior` as a function of the free parameters."""

    def __init__(self, log_prior: Callable[[Any], Any], parameters: Parameters, mode: str) -> None:
        require_function("log_prior", log_prior)
        self._model = Model("log_prior", log_prior, parameters, mode)
        self._expansion = shared_jit(lambda *at: (self(*at), jax.grad(self)(*at), jax.hessian(self)(*at)))

    def __call__(self, x: Float[Array, " n"], arrays: Any) -> Float[Array, ""]:
        return self._model.traced(x, arrays)[0]

    def expansion(self, x: Vector) -> tuple[float, Vector, Matrix]:
        """The value, the gradient and the Hessian."""
        value, gradient, hessian = map(np.asarray, self._expansion(x, self._model.arrays))
        return float(value), gradient, hessian


def posterior_density(objective: Likelihood, prior: Prior | None, space: Unbounded) -> Density:
    """The density in the coordinates of `space`. It takes `objective.arguments`."""
    count, has_errors = objective.cost.rows, objective.cost.has_errors

    def log_density(v: Float[Array, " n"], arguments: Any) -> Float[Array, ""]:
        x, volume = space(v)
        output = objective.model.traced(x, arguments[0])
        chi2 = objective.cost(output, arguments[1]) + jnp.where(
            objective.cost.is_negative(output), jnp.inf, 0
        )
        likelihood = -chi2 / 2 if has_errors else -count / 2 * jnp.log(chi2)
        return (
            likelihood
            + volume
            + (prior(x, arguments[0][: len(objective.model.parameters.arrays)]) if prior else 0.0)
        )

    if (mode := objective.model.mode) == "auto":  # reverse mode, unless the model lacks it
        try:
            jax.eval_shape(jax.grad(log_density), np.zeros(len(space.axes)), objective.arguments)
        except (TypeError, ValueError, NotImplementedError):
            mode = "forward"
    return _zero_where_invalid(log_density, jax.jacfwd if mode == "forward" else jax.grad)


def _zero_where_invalid(function: Callable[..., Array], differentiate: Callable[..., Any]) -> Density:
    """The log density with its gradient by `differentiate`, and −∞ where either is not finite."""

    @jax.jit
    def both(v: Array, arguments: Any) -> tuple[Array, Array]:
        gradient, value = differentiate(lambda v: (function(v, arguments),) * 2, has_aux=True)(v)
        valid = jnp.isfinite(value) & jnp.isfinite(gradient).all()
        return jnp.where(valid, value, -jnp.inf), jnp.where(valid, gradient, 0)

    def density(v: Array, arguments: Any) -> Array:
        fixed = jax.lax.stop_gradient(v)
        value, gradient = inlined(both, fixed, arguments)
        return value + gradient @ (v - fixed)

    return density

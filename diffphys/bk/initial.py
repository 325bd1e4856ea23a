"""Amplitudes at zero rapidity."""

import contextlib
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from ..core import InputError, as_float, bounded, nan_where, quantity, require_single
from ..core.arguments import all_positive, known, positive
from ..core.quantities import user_field
from .evolution import LARGEST_SURVIVAL, LARGEST_TAIL
from .kernels.couplings import LAMBDA_QCD
from .momentum import PROBE_SPACING, has_kinks
from .thickness import woods_saxon_thickness

MILLIBARN = 2.568190  # in 1/GeV²

# What a function raises when it is given a kind of argument that it was not written for.
_MISMATCHES = TypeError, IndexError, ValueError, AttributeError
# Beyond this exponent a function's N is 1 to rounding. A thin nucleus would need to know it further.
_LARGEST_EXPONENT, _LEAST_OPACITY = 30.0, 0.3


class Gaussian(eqx.Module):
    r"""$N(r) = 1 - \exp(-r^2 Q_{s0}^2 / 4)$.

    Attributes:
        qs0_sq: $Q_{s0}^2$ in GeV².
    """

    qs0_sq: Float[Array, ""] = quantity(unit="GeV^2")

    def __init__(self, qs0_sq: ArrayLike) -> None:
        self.qs0_sq = positive("qs0_sq", qs0_sq)

    def __call__(self, r: ArrayLike) -> Float[Array, "..."]:
        return _amplitude(self, as_float("r", r))

    def exponent(self, r: ArrayLike) -> Float[Array, "..."]:
        """-ln(1 - N) at the sizes `r` in 1/GeV."""
        return nan_where(~all_positive(self.qs0_sq), as_float("r", r) ** 2 * self.qs0_sq / 4)


class MV(eqx.Module):
    r"""The McLerran-Venugopalan family, as in Lappi and Mäntysaari (2013):

    $$N = 1 - \exp\left[-\frac{(r^2 Q_{s0}^2)^\gamma}{4} \ln\left(\frac{1}{r\Lambda} + e_c e\right)\right]$$

    Attributes:
        qs0_sq: $Q_{s0}^2$ in GeV².
        gamma: The anomalous dimension.
        ec: The infrared cut-off $e_c$. Below 1/e the logarithm turns negative at large r.
        lambda_qcd: $\Lambda$ in GeV.
    """

    qs0_sq: Float[Array, ""] = quantity(unit="GeV^2")
    gamma: Float[Array, ""] = quantity(unit="1")
    ec: Float[Array, ""] = quantity(unit="1")
    lambda_qcd: Float[Array, ""] = quantity(unit="GeV")

    def __init__(
        self,
        qs0_sq: ArrayLike,
        gamma: ArrayLike = 1.0,
        ec: ArrayLike = 1.0,
        *,
        lambda_qcd: ArrayLike = LAMBDA_QCD,
    ) -> None:
        self.qs0_sq, self.gamma = positive("qs0_sq", qs0_sq), positive("gamma", gamma)
        self.ec, self.lambda_qcd = positive("ec", ec), positive("lambda_qcd", lambda_qcd)

    def __call__(self, r: ArrayLike) -> Float[Array, "..."]:
        return _amplitude(self, as_float("r", r))

    def exponent(self, r: ArrayLike) -> Float[Array, "..."]:
        """-ln(1 - N) at the sizes `r` in 1/GeV."""
        r = as_float("r", r)
        log = jnp.log(1 / (jnp.where(r == 0, 1, r) * self.lambda_qcd) + self.ec * np.e)
        return nan_where(~all_positive(*jax.tree.leaves(self)), (r**2 * self.qs0_sq) ** self.gamma / 4 * log)


class Nucleus(eqx.Module):
    r"""A nucleus at one impact parameter, by the optical Glauber model (Lappi and Mäntysaari 2013).

    Where the proton has $N = 1 - e^{-E(r)}$, the nucleus has

    $$N = 1 - \exp\left[-A\, T_A(b)\, \frac{\sigma_0}{2}\, E(r)\right]$$

    Attributes:
        proton_initial: The proton's initial condition: `MV`, `Gaussian` or any function of r. If it has a
            method `exponent(r)`, that gives E.
        mass_number: A.
        impact_parameter: b in 1/GeV. 1 fm is 5.068/GeV.
        sigma0_half: The proton's transverse area σ0/2 in mb.
    """

    proton_initial: Callable[[Any], Any] = user_field()
    mass_number: Float[Array, ""] = quantity(unit="1")
    impact_parameter: Float[Array, ""] = quantity(unit="GeV^-1")
    sigma0_half: Float[Array, ""] = quantity(unit="mb")

    def __init__(
        self,
        proton_initial: Callable[[Any], Any],
        mass_number: ArrayLike,
        impact_parameter: ArrayLike,
        sigma0_half: ArrayLike,
    ) -> None:
        if not callable(proton_initial) or isinstance(proton_initial, type | Nucleus):
            raise InputError(
                "proton_initial must be bk.MV(...), bk.Gaussian(...) or a function of r, "
                f"not {proton_initial!r}."
            )
        is_plain = jax.tree_util.all_leaves([proton_initial]) and not hasattr(proton_initial, "exponent")
        self.proton_initial = jax.tree_util.Partial(proton_initial) if is_plain else proton_initial
        with jax.ensure_compile_time_eval():
            self.mass_number = bounded("mass_number", mass_number, 1, or_equal=True)
        self.impact_parameter = positive("impact_parameter", impact_parameter, or_zero=True)
        self.sigma0_half = positive("sigma0_half", sigma0_half)

    def __check_init__(self) -> None:
        opacity = None if hasattr(self.proton_initial, "exponent") else known(self.opacity)
        if opacity is not None and (opacity < _LEAST_OPACITY).any():
            raise InputError(
                f"At the opacity {opacity.min():.2g} the nucleus depends on -ln(1 - N) of the proton where N "
                "rounds to 1. Give proton_initial a method exponent(r) that returns it, as bk.MV has."
            )

    @property
    def thickness(self) -> Float[Array, "..."]:
        """T_A(b) in GeV², from the Woods-Saxon density. Its integral over the plane is 1."""
        return woods_saxon_thickness(self.mass_number, self.impact_parameter)

    @property
    def opacity(self) -> Float[Array, "..."]:
        """A T_A(b) σ0/2: the mean number of nucleons in the dipole's way."""
        return self.mass_number * self.thickness * self.sigma0_half * MILLIBARN

    def __call__(self, r: ArrayLike) -> Float[Array, "..."]:
        if isinstance(self.proton_initial, Gaussian | MV):
            return _amplitude(self, as_float("r", r))
        return -jnp.expm1(-self.exponent(r))

    def exponent(self, r: ArrayLike) -> Float[Array, "..."]:
        """-ln(1 - N) at the sizes `r` in 1/GeV."""
        proton: Any = self.proton_initial
        opacity, valid = self.opacity, (self.mass_number >= 1) & (self.impact_parameter >= 0)
        opacity = nan_where(~(valid & (self.sigma0_half > 0)), opacity)
        if hasattr(proton, "exponent"):
            return opacity * as_float("The value of exponent(r)", proton.exponent(r))
        n = as_float("The value of proton_initial(r)", proton(r))
        saturated = jnp.abs(1 - n) < np.exp(-_LARGEST_EXPONENT)
        exponent = jnp.where(saturated, 1e3, -jnp.log1p(-jnp.where(saturated, 0, n)))
        return nan_where(opacity < _LEAST_OPACITY, opacity * exponent)


@jax.jit
def _amplitude(model: Gaussian | MV | Nucleus, r: Array) -> Array:
    return -jnp.expm1(-model.exponent(r))


def _proton(initial: Any) -> Any:
    return initial.proton_initial if isinstance(initial, Nucleus) else initial


def sample(
    initial: Callable[[Any], Any], r: Float[Array | np.ndarray, " points"], r_min: float, r_max: float
) -> Float[Array, " points"]:
    """The initial condition on the grid, which reaches past `r_min` and `r_max`.

    A user's function need not hold out there. Where it does not, N continues as r² below and flat above.
    """
    if isinstance(initial, Nucleus):
        require_single(
            "Each parameter of Nucleus", (initial.mass_number, initial.impact_parameter, initial.sigma0_half)
        )
    if isinstance(_proton(initial), Gaussian | MV):
        require_single(f"Each parameter of {type(initial).__name__}", initial)
        return initial(r)
    if not callable(initial) or isinstance(initial, type):
        raise InputError(f"initial must be bk.MV(...), bk.Gaussian(...) or a function of r, not {initial!r}.")
    try:
        at = _usable_radii(r, _one_each(jax.vmap(initial)(r), r), r_min, r_max)
        values = jax.vmap(initial)(at)
    except _MISMATCHES:  # written for arrays, with NumPy, or in plain Python
        radii = known(r)
        at = jnp.clip(r, r_min, r_max) if radii is None else np.clip(radii, r_min, r_max)
        values = _without_vmap(initial, at)
    return _one_each(values, r) * jnp.where(r < at, r / at, 1) ** 2


def is_kinked(initial: Callable[[Any], Any], r_min: float, r_max: float) -> Bool[Array, ""]:
    """Whether the initial condition has kinks, which matter in momentum space even if the grid hides them."""
    if isinstance(initial := _proton(initial), Gaussian | MV):
        return jnp.asarray(np.False_)
    r = np.exp(np.arange(np.log(r_min), np.log(r_max), PROBE_SPACING)[1:])
    return has_kinks(sample(initial, r, r_min, r_max))


def _without_vmap(initial: Callable[[Any], Any], r: Any) -> Any:
    """`initial` of all the radii at once, or else of each in turn."""
    with contextlib.suppress(*_MISMATCHES):
        return initial(r)
    try:
        return [initial(each) for each in r]
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise InputError("initial is traced here: write it with jax.numpy, and jnp.where for if.") from error
    except _MISMATCHES as error:
        raise InputError(
            f"initial must take one number r and return one N, but it raised {type(error).__name__}: {error}"
        ) from error


def _one_each(values: Any, r: Array | np.ndarray) -> Float[Array, " points"]:
    values = as_float("The value of initial(r)", values)
    if values.shape not in (r.shape, (*r.shape, 1)):
        raise InputError(
            f"initial must return one number for each r, but {r.size} radii gave {values.shape}."
        )
    return values.ravel()


@jax.jit
def _usable_radii(r: Array, values: Array, r_min: float, r_max: float) -> Array:
    """`r`, moved into the range on each side where the function is not a tail or saturated beyond it."""
    has_tail = jnp.all((r >= r_min) | ((values >= 0) & (values <= LARGEST_TAIL)))
    saturates = jnp.all((r <= r_max) | ((values >= 1 - LARGEST_SURVIVAL) & (values <= 1)))
    return jnp.clip(r, jnp.where(has_tail, 0, r_min), jnp.where(saturates, jnp.inf, r_max))

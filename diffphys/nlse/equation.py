"""The equation, as users state it."""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ..core import InputError, as_float, is_traced
from ..core.quantities import user_field
from .functions import as_coefficient, require_hermitian
from .grid import FEWEST_POINTS, Grid
from .terms.kinds import AbstractTerm

Coefficient = ArrayLike | Sequence[Any] | Callable[..., Any]


class Equation(eqx.Module):
    r"""$i\psi_t + a\nabla^2\psi - V\psi + s|\psi|^2\psi = 0$, with further terms on request.

    In full, for component $j$:

    $$i\partial_t\psi_j = -a_j\nabla^2\psi_j + (V_j - i\gamma_j)\psi_j - \sum_k s_{jk}|\psi_k|^2\psi_j
    - \Omega L_z\psi_j + \sum_k R_{jk}\psi_k + \text{terms},\qquad L_z = -i(x\partial_y - y\partial_x).$$

    Every coefficient may be a function of t, written with `jax.numpy`, and `s` and `absorption` also one of
    `(t, *coordinates)`. The leaves of a function that is an Equinox module can be fitted.

    Attributes:
        a: Of any sign: 1/2 for a condensate in oscillator units. One number, one for each component, or else
            one for each axis. An array (components, axes) gives both, and may have one row for all.
        s: Positive focuses and negative defocuses. A number, or an array on the grid. A symmetric matrix
            makes ψ have that many components, along a first axis, and may be followed by the grid's axes.
        potential: V, which repels where it is positive. An array that broadcasts to ψ, or a function
            `(t, *coordinates)` that returns one.
        absorption: γ ≥ 0, an array that broadcasts to ψ. See `absorbing_layer`.
        rotation: Ω, the rate at which the frame turns about the z axis through the origin.
        rabi: R, a Hermitian matrix that couples the components linearly.
        terms: Any more, such as `Local`, `Spectral`, `NonLocal` and `General`.
    """

    a: Any = user_field(axes="*component")
    s: Any = user_field(axes="*component")
    potential: Any = user_field(axes="*axis")
    absorption: Any = user_field(axes="*axis")
    rotation: Any = user_field()
    rabi: Any = user_field(axes="*component")
    terms: tuple[AbstractTerm, ...] = user_field(default=())

    def __init__(
        self,
        a: Coefficient = 0.5,
        s: Coefficient = 0.0,
        potential: Coefficient | None = None,
        *,
        absorption: Coefficient | None = None,
        rotation: Coefficient | None = None,
        rabi: Coefficient | None = None,
        terms: Sequence[AbstractTerm] | AbstractTerm = (),
    ) -> None:
        if not (potential is None or callable(potential)) and np.iscomplexobj(potential):
            raise InputError("potential must be real. Give a loss -i·gamma as absorption=gamma.")
        given = {"potential": potential, "absorption": absorption, "rotation": rotation, "rabi": rabi}
        self.a, self.s, self.terms = as_coefficient("a", a), as_coefficient("s", s), as_terms(terms)
        self.potential, self.absorption, self.rotation, self.rabi = (
            None if value is None else as_coefficient(name, value, real=name != "rabi")
            for name, value in given.items()
        )
        if not callable(self.s):
            shape = self.s.shape
            is_field = 0 not in shape and max(shape, default=0) >= FEWEST_POINTS
            if shape and not is_field:
                self._check_matrix(shape)
            if not (is_field or self.rabi is None or callable(self.rabi)):
                check_rabi(self.rabi, shape[:2])
        if not (self.rotation is None or callable(self.rotation)):
            check_rotation(self.rotation)
        is_known = not (self.absorption is None or callable(self.absorption) or is_traced(self.absorption))
        if is_known and np.asarray(self.absorption).min() < 0:
            raise InputError(
                "absorption must not be negative. State a gain with nlse.Spectral or nlse.General."
            )

    def _check_matrix(self, shape: tuple[int, ...]) -> None:
        if len(shape) < 2 or shape[0] != shape[1] or not shape[0]:
            raise InputError(
                "s must be a number, an array on the grid, or a square matrix for several components, not of "
                f"shape {shape}. For many equations use jax.vmap."
            )
        require_hermitian("s", self.s)

    @property
    def components(self) -> int | None:
        """The size of `s`, if that is a constant square matrix, and else None."""
        shape = () if callable(self.s) else jnp.shape(self.s)
        return shape[0] if len(shape) == 2 and shape[0] == shape[1] else None


def as_terms(terms: Any) -> tuple[AbstractTerm, ...]:
    listed = tuple(terms) if isinstance(terms, list | tuple) else (terms,)
    for term in listed:
        if not isinstance(term, AbstractTerm):
            raise InputError(
                f"terms must be a list of such as nlse.Local(function), but holds a {type(term).__name__}."
            )
    return listed


def check_rabi(rabi: Any, shape: tuple[int, ...]) -> None:
    if not shape or jnp.shape(rabi) != shape:
        raise InputError(f"rabi and s must be matrices of one shape, not {jnp.shape(rabi)} and {shape}.")
    require_hermitian("rabi", rabi)


def check_rotation(rotation: Any) -> None:
    if jnp.ndim(rotation):
        raise InputError(f"rotation must be one number, not of shape {jnp.shape(rotation)}.")


def absorbing_layer(grid: Grid, width: float, strength: ArrayLike) -> Float[Array, "..."]:
    """An `absorption` that rises as sin² from zero, at `width` from each face of the box, to `strength`.

    A wave of speed v = 2ak that crosses the layer twice is damped by exp(−strength·width/v). Little is
    reflected if the layer is several wavelengths wide.

    Args:
        grid: The box whose faces absorb.
        width: Of the layer, in the units of the grid. At most half the shortest side.
        strength: The largest γ, as a rate.

    Returns:
        γ, shaped like the grid.
    """
    shortest = min(upper - lower for lower, upper in grid.bounds)
    if is_traced(width) or not 0 < width <= shortest / 2:
        raise InputError(f"width must be a number above 0 and at most half the box, {shortest / 2}: {width}.")
    clear = np.ones(())
    for x, (lower, upper) in zip(grid.coordinates, grid.bounds, strict=True):
        depth = np.maximum(0, 1 - np.minimum(x - lower, upper - x) / width)
        clear = clear * np.cos(np.pi / 2 * depth) ** 2
    return as_float("strength", strength) * (1 - clear)

"""Complex arrays as two real ones, which CPUs vectorise and the GPU kernel accepts."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Complex, Float

Real = Float[Array, "..."]
Field = Complex[Array, "..."]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Pair:
    """re + i·im. A real factor goes on the right: `psi * 2`."""

    re: Real
    im: Real

    @classmethod
    def of(cls, z: Complex[Array, "..."]) -> "Pair":
        return cls(z.real, z.imag)

    def joined(self) -> Complex[Array, "..."]:
        return lax.complex(self.re, self.im)

    def map(self, f: Callable[..., Any], *others: "Pair") -> "Pair":
        return Pair(f(self.re, *(z.re for z in others)), f(self.im, *(z.im for z in others)))

    def __add__(self, other: "Pair") -> "Pair":
        return Pair(self.re + other.re, self.im + other.im)

    def __sub__(self, other: "Pair") -> "Pair":
        return Pair(self.re - other.re, self.im - other.im)

    def __mul__(self, factor: Real | float) -> "Pair":
        return Pair(self.re * factor, self.im * factor)

    def conj(self) -> "Pair":
        return Pair(self.re, -self.im)

    def times(self, other: "Pair") -> "Pair":
        return Pair(self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re)

    def times_i(self) -> "Pair":
        return Pair(-self.im, self.re)

    def dot(self, other: "Pair") -> Real:
        """Re(conj(self)·other)."""
        return self.re * other.re + self.im * other.im

    def density(self) -> Real:
        """|z|², in the form whose derivatives of every order are right at zero.

        Args:
            psi: Real or complex, of any shape.

        Returns:
            A real array of that shape.
        """
        return self.dot(self)


def density(psi: Complex[Array, "..."]) -> Real:
    """|ψ|². Unlike `abs(psi) ** 2`, it has the right second derivative where ψ = 0."""
    return Pair.of(psi).density()


def scaled(psi: Field, factor: Real) -> Field:
    """ψ times a real factor, in half the operations of a complex product."""
    return (Pair.of(psi) * factor).joined()


def mixed(matrix: Array, field: Array) -> Array:
    """The matrix times the components of a field, written out so that it fuses with its neighbours.

    The matrix may have the axes of the grid after its own two.
    """
    matrix = matrix.reshape(*matrix.shape, *(1,) * (field.ndim + 1 - matrix.ndim))
    return functools.reduce(jnp.add, [matrix[:, k] * field[k] for k in range(len(matrix))])

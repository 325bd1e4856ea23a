"""Homogeneous polynomials in the resonance basis (a, a*, b, b*, δ), with a = √(2Jx) exp(iφx) and b for y.

A polynomial is known by its values along a few real directions. The constant matrices here turn those values
into coefficients.
"""

import functools
import itertools

import numpy as np
from jaxtyping import Complex, Float, Int

Exponents = tuple[int, ...]

# From the normalised coordinates (X, PX, Y, PY), in which linear motion is a rotation: a = X − i PX.
TO_RESONANCE = np.kron(np.eye(2), [[1, -1j], [1, 1j]])


@functools.cache
def monomials(degree: int, momentum: bool = False) -> tuple[Exponents, ...]:
    """The five exponents of each monomial of a degree. That of δ is zero unless `momentum`."""
    choices = itertools.combinations_with_replacement(range(4 + momentum), degree)
    return tuple(tuple(choice.count(variable) for variable in range(5)) for choice in choices)


# Twenty directions that determine a cubic in four variables, and five more for a quadratic that includes δ.
TRANSVERSE = np.array(monomials(3)) / 3
DIRECTIONS = np.vstack([TRANSVERSE, np.eye(5) + np.outer([1, 1, 1, 1, 0], np.eye(5)[4])])


def harmonics(exponents: tuple[Exponents, ...]) -> Int[np.ndarray, "monomials 2"]:
    """How many times each monomial goes round with φx and with φy."""
    powers = np.array(exponents)
    return powers[:, 0:4:2] - powers[:, 1:4:2]


@functools.cache
def values(degree: int, momentum: bool = False) -> Complex[np.ndarray, "directions monomials"]:
    """Each monomial along `DIRECTIONS`, or along `TRANSVERSE` without `momentum`."""
    directions = DIRECTIONS if momentum else TRANSVERSE
    variables = np.hstack([directions[:, :4] @ TO_RESONANCE.T, directions[:, 4:]])
    return np.prod(variables[:, None] ** np.array(monomials(degree, momentum)), axis=-1)


@functools.cache
def fitting(degree: int, momentum: bool = False) -> Complex[np.ndarray, "directions 4 4 monomials"]:
    """From the samples of a real vector field to the coefficients of its parts along a, a*, b and b*."""
    return np.einsum("ci,md->dicm", TO_RESONANCE, np.linalg.pinv(values(degree, momentum)))


@functools.cache
def generating(degree: int, momentum: bool = False) -> Complex[np.ndarray, "directions 4 terms"]:
    """From the samples of a Hamiltonian vector field to the coefficients of its Hamiltonian, of `degree`.

    Hamilton's equations are Δa = 2i ∂h/∂a* and Δa* = −2i ∂h/∂a. They say nothing of δ alone, which gets zero.
    """
    fit, lower = fitting(degree - 1, momentum), monomials(degree - 1, momentum)
    matrix = np.zeros((*fit.shape[:2], len(monomials(degree, momentum))), complex)
    for term, exponents in enumerate(monomials(degree, momentum)):
        for variable in np.flatnonzero(exponents[:4]):
            rest = lower.index(tuple(n - (i == variable) for i, n in enumerate(exponents)))
            sign = 1 if variable % 2 else -1
            matrix[..., term] += fit[:, :, variable ^ 1, rest] / (2j * sign * sum(exponents[:4]))
    return matrix


@functools.cache
def differentiating() -> Float[np.ndarray, "transverse 4 transverse"]:
    """From the samples of a quadratic along `TRANSVERSE` to the samples of its gradient."""
    w = TRANSVERSE[:, :4]
    symmetric = np.linalg.pinv(np.einsum("di,dj->dij", w, w).reshape(len(w), 16)).reshape(4, 4, len(w))
    return 2 * np.einsum("ijd,ej->die", symmetric, w)

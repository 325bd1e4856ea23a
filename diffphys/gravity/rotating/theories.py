"""The field equations of ds² = −N²dt² + A²(dr² + r²dθ²) + B²ϖ²(dφ − ω dt)², where ϖ = r sin θ.

Lengths are in units of the equatorial radius r_e, and densities of the central w = e + P. With s = r_e²·w,
each theory divides its potentials by s, and its third field is ω/(Ωc·tanh Hc). They are then of order one for
any star, and the spin enters only as (Ωc·r_e)², so that the equations stay smooth as it goes to zero.
"""

import abc
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from ...core.arrays import set_at, xp
from .meridian import Meridian

Values = Float[Array, "fields ..."]


class Fields(NamedTuple):
    """The values of the fields on the grid and their radial slopes, with the coefficients of both."""

    coefficients: Float[Array, "2 fields radii modes"]
    values: Float[Array, "fields radii angles"]
    slopes: Float[Array, "3 radii angles"]

    @staticmethod
    def of(grid: Meridian, coefficients: Array) -> "Fields":
        """From the coefficients of the values and then those of the slopes, in any shape."""
        both = coefficients.reshape(2, len(grid.dimensions), -1, grid.modes)
        return Fields(both, both[0] @ grid.synthesis, both[1, :3] @ grid.synthesis[:3])


class AbstractTheory(abc.ABC):
    """`s` is the strength of the fields throughout.

    Attributes:
        dimensions: Of each field's Laplacian.
    """

    dimensions: tuple[int, ...]

    @abc.abstractmethod
    def log_lapse(self, s: Array, values: Values) -> Array:
        """ν = ln N."""

    @abc.abstractmethod
    def lever(self, s: Array, values: Values) -> Array:
        """B/N, which turns ϖ(Ω − ω) into a speed."""

    @abc.abstractmethod
    def area(self, s: Array, values: Values) -> Array:
        """A²."""

    @abc.abstractmethod
    def gradients(self, s: Array, values: Values, slopes: Values) -> tuple[Array, Array]:
        """The slopes of ν and of ln B."""

    @abc.abstractmethod
    def strength(self, central: Array, centre: Values, pole: Values) -> Array:
        """The s for which ν rises by Hc from the centre to the pole."""

    @abc.abstractmethod
    def matter_sources(self, s: Array, values: Values, boost: Array, drive: Array) -> tuple[Array, Array]:
        """What multiplies w, and what P, in each Laplacian. `drive` is sW²(Ω − ω) in the unit of ω."""

    @abc.abstractmethod
    def field_sources(self, s: Array, values: Values, product: "Product", twist: Array) -> Array:
        """The rest of each Laplacian. `twist` is (Bϖ/N)² ∂ω·∂ω/s."""

    @abc.abstractmethod
    def of_sphere(self, u: Array, slope: Array) -> tuple[list, list]:
        """s times the fields other than ω, and their slopes, for φ = 1 + u and Nφ = 1 − u."""

    @abc.abstractmethod
    def virial(self, s: Array, grid: Meridian, fields: Fields, binding: Array) -> Array:
        """The relative violation of an identity that the iteration does not use."""

    def completed(self, s: Array, grid: Meridian, values: Array, slopes: Array) -> Array:
        """The coefficients of `Fields`, from the solution of the Poisson equations."""
        return xp.stack([values, slopes])


class Product:
    """∂a·∂b of two of the first three fields, by their numbers."""

    def __init__(self, grid: Meridian, fields: Fields) -> None:
        self._radial = fields.slopes
        self._angular = (fields.coefficients[0, :3] * grid.inverse_r) @ grid.angular_slope[:3]

    def __call__(self, a: int, b: int) -> Array:
        return self._radial[a] * self._radial[b] + self._angular[a] * self._angular[b]


class General(AbstractTheory):
    """General relativity as Bonazzola et al. (1993) write it. The fields are ν, NB − 1, ω and ζ = ln(AN)."""

    dimensions = 3, 4, 5, 2

    def log_lapse(self, s: Array, values: Values) -> Array:
        return s * values[0]

    def lever(self, s: Array, values: Values) -> Array:
        return (1 + s * values[1]) * xp.exp(-2 * s * values[0])

    def area(self, s: Array, values: Values) -> Array:
        return xp.exp(2 * s * (values[3] - values[0]))

    def gradients(self, s: Array, values: Values, slopes: Values) -> tuple[Array, Array]:
        return s * slopes[0], s * (slopes[1] / (1 + s * values[1]) - slopes[0])

    def strength(self, central: Array, centre: Values, pole: Values) -> Array:
        return central / (pole[0] - centre[0])

    def matter_sources(self, s: Array, values: Values, boost: Array, drive: Array) -> tuple[Array, Array]:
        area, zero = 8 * np.pi * self.area(s, values), xp.zeros_like(boost)
        for_enthalpy = xp.stack([area * (0.5 + boost), zero, -2 * area * drive, area * boost])
        return for_enthalpy, xp.stack([area, area * (2 + 2 * s * values[1]), zero, area])

    def field_sources(self, s: Array, values: Values, product: Product, twist: Array) -> Array:
        rate = s / (1 + s * values[1])
        for_lapse = twist / 2 - rate * product(0, 1)
        for_dragging = 4 * s * product(2, 0) - 3 * rate * product(2, 1)
        return xp.stack([for_lapse, xp.zeros_like(rate), for_dragging, 0.75 * twist - s * product(0, 0)])

    def of_sphere(self, u: Array, slope: Array) -> tuple[list, list]:
        values = [-2 * xp.arctanh(u), -(u**2), xp.log1p(-(u**2))]
        return values, [-2 * slope / (1 - u**2), -2 * u * slope, 0 * u]

    def completed(self, s: Array, grid: Meridian, values: Array, slopes: Array) -> Array:
        """The monopole of ζ makes A = B on the axis. The integral of its source replaces its unused slope."""
        on_axis = xp.log1p(s * (values[1] @ grid.synthesis[1, :, -1])) / s
        both = xp.stack([values, slopes])
        replaced = xp.stack([on_axis - values[3, :, 1:].sum(-1), values[3, :, 0]])
        return set_at(both, np.s_[:, 3, :, 0], replaced)

    def virial(self, s: Array, grid: Meridian, fields: Fields, binding: Array) -> Array:
        """GRV2: the source of ζ integrates to zero over a meridian plane."""
        running = fields.coefficients[1, 3, :, 0]
        return running[-1] / xp.abs(running).max()


class ConformallyFlat(AbstractTheory):
    """The condition A = B = φ². The fields are φ − 1, Nφ − 1 and ω."""

    dimensions = 3, 3, 5

    def log_lapse(self, s: Array, values: Values) -> Array:
        return xp.log1p(s * (values[1] - values[0]) / (1 + s * values[0]))

    def lever(self, s: Array, values: Values) -> Array:
        phi = 1 + s * values[0]
        return phi**2 * phi / (1 + s * values[1])

    def area(self, s: Array, values: Values) -> Array:
        return ((1 + s * values[0]) ** 2) ** 2

    def gradients(self, s: Array, values: Values, slopes: Values) -> tuple[Array, Array]:
        phi, psi = (s * slopes[i] / (1 + s * values[i]) for i in (0, 1))
        return psi - phi, 2 * phi

    def strength(self, central: Array, centre: Values, pole: Values) -> Array:
        c = xp.expm1(central)
        a = pole[1] * centre[0] - (1 + c) * pole[0] * centre[1]
        b = pole[1] + centre[0] - (1 + c) * (pole[0] + centre[1])
        return 2 * c / (b + xp.sqrt(b**2 + 4 * a * c))

    def matter_sources(self, s: Array, values: Values, boost: Array, drive: Array) -> tuple[Array, Array]:
        area = 2 * np.pi * self.area(s, values)
        phi, psi = area * (1 + s * values[0]), area * (1 + s * values[1])
        for_enthalpy = xp.stack([-phi * (1 + boost), psi * (1 + 3 * boost), -8 * area * drive])
        return for_enthalpy, xp.stack([phi, 5 * psi, xp.zeros_like(phi)])

    def field_sources(self, s: Array, values: Values, product: Product, twist: Array) -> Array:
        phi, psi = 1 + s * values[0], 1 + s * values[1]
        coupling = s * (product(2, 1) / psi - 7 * product(2, 0) / phi)
        return xp.stack([phi * twist / -16, psi * twist * (7 / 16), coupling])

    def of_sphere(self, u: Array, slope: Array) -> tuple[list, list]:
        return [u, -u], [slope, -slope]

    def virial(self, s: Array, grid: Meridian, fields: Fields, binding: Array) -> Array:
        """The ADM mass is Komar's."""
        return fields.coefficients[0, :2, -1, 0].sum() * grid.r[-1] / binding


THEORIES = {"general": General(), "conformally_flat": ConformallyFlat()}

"""One iteration of the self-consistent field of a rotating star (Komatsu, Eriguchi and Hachisu 1989).

The fields are scaled so that the surface passes through the pole and the equator. Bernoulli's equation gives
the matter that is in balance with them, and that matter gives new fields. `theories` states the units.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from ...core.arrays import stop_gradient, xp
from .cell_matter import CellMatter
from .meridian import Linear, Meridian
from .theories import AbstractTheory, Fields, Product


class Model(NamedTuple):
    """`shear` is (r_e/A)² of the j-law, or None for uniform rotation."""

    theory: AbstractTheory
    grid: Meridian
    matter: CellMatter
    shear: Array | None


class Scales(NamedTuple):
    """The numbers that put the surface through the pole and the equator."""

    strength: Array  # s
    spin_sq: Array  # (Ωc·r_e)²
    surface: Array  # ln N at the pole, which is the constant of Bernoulli's equation
    dragging_unit: Array


class Equator(NamedTuple):
    """How near the equator is to an orbit, and how a change of shape would bring it nearer."""

    kepler_sq: Array  # the `spin_sq` at which it would be one
    response: Array  # roughly −d(spin_sq)/d(axis ratio), at fixed fields


class Fluid(NamedTuple):
    """The flow at some points. Rates are in units of Ωc."""

    dragging: Array  # ω
    slip: Array  # Ω − ω
    boost: Array  # W² − 1, with W the Lorentz factor
    log_enthalpy: Array


def find_scales(model: Model, fields: Fields, central: Array, axis_ratio: Array) -> tuple[Scales, Equator]:
    theory, grid = model.theory, model.grid
    rim, rim_slopes, _ = grid.at_equator(fields.coefficients)
    pole, pole_slopes = grid.on_axis(fields.values[:3, :, -1], fields.slopes[..., -1], axis_ratio)
    s = theory.strength(central, fields.values[:, 0, 0], pole)
    surface, lever_sq = theory.log_lapse(s, pole), theory.lever(s, rim) ** 2
    climb = theory.log_lapse(s, rim) - surface
    if model.shear is None:
        drag, boost = 0.0, xp.expm1(2 * climb)
    else:
        drag, boost = model.shear * lever_sq, 0 * climb
        for step in range(6):  # of Newton's method, whose last two carry the derivatives
            boost = stop_gradient(boost) if step == 4 else boost
            excess = xp.log1p(boost) + drag * boost * (1 + boost) - 2 * climb
            boost = boost - excess / (1 / (1 + boost) + drag * (1 + 2 * boost))
    unit = stop_gradient(xp.tanh(central))
    slip = (1 - unit * rim[2]) / (1 + drag * (1 + boost))
    per_boost = 1 / ((1 + boost) * lever_sq * slip**2)

    gravity, widening = theory.gradients(s, rim, rim_slopes)
    kepler_sq = gravity / (lever_sq * slip * ((1 + widening) * slip - unit * rim_slopes[2]))
    descent = theory.gradients(s, pole, pole_slopes)[0] * (1 + climb / central)
    response = stop_gradient(2 * per_boost * descent / (1 + drag))
    return Scales(s, boost * per_boost, surface, unit), Equator(kepler_sq, response)


def fluid(
    theory: AbstractTheory,
    scales: Scales,
    shear: Array | None,
    values: Array,
    cylinder_sq: Array | np.ndarray,
) -> Fluid:
    """The flow within r_e, at squared distances `cylinder_sq` from the axis."""
    dragging, lever_sq = (
        scales.dragging_unit * values[2],
        cylinder_sq * theory.lever(scales.strength, values) ** 2,
    )
    speed_sq, height = scales.spin_sq * lever_sq, scales.surface - theory.log_lapse(scales.strength, values)
    free = 1 - dragging
    if shear is None:
        v_sq = speed_sq * free**2
        return Fluid(dragging, free, v_sq / (1 - v_sq), height - xp.log1p(-v_sq) / 2)

    # The j-law for W(Ω − ω), which has a root at any speed.
    drag = shear * lever_sq
    proper = free / (1 + drag)
    for step in range(5):  # of Newton's method, whose last two carry the derivatives
        proper = stop_gradient(proper) if step == 3 else proper
        lorentz_sq = 1 + speed_sq * proper**2
        excess = proper * (1 + drag * lorentz_sq) - free * xp.sqrt(lorentz_sq)
        proper = proper - excess * lorentz_sq / (1 + drag * lorentz_sq * (2 * lorentz_sq - 1))
    boost = speed_sq * proper**2
    height = height + (xp.log1p(boost) + drag * boost * (1 + boost)) / 2
    return Fluid(dragging, proper / xp.sqrt(1 + boost), boost, height)


class Totals(NamedTuple):
    """Integrals over the star, in units of s·r_e; `inertia` is J/Ωc in units of s·r_e³."""

    mass: Array  # Komar's
    baryon_mass: Array
    inertia: Array
    kinetic: Array  # T/(Ωc·r_e)²
    binding: Array  # |W|


class Balance(NamedTuple):
    """Fields, with the matter that is in balance with them."""

    model: Model
    fields: Fields
    scales: Scales
    flow: Fluid
    enthalpy: Linear  # w
    pressure: Linear

    @staticmethod
    def of(model: Model, fields: Fields, scales: Scales) -> "Balance":
        inner = np.s_[..., : model.grid.cells + 1, :]
        flow = fluid(model.theory, scales, model.shear, fields.values[inner], model.grid.cylinder_sq[inner])
        return Balance(
            model, fields, scales, flow, *model.matter.in_cells(model.grid.inner, flow.log_enthalpy)
        )

    @property
    def inner_values(self) -> Array:
        return self.fields.values[:, : self.model.grid.cells + 1]

    @property
    def coordinate_radius(self) -> Array:
        return xp.sqrt(self.scales.strength / self.model.matter.samples.unit)

    def _weighted(self, for_enthalpy: Array, for_pressure: Array) -> Linear:
        linear = self.model.grid.inner.linear
        return linear(for_enthalpy).times(self.enthalpy).plus(linear(for_pressure).times(self.pressure))

    def new_fields(self) -> Float[Array, "2 fields radii modes"]:
        """The coefficients of the fields of this matter, and of their slopes."""
        (theory, grid, _, _), fields, flow = self.model, self.fields, self.flow
        s, spin_sq, _, unit = self.scales
        drive = s / unit * (1 + flow.boost) * flow.slip
        matter = self._weighted(*theory.matter_sources(s, self.inner_values, flow.boost, drive))
        product = Product(grid, fields)
        twist = unit**2 / s * spin_sq * grid.cylinder_sq * theory.lever(s, fields.values) ** 2 * product(2, 2)
        new = theory.completed(
            s, grid, *grid.solve(matter, theory.field_sources(s, fields.values, product, twist))
        )
        # ω is driven by Ω − ω, and would overshoot in a compact star. This factor, finally 1, stops that.
        feedback = 1 + unit * (new[0, 2, 0, 0] - fields.coefficients[0, 2, 0, 0])
        return new * xp.where(np.arange(new.shape[1])[:, None, None] == 2, 1 / feedback, 1)

    def totals(self) -> Totals:
        (theory, grid, _, _), (dragging, slip, boost, h) = self.model, self.flow
        s, spin_sq, values = self.scales.strength, self.scales.spin_sq, self.inner_values
        lapse, lever, lorentz = (
            xp.exp(theory.log_lapse(s, values)),
            theory.lever(s, values),
            xp.sqrt(1 + boost),
        )
        momentum = (1 + boost) * slip * lever**2 * lapse * grid.cylinder_sq[: grid.cells + 1]
        for_enthalpy = [
            lapse * (1 + 2 * boost) + 2 * spin_sq * dragging * momentum,
            xp.exp(-h) * lorentz,
            momentum,
            (slip + dragging) * momentum / 2,
            lorentz,
        ]
        volume = theory.area(s, values) * lever * lapse
        by_enthalpy, by_pressure = (
            grid.integral(grid.inner.linear(volume * xp.stack(factors)).times(matter))
            for factors, matter in [(for_enthalpy, self.enthalpy), ([lapse, lorentz], self.pressure)]
        )
        mass, baryon, inertia, kinetic, proper = by_enthalpy
        mass, proper = mass + 2 * by_pressure[0], proper - by_pressure[1]
        return Totals(mass, baryon, inertia, kinetic, proper + spin_sq * kinetic - mass)


def first_guess(
    theory: AbstractTheory, grid: Meridian, central: Array
) -> Float[Array, "2 fields radii modes"]:
    """A sphere with φ = 1 + u and Nφ = 1 − u, where u is the potential of a density that falls as 1 − r²."""
    r, far = np.minimum(grid.r, 1), np.maximum(grid.r, 1)
    shape = np.where(grid.r < 1, (15 - 10 * r**2 + 3 * r**4) / 8, 1 / far)
    slope = np.where(grid.r < 1, (-5 * r + 3 * r**3) / 2, -1 / far**2)
    t, top = xp.tanh(central / 2), shape[0]
    surface = 2 * t / (top - 1 + xp.sqrt((top - 1) ** 2 + 4 * top * t**2))  # u there, for which N rises by Hc
    s = 3.75 / np.pi * surface / (1 + top * surface) ** 4
    columns = []
    for parts, profile in zip(
        theory.of_sphere(surface * shape, surface * slope), (shape, slope), strict=True
    ):
        first, second, *rest = (part / s for part in parts)
        columns.append(xp.stack([first, second, xp.asarray(profile / 2), *rest]))
    return xp.stack(columns)[..., None] * (np.arange(grid.modes) == 0)

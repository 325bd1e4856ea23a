"""From the quantities of an experiment to the coefficients of the equation, and back."""

import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from ...core import InputError, is_traced
from ...core.quantities import quantity
from ...core.text import printable
from ..equation import Equation
from ..functions import as_coefficient
from ..grid import Grid, require_grid
from ..terms.dipolar import Dipolar
from ..terms.kinds import AbstractTerm
from ..terms.lee_huang_yang import LeeHuangYang
from ..terms.spin import SpinExchange
from ..terms.three_body import ThreeBodyLoss
from .atoms import Atom, find_atom

Number = Float[Array, ""]

# CODATA 2018, in SI units.
HBAR, BOLTZMANN, MASS_UNIT = 1.054571817e-34, 1.380649e-23, 1.66053906660e-27
BOHR, MAGNETON, MU_0 = 5.29177210903e-11, 9.2740100783e-24, 1.25663706212e-6


class Condensate(eqx.Module):
    """A gas in laboratory units. `equation` states it with ħ = m = 1, lengths in `length_um` and a norm of 1.

    Args:
        atom: Such as "87Rb", "23Na" or "164Dy", or the mass of any other in atomic units.
        atoms: Their number.
        trap_hz: The frequencies ω/2π along x, y and z, or one for all.
        scattering_length_bohr: Atoms whose scattering length is commonly tuned have no default. A pair
            (a₀, a₂) makes the gas one of spin 1.
        dipolar_length_bohr: a_dd = μ₀μ²m/(12πħ²). The default is that of Cr, Dy and Er, and otherwise none.
        spinor: Whether to take the pair (a₀, a₂) of the atom.
        loss_cm6_per_s: K₃ in dn/dt = −K₃n³.
        length_um: The unit of length, in which the grid is given.
    """

    mass_u: Number = quantity(unit="u")
    atoms: Number = quantity(unit="1")
    trap_hz: Float[Array, "3"] = quantity(axes="direction", unit="Hz")
    scattering_length_bohr: Float[Array, "*channels"] = quantity(axes="*channel", unit="bohr")
    dipolar_length_bohr: Number | None = quantity(unit="bohr")
    loss_cm6_per_s: Number | None = quantity(unit="cm^6 s^-1")
    length_um: Number = quantity(unit="um")

    def __init__(
        self,
        atom: str | ArrayLike,
        atoms: ArrayLike,
        trap_hz: ArrayLike | Sequence[Any] = 0.0,
        *,
        scattering_length_bohr: ArrayLike | Sequence[Any] | None = None,
        dipolar_length_bohr: ArrayLike | None = None,
        spinor: bool = False,
        loss_cm6_per_s: ArrayLike | None = None,
        length_um: ArrayLike = 1.0,
    ) -> None:
        known = find_atom(atom) if isinstance(atom, str) else Atom(math.nan)
        self.mass_u = _number("atom", known.mass_u if isinstance(atom, str) else atom, above=0)
        self.atoms, self.length_um = (
            _number("atoms", atoms, above=0),
            _number("length_um", length_um, above=0),
        )
        self.trap_hz = jnp.broadcast_to(_number("trap_hz", trap_hz, shapes=((), (3,))), 3)
        length = scattering_length_bohr
        if length is None and (length := known.spin_lengths if spinor else known.scattering_length) is None:
            raise InputError(f"Give scattering_length_bohr{' as (a0, a2)' * spinor}: {atom} has no default.")
        self.scattering_length_bohr = _number("scattering_length_bohr", length, shapes=((), (2,))[spinor:])
        if (dipolar := dipolar_length_bohr) is None and known.moment:
            dipolar = (
                MU_0 * (known.moment * MAGNETON / HBAR) ** 2 * known.mass_u * MASS_UNIT / (12 * np.pi * BOHR)
            )
        self.dipolar_length_bohr = None if dipolar is None else _number("dipolar_length_bohr", dipolar)
        self.loss_cm6_per_s = None if loss_cm6_per_s is None else _number("loss_cm6_per_s", loss_cm6_per_s)

    @printable
    def __repr__(self) -> str:
        if is_traced(self) or self.atoms.ndim:
            return "Condensate(traced or batched)"
        return (
            f"Condensate of {self.atoms:g} atoms of {self.mass_u:.6g} u, trap {self.trap_hz.tolist()} Hz\n"
            f"  units: {self.length_um:g} µm, {self.time_ms:.6g} ms, h × {self.energy_hz:.6g} Hz\n"
            f"  g {self.g:.6g}, g_dd {self.g_dd:.6g}, gamma {self.gamma():.6g}, c2 {self.c2:.6g}"
        )

    @property
    def time_ms(self) -> Number:
        """The unit of time, ml²/ħ."""
        return 1e-9 * self.mass_u * (MASS_UNIT / HBAR) * self.length_um**2

    @property
    def energy_hz(self) -> Number:
        """The unit of energy, divided by h. It also turns an angular frequency into Hz."""
        return 1e3 / (2 * np.pi * self.time_ms)

    @property
    def energy_nk(self) -> Number:
        """The unit of energy, divided by Boltzmann's constant."""
        return 1e12 * (HBAR / BOLTZMANN) / self.time_ms

    @property
    def density_per_cm3(self) -> Number:
        """The density of atoms where |ψ|² = 1, on a grid of three axes."""
        return 1e12 * self.atoms / self.length_um**3

    @property
    def g(self) -> Number:
        """4πaN, which is −s in three dimensions. For spin 1 it is c₀, with a = (a₀ + 2a₂)/3."""
        length = self.scattering_length_bohr
        return self._coupling((length[0] + 2 * length[1]) / 3 if length.ndim else length)

    @property
    def c2(self) -> Number:
        """4πN(a₂ − a₀)/3, or zero without spin."""
        length = self.scattering_length_bohr
        return self._coupling((length[1] - length[0]) / 3 if length.ndim else 0.0)

    @property
    def g_dd(self) -> Number:
        """4πa_dd·N."""
        return self._coupling(0.0 if self.dipolar_length_bohr is None else self.dipolar_length_bohr)

    def gamma(self, approximate: bool = False) -> Number:
        """That of `LeeHuangYang` in three dimensions: (128√π/3)a^(5/2)N^(3/2)Q₅(a_dd/a).

        Args:
            approximate: Take 1 + 3ε²/2 for Q₅(ε), as many papers do. That is 6 % lower at ε = 1.6.
        """
        ratio = self.g_dd / self.g
        factor = 1 + 1.5 * ratio**2 if approximate else _q5(ratio)
        return 128 * math.sqrt(np.pi) / 3 * (self.g / (4 * np.pi)) ** 2.5 / self.atoms * factor

    def equation(
        self,
        grid: Grid,
        *,
        direction: Any = (0, 0, 1),
        fluctuations: bool | str | None = None,
        loss: bool = True,
        p_hz: ArrayLike = 0.0,
        q_hz: ArrayLike = 0.0,
        terms: Sequence[AbstractTerm] = (),
    ) -> Equation:
        """The equation of the gas. Along the axes that the grid lacks, it is in the trap's ground state.

        Args:
            grid: In units of `length_um`, with the trap's centre at the origin.
            direction: That of the dipoles.
            fluctuations: Whether to add `LeeHuangYang`, or "approximate" as for `gamma`. By default a dipolar
                gas has it.
            loss: Whether to add the `ThreeBodyLoss` of a gas that has one. Stationary states need False.
            p_hz: The linear Zeeman shift of a spinor, divided by h.
            q_hz: The quadratic one.
            terms: Any more.
        """
        require_grid(grid)
        if fluctuations not in (None, True, False, "approximate"):
            raise InputError(f"fluctuations must be True, False or 'approximate', not {fluctuations!r}.")
        omega, is_spinor = self.trap_hz / self.energy_hz, self.scattering_length_bohr.ndim > 0
        if not is_traced(omega) and not (np.asarray(omega)[grid.ndim :] > 0).all():
            raise InputError(f"trap_hz must be positive along the axes that the grid lacks: {self.trap_hz}.")
        widths, own = lax.rsqrt(omega[grid.ndim :]), []

        def overlap(power: float) -> Number:  # ∫nᵖ of the Gaussians along those axes
            return ((math.sqrt(np.pi) * widths) ** (1 - power) / math.sqrt(power)).prod()

        if self.dipolar_length_bohr is not None:
            own.append(Dipolar(self.g_dd, direction, width=widths if len(widths) else None))
        if fluctuations or (fluctuations is None and own):
            if not is_traced(self.g) and self.g <= 0:
                raise InputError(
                    "Quantum fluctuations need a positive scattering length: fluctuations=False."
                )
            own.append(LeeHuangYang(self.gamma(fluctuations == "approximate") * overlap(2.5)))
        if loss and self.loss_cm6_per_s is not None:
            k3 = self.loss_cm6_per_s * self.density_per_cm3**2 * self.time_ms / 1e3
            own.append(ThreeBodyLoss(k3 * overlap(3)))
        p, q = _number("p_hz", p_hz), _number("q_hz", q_hz)
        if is_spinor:
            own.append(SpinExchange(self.c2 * overlap(2), p / self.energy_hz, q / self.energy_hz))
        elif is_traced(p, q) or np.asarray(p) or np.asarray(q):
            raise InputError("p_hz and q_hz need a gas of spin 1: pass spinor=True.")
        trap = sum((omega[k] * x) ** 2 for k, x in enumerate(grid.coordinates)) / 2
        s = -self.g * overlap(2) * np.ones((3, 3) if is_spinor else ())
        return Equation(0.5, s, trap, terms=[*own, *terms])

    def _coupling(self, length_bohr: Any) -> Number:
        return 4 * np.pi * self.atoms * length_bohr * (1e6 * BOHR) / self.length_um


def _q5(ratio: Array) -> Array:
    """Re ∫(1 − ε + 3εu²)^(5/2) du from 0 to 1, by Gauss's rule from where the bracket turns positive."""
    nodes, weights = np.polynomial.legendre.leggauss(32)
    first, nodes = lax.stop_gradient(jnp.sqrt(1 / 3 - 1 / (3 * jnp.maximum(ratio, 1)))), (nodes + 1) / 2
    u = first + (1 - first) * nodes**2
    return (1 - first) * (weights * nodes) @ jnp.maximum(1 - ratio + 3 * ratio * u**2, 0) ** 2.5


def _number(name: str, value: Any, above: float = -math.inf, shapes: tuple[Any, ...] = ((),)) -> Array:
    if callable(array := as_coefficient(name, value)) or array.shape not in shapes:
        raise InputError(
            f"{name} must be numbers of the shape {' or '.join(map(str, shapes))}, not {value!r}."
        )
    if not is_traced(array) and not (np.asarray(array) > above).all():
        raise InputError(f"{name} must be above {above:g}, not {value}.")
    return array

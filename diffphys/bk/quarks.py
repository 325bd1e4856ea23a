"""Which quarks the photon couples to, and at which x each of them meets the target."""

from collections.abc import Collection
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ..core import InputError, require_choice, require_single
from ..core.arguments import positive

# The squared charge that each flavour has among the quarks of each mass.
_CHARGES = {
    "all": {"light": 2 / 3, "charm": 4 / 9, "beauty": 1 / 9},
    "light": {"light": 2 / 3},
    "up": {"light": 4 / 9},
    "down": {"light": 1 / 9},
    "strange": {"light": 1 / 9},
    "charm": {"charm": 4 / 9},
    "beauty": {"beauty": 1 / 9},
}
FLAVOURS = tuple(_CHARGES)

Shift = bool | str | Collection[str]


class Quarks(eqx.Module):
    """Quarks of one `mass` in GeV. `charge_sq` is the sum of their squared charges."""

    mass: Float[Array, ""]
    charge_sq: float
    shifted: bool = eqx.field(static=True)

    def shifted_x(self, x: Any, q_sq: Any) -> Any:
        """The x at which the dipole is taken."""
        return x * (1 + 4 * self.mass**2 / q_sq) if self.shifted else x


def chosen_quarks(
    flavour: str,
    quark_mass: ArrayLike,
    charm_mass: ArrayLike | None,
    beauty_mass: ArrayLike | None,
    shift_x: Shift,
) -> list[Quarks]:
    """The quarks that the arguments of `structure_functions` ask for."""
    require_choice("flavour", flavour, FLAVOURS)
    masses = {"light": positive("quark_mass", quark_mass, or_zero=True)}
    for name, mass in (("charm", charm_mass), ("beauty", beauty_mass)):
        if mass is not None:
            masses[name] = positive(f"{name}_mass", mass)
        elif name == flavour:
            raise InputError(f"The {name} part needs {name}_mass, in GeV.")
    require_single("Each of quark_mass, charm_mass and beauty_mass", masses)
    if isinstance(shift_x, bool | np.bool_):
        shift_x = tuple(masses) if shift_x else ()
    shifted = shift_x if isinstance(shift_x, tuple | list | set | frozenset) else (shift_x,)
    for name in shifted:
        require_choice("shift_x, unless it is True or False,", name, _CHARGES["all"])
    charges = _CHARGES[flavour]
    return [Quarks(mass, charges[name], name in shifted) for name, mass in masses.items() if name in charges]

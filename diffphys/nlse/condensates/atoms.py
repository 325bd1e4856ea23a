"""The constants of the atoms that are commonly condensed."""

import re
from typing import NamedTuple

from ...core import InputError


class Atom(NamedTuple):
    """Scattering lengths are in Bohr radii, and are left out where experiments tune them.

    Attributes:
        moment: In Bohr magnetons. It is left out where the dipoles are negligible.
        spin_lengths: a₀ and a₂ of the manifold F = 1.
    """

    mass_u: float
    scattering_length: float | None = None
    moment: float = 0.0
    spin_lengths: tuple[float, float] | None = None


ATOMS = {
    "7Li": Atom(7.016003),
    "23Na": Atom(22.989769, 54.54, spin_lengths=(48.91, 54.54)),
    "39K": Atom(38.963706),
    "41K": Atom(40.961825),
    "52Cr": Atom(51.940505, moment=6.0),
    "84Sr": Atom(83.913419, 123.0),
    "85Rb": Atom(84.911790),
    "87Rb": Atom(86.909181, 100.4, spin_lengths=(101.8, 100.4)),
    "133Cs": Atom(132.905452),
    "162Dy": Atom(161.926805, moment=9.93),
    "164Dy": Atom(163.929181, moment=9.93),
    "166Er": Atom(165.930299, moment=6.98),
    "168Er": Atom(167.932376, moment=6.98),
    "174Yb": Atom(173.938868, 105.0),
}


def find_atom(name: str) -> Atom:
    """By a name such as "87Rb", "Rb87" or "rb-87"."""
    key = "".join(re.findall(r"\d", str(name))) + "".join(re.findall(r"[A-Za-z]", str(name))).capitalize()
    if key not in ATOMS:
        raise InputError(f"atom must be one of {', '.join(ATOMS)}, or a mass in atomic units, not {name!r}.")
    return ATOMS[key]

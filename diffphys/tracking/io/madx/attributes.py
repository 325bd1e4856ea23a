"""What the reader does with each attribute of MAD-X's classes, beyond those that the elements hold."""

import functools
import itertools
import re

from ...elements import KINDS
from ...elements.catalogue import Role, stem
from .commands import SWITCHES

CLASSES = {name: kind for name, kind in KINDS.items() if kind.is_in_madx}
"""The classes of MAD-X that are modelled."""
HELD_AS = CLASSES | dict.fromkeys(SWITCHES, KINDS["placeholder"])
"""The kind that stands in a ring for each class of MAD-X."""

_ALL, BENDS = tuple(HELD_AS), ("sbend", "rbend")
_STRAIGHT = ("quadrupole", "sextupole", "octupole")
KICKERS = tuple(name for name, kind in KINDS.items() if kind.is_kicker)
# Settings of MAD-X's own slicing, integration and orbit correction, and what only PTC reads.
# `_UNSUPPORTED` overrides this table.
_IGNORED = {
    _ALL: "at from slice magnet model method exact nst frngmax thick rbend_length "
    "fringe kill_ent_fringe kill_exi_fringe",
    BENDS: "slice_straight f1 f2",
    ("rbend",): "true_rbend",
    _STRAIGHT: "e1 e2 f1 f2 h1 h2 fint fintx hgap",
    KICKERS: "chflag cvflag sintune sinphase",
    ("multipole",): "l noisemax",
    ("dipedge",): "entrance",
    ("collimator",): "closed_orbit xma yma l_int l_phy",
    ("solenoid",): "rot_start f1 f2 fint fintx hgap",
    ("rfcavity", "crabcavity"): "no_cavity_totalpath nbin binmax n_bessel lfile tfile",
}
_UNSUPPORTED = {
    _ALL: "dx dy ds dtheta dphi dpsi",
    ("marker", "dipedge", "srotation"): "l",
    _STRAIGHT: "ktap knl ksl",
    ("quadrupole",): "k0",
    BENDS: "k0s k1s k2s k3 k3s h1 h2 ktap fcsr knl ksl kill_ent_fringe kill_exi_fringe",
    ("rbend",): "add_angle",
    ("multipole",): "angle ksi ktap noise npeak ntune nlag time_var",
    ("dipedge",): "he",
    KICKERS: "chkick cvkick sinkick sinpeak",
    ("collimator",): "current",
    ("solenoid",): "knl ksl xtilt",
    ("rfcavity",): "lagtap modulationq ramp1 ramp2 ramp3 ramp4 time_var",
    ("rfcavity", "crabcavity"): "eloss volterr lagerr",
    ("crabcavity",): "lagf rv1 rv2 rv3 rv4 rph1 rph2",
    ("elseparator",): "ex_l ey_l",
    ("matrix",): " ".join(
        ["tilt kick6 time_var", *(f"rm{i}5 rm6{i}" for i in range(1, 7))]
        + ["tm" + "".join(indices) for indices in itertools.product("123456", repeat=3)]
    ),
    **{(name,): " ".join(switches) for name, switches in SWITCHES.items()},
}


@functools.cache
def roles(kind: str) -> dict[str, Role]:
    """The role of each attribute of a class in a file. Arrays appear without an index."""
    found, held = {}, (HELD_AS.get(kind) or KINDS[kind]).roles
    for role, table in {Role.IGNORED: _IGNORED, Role.UNSUPPORTED: _UNSUPPORTED}.items():
        found |= {name: role for kinds, names in table.items() if kind in kinds for name in names.split()}
    return held | {name: role for name, role in found.items() if name not in held}


def canonical(kind: str, attribute: str) -> str:
    """The one name of an attribute that has two."""
    return CLASSES[kind].aliases.get(attribute, attribute) if kind in CLASSES else attribute


def is_madx_parameter(kind: str, attribute: str) -> bool:
    """Whether a file gives this attribute to an element, and a ring holds it as a number."""
    is_held = kind in HELD_AS and HELD_AS[kind].is_parameter(attribute)
    return is_held and roles(kind)[stem(attribute)] is not Role.ERROR


def default(kind: str, attribute: str) -> float:
    """The value of an attribute that a file does not give."""
    is_one = (kind, attribute) == ("beambeam", "charge") or re.fullmatch(r"rm(.)\1", attribute)
    return -1.0 if attribute == "fintx" else float(bool(is_one))

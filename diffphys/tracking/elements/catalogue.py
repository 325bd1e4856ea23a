"""The attributes that the kinds of element have in common.

An entry of a list is an attribute of its own, named like `knl[2]`.
"""

import enum

from ..maps.alignment import ALIGNMENT

SPEED_OF_LIGHT = 299792458.0
MAGNET_ERRORS = (*ALIGNMENT, "dk", "dknl", "dksl")
KEPT = (
    *("kmax", "kmin", "calib", "polarity", "mech_sep", "v_pos", "slot_id", "assembly_id", "aper_tilt"),
    *("aperture", "aper_offset", "aper_tol", "aper_vx", "aper_vy"),
)
TEXT = ("apertype", "type", "comments")
# What the tracker reads of an aperture.
WALL_ATTRIBUTES = (
    *(f"aperture[{i}]" for i in range(4)),
    *("aper_offset[0]", "aper_offset[1]", "aper_tilt", "xsize", "ysize"),
)
# The keys that `Ring.attributes()` always has.
COLUMNS = (
    *("l", "angle", "e1", "e2", "fint", "fintx", "hgap", "h", "k0", "k1", "k1s", "k2", "k2s", "k3", "k3s"),
    *("ks", "tilt", "hkick", "vkick", "lrad", "volt", "lag", "freq", "harmon"),
    *(*ALIGNMENT, "dk"),
)
# Those that it has if a kind `reads_beam`: q/(p0 c) in 1/GV, β0 and 1/γ0². Without an energy: 0, 1 and 0.
BEAM_COLUMNS = ("beam.charge_per_pc", "beam.beta", "beam.per_gamma_squared")
# The prefix under which a family keeps the expression of something that is not modelled, and so must stay 0.
OFF = "off."
# Array attributes and their greatest lengths.
ARRAYS = {
    **dict.fromkeys(("knl", "ksl", "dknl", "dksl", "npeak", "ntune", "nlag", "add_angle", "current"), 64),
    **dict.fromkeys(("aperture", "aper_offset", "aper_tol", "aper_vx", "aper_vy", "pdamp"), 1000),
    **dict.fromkeys(("patch_ang", "patch_trans", "ilnorm"), 64),
}


class Role(enum.Enum):
    """What becomes of an attribute."""

    TRACKED = "reaches the maps"
    ERROR = "reaches the maps, but in a MAD-X file it is a command's to set and not the element's"
    KEPT = "a number that can be read, set and written, but does not change a surviving particle's motion"
    TEXT = "a word that is written back"
    IGNORED = "accepted and dropped"
    UNSUPPORTED = "would change the motion, so it must keep its default"


def stem(attribute: str) -> str:
    """The name of an attribute without its index."""
    return attribute.partition("[")[0]

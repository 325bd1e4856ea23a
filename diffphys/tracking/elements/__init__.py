"""The kinds of element. Each is one class, with its parameters, its maps and its radiation.

`base` has the interface, and `group` what a kind is given to compose its steps from the `maps`. `passive`,
`magnets`, `bends`, `kickers`, `cavity`, `crab_cavity`, `separator` and `matrix` hold MAD-X's kinds, which
share the multipole `fields`. `wiggler` and `kick_map` are insertion devices, and `thin_map`
makes a kind of a function. `catalogue` lists the attributes that all kinds have in common.
"""

# ruff: noqa: F401
from .base import KINDS, Element
from .bends import DipEdge, RBend, SBend
from .cavity import RFCavity
from .crab_cavity import CrabCavity
from .kick_map import KickMap
from .kickers import HKicker, Kicker, VKicker
from .magnets import Multipole, Octupole, Quadrupole, Sextupole, Solenoid
from .matrix import Matrix
from .passive import Collimator, Drift, Marker, Monitor, Placeholder, SRotation
from .separator import Separator
from .thin_map import ThinMap
from .wiggler import Wiggler

TABULATED = (KickMap,)
"""The kinds that come with diffphys but, since they read tables, run and are saved as a user's are."""

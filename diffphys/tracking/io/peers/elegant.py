"""elegant's lattice files, through pyAT's parser. What that would drop is restored or refused."""

import contextlib
import io
import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ....core import InputError
from ....core.text import suggestion
from .assembly import peer, refusal

_ALIGNED = "l tilt dx dy"
# The parameters that reach the ring, by the name of pyAT's class.
_CONVERTED = {
    "KQUAD": f"{_ALIGNED} k1",
    "KSEXT": f"{_ALIGNED} k2",
    "KQUSE": f"{_ALIGNED} k1 k2",
    "KOCT": f"{_ALIGNED} k3",
    "MULT": f"{_ALIGNED} knl",
    **dict.fromkeys(
        ("CSBEND", "RBEN"), f"{_ALIGNED} angle k1 k2 k3 k4 e1 e2 hgap fint edge1_effects edge2_effects"
    ),
    "KICKER": f"{_ALIGNED} hkick vkick",
    **dict.fromkeys(("HKICK", "VKICK"), f"{_ALIGNED} kick"),
    "RFCA": "l volt freq phase",
    "SOLENOID": "l ks",
    **dict.fromkeys(("ECOL", "RCOL", "MAXAMP"), "l x_max y_max elliptical"),
    **dict.fromkeys(
        ("MONI", "HMON", "VMON", "MARK"), f"{_ALIGNED} weight calibration xcalibration ycalibration"
    ),
}
_OBSERVERS = ("WATCH", "CHARGE", "RECIRC")
# Settings of elegant's own integration, radiation, correction and output.
_HARMLESS = """order n_kicks n_slices integration_order edge_order nonlinear sqrt_order expand_hamiltonian
    synch_rad isr isr1part use_rad_dist add_opening_angle group fitpoint co_fitpoint steering
    hsteering vsteering bore change_t phase_reference fiducial on_pass force_modify_matrix
    name madtype origin""".split()  # noqa: SIM905
_ELEGANT_FINT = 0.5  # where pyAT takes 0
_ELEGANT_FREQUENCY = 500e6  # Hz; pyAT has no default
# Classes of elegant that pyAT knows only by another name.
_SYNONYMS = {"SOLE": "SOLENOID", "EHKICK": "HKICK", "EVKICK": "VKICK", "EKICKER": "KICKER"}


def load_elegant(path: Path, line: str | None) -> Any:
    """The `at.Lattice` of a line of this file, by default the last one, as in elegant."""
    at, parser = peer("at"), peer("at.load.elegant").ElegantParser()
    parser.env = parser.env | {name: parser.env[known] for name, known in _SYNONYMS.items()}
    calculate = parser.rpn.input  # `% 1.2 sto k` leaves its number on the stack, to which pyAT objects later
    parser.rpn.input = lambda text: (calculate(text), parser.rpn.stack.clear())
    with contextlib.redirect_stdout(io.StringIO()):  # it lists what it skips, which is checked here
        parser.parse_files(path)
        lines = [name.lower() for name in parser.sequences]
        if not lines or (line is not None and parser.get(line) is None):
            unread = "".join(
                f" pyAT cannot read {x[1] or x[2]}, which needs {x[0]}." for x in parser.postponed[:3]
            )
            raise InputError(
                f"There is no line {line or 'that can be read'}.{suggestion(line or '', lines)}{unread}"
            )
        for missing, label, command, *_ in parser.postponed if line is None else ():
            if command.upper() == "LINE":
                causes = [f"{x[1]} is a {x[2]}" for x in parser.postponed if x[1] and x[2].upper() != "LINE"]
                raise InputError(
                    f"pyAT cannot read the line {label}: {', '.join(causes[:3]) or f'it lacks {missing}'}."
                )
        chosen: str = line or lines[-1]
        descriptions = {}
        for description in _members(parser[chosen], set()):  # a reflected element is a copy of the same name
            _mend(description)
            descriptions[description.name] = description
        lattice = parser.lattice(use=chosen.upper())
    for element in lattice:
        given = descriptions[element.FamName]
        kind, (x, y) = type(given).__name__, (given.get(f"{u}_max") or 1e3 for u in "xy")
        if "design_tilt" in given:
            at.transform_elem(element, tilt_frame=given["design_tilt"])
        if kind == "RBEN":  # pyAT turns the faces by half the size of the angle, whatever its sign
            turn = given["angle"] + given.get("e1", 0.0) + given.get("e2", 0.0)
            surplus = (element.EntranceAngle + element.ExitAngle - turn) / 2
            element.EntranceAngle -= surplus
            element.ExitAngle -= surplus
        if kind == "RFCA":
            element.PhaseLag = math.pi - math.radians(given.get("phase", 0.0))
        if kind == "SOLENOID":
            element.update(K=given.get("ks", 0.0), PassMethod="SolenoidLinearPass")
        if kind in ("ECOL", "RCOL"):
            element.update({"EApertures": [x, y]} if kind == "ECOL" else {"RApertures": [-x, x, -y, y]})
    return lattice


def _members(line: Any, seen: set[int]) -> Iterator[Any]:
    """The description of each element of a line, once."""
    for member in line:
        if id(member) not in seen:
            seen.add(id(member))
            yield from [member] if isinstance(member, dict) else _members(member, seen)


def _mend(description: Any) -> None:
    kind, name = type(description).__name__, description.name
    if kind in _OBSERVERS:
        return
    for key, value in description.items():
        if value and key not in _HARMLESS and key not in _CONVERTED.get(kind, "l").split():
            raise refusal(name, f"the {key.upper()} of a {kind}")
    if kind == "MAXAMP":
        warnings.warn(f"The aperture {name} is left out: set it with tracking.with_aperture.", stacklevel=5)
    if kind == "RFCA":
        description.setdefault("freq", _ELEGANT_FREQUENCY)
    if kind in ("CSBEND", "RBEN"):
        if not all(description.get(f"edge{n}_effects", 1) for n in (1, 2)):
            raise refusal(name, "edges that are switched off")
        description.setdefault("fint", _ELEGANT_FINT)
        if "tilt" in description:  # which turns the reference orbit, where pyAT would take it for an error
            description["design_tilt"] = description.pop("tilt")

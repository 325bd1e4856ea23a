"""elegant's lattice files, through pyAT's parser. What that would drop is restored or refused."""

import contextlib
import io
import math
import operator
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ....core import InputError
from ....core.io.files import TYPESET, read_text
from ....core.text import suggestion
from ...lattice.beam import SPEED_OF_LIGHT
from ...lattice.definitions import require_size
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
_SYNONYMS = {"SOLE": "SOLENOID", "EHKICK": "HKICK", "EVKICK": "VKICK", "EKICKER": "KICKER", "KICK": "KICKER"}
_SYNONYMS |= {"MARKER": "MARK", "EDRIF": "DRIF", "KOCTUPOLE": "KOCT", "KQUADRUPOLE": "KQUAD"}
# What pyAT's calculator lacks of elegant's, with the number of arguments.
_RPN = {name: (getattr(math, name), 1) for name in ("tan", "asin", "acos", "atan", "exp")} | {
    "ln": (math.log, 1),
    "abs": (abs, 1),
    "chs": (operator.neg, 1),
    "rec": (lambda x: 1 / x, 1),
    "sqr": (lambda x: x * x, 1),
    "dtor": (math.radians, 1),
    "rtod": (math.degrees, 1),
    "dasin": (lambda x: math.degrees(math.asin(x)), 1),
    "c_mks": (SPEED_OF_LIGHT, 0),
}
_TOKEN = re.compile(r'"[^"]*+"|[0-9]++\*|[-(),]|[^(),]++')  # of a LINE
_STRING_OR_COMMENT = re.compile(r'("[^"]*+")|!.*')
_INCLUDE = re.compile(r'^#include *+: *+"?([^"]++)"?', re.IGNORECASE)
_MOST_BYTES = 100 * 2**20


def load_elegant(path: Path, line: str | None) -> Any:
    """The `at.Lattice` of a line of this file: by default that of its USE or the last one, as in elegant."""
    at, parser = peer("at"), _parser()
    parser.bases.append(path.parent)  # where #INCLUDE looks
    with contextlib.redirect_stdout(io.StringIO()):  # it lists what it skips, which is checked here
        parser.parse_lines(read_text(path, _MOST_BYTES).translate(TYPESET).split("\n"))
        used = [x[3] for x in parser.postponed if x[2] == "USE" and x[3:]]
        line = used[-1] if line is None and used else line
        lines = [name.lower() for name in parser.sequences]
        if not lines or (line is not None and not isinstance(parser.get(line), list)):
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
        require_size(_size(parser[chosen], {}))
        descriptions = {}
        for description in _members(parser[chosen], set()):  # a reflected element is a copy of the same name
            _mend(description)
            descriptions[description.name] = description
        lattice = parser.lattice(use=chosen)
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


def _parser() -> Any:
    """pyAT's parser, with more of what elegant's files hold."""
    parser = peer("at.load.elegant").ElegantParser()

    class Line(parser.env["LINE"]):
        @classmethod
        def argparser(cls, parser: Any, _: int, text: str) -> tuple[str, list[Any]]:
            return "line", _line(parser, iter(_TOKEN.findall(text)))

    parser.env = parser.env | {name: parser.env[known] for name, known in _SYNONYMS.items()} | {"LINE": Line}
    calculate, parse = parser.rpn.input, parser.parse_lines
    parser.parse_lines = lambda lines, **options: parse(_plain(lines), **options)
    parser.rpn.operators |= _RPN
    # `% 1.2 sto k` leaves its number on the stack, to which pyAT objects later.
    parser.rpn.input = lambda text: (calculate(text), parser.rpn.stack.clear())
    return parser


def _plain(lines: Iterable[str]) -> Iterator[str]:
    """The lines as pyAT reads them: without tabs, a last `;` or a `!` in a string, with files in quotes."""
    depth = 0
    for number, text in enumerate(lines, 1):
        text = _STRING_OR_COMMENT.sub(lambda match: (match[1] or "").replace("!", "."), text).strip()
        for sign in re.findall("[()]", _STRING_OR_COMMENT.sub("", text)):
            depth = depth + 1 if sign == "(" else max(0, depth - 1)
        if depth and text and "&" not in text:  # pyAT would never return
            raise InputError(f"Line {number} ends inside parentheses: is a ')' or a '&' missing?")
        # An empty line would end a statement that a '&' continues, and a comment does not.
        yield _INCLUDE.sub(r'#INCLUDE: "\1"', text.expandtabs().removesuffix(";")) or "!"
    if depth:
        raise InputError("It ends inside parentheses: is it cut off?")


def _line(parser: Any, tokens: Iterator[str]) -> list[Any]:
    """The members up to a closing parenthesis.

    pyAT takes them for Python, and loses `-2*cell`, a lone element, and the sign of `2*-cell` and `(-cell)`.
    """
    members, count, inverse, line = [], 1, False, parser.env["LINE"]
    for token in tokens:
        if token == ")":
            break
        if token == "-":
            inverse = not inverse
        elif token.endswith("*"):
            require_size(count := count * int(token[:-1]))
        elif token != ",":
            member = line(_line(parser, tokens)) if token == "(" else parser[token]
            if token != "(" and member.name.upper() != token.strip('"').upper():
                raise InputError(f"pyAT takes {token} and {member.name} for one name: rename one of them.")
            members.append(line([member] * count, inverse=inverse))
            count, inverse = 1, False
    return members


def _size(line: Any, known: dict[int, int]) -> int:
    if id(line) not in known:
        known[id(line)] = 1 if isinstance(line, dict) else sum(_size(member, known) for member in line)
    return known[id(line)]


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
    if "l" in _CONVERTED.get(kind, "").split() and kind != "MARK":
        description.setdefault("l", 0.0)
    if kind == "RFCA":
        description.setdefault("freq", _ELEGANT_FREQUENCY)
    if kind in ("CSBEND", "RBEN"):
        if not all(description.get(f"edge{n}_effects", 1) for n in (1, 2)):
            raise refusal(name, "edges that are switched off")
        description.setdefault("angle", 0.0)
        description.setdefault("fint", _ELEGANT_FINT)
        if "tilt" in description:  # which turns the reference orbit, where pyAT would take it for an error
            description["design_tilt"] = description.pop("tilt")

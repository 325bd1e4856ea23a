"""A ring from a line of Xsuite, with its knobs."""

import math
import re
import warnings
from typing import Any

import numpy as np

from ....core import InputError
from ...elements import (
    Collimator,
    CrabCavity,
    DipEdge,
    Drift,
    Kicker,
    Marker,
    Matrix,
    Monitor,
    Multipole,
    Placeholder,
    RFCavity,
    SBend,
    Solenoid,
    SRotation,
)
from ...elements.catalogue import OFF
from ...lattice.beam import Beam
from ...lattice.ring import Ring
from ..madx.reader import THIN_DIPOLE_TOLERANCE
from .assembly import (
    WEAK_GRADIENT,
    Formula,
    Part,
    assemble,
    beam_of,
    box,
    entries,
    number,
    peer,
    refusal,
    straight_magnet,
    wall,
)
from .knobs import Knobs

_MAGNETS = {"Quadrupole": 1, "Sextupole": 2, "Octupole": 3}
ALIGNMENT_FIELDS = {
    "dx": "shift_x",
    "dy": "shift_y",
    "ds": "shift_s",
    "dtheta": "rot_y_rad",
    "dphi": "rot_x_rad",
}
ALIGNMENT_FIELDS |= {"dpsi": "rot_s_rad_no_frame", "tilt": "rot_s_rad"}
# Choices of Xsuite's own integration and radiation, and what follows from other fields.
_SETTINGS = """model integrator num_multipole_kicks num_kicks order inv_factorial_order radiation_flag h
    r21 r43 side main_is_skew main_order rot_shift_anchor k0_from_h edge_entry_model edge_exit_model
    rbend_compensate_sagitta""".split()  # noqa: SIM905
# Classes that are not modelled, with the fields that switch them on.
_SWITCHES = {
    "RFMultipole": ("voltage", "knl", "ksl"),
    "Wire": ("current",),
    "Elens": ("current", "residual_kick_x", "residual_kick_y"),
    "NonLinearLens": ("knll",),
    "ACDipole": ("volt",),
    "Exciter": ("knl", "ksl"),
    "ZetaShift": ("dzeta",),
    "TimeDelay": ("shift_zeta",),
    "ReferenceEnergyIncrease": ("Delta_p0c",),
    "XRotation": ("angle",),
    "YRotation": ("angle",),
    "MultipoleEdge": ("kn", "ks"),
    **dict.fromkeys(("BeamBeamBiGaussian2D", "BeamBeamBiGaussian3D"), ("scale_strength",)),
}
_SLICE = re.compile(r"(Thin|Thick|Drift)Slice\w*?(Entry|Exit)?")


def from_xsuite(line: Any) -> Ring:
    """The ring of a line of Xsuite. Its expressions stay alive, so its variables are parameters.

    Args:
        line: An `xtrack.Line`. It needs no tracker, and nothing is compiled.

    Raises:
        InputError: With the element's name, for anything that would change the motion and has no counterpart.
    """
    xt = peer("xtrack")
    if not isinstance(line, xt.Line):
        raise InputError(
            f"line must be an xtrack.Line, not a {type(line).__name__}. read_lattice takes files."
        )
    knobs, beam = Knobs(line), Beam()
    if (particle := line.particle_ref) is not None:
        energy = math.hypot(particle.mass0, np.ravel(particle.p0c)[0])
        beam = beam_of(1e-9 * particle.mass0, float(particle.q0), 1e-9 * energy)
    names = list(line.element_names)
    parts = {name: _part(xt, line, name, knobs) for name in dict.fromkeys(names)}
    if knobs.frozen:
        warnings.warn(
            f"The expressions of {', '.join(knobs.frozen[:6])} cannot be converted, and keep their values.",
            stacklevel=2,
        )
    return assemble([parts[name] for name in names], getattr(line, "name", None) or "", beam, knobs.variables)


class _Fields:
    """The fields of an element as numbers or formulas. It notes which were read, so that none is dropped."""

    def __init__(self, name: str, element: Any, knobs: Knobs) -> None:
        self.name, self.element, self.kind = name, element, type(element).__name__
        self._knobs = knobs
        self._read: set[str] = set(_SETTINGS)

    def __call__(self, key: str) -> Any:
        self._read.add(key)
        return self._knobs.value((self.name, key), float(getattr(self.element, key, 0.0)))

    def array(self, key: str) -> list[Any]:
        self._read.add(key)
        values = np.ravel(getattr(self.element, key, [])).tolist()
        return [self._knobs.value((self.name, key, n), float(x)) for n, x in enumerate(values)]

    def skip(self, *keys: str) -> None:
        self._read.update(keys)

    def switches(self, *keys: str) -> dict[str, Any]:
        """The attributes that keep these fields at 0: by default all that nothing has read."""
        unread = (key for key in self.element._xofields if key not in self._read and not key.startswith("_"))
        found = {}
        for key in keys or list(unread):
            is_list = np.ndim(getattr(self.element, key))
            for n, value in enumerate(self.array(key) if is_list else [self(key)]):
                if number(value):
                    raise refusal(self.name, f"the {key} of a {self.kind}")
                found |= {f"{OFF}{key.lower()}" + f"[{n}]" * bool(is_list): value} if value else {}
        return found


def _part(xt: Any, line: Any, name: str, knobs: Knobs) -> Part:
    source, element = name, line.element_dict[name]
    while isinstance(element, xt.Replica):
        source, element = element.parent_name, line.element_dict[element.parent_name]
    cut, end, weight = None, None, 1.0
    if match := _SLICE.fullmatch(type(element).__name__):
        cut, end, weight, source = match[1], match[2], float(element.weight), element.parent_name
        if getattr(element, "delta_taper", 0):
            raise refusal(name, "a delta_taper")
        element = line.element_dict[source]
    get = _Fields(source, element, knobs)
    if cut == "Drift":
        return Part(name, Drift, {"l": _length(get) * weight})
    if get.kind in _SWITCHES:
        length = get("length") if getattr(element, "isthick", False) else 0.0
        return Part(name, Placeholder, {"l": length, **get.switches(*_SWITCHES[get.kind])})
    if get.kind.endswith("Monitor"):
        return Part(name, Monitor if get.kind == "BeamPositionMonitor" else Marker, {})
    kind, attributes = _body(get)[1:]
    alignment = (
        {} if kind is Matrix and get.kind == "Translation" or kind is SRotation else _alignment(get, kind)
    )
    attributes = attributes | alignment | get.switches()
    if cut:
        is_moved = any(alignment.get(key) for key in ("dtheta", "dphi", "ds"))
        if is_moved or (kind is SBend and alignment.keys() - {"tilt"}):
            raise refusal(name, "the misalignment of a sliced magnet")
        return _slice(Part(name, kind, attributes), cut, end, weight)
    return Part(name, kind, attributes)


def _length(get: _Fields) -> Any:
    if get.kind != "RBend":
        return get("length")
    get.skip("length")
    chord, angle, skew = get("length_straight"), get("angle"), get("rbend_angle_diff")
    if isinstance(angle, Formula):
        ratio = Formula((*(angle / 2).expression, "sinc()"), float(np.sinc(angle.value / (2 * math.pi))))
        chord = chord if isinstance(chord, Formula) else Formula((chord,), chord)
    else:
        ratio = float(np.sinc(angle / (2 * math.pi)))
    return chord / ratio / math.cos(number(skew) / 2) if skew else chord / ratio


def _sum(a: Any, b: Any) -> Any:
    return a + b if a and b else a or b


def _lists(get: _Fields, main: Any) -> tuple[list[Any], list[Any]]:
    """`knl` and `ksl`, with the entries that are relative to the `main` integrated strength."""
    lists = []
    for key in ("knl", "ksl"):
        absolute, relative = get.array(key), [x and x * main for x in get.array(f"{key}_rel")]
        size = max(4, len(absolute), len(relative))
        absolute, relative = (x + [0.0] * (size - len(x)) for x in (absolute, relative))
        lists.append(list(map(_sum, absolute, relative)))
    return lists[0], lists[1]


def _body(get: _Fields) -> Part:
    name, kind, element = get.name, get.kind, get.element
    if kind == "Marker":
        return Part(name, Marker, {})
    if kind in ("Drift", "DriftExact", "Device"):
        return Part(name, Placeholder if kind == "Device" else Drift, {"l": get("length")})
    if kind in ("Bend", "RBend"):
        return _bend(get)
    if kind in _MAGNETS:
        return _straight_magnet(get, _MAGNETS[kind])
    if kind in ("Multipole", "SimpleThinBend", "SimpleThinQuadrupole"):
        return _multipole(get)
    if kind in ("UniformSolenoid", "Solenoid"):
        get.skip("edge_entry_active", "edge_exit_active")  # which do not act on canonical momenta
        return Part(name, Solenoid, {"l": get("length"), "ks": get("ks")})
    if kind in ("Cavity", "CrabCavity"):
        lag = _sum(get("lag") and get("lag") / 360, get("phase") and get("phase") / (2 * math.pi))
        if number(get("frequency")) and number(get("harmonic")):
            raise refusal(name, "both a frequency and a harmonic")
        wave = {"harmon": get("harmonic")} if number(get("harmonic")) else {"freq": 1e-6 * get("frequency")}
        volt = 1e-6 * get("voltage" if kind == "Cavity" else "crab_voltage")
        attributes = {"l": get("length"), "volt": volt, "lag": lag, **wave}
        return Part(name, RFCavity if kind == "Cavity" else CrabCavity, attributes)
    if kind == "DipoleEdge":
        attributes = {"h": get("k"), "e1": get("e1"), "fint": get("fint"), "hgap": get("hgap")}
        return Part(name, Marker, {}) if element.model == "suppressed" else Part(name, DipEdge, attributes)
    if kind == "SRotation":
        get.skip("sin_z", "cos_z")
        return Part(name, SRotation, {"angle": get("angle") * (math.pi / 180)})
    if kind == "Rotation":
        return Part(name, SRotation, {"angle": get("rot_s_rad")})
    if kind in ("XYShift", "Translation"):
        x, y = map(get, ("dx", "dy") if kind == "XYShift" else ("shift_x", "shift_y"))
        return Part(name, Matrix, {"l": 0.0, "kick1": -x, "kick3": -y})
    if kind == "FirstOrderTaylorMap":
        return _matrix(get)
    if kind in ("LimitRect", "LimitEllipse", "LimitRectEllipse", "LimitRacetrack", "LimitPolygon"):
        get.skip(*element._xofields.keys() - ALIGNMENT_FIELDS.values())
        return Part(name, Collimator, _aperture(element, kind))
    raise refusal(name, f"the class {kind}")


def _straight_magnet(get: _Fields, order: int) -> Part:
    length, normal, skew = get("length"), get(f"k{order}"), get(f"k{order}s")
    knl, ksl = _lists(get, (skew if get.element.main_is_skew else normal) * length)
    if not number(length) and any(knl + ksl):
        get.skip("edge_entry_active", "edge_exit_active")
        return _thin(get.name, knl, ksl, 0.0, 0.0)
    kn, ks = ([k if n == order else 0.0 for n in range(len(kl))] for k, kl in ((normal, knl), (skew, ksl)))
    if order > 1 and math.hypot(number(knl[1]), number(ksl[1])) * abs(number(length)) > WEAK_GRADIENT:
        kn, ks = (list(map(_sum, k, _per_length(kl, length))) for k, kl in ((kn, knl), (ks, ksl)))
        return straight_magnet(get.name, length, kn, ks, 1)
    part = straight_magnet(get.name, length, kn, ks, order)
    part.attributes.update(entries("dknl", knl) | entries("dksl", ksl))
    if order == 1 and not number(skew):
        edges = {"entrance_fringe": get("edge_entry_active"), "exit_fringe": get("edge_exit_active")}
        part.attributes.update({key: 1.0 for key, is_active in edges.items() if is_active})
    return part


def _thin(name: str, knl: list[Any], ksl: list[Any], angle: Any, lrad: Any) -> Part:
    """A thin multipole, whose dipole fields kick by what they exceed the `angle` of the reference orbit."""
    if number(angle) and not math.isclose(number(knl[0]), number(angle), rel_tol=THIN_DIPOLE_TOLERANCE):
        raise refusal(name, "a dipole field that differs from its curvature")
    error = 0.0 if knl[0] == angle else knl[0] - angle if angle else knl[0]
    attributes = entries("knl", [angle, *knl[1:]]) | entries("ksl", ksl, 1) | ({"lrad": lrad} if lrad else {})
    return Part(name, Multipole, attributes | entries("dknl", [error]) | entries("dksl", ksl[:1]))


def _multipole(get: _Fields) -> Part:
    element, length, angle, is_thick = get.element, get("length"), get("hxl"), get("isthick")
    main = get.array("ksl" if getattr(element, "main_is_skew", False) else "knl")
    knl, ksl = _lists(get, main[getattr(element, "main_order", 0)])
    if not angle and not any(knl[1:] + ksl[1:]) and (knl[0] or ksl[0] or len(main) == 1):
        return Part(
            get.name, Kicker, {"l" if is_thick else "lrad": length, "hkick": 0.0 - knl[0], "vkick": ksl[0]}
        )
    if not (is_thick and number(length)):
        return _thin(get.name, knl, ksl, angle, length)
    if angle:
        raise refusal(get.name, "both a thickness and an hxl")
    return straight_magnet(get.name, length, _per_length(knl, length), _per_length(ksl, length), None)


def _per_length(integrated: list[Any], length: Any) -> list[Any]:
    return [k and k / number(length) for k in integrated]


def _bend(get: _Fields) -> Part:
    element, length, angle, k0 = get.element, _length(get), get("angle"), None
    attributes = {"l": length, "angle": angle, "k1": get("k1")} | ({"k2": get("k2")} if get("k2") else {})
    get.skip(
        "k0", "edge_entry_angle_fdown", "edge_exit_angle_fdown"
    )  # the exact faces know the orbit's angle
    if not element.k0_from_h:
        k0 = get("k0")
    knl, ksl = _lists(get, angle if k0 is None else k0 * length)
    if k0 is not None and number(k0):
        attributes["k0"] = k0
    elif k0 is not None and (k0 or angle):  # here a k0 of 0 would stand for the curvature
        knl[0] = _sum(knl[0], k0 * length - angle)
    if get.kind == "RBend":
        is_straight = element.rbend_model == "straight-body"
        get.skip("rbend_model", "rbend_shift")  # which moves only the axis of a uniform field
        if is_straight and any(map(number, [get("k1"), get("k2"), *knl[1:], *ksl[1:]])):
            raise refusal(get.name, "multipoles along a straight axis")
    gaps = {end: get(f"edge_{end}_hgap") for end in ("entry", "exit")}
    hgap = gaps["entry"] if number(gaps["entry"]) else gaps["exit"]
    for end, face, integral, sign in (("entry", "e1", "fint", -1), ("exit", "e2", "fintx", 1)):
        turn, fint, model = (
            get(f"edge_{end}_angle"),
            get(f"edge_{end}_fint"),
            getattr(element, f"edge_{end}_model"),
        )
        if get.kind == "RBend":
            turn = _sum(turn, _sum(angle, sign * number(get("rbend_angle_diff"))) / 2)
        is_active = get(f"edge_{end}_active") and model != "suppressed"
        attributes |= {face: turn} if is_active and turn else {}
        if number(hgap):
            share = number(gaps[end]) / number(hgap) * bool(is_active)
            attributes |= {"hgap": hgap, integral: fint if share == 1 else fint * share}
        if is_active and model == "full" and get("k1"):
            attributes["entrance_fringe" if end == "entry" else "exit_fringe"] = 1.0
    return Part(get.name, SBend, attributes | entries("dknl", knl) | entries("dksl", ksl))


def _matrix(get: _Fields) -> Part:
    get.skip("m0", "m1")
    matrix, kicks = np.array(get.element.m1), np.array(get.element.m0)
    changed = {f"rm{i + 1}{j + 1}": matrix[i, j] for i, j in np.argwhere(matrix != np.eye(6))}
    changed |= {f"kick{i + 1}": kick for i, kick in enumerate(kicks) if kick}
    if not all(map(Matrix.is_parameter, changed)):
        raise refusal(get.name, "a matrix that changes the energy or depends on the time")
    return Part(get.name, Matrix, {"l": get("length"), **changed})


def _aperture(element: Any, kind: str) -> dict[str, Any]:
    if kind == "LimitPolygon":  # kept, for a tracker that heeds apertures to refuse
        vertices = {"aper_vx": element.x_vertices, "aper_vy": element.y_vertices}
        return {
            f"{key}[{i}]": float(x) for key, values in vertices.items() for i, x in enumerate(values[:1000])
        }
    if kind in ("LimitRect", "LimitRacetrack"):
        sides = box(element.min_x, element.max_x, element.min_y, element.max_y)
        corners = (
            {"apertype": "racetrack", "aperture[2]": element.a, "aperture[3]": element.b}
            if kind != "LimitRect"
            else {}
        )
        return sides | corners
    axes = math.sqrt(element.a_squ), math.sqrt(element.b_squ)
    return (
        wall("ellipse", *axes)
        if kind == "LimitEllipse"
        else wall("rectellipse", element.max_x, element.max_y, *axes)
    )


def _alignment(get: _Fields, kind: Any) -> dict[str, Any]:
    found = {key: get(field) for key, field in ALIGNMENT_FIELDS.items()}
    anchor, theta, phi = (number(x) for x in (get("rot_shift_anchor"), found["dtheta"], found["dphi"]))
    if anchor and (get("angle") or get("hxl")) and any(x for key, x in found.items() if key != "tilt"):
        raise refusal(get.name, "a misalignment about a point inside a bend")
    axis = math.cos(phi) * math.sin(theta), math.sin(phi), math.cos(phi) * math.cos(theta) - 1
    for key, component in zip(("dx", "dy", "ds"), axis, strict=True):
        found[key] = _sum(found[key], -anchor * component)
    if found["tilt"] and not kind.is_parameter("tilt"):  # a straight element turns with its frame
        found["dpsi"] = _sum(found["dpsi"], found.pop("tilt"))
    return {key: x for key, x in found.items() if x and kind.is_parameter(key)}


def _slice(whole: Part, cut: str, end: str | None, weight: float) -> Part:
    """The share `weight` of an element without its edges, or the edge at one `end`."""
    name, kind, given = whole
    frame = {key: x for key, x in given.items() if key in ALIGNMENT_FIELDS or key.startswith(OFF)}
    length = given.get("l", 0.0)
    if end:
        face, integral, fringe = (
            ("e1", "fint", "entrance_fringe") if end == "Entry" else ("e2", "fintx", "exit_fringe")
        )
        if given.get(fringe):
            raise refusal(name, "the nonlinear edge of a sliced gradient")
        if kind is not SBend or not number(length):
            return Part(name, Marker, {})
        field = given.get("k0") or given["angle"] / number(length)
        edge = {"h": field, "e1": given.get(face, 0.0), "fint": given.get(integral, 0.0)}
        return Part(name, DipEdge, edge | {"hgap": given.get("hgap", 0.0)} | frame)
    edges = ("e1", "e2", "fint", "fintx", "hgap", "entrance_fringe", "exit_fringe")
    integrated = ("l", "lrad", "angle", "volt", "hkick", "vkick", "knl", "ksl", "dknl", "dksl")
    body = {
        key: x * weight if key.partition("[")[0] in integrated else x
        for key, x in given.items()
        if key not in edges
    }
    if cut == "Thick" or kind is Multipole:
        return Part(name, kind, body)
    if kind.main_order is None:
        if kind is Solenoid:
            raise refusal(name, "the field of a thin solenoid")
        return Part(name, kind, body | {"l": 0.0})
    lists = [[body.get(f"d{array}[{n}]", 0.0) for n in range(32)] for array in ("knl", "ksl")]
    for strengths, suffix in zip(lists, ("", "s"), strict=True):
        for n in range(4):
            k = body.get(f"k{n}{suffix}", 0.0)
            strengths[n] = _sum(strengths[n], k and k * body["l"])
    if "k0" not in body:
        lists[0][0] = _sum(lists[0][0], body.get("angle", 0.0))
    thin = _thin(name, lists[0], lists[1], body.get("angle", 0.0), body["l"])
    return Part(name, Multipole, thin.attributes | frame)

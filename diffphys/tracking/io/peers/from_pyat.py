"""A ring from a lattice of pyAT, in which the pass method decides what an element does."""

import math
import re
from typing import Any, NamedTuple

import numpy as np

from ....core import InputError
from ...elements import (
    CrabCavity,
    Drift,
    Kicker,
    KickMap,
    Marker,
    Matrix,
    Monitor,
    Multipole,
    RFCavity,
    SBend,
    Solenoid,
    SRotation,
    Wiggler,
)
from ...elements.wiggler import HARMONICS
from ...lattice.beam import ELECTRON_MASS, SPEED_OF_LIGHT
from ...lattice.ring import Ring
from .assembly import (
    Part,
    assemble,
    beam_of,
    box,
    entries,
    peer,
    plain_name,
    refusal,
    straight_magnet,
    wall,
    walled,
)

ROUNDING = 1e-12
SMALL_ROLL = 0.02  # rad; a larger one is a tilt of the design, and no error
_ORDERS = {"Quadrupole": 1, "Sextupole": 2, "Octupole": 3}
_RECTANGULAR = ("ExactRectangularBend", "ExactRectBend", "BndStrMPoleSymplectic4")


class _Machine(NamedTuple):
    """What elements need to know of the whole.

    Attributes:
        at_beta: The speed that pyAT takes, which is 1 for its default particle.
        rigidity: In T m.
        circumference: Of all periods, in m.
        charge: Its size. pyAT's voltages are the energy that a particle gains, in eV.
        has_rf: Whether any cavity acts. If so, the others are switched off on purpose.
    """

    beta: float
    at_beta: float
    rigidity: float
    circumference: float
    charge: float
    has_rf: bool


def from_at(lattice: Any) -> Ring:
    """The ring of a pyAT lattice, with all its periods.

    Elements of one `FamName` are a family. Cavities keep their voltage in a four-dimensional lattice too,
    since here the `Tracker` decides on cavities and radiation. One that is off while others are on has none.

    Args:
        lattice: An `at.Lattice`.

    Raises:
        InputError: With the element's name, for anything that would change the motion and has no counterpart.
    """
    if not isinstance(lattice, peer("at").Lattice):
        raise InputError(
            f"lattice must be an at.Lattice, not a {type(lattice).__name__}. read_lattice takes files."
        )
    return convert(lattice, has_energy=True)


def convert(lattice: Any, has_energy: bool) -> Ring:
    """As `from_at`. Unless it `has_energy`, the lattice's energy is only pyAT's stand-in."""
    particle, energy, periods = lattice.particle, 1e-9 * lattice.energy, max(1, int(lattice.periodicity))
    mass, charge = 1e-9 * particle.rest_energy or ELECTRON_MASS, float(particle.charge)
    beam = beam_of(mass, charge, energy if has_energy else None)
    pc = math.sqrt(energy**2 - mass**2)
    circumference = periods * math.fsum(element.Length for element in lattice)
    beta, rigidity = pc / energy if has_energy else 1.0, 1e9 * pc / abs(charge) / SPEED_OF_LIGHT
    has_rf = any(element.PassMethod in ("RFCavityPass", "CavityPass") for element in lattice)
    at_beta = beta if particle.rest_energy else 1.0
    machine = _Machine(beta, at_beta, rigidity, circumference, abs(charge), has_rf)
    converted: dict[int, list[Part]] = {}  # a lattice may hold one object many times
    for element in lattice:
        if id(element) not in converted:
            converted[id(element)] = _mounted(element, _body(element, machine), machine)
    parts = [part for element in lattice for part in converted[id(element)]]
    return assemble(parts, lattice.name, beam, {}, periods)


def _body(element: Any, machine: _Machine) -> Part:
    name, length, kind = element.FamName, float(element.Length), type(element).__name__
    method = re.sub(r"(Rad|Quant)?Pass$", "", element.PassMethod).removeprefix("py")
    if method in ("Identity", "BeamMoments", "SliceMoments", "Aperture", "EAperture") and length:
        return _matrix(name, np.eye(6), np.zeros(6), length, machine)
    is_off = method in ("Drift", "Identity")
    if method in ("RFCavity", "Cavity") or (kind == "RFCavity" and is_off):
        volt = 1e-6 * element.Voltage / machine.charge if "Cavity" in method or not machine.has_rf else 0.0
        return Part(name, RFCavity, {"l": length, "volt": volt, **_wave(element, machine, 0.5)})
    if method == "CrabCavity" or (kind == "CrabCavity" and is_off and not machine.has_rf):
        return _crab_cavity(element, machine)
    if method in ("Drift", "ExactDrift", "Identity", "BeamMoments", "SliceMoments", "Aperture", "EAperture"):
        passive = Monitor if kind == "Monitor" else Drift if length or kind == "Drift" else Marker
        return Part(name, passive, {} if passive is Marker else {"l": length})
    if method == "Corrector":
        hkick, vkick = element.KickAngle * getattr(element, "FieldScaling", 1.0)
        return Part(name, Kicker, {"l": length, "hkick": hkick, "vkick": vkick})
    if method == "SolenoidLinear":
        return Part(name, Solenoid, {"l": length, "ks": element.K})
    if method == "Matrix66":
        if not length and (angle := _roll(element.M66)):
            return Part(name, SRotation, {"angle": angle})
        return _matrix(name, element.M66, np.zeros(6), length, machine)
    if method == "GWigSymplectic":
        return _wiggler(element)
    if method == "IdTable":
        return _kick_map(element, machine)
    if method == "ThinMPole":
        return _thin_multipole(element)
    if method in ("StrMPoleSymplectic4", "ExactMultipole", "QuadLinear"):
        part = straight_magnet(name, length, *_strengths(element), _ORDERS.get(kind))
        return _with_fringes(element, part)
    if method in (
        "BndMPoleSymplectic4",
        "BndMPoleSymplectic4E2",
        "ExactSectorBend",
        "BendLinear",
        *_RECTANGULAR,
    ):
        return _with_fringes(element, _bend(element, method))
    raise refusal(name, f"the pass method {element.PassMethod}")


def _require_zero(element: Any, *attributes: str) -> None:
    for attribute in attributes:
        if np.any(getattr(element, attribute, 0)):
            raise refusal(element.FamName, f"a {attribute} that is not 0")


def _strengths(element: Any) -> tuple[list[float], list[float]]:
    """The normal and the skew Kn from order 0, with the steering and the scaling. If thin, KnL."""
    is_linear = "Linear" in element.PassMethod
    count = 2 if is_linear else int(element.MaxOrder) + 1
    normal, skew = np.zeros((2, max(3, count)))
    for strengths, given in ((normal, element.PolynomB), (skew, [] if is_linear else element.PolynomA)):
        strengths[: min(count, len(given))] = given[:count]
    hkick, vkick = getattr(element, "KickAngle", (0.0, 0.0))
    if is_linear:
        normal[0] = 0.0
    elif element.PassMethod.startswith("Thin"):
        normal[0], skew[0] = normal[0] - hkick, skew[0] + vkick
    elif element.Length:
        normal[0] -= math.sin(hkick) / element.Length
        skew[0] += math.sin(vkick) / element.Length
    factors = np.array([float(math.factorial(n)) for n in range(len(normal))])
    factors *= 1.0 if hasattr(element, "BendingAngle") and element.Length else _scaling(element)
    return (normal * factors).tolist(), (skew * factors).tolist()


def _scaling(element: Any) -> float:
    return float(getattr(element, "FieldScaling", 1.0))


def _thin_multipole(element: Any) -> Part:
    _require_zero(element, "Length")
    attributes = {}
    angles = np.append(getattr(element, "BendingAngle", []), [0.0, 0.0])
    for array, strengths, angle in zip(("knl", "ksl"), _strengths(element), angles, strict=False):
        attributes |= entries(array, [angle, *strengths[1:]]) | entries(f"d{array}", strengths[:1])
    return Part(element.FamName, Multipole, attributes)


def _bend(element: Any, method: str) -> Part:
    _require_zero(element, "H1", "H2", "ByError")
    (normal, skew), length, scaling = _strengths(element), float(element.Length), _scaling(element)
    if method in _RECTANGULAR and (any(normal[1:]) or any(skew)):
        raise refusal(element.FamName, f"multipoles along a straight axis ({element.PassMethod})")
    attributes = {"l": length, "angle": element.BendingAngle, "k1": normal[1]}
    given = {"k2": normal[2], "dk": scaling - 1}
    given |= {
        key: getattr(element, name, 0.0) for key, name in (("e1", "EntranceAngle"), ("e2", "ExitAngle"))
    }
    attributes |= {key: value for key, value in given.items() if value}
    fint, fintx = (
        getattr(element, f"FringeInt{n}", 0.0) * bool(getattr(element, f"FringeBend{end}", 1))
        for n, end in ((1, "Entrance"), (2, "Exit"))
    )
    gap = getattr(element, "FullGap", 0.0)
    if method.startswith("Exact"):  # which read only the product of the two, for both faces
        for end, key in (("Entrance", "e1"), ("Exit", "e2")):
            if not getattr(element, f"FringeBend{end}", 1) and (
                key in attributes or getattr(element, "gK", 0)
            ):
                raise refusal(element.FamName, f"a face whose FringeBend{end} is switched off")
        product = getattr(element, "gK", 0.0)
        gap = gap or 2 * product
        fint = fintx = product and product / gap
    if gap and (fint or fintx):
        attributes |= {"hgap": gap / 2, "fint": fint} | ({"fintx": fintx} if fintx != fint else {})
    normal[1:3] = 0.0, 0.0
    for array, strengths in (("dknl", normal), ("dksl", skew)):
        attributes |= entries(array, [k * scaling * length for k in strengths])
    return Part(element.FamName, SBend, attributes)


def _with_fringes(element: Any, part: Part) -> Part:
    """With the nonlinear edges of the gradient."""
    if "E2" in element.PassMethod or "Linear" in element.PassMethod:
        return part
    normal, skew = _strengths(element)
    for end in ("Entrance", "Exit"):
        if not (switch := getattr(element, f"FringeQuad{end}", 0)):
            continue
        is_exact = element.PassMethod.startswith("Exact")  # which has the edges of all orders
        if switch == 2 and not is_exact and hasattr(element, "fringeIntM0"):
            raise refusal(element.FamName, f"the fringe integrals of FringeQuad{end}=2")
        if part.kind.is_parameter(key := f"{end.lower()}_fringe") and not (is_exact and any(skew[1:2])):
            part.attributes[key] = 1.0
        elif normal[1] or (is_exact and any(normal[1:] + skew[1:])):
            raise refusal(element.FamName, f"a FringeQuad{end}, but is no upright quadrupole")
    return part


def _wave(element: Any, machine: _Machine, lag: float) -> dict[str, float]:
    """The frequency and the phase, which is `lag` without pyAT's own lags."""
    frequency = float(element.Frequency) if math.isfinite(element.Frequency) else 0.0
    per_length = frequency / (machine.at_beta * SPEED_OF_LIGHT)
    lag -= per_length * getattr(element, "TimeLag", 0.0) + getattr(element, "PhaseLag", 0.0) / (2 * math.pi)
    harmonic = per_length * machine.circumference
    if abs(harmonic - round(harmonic)) < ROUNDING * harmonic:
        return {"lag": lag, "harmon": round(harmonic)}
    return {"lag": lag, "freq": 1e-6 * frequency * machine.beta / machine.at_beta}


def _crab_cavity(element: Any, machine: _Machine) -> Part:
    _require_zero(element, "SigPhi", "SigVV")
    vx, vy = 1e-6 * element.Voltages * machine.beta / machine.charge
    voltage = {"volt": math.hypot(vx, vy), "tilt": math.atan2(vy, vx)} if vy else {"volt": vx}
    return Part(element.FamName, CrabCavity, {"l": element.Length, **voltage, **_wave(element, machine, 0.0)})


def _wiggler(element: Any) -> Part:
    name, attributes = element.FamName, {"l": element.Length, "period": element.Lw, "by": 0.0}
    vertical, horizontal = _waves(element, "By", element.NHharm), _waves(element, "Bx", element.NVharm)
    for key, roll_off, waves in (("by", "kx", vertical), ("bx", "ky", horizontal)):
        for kz, amplitude, across, _ in waves[:1]:
            attributes |= {key: element.Bmax * amplitude, "period": element.Lw / kz}
            attributes |= {roll_off: across} if across else {}
    if not element.Bmax:
        return Part(name, Wiggler, attributes)
    if horizontal and max(len(vertical), len(horizontal)) > 1:
        raise refusal(name, "several harmonics and a Bx")
    if vertical and horizontal:
        (kz, *_, phase), (other_kz, *_, other_phase) = vertical[0], horizontal[0]
        if kz != other_kz or abs(math.cos(phase - other_phase)) > 1e-4:
            raise refusal(name, "a Bx that is not a quarter of the same period from its By")
    for kz, amplitude, across, phase in vertical[1:]:
        first_kz, first_amplitude, _, first_phase = vertical[0]
        n = round(kz / first_kz)
        if (
            n not in HARMONICS
            or f"ratio{n}" in attributes
            or not math.isclose(kz, n * first_kz, rel_tol=1e-6)
        ):
            raise refusal(name, f"several harmonics that are not different multiples up to {HARMONICS[-1]}")
        given = {f"kx{n}": across, f"phase{n}": phase - n * first_phase}
        attributes |= {f"ratio{n}": amplitude / first_amplitude} | {key: x for key, x in given.items() if x}
    return Part(name, Wiggler, attributes)


def _waves(element: Any, table: str, count: int) -> list[tuple[float, float, float, float]]:
    """The relative wave number, the amplitude, the roll-off and the phase of each harmonic, in order."""
    waves = []
    for _, amplitude, kx, ky, kz, phase in np.reshape(getattr(element, table), (6, -1)).T[:count].tolist():
        across, along = (kx, ky) if table == "By" else (ky, kx)
        if amplitude and element.Bmax and not math.isclose(along**2, across**2 + kz**2, rel_tol=1e-4):
            raise refusal(element.FamName, f"wave numbers in {table} that break Maxwell's equations")
        if amplitude:
            waves.append(
                (abs(kz), amplitude, across * 2 * math.pi / element.Lw, phase * math.copysign(1, kz))
            )
    return sorted(waves)


def _kick_map(element: Any, machine: _Machine) -> Part:
    second = np.array([element.xkick, element.ykick]) * machine.rigidity**2
    first = (
        np.array([getattr(element, key, 0 * second[0]) for key in ("xkick1", "ykick1")]) * machine.rigidity
    )
    axes = np.ravel(element.xtable), np.ravel(element.ytable)
    name = plain_name(element.FamName, ())
    device = KickMap.from_kicks(name, *axes, tuple(second), tuple(first), l=element.Length)
    return Part(element.FamName, KickMap, device.attributes)


def _matrix(name: str, matrix: np.ndarray, kicks: np.ndarray, length: float, machine: _Machine) -> Part:
    """The map z → matrix·z + kicks of pyAT's coordinates (x, px, y, py, δ, ct)."""
    unit = np.eye(6)
    if max(*abs(matrix - unit)[4], *abs(matrix - unit)[:, 5], abs(kicks[4])) > ROUNDING:
        raise refusal(name, "a matrix or a shift that changes δ or depends on ct")
    to_madx = np.eye(6)[[0, 1, 2, 3, 5, 4]] * np.array([1, 1, 1, 1, -1 / machine.beta, machine.beta])[:, None]
    matrix, kicks = to_madx @ matrix @ np.linalg.inv(to_madx), to_madx @ kicks
    matrix[4, 5] += length * (machine.beta**-2 - 1)
    changed = np.argwhere(abs(matrix - unit) > 1e-15)
    attributes = {f"rm{i + 1}{j + 1}": matrix[i, j] for i, j in changed if i < 5 and j != 4}
    attributes |= {f"kick{i + 1}": kick for i, kick in enumerate(kicks[:5]) if kick}
    return Part(name, Matrix, {"l": length, **attributes})


def rolled(angle: float) -> np.ndarray:
    """The matrix of a roll about the beam."""
    cos, sin, matrix = math.cos(angle), math.sin(angle), np.eye(6)
    matrix[:4, :4] = np.kron([[cos, sin], [-sin, cos]], np.eye(2))
    return matrix


def _roll(matrix: np.ndarray) -> float | None:
    """The angle of a matrix that is a roll."""
    angle = math.atan2(matrix[0, 2], matrix[0, 0])
    return angle if abs(matrix - rolled(angle)).max() < ROUNDING else None


def _mounted(element: Any, body: Part, machine: _Machine) -> list[Part]:
    """The body with its apertures, its roll and its shifts. Any other frame becomes a matrix at each end."""
    method, name, before, after = element.PassMethod, element.FamName, [], []
    rectangle = getattr(element, "Limits" if method == "AperturePass" else "RApertures", None)
    ellipse = getattr(element, "Axes" if method == "EAperturePass" else "EApertures", None)
    walls = {} if rectangle is None else box(*np.ravel(rectangle))
    if ellipse is not None and len(walls) > 3:  # the rectangle is off centre, and the ellipse is not
        before, walls = [walled(Part(f"{name}.aperture", Marker, {}), walls)], {}
    if ellipse is not None:
        sizes = [walls[f"aperture[{i}]"] for i in range(2 * bool(walls))]
        walls = wall("rectellipse" if walls else "ellipse", *sizes, *np.ravel(ellipse))
    body = walled(body, walls) if walls else body
    if body.kind in (RFCavity, CrabCavity) or not any(
        hasattr(element, key) for key in ("R1", "R2", "T1", "T2")
    ):
        return [*before, body]
    r1, r2 = (np.array(getattr(element, key, np.eye(6))) for key in ("R1", "R2"))
    t1, t2 = (np.ravel(getattr(element, key, np.zeros(6))) for key in ("T1", "T2"))
    is_idle = body.kind in (Marker, Drift) and not walls
    angle = _roll(r1)
    if angle is not None and abs(r2 - r1.T).max() < ROUNDING:
        key = next((key for key in ("tilt", "dpsi") if body.kind.is_parameter(key)), None)
        if key or is_idle:
            body.attributes.update({key: angle} if key and angle else {})
            r1 = r2 = np.eye(6)
        is_shift = max(abs(t1 + t2).max(), abs(t1[[1, 3, 4, 5]]).max()) < ROUNDING
        is_straight = not any(body.attributes.get(key) for key in ("angle", "knl[0]", "ksl[0]"))
        if is_shift and (is_idle or (key and is_straight and body.kind.is_parameter("dx"))):
            shifts = {"dx": t2[0], "dy": t2[2]}
            body.attributes.update({key: x for key, x in shifts.items() if x and not is_idle})
            t1 = t2 = np.zeros(6)
    elif abs(angle := math.atan2(r1[0, 2], r1[0, 0])) > SMALL_ROLL and body.kind.is_parameter("tilt"):
        body.attributes["tilt"] = angle
        r1, r2 = rolled(-angle) @ r1, r2 @ rolled(angle)
    for parts, end, matrix, kicks in ((before, "entrance", r1, r1 @ t1), (after, "exit", r2, t2)):
        if max(abs(kicks).max(), abs(matrix - np.eye(6)).max()) > ROUNDING:
            parts.insert(0, _matrix(f"{name}.{end}", matrix, kicks, 0.0, machine))
    return [*before, body, *after]

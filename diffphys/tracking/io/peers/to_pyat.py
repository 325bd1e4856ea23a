"""A ring as a lattice of pyAT."""

import math
import warnings
from typing import Any

import numpy as np

from ...elements import KickMap
from ...elements.kick_map import DEGREE, GRID, kicks_on
from ...elements.passive import Passive
from ...elements.wiggler import HARMONICS
from ...lattice.beam import SPEED_OF_LIGHT
from ...lattice.ring import Ring
from ...maps.alignment import ALIGNMENT
from .assembly import peer
from .from_pyat import rolled
from .rows import ULTRARELATIVISTIC, Row, exportable, rows, unmatched

PHASE_PER_STEP = 0.02  # rad, at which pyAT's integrator has the tunes of a real ring to 1e-6
FEWEST_STEPS = 10
KICK_MAP_REFINEMENT = 4  # pyAT interpolates linearly, so it gets a finer table


def to_at(ring: Ring, *, exact: bool = False) -> Any:
    """The ring as an `at.Lattice` of one period, with the present values of its expressions.

    The lattice is four-dimensional: its `enable_6d()` switches on the cavities and the radiation, and
    `enable_6d(at.CrabCavity)` the crab cavities. Each magnet has enough steps for the tunes to converge.

    Args:
        ring: One ring of the library's own elements, with concrete values.
        exact: Use pyAT's exact pass methods, which are nearer than its usual ones to the default `Tracker`.

    Raises:
        InputError: With the element's name, for anything that would change the motion and has no counterpart.
    """
    at, ring = peer("at"), exportable(ring, "pyAT")
    beam, make = ring.beam, _Maker(at, ring, exact)
    elements = [element for row in rows(ring) for element in make(row)]
    with warnings.catch_warnings():
        if float(ring["beam->gamma"]) ** -2 < ULTRARELATIVISTIC:
            warnings.filterwarnings("ignore", ".*AT tracking still assumes")
        particle = at.Particle(beam.particle, rest_energy=1e9 * float(beam.mass), charge=float(beam.charge))
        return at.Lattice(elements, name=ring.name, energy=make.energy, particle=particle, periodicity=1)


class _Maker:
    """Makes pyAT's elements of the rows of one ring."""

    def __init__(self, at: Any, ring: Ring, exact: bool) -> None:
        self._at, self._ring, self._exact = at, ring, exact
        self.energy, self._beta = 1e9 * float(ring["beam->energy"]), float(ring["beam->beta"])
        self._charge, self._rigidity = abs(float(ring.beam.charge)), float(ring["beam->brho"])
        self._revolution = self._beta * SPEED_OF_LIGHT / (float(ring.length) or math.inf)

    def __call__(self, row: Row) -> list[Any]:
        body = self._body(row)
        rectangle, ellipse = row.walls() or (None, None)
        walls = {key: x for key, x in (("RApertures", rectangle), ("EApertures", ellipse)) if x}
        for element in body:
            element.update(walls)
            self._mount(element, row)
        if walls and row.kind.is_cavity:  # whose pass methods have no apertures
            body.insert(0, self._at.Marker(f"{row.name}.aperture", **walls))
        return body

    def _body(self, row: Row) -> list[Any]:
        at, name, v, kind = self._at, row.name, row.values, row.kind.kind
        if row.kind.is_bend or row.kind.main_order:
            return [self._magnet(row)]
        if row.kind.is_kicker or kind == "elseparator":
            normal, skew = row.field(False), row.field(True)
            if any(normal[1:] + skew[1:]):
                raise unmatched(row, "multipole errors")
            return [at.Corrector(name, v["l"], [-normal[0], skew[0]])]
        if row.kind.is_cavity and (v["freq"] or v["harmon"]):
            return [self._cavity(row)]
        if row.kind.is_cavity and v["volt"]:
            raise unmatched(row, "a voltage but no frequency")
        if kind == "multipole":
            return self._thin_multipole(row)
        if kind == "solenoid":
            return [at.LongElement(name, v["l"], K=v["ks"] * (1 + v["dk"]), PassMethod="SolenoidLinearPass")]
        if kind == "dipedge":
            h = v["h"] * (1 + v["dk"])
            psi = 2 * v["hgap"] * v["fint"] * h * (1 + math.sin(v["e1"]) ** 2) / math.cos(v["e1"])
            return [at.M66(name, _lens(-h * math.tan(v["e1"]), h * math.tan(v["e1"] - psi)))]
        if kind == "srotation":
            return [at.M66(name, rolled(v["angle"]))]
        if kind == "matrix":
            return [self._matrix(row)]
        if kind == "wiggler":
            return [self._wiggler(row)]
        if row.kind is KickMap:
            return [self._kick_map(row)]
        assert issubclass(row.kind, Passive) or kind == "marker" or row.kind.is_cavity
        if not v["l"] and kind != "drift":
            return [(at.Monitor if row.kind.is_monitor else at.Marker)(name)]
        method = "ExactDriftPass" if self._exact else "DriftPass"
        if row.kind.is_monitor:  # pyAT's monitors have no length
            first, second = (at.Drift(f"{name}.drift", v["l"] / 2, PassMethod=method) for _ in range(2))
            return [first, at.Monitor(name), second]
        return [at.Drift(name, v["l"], PassMethod=method)]

    def _magnet(self, row: Row) -> Any:
        at, v, length = self._at, row.values, row.values["l"]
        a, b = _polynomials(row, 1 / length if length else 0.0)
        if not length and (any(row.field(False)) or any(row.field(True))):
            raise unmatched(row, "a field error but no length")
        h = v["angle"] / length if length else 0.0
        phase = abs(length) * math.sqrt(math.hypot(a[1], b[1]) + h * h)
        settings: dict[str, Any] = {"NumIntSteps": max(FEWEST_STEPS, math.ceil(phase / PHASE_PER_STEP))}
        settings |= {f"FringeQuad{end}": 1 for end in ("Entrance", "Exit") if v[f"{end.lower()}_fringe"]}
        if any(v[key] not in (0, 1) for key in ("entrance_fringe", "exit_fringe")):
            raise unmatched(row, "a fringe that is neither 0 nor 1")
        if not row.kind.is_bend:
            settings |= {"PassMethod": "ExactMultipolePass"} if self._exact else {}
            if row.kind.main_order == 3:
                return at.Octupole(row.name, length, a, b, MaxOrder=len(b) - 1, **settings)
            magnet = at.Quadrupole if row.kind.main_order == 1 else at.Sextupole
            return magnet(row.name, length, PolynomA=a, PolynomB=b, MaxOrder=len(b) - 1, **settings)
        if h and b[0] and abs(b[0] / h - 1) > 1e-14:  # unlike PolynomB[0], a scaled field also focuses
            settings["FieldScaling"] = b[0] / h
            a, b = a / settings["FieldScaling"], b / settings["FieldScaling"]
        b[0] = 0.0 if h and b[0] else b[0] - h
        if self._exact and (v["fint"] == v["fintx"] or not v["hgap"]):  # it has one integral for both faces
            settings |= {"PassMethod": "ExactSectorBendPass", "gK": 2 * v["hgap"] * v["fint"]}
        settings |= {"EntranceAngle": v["e1"], "ExitAngle": v["e2"], "FullGap": 2 * v["hgap"]}
        settings |= {"FringeInt1": v["fint"], "FringeInt2": v["fintx"], "MaxOrder": len(b) - 1}
        return at.Dipole(row.name, length, v["angle"], PolynomA=a, PolynomB=b, **settings)

    def _thin_multipole(self, row: Row) -> list[Any]:
        """pyAT has no thin dipole, so a matrix has the dispersion and the focusing of one."""
        (a, b), v = _polynomials(row, 1.0), row.values
        angle, skew, inverse = v["knl0"], v["ksl0"], v["lrad"] and 1 / v["lrad"]
        a[0], b[0] = a[0] - skew, b[0] - angle
        kick = self._at.ThinMultipole(row.name, a, b, MaxOrder=len(b) - 1)
        if not (angle or skew):
            return [kick]
        dipole = _lens(angle**2 * inverse, skew**2 * inverse)
        dipole[[1, 3, 5, 5], [4, 4, 0, 2]] = angle, -skew, angle, -skew
        return [self._at.M66(f"{row.name}.dipole", dipole), kick]

    def _cavity(self, row: Row) -> Any:
        at, v = self._at, row.values
        frequency = v["harmon"] * self._revolution or 1e6 * v["freq"]
        harmonic, volt = round(frequency / self._revolution), 1e6 * v["volt"] * self._charge
        settings: dict[str, Any] = {"PassMethod": "DriftPass" if v["l"] else "IdentityPass"}
        if row.kind.kind == "rfcavity":
            settings["TimeLag"] = ((1 - v["lag"]) % 1 - 0.5) * self._beta * SPEED_OF_LIGHT / frequency
            return at.RFCavity(row.name, v["l"], volt, frequency, harmonic, self.energy, **settings)
        if volt and any(v[key] for key in ALIGNMENT):
            raise unmatched(row, "a misalignment")
        voltages = volt / self._beta * np.array([math.cos(v["tilt"]), math.sin(v["tilt"])])
        return at.CrabCavity(
            row.name, v["l"], voltages, frequency, harmonic, PhaseLag=-2 * math.pi * v["lag"], **settings
        )

    def _matrix(self, row: Row) -> Any:
        (matrix, kicks), beta, length = row.matrix(), self._beta, row.values["l"]
        if np.any(kicks) and any(row.values[key] for key in ALIGNMENT):
            raise unmatched(row, "both kicks and a misalignment")
        matrix[4, 5] -= length * (beta**-2 - 1)
        to_pyat = np.eye(6)[[0, 1, 2, 3, 5, 4]] * np.array([1, 1, 1, 1, 1 / beta, -beta])[:, None]
        shift = {"T2": to_pyat @ kicks} if np.any(kicks) else {}
        return self._at.M66(row.name, to_pyat @ matrix @ np.linalg.inv(to_pyat), Length=length, **shift)

    def _wiggler(self, row: Row) -> Any:
        v = row.values
        period = v["l"] / max(1, round(v["l"] / v["period"]))  # pyAT needs whole periods
        kx, ky = (v[key] * period / (2 * math.pi) for key in ("kx", "ky"))
        peak = max(abs(v["by"]), abs(v["bx"]))
        by = [[1, v["by"] / peak if peak else 1, kx, math.hypot(kx, 1), 1, 0]]
        for n in (n for n in HARMONICS if v[f"ratio{n}"]):
            kx = v[f"kx{n}"] * period / (2 * math.pi)
            by.append([len(by) + 1, by[0][1] * v[f"ratio{n}"], kx, math.hypot(kx, n), n, v[f"phase{n}"]])
        bx = [1, v["bx"] / peak, math.hypot(ky, 1), ky, 1, math.pi / 2] if v["bx"] else []
        steps = FEWEST_STEPS * by[-1][4]
        return self._at.Wiggler(row.name, v["l"], period, peak, Nstep=steps, By=np.array(by).T, Bx=bx)

    def _kick_map(self, row: Row) -> Any:
        v, potential = row.values, np.asarray(self._ring[f"{row.name}->potential"])
        grid, strength = [v[f"own.{key}"] for key in GRID], v["own.scale"] / self._rigidity
        cells = [KICK_MAP_REFINEMENT * (size - DEGREE) for size in potential.shape[1:]]
        x, y = (np.linspace(grid[2 * i], grid[2 * i + 1], cells[i] + 1) for i in (0, 1))
        second, first = kicks_on(potential, grid, x, y)
        tables = map(np.asfortranarray, (*second * strength**2, *first * strength))
        slices = 4 * FEWEST_STEPS
        return self._at.InsertionDeviceKickMap(
            row.name, "IdTablePass", "", 1e-9 * self.energy, slices, v["l"], *tables, x, y
        )

    def _mount(self, element: Any, row: Row) -> None:
        """Give an element the tilt and the misalignment of its row."""
        from scipy.spatial.transform import Rotation

        v, at = row.values, self._at
        is_moved = any(v[key] for key in ALIGNMENT)
        if row.kind.is_cavity or not (is_moved or v["tilt"]):
            return
        # pyAT misaligns a bend as if it were not tilted, so such a one is misaligned in its own frame.
        outer = v["tilt"] if is_moved and v["angle"] else 0.0
        frame = Rotation.from_euler("z", outer)
        axes = frame.inv() * Rotation.from_euler("YXZ", [v["dtheta"], -v["dphi"], v["dpsi"]]) * frame
        (dx, dy, dz), (pitch, yaw, roll) = (
            frame.inv().apply([v["dx"], v["dy"], v["ds"]]),
            axes.as_euler("XYZ"),
        )
        at.transform_elem(
            element,
            dx,
            dy,
            dz,
            roll,
            pitch,
            yaw,
            tilt_frame=v["tilt"] - outer,
            reference=at.ReferencePoint.ENTRANCE,
        )
        if outer:
            turn = rolled(outer)
            element.update(
                R1=element.R1 @ turn, T1=turn.T @ element.T1, R2=turn.T @ element.R2, T2=turn.T @ element.T2
            )


def _lens(horizontal: float, vertical: float) -> np.ndarray:
    matrix = np.eye(6)
    matrix[1, 0], matrix[3, 2] = -horizontal, -vertical
    return matrix


def _polynomials(row: Row, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """PolynomA and PolynomB of one length, from the integrated field times `scale`."""
    fields = row.field(True), row.field(False)
    polynomials = np.zeros((2, max(2, *map(len, fields))))
    for polynomial, field in zip(polynomials, fields, strict=True):
        polynomial[: len(field)] = [k * scale / math.factorial(n) for n, k in enumerate(field)]
    return polynomials[0], polynomials[1]

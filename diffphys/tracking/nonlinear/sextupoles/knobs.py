"""Combinations of sextupole strengths that leave the chromaticity as it is."""

from collections.abc import Iterable, Mapping
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ....core import InputError, SolverError, as_float, is_traced, require_between
from ....core.quantities import Labels, quantity
from ...lattice.ring import Ring
from ...optics import Optics, twiss
from ...optics.analysis import tracker_for
from ...tracker import Tracker
from .families import kick_per_unit, kicks, strength_names

TOLERANCE = 1e-3  # of the chromaticity
PROBE = 1e-3  # units; the chromaticity is linear in the strengths unless the orbit is off their centres
NEWTON_STEPS, PROJECTIONS = 8, 20_000
UNPOWERED_KICK = 0.1  # of the slope: the unit of a ring whose nonlinear magnets are all off

Vector = Float[np.ndarray, " strengths"]


class SextupoleKnobs(eqx.Module):
    """Rings of equal chromaticity: `knobs(u)` has the strengths `values + units * (null_space @ u)`.

    Attributes:
        ring: The ring at u = 0.
        names: The free strengths, as `ring.set` takes them.
        values: Their values at u = 0, each in its own units.
        units: For each strength, the change that kicks as hard as the ring's typical sextupole.
        chromaticity: The pair that is held.
        response: The change of the chromaticities for one unit of each strength.
        null_space: Orthonormal columns.
    """

    ring: Ring
    names: tuple[str, ...] = eqx.field(static=True)
    values: Float[Array, " strengths"] = quantity(axes="parameter")
    units: Float[Array, " strengths"] = quantity(axes="parameter")
    chromaticity: Float[Array, "2"] = quantity(axes="plane", unit="1")
    response: Float[Array, "2 strengths"] = quantity(axes="plane parameter", unit="1")
    null_space: Float[Array, "strengths knobs"] = quantity(axes="parameter knob", unit="1")

    @property
    def start(self) -> Float[Array, " knobs"]:
        """u = 0."""
        return jnp.zeros(self.null_space.shape[1])

    def __call__(self, u: ArrayLike) -> Ring:
        """The ring at a setting of the knobs, which may be traced.

        Args:
            u: One pure number for each knob, shaped like `start`.
        """
        if (u := as_float("u", u)).shape != self.start.shape:
            raise InputError(f"There are {self.start.size} knobs, but u has shape {u.shape}.")
        return self.with_strengths(self.values + self.units * (self.null_space @ u))

    def with_strengths(self, values: Float[ArrayLike, " strengths"]) -> Ring:
        """The ring with any strengths, in the order of `names`.

        Args:
            values: One for each name. They may be traced.
        """
        listed: Any = values if is_traced(values) else np.asarray(values).tolist()
        return self.ring.set(dict(zip(self.names, listed, strict=True)))

    def saved_labels(self) -> Labels:
        """The names of the parameters, for files."""
        return {"parameter": ("parameter", self.names)}

    def __repr__(self) -> str:
        if is_traced(self):
            return "SextupoleKnobs(traced)"
        held = "{:.4f}, {:.4f}".format(*self.chromaticity)
        return f"{self.start.size} knobs of {len(self.names)} strengths that hold the chromaticity at {held}"


class Constraints:
    """Brings strengths back to the chromaticity and within their bounds."""

    def __init__(self, knobs: SextupoleKnobs, tracker: Tracker, bounds: Any = None) -> None:
        self.knobs, self.tracker = knobs, tracker.with_options(throw=False)
        self.lower, self.upper = bounds_of(knobs.names, bounds)
        units, response = np.asarray(knobs.units), np.asarray(knobs.response)
        rank = len(units) - knobs.start.size
        left, gains, right = np.linalg.svd(response, full_matrices=False)
        self.response = response / units
        self.inverse = units[:, None] * ((right[:rank].T / gains[:rank]) @ left.T[:rank])

    def project(self, values: Vector) -> Vector:
        """Strengths within the bounds with the same linear chromaticity, by alternating projections."""
        level = self.response @ values
        for _ in range(PROJECTIONS):
            bounded = np.clip(values, self.lower, self.upper)
            if np.all(np.abs(bounded - values) <= 1e-10 * np.asarray(self.knobs.units)):
                break
            values = bounded + self.inverse @ (level - self.response @ bounded)
        return np.clip(values, self.lower, self.upper)

    def projected_gradient(self, values: Vector, gradient: Vector) -> Float[np.ndarray, " knobs"]:
        """The gradient by the knobs, of unit length and without the part that pushes against a bound."""
        units, null_space = np.asarray(self.knobs.units), np.asarray(self.knobs.null_space)
        slope = _unit((gradient * units) @ null_space)
        allowed = self.project(values - PROBE * units * (null_space @ slope))
        slope = ((values - allowed) / (PROBE * units)) @ null_space
        return _unit(slope * (np.linalg.norm(slope) > 1e-6))

    def restore_chromaticity(self, values: Vector) -> tuple[Vector, Optics | None]:
        """Newton's method on the true chromaticity. The optics are None if it is out of reach."""
        values = self.project(values)
        for step in range(NEWTON_STEPS):
            optics = twiss(self.knobs.with_strengths(values), self.tracker)
            miss = np.asarray(self.knobs.chromaticity) - np.asarray(optics.chromaticity)
            if not optics.ok:
                break
            if np.abs(miss).max() < (TOLERANCE if step == NEWTON_STEPS - 1 else 1e-4 * TOLERANCE):
                return values, optics
            values = self.project(values + self.inverse @ miss)
        return values, None

    def require(self, values: Vector) -> tuple[Vector, Optics]:
        values, optics = self.restore_chromaticity(values)
        if optics is None:
            raise SolverError(
                f"These strengths cannot give the chromaticity {np.asarray(self.knobs.chromaticity)} with a "
                "stable ring. Free sextupoles of two or more families where there is dispersion, or widen "
                "the bounds."
            )
        return values, optics


def bounds_of(names: tuple[str, ...], bounds: Any) -> tuple[Vector, Vector]:
    """The lower and the upper bound of each named parameter."""
    if not isinstance(bounds, Mapping | None):
        raise InputError(f"bounds must be a dict such as {{'sf->k2': (0, 60)}}, not {bounds!r}.")
    limits = np.tile([-np.inf, np.inf], (len(names), 1))
    for name, pair in (bounds or {}).items():
        if (key := str(name).strip().lower()) not in names:
            raise InputError(f"bounds names {name!r}, which is not among the free {', '.join(names[:20])}.")
        try:
            low, high = pair
            lower, upper = float(-np.inf if low is None else low), float(np.inf if high is None else high)
        except (TypeError, ValueError):
            raise InputError(f"The bounds of {name!r} must be a pair (lower, upper), not {pair!r}.") from None
        if not lower <= upper:
            raise InputError(f"The bounds of {name!r} must be in order, not {pair!r}.")
        limits[names.index(key)] = lower, upper
    return limits[:, 0], limits[:, 1]


def sextupole_knobs(
    ring: Ring,
    free: str | Iterable[str] | None = None,
    tracker: Tracker | None = None,
    *,
    chromaticity: ArrayLike | None = None,
    radius: float = 0.01,
) -> SextupoleKnobs:
    """The null space of the chromatic response, in which any objective can be minimised.

    It is exact if the closed orbit passes through the centres of the sextupoles, and otherwise first order.

    Args:
        ring: Concrete values.
        free: Parameters such as `"sf->k2"`, `"sf[3]->k2"`, `"oct->k3"` or a variable, or selections such as
            `"sd*"`, which give one strength for each family. The default is every family of sextupoles, or
            the variable that powers it.
        tracker: Gives the model and the slicing. The default is `Tracker()`, the exact model.
        chromaticity: To set first, by the least change. The default is the ring's own.
        radius: The offset in m at which the kicks of sextupoles and octupoles are compared.

    Raises:
        SolverError: If the ring is unstable, or the chromaticity is out of reach.
    """
    tracker = tracker_for(ring, tracker)
    if ring.is_stack:
        raise InputError("Sextupoles are chosen for one ring, not for a stack of them.")
    if is_traced(ring, chromaticity):
        raise InputError("Sextupoles are chosen from concrete values: call this outside jit, vmap and grad.")
    radius, names = require_between("radius", radius, 0, np.inf), strength_names(ring, free)
    if not names:
        raise InputError("free names no strength.")
    optics = twiss(ring, tracker).check()
    target = optics.chromaticity if chromaticity is None else as_float("chromaticity", chromaticity)
    if target.shape != (2,) or not np.isfinite(np.asarray(target)).all():
        raise InputError(f"chromaticity must be two finite numbers, not {chromaticity!r}.")
    values = np.array([float(ring[name]) for name in names])
    ring = ring.set(dict(zip(names, values.tolist(), strict=True)))
    unit_kicks = np.array([_unit_kick(ring, name, radius) for name in names])

    def knobs_at(ring: Ring, values: Vector) -> SextupoleKnobs:
        sizes = np.abs(np.concatenate(list(kicks(ring, radius).values())))
        # Weighted by itself, so that many weak multipoles do not hide the sextupoles.
        unpowered = UNPOWERED_KICK * radius / optics.beta.max()
        typical = (sizes**2).sum() / sizes.sum() if sizes.any() else unpowered
        units, centre = float(typical) / unit_kicks, twiss(ring, tracker).check().chromaticity
        probes = (ring.set({name: v}) for name, v in zip(names, values + PROBE * units, strict=True))
        changes = [twiss(probe, tracker).check().chromaticity - centre for probe in probes]
        response = np.array(changes).T / PROBE
        _, gains, directions = np.linalg.svd(response)
        null_space = directions[np.count_nonzero(gains > TOLERANCE / 2) :].T
        arrays = map(jnp.asarray, (values, units, target, response, null_space))
        return SextupoleKnobs(ring, tuple(names), *arrays)

    knobs = knobs_at(ring, values)
    if chromaticity is not None:
        values, _ = Constraints(knobs, tracker).require(values)
        knobs = knobs_at(knobs.with_strengths(values), values)
    return knobs


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / (np.linalg.norm(vector) or 1.0)


def _unit_kick(ring: Ring, name: str, radius: float) -> float:
    kick = kick_per_unit(ring, name, radius)
    if kick is None:
        raise InputError(f"{name!r} changes more than the strengths of sextupoles and higher multipoles.")
    if not kick:
        raise InputError(
            f"{name!r} changes no kick: its magnets have no length, are not in the ring, or were set singly."
        )
    return kick

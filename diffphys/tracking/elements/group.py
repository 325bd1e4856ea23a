"""What a kind of element is given to compose its steps, and the forms in which it describes its radiation."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from ...core import InputError
from ...core.arrays import xp
from ...core.io.fingerprints import fingerprint
from ...core.text import suggestion
from ..maps import energy, linear
from ..maps.own import OwnMap, digest_of
from ..maps.series import MAX_PHASE
from ..maps.state import Momentum, Real, State
from ..maps.steps import Scheme, Stage, Step, roll, root
from .catalogue import COLUMNS


class Arc(NamedTuple):
    """Points that each stand for `length` (m) of curvature `hx`, `hy` (1/m) and gradient `k1` (1/m²).

    `rays` are those of `Element.radiation_sources`, carried to these points by maps at `ray_momentum()`.
    """

    rays: State
    length: Real
    hx: Real
    hy: Real | float
    k1: Real


class PoleFace(NamedTuple):
    """The face of a dipole of curvature `h` (1/m), turned by `angle` (rad), and the `rays` there."""

    rays: State
    h: Real
    angle: Real


def ray_momentum() -> Momentum:
    """For five rays that the linear maps carry along: the basis of the modes, and the dispersion."""
    return Momentum(xp.array([0.0, 0.0, 0.0, 0.0, 1.0]), xp.ones(()), xp.ones(()))


class Group:
    """Elements of one kind that hold the same attributes, as `Element.steps` gets them.

    `group["k1"]` is an array with an entry for each element, and `"k1s" in group` says whether they hold an
    optional attribute. Equal parameters are the same Python object, which lets the tracker load them once.

    Attributes:
        scheme: The tracker's `model`, `slices`, `slicing`, `cavities` and `radiation`.
        pieces: The whole number that `Element.pieces` asked for.
        overload: After `stages()`, the largest squared phase advance of a step over what it can bear.
        valid: After `stages()`, whether the elements have all that their maps need.
    """

    def __init__(
        self,
        kind: Any,
        columns: Mapping[str, Any],
        members: Any,
        declared: frozenset[str] = frozenset(),
        pieces: int = 1,
        scheme: Scheme = Scheme("exact", "physical", 1, "gauss"),  # noqa: B008
        family: str = "",
        table_shapes: Mapping[str, tuple[int, ...]] | None = None,
    ) -> None:
        self.kind, self.declared, self.pieces, self.scheme = kind, declared, pieces, scheme
        self._columns, self._family, self._table_shapes = columns, family, table_shapes or {}
        self._read: set[str] = set()
        self.column: Callable[[str], Real] = functools.cache(lambda name: columns[name][members])
        self._part = functools.cache(lambda fraction: self.column("l") * fraction)
        self._rate = functools.cache(lambda fraction: self.column("rate") * self._part(fraction))
        self.overload: Real | float = 0.0
        self.valid: Array | bool = True

    def _key(self, name: str) -> str:
        return f"own.{name.lower()}" if name.lower() in self.kind.own else name.lower()

    def __contains__(self, name: str) -> bool:
        return self._key(name) in self.declared

    def __getitem__(self, name: str) -> Real:
        key = self._key(name)
        # Every ring has columns for the built-in kinds, which would read as zero in any other.
        is_foreign = key in COLUMNS and key not in self.declared and key not in self.kind.roles
        if key not in self._columns or is_foreign:
            hint = " A table goes into Step(tables=)." if name in self.kind.tables else ""
            raise InputError(
                f"{self.kind.__name__} reads {name!r}, which is not among its units."
                f"{hint or suggestion(name, self.kind.units)}"
            )
        self._read.add(key)
        return self.column(key)

    def get(self, name: str) -> Real:
        """As `group[name]`, but zero for an attribute that the elements do not hold."""
        return self[name] if name in self else self.length(0.0)

    def length(self, fraction: float = 1.0) -> Real:
        """This fraction of the length, in m."""
        return self._part(fraction)

    def drift(self, fraction: float = 1.0) -> Step:
        """A drift over this fraction of the length, in the tracker's model."""
        return Step(self.scheme.drift, self._part(fraction), *[self._part(0.0)] if self.scheme.exact else [])

    def loss_rate(self, fraction: float = 1.0) -> Real:
        """The share of the momentum that this fraction of the length radiates at a curvature of 1/m.

        It is known only if `scheme.radiation` is set.
        """
        self._read.add("rate")
        return self._rate(fraction)

    @property
    def radiates(self) -> bool:
        """After `stages()`, whether they have asked for the rate of loss."""
        return "rate" in self._read

    def radiation(self, fraction: float, field: Real, h: Real | None = None) -> Stage:
        """The steps by which this fraction of the length radiates, with its photons if they are asked for.

        Args:
            fraction: Of the length, and not negative. Without `scheme.radiation` there are no steps.
            field: A uniform By/(Bρ) in 1/m.
            h: The curvature of the reference orbit in 1/m, if it has one.
        """
        if not self.scheme.radiation:
            return []
        rate, h = self.loss_rate(fraction), self.length(0.0) if h is None else h
        return [self.emission(energy.Radiation(((0, False),)), (rate, h, field), rate)]

    def emission(
        self,
        mean: energy.Radiation,
        parameters: Sequence[Real],
        variance: Real,
        recoil: energy.Recoil = energy.Recoil.NONE,
        *levers: Real,
    ) -> Step:
        """The step of a `mean` loss. Photons have this `variance` in units of the loss rate, and a recoil."""
        if not self.scheme.excitation:
            return Step(mean, *parameters)
        width = root(variance * self.column("photon_scale"))
        return Step(energy.NoisyRadiation(mean, recoil=recoil), width, *levers, *parameters)

    def coast(self, length: str) -> Step:
        """What the difference of speeds adds to the path over the length in this column."""
        lead = self.column("clock_lead")
        gain = self.column(length) * (1 - lead) * self.column("per_gamma_squared")
        return Step(energy.coast, self.column(length) * lead, gain, self.column("beta_squared"))

    def limit_phase(self, k: Real, fraction: float, phase: float = MAX_PHASE) -> None:
        """Fail as `UNRESOLVED` if focusing `k` (1/m²) in this part of the length passes `phase` (rad)."""
        self.overload = xp.max(xp.abs(k) * self._part(fraction) ** 2) / phase**2

    def stages(self) -> list[Stage]:
        """The steps of the kind, inside those of its tilt."""
        stages: Any = self.kind.steps(self)
        if isinstance(stages, list | tuple) and any(isinstance(step, Step) for step in stages):
            stages = [stages]
        stages = stages if self.kind.is_builtin else self._adopted(stages)
        if "tilt" not in self.declared or not self.acts(stages):
            return [stage for stage in stages if stage]
        return [[roll(self.column("tilt"))], *filter(None, stages), [roll(-self.column("tilt"))]]

    def acts(self, stages: list[Stage]) -> bool:
        """Whether these stages are more than a drift."""
        return any(step.map is not self.scheme.drift for stage in stages for step in stage)

    def _adopted(self, stages: Any) -> list[Stage]:
        """The stages of a user's kind, checked, and with its functions made into maps."""
        is_list = isinstance(stages, list | tuple) and all(isinstance(x, list | tuple) for x in stages)
        if not is_list or not any(stages) or not all(isinstance(x, Step) for stage in stages for x in stage):
            raise InputError(
                f"{self.kind.__name__}.steps must return a list of tracking.Step, not {stages!r}."
            )
        for name in sorted(name for name in self.declared - self._read if name.startswith("dk")):
            raise InputError(
                f"{self.kind.__name__} has the field error {name}, which its steps do not read: use "
                f"group[{name!r}] or super().steps(group) in them, or leave the error out."
            )
        adopt = functools.cache(self._adopt)
        return [list(map(adopt, stage)) for stage in stages]

    def _adopt(self, step: Step) -> Step:
        shape, owner = self.column("l").shape, self.kind.__name__
        if any(np.shape(x) not in (shape, ()) for x in step.parameters) or not callable(step.map):
            raise InputError(
                f"A Step of {owner} takes a function, then one number for each element of the group."
            )
        for name in {name.lower() for name in step.tables} - self.kind.tables.keys():
            raise InputError(f"A Step of {owner} names the table {name!r}, which is not among its tables.")
        parameters = [x if np.shape(x) else xp.full(shape, x, float) for x in step.parameters]
        if str(getattr(step.map, "__module__", "")).startswith(f"{linear.__package__}."):
            return Step(step.map, *parameters)
        keys = [f"{self._family}->{name.lower()}" for name in step.tables]
        tables = tuple((key, self._table_shapes[key]) for key in keys)
        label = f"The map {getattr(step.map, '__name__', type(step.map).__name__)} of {owner}"
        map = OwnMap(step.map, self.kind, label, len(parameters), tables)
        return Step(map, *(parameters or [self.length(0.0)]))


def trial_steps(key: tuple, columns: Mapping[str, Any], table_shapes: Mapping[str, Any]) -> list[Step]:
    """The steps by which a user's kind is examined, for a `key` of `Layout.groups` and its own columns."""
    kind, declared, pieces, family = key
    scheme = Scheme("exact", "physical", 1, "gauss", cavities=not kind.is_cavity, timed=True)
    stages = Group(kind, columns, slice(None), declared, pieces, scheme, family, table_shapes).stages()
    return [step for stage in stages for step in stage]


def digest_of_steps(key: tuple, column_names: Iterable[str], table_shapes: Mapping[str, Any]) -> str:
    """What those steps compute now. It changes with any function, global or class attribute that they use."""
    maps = []

    def parameters(columns: dict[str, Real]) -> list[Any]:
        steps = trial_steps(key, columns, table_shapes)
        maps.extend(step.map for step in steps)
        return [step.parameters for step in steps]

    trace = jax.make_jaxpr(parameters)(dict.fromkeys(column_names, np.zeros(1)))
    names = [x.traits.digest if isinstance(x, OwnMap) else getattr(x, "__name__", repr(x)) for x in maps]
    return fingerprint([digest_of(trace, f"{key[0].__name__}.steps"), names])

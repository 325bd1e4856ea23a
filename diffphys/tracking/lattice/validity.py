"""What the values of a ring must satisfy, and how finely their strengths need it cut.

The user's own elements must also be symplectic, which their Jacobians at a few points tell.
"""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ...core import InputError
from ..elements.catalogue import OFF
from ..elements.fields import PHASE_PER_PIECE
from ..elements.group import Group, trial_steps
from ..maps.own import OwnMap, Tables, apply
from ..maps.state import Momentum, State
from .definitions import GAP_TOLERANCE
from .layout import Layout

_MOST_PIECES = 100_000
TOLERANCE = 1e-9  # relative to the terms of MᵀSM
PROBE = 0.1  # stands in for an element's numbers while all are zero, as at the start of a fit
# In the order (x, px, y, py, δ, path), on the axis and at amplitudes from 1 µm to 3 cm.
POINTS = np.random.default_rng(0).uniform(-1, 1, (16, 6)) * np.r_[0, np.geomspace(1e-6, 3e-2, 15)][:, None]
FORM = np.kron(np.eye(3), [[0.0, 1.0], [-1.0, 0.0]])


def _overlaps(layout: Layout, columns: dict[str, Any]) -> tuple[Any, Any]:
    return columns["gap"] < -GAP_TOLERANCE, layout.is_fill & (columns["l"] < -GAP_TOLERANCE)


def _kinks(layout: Layout, columns: dict[str, Any]) -> Any:
    return layout.is_bend & (columns["l"] == 0) & (columns["angle"] != 0)


def _own_faults(layout: Layout, columns: dict[str, Any]) -> Iterator[tuple[str, np.ndarray, Any]]:
    """What single elements can get wrong: the words for it, the elements in question, and a mask of them."""
    for name in (name for name in layout.column_names if name.startswith(OFF)):
        words = f"would have a {name.removeprefix(OFF)} that is not 0, which is not modelled: leave it off"
        yield words, np.arange(len(layout)), columns[name] != 0
    for (kind, declared), members in layout.fallible.items():
        for words, mask in kind.faults(Group(kind, columns, members, declared)).items():
            yield words, members, mask


def is_valid(xp: Any, layout: Layout, columns: dict[str, Any]) -> Any:
    """Whether all attributes are finite, no elements overlap, and none has values that it cannot have."""
    faults = [*_overlaps(layout, columns), _kinks(layout, columns)]
    faults += [mask for _, _, mask in _own_faults(layout, columns)]
    arrays = [np.concatenate([np.ravel(x) for x in columns.values()])] if xp is np else columns.values()
    faults += [~xp.isfinite(array) for array in arrays]
    return ~xp.any(xp.stack([fault.any() for fault in faults]))


def _label(layout: Layout, index: int) -> str:
    if not 0 <= index < len(layout):
        return "the start" if index < 0 else "the end"
    name = layout.names[index]
    members = layout.members(name).tolist()
    return f"{name}[{members.index(index) + 1}]" if len(members) > 1 else name


def check(layout: Layout, columns: dict[str, np.ndarray]) -> None:
    """Raise `InputError` with the first reason why concrete attributes are not valid."""
    if is_valid(np, layout, columns):
        return
    for name, values in columns.items():
        for i in np.flatnonzero(~np.isfinite(values)):
            raise InputError(f"The {name} of {_label(layout, int(i))} would be {values[i]}.")
    for step, (name, overlaps) in enumerate(zip(("gap", "l"), _overlaps(layout, columns), strict=True)):
        for i in np.flatnonzero(overlaps).tolist():
            first, second = _label(layout, i - 1), _label(layout, i + step)
            raise InputError(f"{first} and {second} would overlap by {-columns[name][i]:.6g} m.")
    for i in np.flatnonzero(_kinks(layout, columns)).tolist():
        raise InputError(f"The bend {_label(layout, i)} has an angle but no length: use a multipole.")
    for words, members, mask in _own_faults(layout, columns):
        for i in members[np.asarray(mask)].tolist():
            raise InputError(f"{_label(layout, i)} {words}.")


def pieces(layout: Layout, columns: dict[str, np.ndarray]) -> Int[np.ndarray, " n"]:
    """The fewest pieces that the kind of each element asks for at these strengths."""
    counts = np.ones(len(layout))
    with np.errstate(all="ignore"), jax.ensure_compile_time_eval():
        for kind, members in layout.by_class.items():
            declared = frozenset().union(*{layout.declared[i] for i in members.tolist()})
            counts[members] = np.ceil(kind.pieces(Group(kind, columns, members, declared)))
    for i in np.flatnonzero(~(counts <= _MOST_PIECES)).tolist():
        raise InputError(
            f"{_label(layout, i)} would advance the phase by {PHASE_PER_PIECE * counts[i]:.3g} rad: "
            "check its units."
        )
    return np.maximum(counts, 1).astype(int)


@jax.jit(static_argnames=("key", "code"))
def _jacobians(key: tuple, code: str, columns: Mapping[str, Any], tables: Tables) -> tuple[Array, bool]:
    """Of each element of a group at each point, and whether the elements have longitudinal motion.

    `code` is from `Layout.code`, so that changed steps are compiled anew.
    """
    steps = trial_steps(key, columns, {name: table.shape for name, table in tables.items()})

    def through(u: Float[Array, "6"]) -> Float[Array, "members 6"]:
        x, px, y, py, delta, path = u[:, None] + 0 * columns["l"]
        z = State(x, px, y, py, path, delta)
        for step in steps:
            z = apply(step.map, z, Momentum.of(z.delta), step.parameters, tables)  # pyright: ignore[reportArgumentType]
        return jnp.stack([*z[:4], z.delta, z.path], axis=1)  # pyright: ignore[reportArgumentType]

    is_longitudinal = any(isinstance(step.map, OwnMap) and step.map.traits.is_longitudinal for step in steps)
    return jax.vmap(jax.jacfwd(through), out_axes=1)(POINTS), is_longitudinal


def check_maps(
    layout: Layout, columns: dict[str, Any], tables: Tables, six_dimensional: bool = False
) -> None:
    """Refuse a user's element that is not symplectic with these concrete values, unless it says so.

    One that leaves δ alone needs to be so only at a fixed momentum. For a run that is `six_dimensional`, it
    earns a warning if its path does not fit its dependence on δ.
    """
    for key, members in layout.groups().items() if layout.own_kinds else ():
        kind, names = key[0], [f"own.{name}" for name in key[0].own]
        if kind.is_builtin or not kind.symplectic:
            continue
        own = {name: np.asarray(column)[members] for name, column in columns.items()}
        zeros = [own[name] == 0 for name in names if name in own]
        is_off = np.all(zeros, axis=0) if zeros else np.zeros(len(members), bool)
        own |= {name: np.where(is_off, PROBE, own[name]) for name in names if name in own}
        with jax.ensure_compile_time_eval():
            matrices, is_longitudinal = map(np.asarray, _jacobians(key, layout.code[kind], own, tables))
        with np.errstate(all="ignore"):
            size = 1 + abs(matrices).swapaxes(2, 3) @ abs(FORM) @ abs(matrices)
            defects = abs(matrices.swapaxes(2, 3) @ FORM @ matrices - FORM) / size
        # A point outside the domain of a map proves nothing.
        defects = np.nan_to_num(defects, nan=0.0)
        essential = defects if is_longitudinal else defects[..., :4, :4]
        worst = layout.names[members[essential.max((1, 2, 3)).argmax()]]
        remedy = "If that is meant, give the ThinMap or the class symplectic=False."
        if essential.max() > TOLERANCE:
            raise InputError(
                f"The map of {worst} is not symplectic: MᵀSM differs from S by {essential.max():.2g}, so it "
                f"would damp or excite the beam. The kicks must be the gradient of one potential. {remedy}"
            )
        if not six_dimensional and not np.isfinite(matrices[~is_off, 0]).all():
            warnings.warn(
                f"The map of {worst} or its slope is not finite on the axis. Optics then fail, and gradients "
                "are NaN once a particle is lost: guard its divisions with jnp.where, or soften them.",
                stacklevel=4,
            )
        stays = (matrices[:, :, [0, 2]] == np.eye(6)[[0, 2]]).all((1, 2, 3)) & (own["l"] != 0)
        for index in members[stays][: int(not six_dimensional)]:
            warnings.warn(
                f"{layout.names[index]} has a length, but its steps leave x and y as they are. The ring adds "
                "no drift: put group.drift(0.5) before a kick and after it.",
                stacklevel=4,
            )
        if six_dimensional and defects.max() > TOLERANCE:
            warnings.warn(
                f"The map of {layout.names[members[defects.max((1, 2, 3)).argmax()]]} is symplectic at a "
                "fixed momentum, but not in six dimensions: with the kicks -dV/dx and -dV/dy, path must "
                f"change by -dV/d(delta). {remedy}",
                stacklevel=4,
            )

"""Synchrotron radiation integrals of the design curvature (Helm, Lee, Morton and Sands 1973).

The dispersion is split into its parts in the two normal modes, so I4 and I5 hold with coupling and with
vertical bends. Each kind of element says where it radiates.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated, NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int

from ...core.arrays import xp
from ...core.quantities import quantity
from ..elements import Element
from ..elements.group import Arc, Group, PoleFace, ray_momentum
from ..lattice.layout import Layout
from ..maps import linear
from ..maps.state import Real, State
from .symplectic import conjugate, transform


class Integrals(NamedTuple):
    """I1, I2 and I3, and the shares of the two modes in I4 and I5."""

    i1: Annotated[Float[Array, ""], quantity(unit="m")]
    i2: Annotated[Float[Array, ""], quantity(unit="m^-1")]
    i3: Annotated[Float[Array, ""], quantity(unit="m^-2")]
    i4: Annotated[Float[Array, "2"], quantity(axes="plane", unit="m^-1")]
    i5: Annotated[Float[Array, "2"], quantity(axes="plane", unit="m^-1")]


def _split(rays: State) -> tuple[Float[Array, "... 4 mode"], Float[Array, "... mode"]]:
    """The dispersion in each mode, and its invariant γD² + 2αDD′ + βD′²."""
    matrix = as_matrix(rays)
    basis, dispersion = matrix[..., :4], matrix[..., 4]
    amplitudes = transform(conjugate(basis), dispersion)
    parts, squares = basis * amplitudes[..., None, :], amplitudes**2
    return parts[..., 0::2] + parts[..., 1::2], squares[..., 0::2] + squares[..., 1::2]


def _total(terms: Float[Array, "... mode"]) -> Float[Array, " mode"]:
    return terms.reshape(-1, terms.shape[-1]).sum(0)


def _body(rays: State, length: Real, hx: Real, hy: Real | float, k1: Real) -> Integrals:
    """The sums over points that each stand for `length` of curvature (hx, hy)."""
    dispersion, invariant = _split(rays)
    dx, dy, h2 = hx * dispersion[..., 0, :], hy * dispersion[..., 2, :], hx * hx + hy * hy
    h3 = h2**1.5
    return Integrals(
        i1=(length * (dx + dy)).sum(),
        i2=(length * h2).sum(),
        i3=(length * h3).sum(),
        i4=_total(length * (h2 * (dx + dy) + 2 * k1 * (dx - dy))),
        i5=_total(length * h3 * invariant),
    )


def _face(rays: State, h: Real, face: Real) -> Integrals:
    zero, i4 = xp.zeros(()), -_total(h * h * xp.tan(face) * _split(rays)[0][..., 0, :])
    return Integrals(zero, zero, zero, i4, xp.zeros(2))


def radiating_points(
    layout: Layout, attributes: dict[str, Real], rays: Float[Array, "elements 4 5"]
) -> Iterator[tuple[Int[np.ndarray, " members"], Arc | PoleFace]]:
    """The sources of radiation, with the elements that they belong to and these `rays` carried to them."""
    # Kinds that radiate alike go together, which compiles their code once.
    alike = defaultdict(list)
    for kind, members in layout.by_class.items():
        if (sources := kind.radiation_sources.__func__) is not Element.radiation_sources.__func__:
            alike[sources, kind.own].append(members)
    columns = {name: column[:, None] for name, column in attributes.items()}
    for parts in alike.values():
        members = np.sort(np.concatenate(parts))
        kind, declared = layout.classes[members[0]], frozenset().union(*(layout.declared[i] for i in members))
        group = Group(kind, columns, members, declared, int(layout.pieces[members].max()))
        own, tilt = State(*rays[members].swapaxes(0, 1)), group.column("tilt")
        own = linear.rotation(own, ray_momentum(), xp.cos(tilt), xp.sin(tilt))
        yield from ((members, source) for source in kind.radiation_sources(group, own))


def as_matrix(rays: State) -> Float[Array, "... 4 5"]:
    """The rays as columns."""
    return xp.stack(xp.broadcast_arrays(*rays[:4]), axis=-2)


def radiation_integrals(
    layout: Layout,
    attributes: dict[str, Real],
    basis: Float[Array, "elements 4 4"],
    dispersion: Float[Array, "elements 4"],
) -> Integrals:
    """From the optics at the entrance of each element."""
    sources = radiating_points(layout, attributes, xp.concatenate([basis, dispersion[..., None]], axis=-1))
    terms = [Integrals(*xp.zeros(3), *xp.zeros((2, 2)))]
    terms += [_body(*x) if isinstance(x, Arc) else _face(*x) for _, x in sources]
    return Integrals(*(xp.stack(term).sum(0) for term in zip(*terms, strict=True)))

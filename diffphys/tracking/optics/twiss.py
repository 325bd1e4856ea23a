"""`twiss`: the optics of a ring or of an open line."""

import functools
from typing import Any

from jaxtyping import Array, ArrayLike, Float

from ...core import InputError, nan_where
from ...core.arrays import NumPyBudget, jit, xp
from ..engine.lowering import lower
from ..lattice.ring import Ring
from ..maps.steps import Scheme
from ..tracker import Tracker
from .analysis import as_momenta, numpy_or_compiled, solve_each, tracker_for
from .chain import build_chain
from .chromatic import momentum_dependence
from .modes import basis_of, beta_and_alpha, coupling_matrix, phase_advance, phase_change
from .orbit import closed_orbit, periodic_basis
from .radiation import radiation_integrals
from .result import Optics
from .rows import Initial, Row, as_initial
from .symplectic import conjugate, product

BUDGET = NumPyBudget(seconds=10.0)


def twiss(
    ring: Ring,
    tracker: Tracker | None = None,
    *,
    delta: ArrayLike = 0.0,
    initial: Initial | Row | None = None,
    start: Any = None,
    end: Any = None,
) -> Optics:
    """The closed orbit and the linear optics about it, from the maps that `tracker` tracks with.

    Args:
        ring: One ring, or a stack of them, which adds a first axis to every array of the result.
        tracker: Gives the model, the slicing and `throw`. The default is `Tracker()`, the exact model. Its
            cavities and radiation play no part: `synchrotron_motion` has those.
        delta: The momentum offset, one number. Use `jax.vmap` for several.
        initial: The optics at the start of an open line, which need not be stable.
        start, end: The first and the last element, if not the ring's own. The range may run across the end
            of a ring. Without `initial`, its optics are those of a periodic cell.

    Raises:
        SolverError: If the ring is unstable or has no closed orbit, and the values are concrete.
    """
    if isinstance(tracker, Initial | Row):
        raise InputError("Name the optics at the start: twiss(line, initial=...).")
    if start is not None or end is not None:
        tracker_for(ring, tracker)
        ring = ring.section(0 if start is None else start, -1 if end is None else end)
    arrays = as_momenta(delta, 0), as_initial(initial)

    def solve(ring: Ring, tracker: Tracker) -> Optics:
        return numpy_or_compiled(BUDGET, compute_optics, ring, *arrays, scheme=tracker.scheme)

    return solve_each(solve, ring, tracker)


def _tune_shift(
    change: Float[Array, "steps 4 4"], basis: Float[Array, "steps+1 4 4"], periodic: bool
) -> Float[Array, "2"]:
    """To first order in a change of every step's matrix. An open line keeps the ellipses at its start."""
    generator = product(conjugate(basis[1:]), product(change, basis[:-1])).sum(0)
    if not periodic:
        return phase_change(basis[-1], product(basis[-1], generator))
    return (xp.diagonal(generator, 1)[::2] - xp.diagonal(generator, -1)[::2]) / (4 * xp.pi)


@functools.partial(jit, static_argnames="scheme")
def compute_optics(ring: Ring, delta: Float[Array, ""], initial: Initial | None, scheme: Scheme) -> Optics:
    """`twiss` for one ring, without checks."""
    lowered = lower(ring, scheme)
    chain, status = build_chain(lowered, scheme, ring.layout.has_gap, delta)
    orbit, correction, _ = closed = closed_orbit(chain, delta, initial and initial.orbit)
    transfer, dispersion, chromatic, lengthening = momentum_dependence(
        chain, orbit, delta, initial and initial.dispersion
    )
    first = initial and basis_of(initial.beta, initial.alpha, initial.coupling) + 0 * initial.dispersion
    basis, status = periodic_basis(closed, transfer, delta, status, first)
    attributes, points, entrances = lowered.attributes, chain.points, chain.entrances
    phase = phase_advance(basis, chain.roll(), points)
    beta, alpha = beta_and_alpha(basis[points])
    optics = Optics(
        tune=phase[-1],
        chromaticity=_tune_shift(chromatic, basis, initial is None),
        momentum_compaction=lengthening / ring.length,
        s=ring.positions,
        beta=beta,
        alpha=alpha,
        phase=phase,
        orbit=orbit[points],
        dispersion=dispersion[points],
        one_turn_matrix=transfer[-1],
        delta=delta,
        orbit_residual=correction,
        status=status,
        _lengths=attributes["l"],
        _integrals=radiation_integrals(ring.layout, attributes, basis[entrances], dispersion[entrances]),
        _beam=ring.beam,
        layout=ring.layout,
        coupling=coupling_matrix(basis[points]),
        periodic=initial is None,
    )
    return nan_where(status != 0, optics)

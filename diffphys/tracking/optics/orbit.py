"""The closed orbit, by Newton's method on the coordinates at all steps together (multiple shooting)."""

from typing import Any, NamedTuple

import equinox as eqx
from jaxtyping import Array, Float, Int

from ...core import Status
from ...core.arrays import filter_custom_jvp, while_loop, xp
from .chain import Chain, linearise
from .modes import normal_modes
from .symplectic import accumulate, periodic_response, product

MAX_ITERATIONS = 40
TOLERANCE = 1e-10  # m and rad, on the last correction; the error after it is about its square


class ClosedOrbit(NamedTuple):
    """The outcome of the iteration.

    Attributes:
        orbit: Before each step and after the last.
        correction: The size of the last Newton step.
        design_matrix: One turn about the axis, which tells an unstable ring from one with no closed orbit.
    """

    orbit: Float[Array, "steps+1 4"]
    correction: Float[Array, ""]
    design_matrix: Float[Array, "4 4"]


@filter_custom_jvp
def closed_orbit(
    chain: Chain, delta: Float[Array, ""], start: Float[Array, "4"] | None = None
) -> ClosedOrbit:
    """The periodic orbit or, in an open line, the one from `start`."""

    def unfinished(carry: tuple[Array, ClosedOrbit]) -> Array:
        iteration, state = carry
        return (iteration < MAX_ITERATIONS) & (state.correction > TOLERANCE)

    def newton(carry: tuple[Array, ClosedOrbit]) -> tuple[Array, ClosedOrbit]:
        iteration, (orbit, _, design_matrix) = carry
        about = linearise(chain, orbit[:-1], delta)
        transfer = accumulate(about.matrices)
        step = periodic_response(
            transfer, about.images - orbit[1:], None if start is None else start - orbit[0]
        )
        design_matrix = xp.where(iteration == 0, transfer[-1], design_matrix)
        return iteration + 1, ClosedOrbit(orbit + step, xp.abs(step).max(), design_matrix)

    guess = ClosedOrbit(chain.design_orbit(), xp.asarray(xp.inf), xp.eye(4))
    return while_loop(unfinished, newton, (xp.asarray(0), guess))[1]


@closed_orbit.def_jvp
def _closed_orbit_jvp(primals: Any, tangents: Any) -> tuple[ClosedOrbit, ClosedOrbit]:
    """Implicit: a change of the parameters is a kick at each step, and the orbit is its closed response."""
    out = closed_orbit(*primals)

    def images(chain: Chain, delta: Array, start: Array | None = None) -> tuple[Array, Array | None]:
        return chain(out.orbit[:-1], delta)[:, :4], start

    (_, start), moved = eqx.filter_jvp(images, primals, tangents)
    kicks, shift = (
        xp.zeros(shape) if x is None else x
        for x, shape in zip(moved, [(len(out.orbit) - 1, 4), 4], strict=True)
    )
    transfer = accumulate(linearise(primals[0], out.orbit[:-1], primals[1]).matrices)
    response = periodic_response(transfer, kicks, None if start is None else shift)
    return out, ClosedOrbit(response, xp.zeros(()), xp.zeros((4, 4)))


def periodic_basis(
    closed: ClosedOrbit,
    transfer: Float[Array, "steps+1 4 4"],
    delta: Float[Array, ""],
    status: Int[Array, ""],
    start: Float[Array, "4 4"] | None = None,
) -> tuple[Float[Array, "steps+1 4 4"], Int[Array, ""]]:
    """The normal modes before each step, and the chain's `status` with the failures of orbit and modes.

    With `start`, they are those of an open line that begins with this basis.
    """
    converged = closed.correction <= TOLERANCE
    if start is not None:
        is_valid = (delta > -1) & xp.isfinite(start).all()
        return product(transfer, start), orbit_status(is_valid, status, is_valid, converged)
    modes = normal_modes(xp.where(converged, transfer[-1], closed.design_matrix))
    return product(transfer, modes.basis), orbit_status(delta > -1, status, modes.stable, converged)


def orbit_status(is_valid: Array, status: Array, is_stable: Array, converged: Array) -> Int[Array, ""]:
    """The first failure of a search for a closed orbit. `status` is that of the maps."""
    codes = [Status.INVALID_INPUT.value, status, Status.UNSTABLE.value, Status.NOT_CONVERGED.value]
    return xp.select([~is_valid, status != 0, ~is_stable, ~converged], codes).astype(xp.int32)

"""The curvature of a bare likelihood over its whole width, where the Hessian at the best fit misleads."""

import numpy as np

from ...core.trees import Matrix, Vector
from ..optimizers.descent import FLATTEST, Local
from ..optimizers.linearization import convex, scaled_eigh
from ..optimizers.scaling import sizes
from ..problem.objective import Likelihood

_STEEP = 25.0  # a rise of −2 ln L within one width, which shows that the Hessian has missed a cusp or a wall
_FAR_TOO_NARROW, _ABOUT_RIGHT = 1 / 25, 1 / 3  # the curvature over one width, as a part of the one assumed
_MOST_ROUNDS, _KEPT = 12, 0.01  # a round keeps this part of the curvature, so widths grow tenfold at most


def overall_curvature(objective: Likelihood, local: Local) -> Matrix:
    """That of `local`, corrected by the likelihood about one width away."""
    spans = np.minimum(1e6 * sizes(local.x), objective.bounds.upper - objective.bounds.lower)
    return _without_kinks(objective, local.x, _with_walls(objective, local, spans), spans / 3)


def _with_walls(objective: Likelihood, local: Local, spans: Vector) -> Matrix:
    """The curvature, raised along a parameter that is confined by a cusp, a slope or a cut."""
    curvature, bounds, x = convex(local.curvature).copy(), objective.bounds, local.x
    widths = np.minimum(np.diag(curvature) ** -0.5, spans)

    def is_confined(step: Vector) -> bool:
        points = [objective(x + way) for way in (step, -step) if not bounds.blocks(x, way).any()]
        return all(point is None or point.value > local.cost + _STEEP for point in points)

    for i, step in enumerate(np.diag(widths)):
        if shrunk := next((k for k in range(60) if not is_confined(step / 3**k)), 0):
            curvature[i, i] += (3**shrunk / widths[i]) ** 2
    return curvature


def _without_kinks(objective: Likelihood, x: Vector, curvature: Matrix, widest: Vector) -> Matrix:
    """The curvature, measured again if it is far too large.

    A search tends to end on one of the small kinks that interpolation leaves in a likelihood, and differences
    across it give any curvature. For a Gaussian, the products of the slopes at both ends of each axis add up
    to twice the square of the true one.
    """
    for number in range(_MOST_ROUNDS):
        scale, values, vectors = scaled_eigh(curvature + np.diag(widest**-2.0))
        roots = np.sqrt(np.maximum(values, FLATTEST))
        axes, inverse = vectors / roots / scale[:, None], (vectors * roots * scale[:, None]).T
        ends = np.vstack([np.eye(x.size), -np.eye(x.size)])
        # Where the model is invalid, the width counts as right.
        slopes = np.array(
            [p.gradient @ axes / 2 if (p := objective(x + axes @ end)) else end for end in ends]
        )
        _, singular, directions = np.linalg.svd(slopes / np.sqrt(2), full_matrices=False)
        measured = directions.T * np.minimum(singular, 1 / _KEPT) @ directions
        ratios = np.linalg.eigvalsh(measured + (axes.T / widest**2) @ axes)
        if (
            _ABOUT_RIGHT < ratios[0] <= ratios[-1] < 1 / _ABOUT_RIGHT
            if number
            else ratios[0] > _FAR_TOO_NARROW
        ):
            break
        curvature = inverse.T @ measured @ inverse + _KEPT * curvature
    return curvature

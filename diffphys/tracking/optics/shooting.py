"""One particle's turn in six dimensions for NumPy, by multiple shooting.

NumPy is slow at one stage after the other, and quick at all stages of a routine together. So the coordinates
at every stage are guessed, and corrected by Newton's method until they join up.
"""

from typing import Any

import numpy as np
from jaxtyping import Float

from ...core.arrays import IMAGINARY_STEP
from ..engine.program import Program
from ..maps.state import Momentum, State
from .symplectic import accumulate

MAX_SWEEPS = 12
TOLERANCE = 1e-6  # on the last correction, which is the error of the matrix; the track's is about its square


class Shooting:
    """The track through a program and its matrix. Each call takes its guess from the one before."""

    def __init__(self, program: Program) -> None:
        codes, table = np.asarray(program.codes), np.asarray(program.table)
        members = (np.flatnonzero(codes == code) for code in range(len(program.routines)))
        self._groups = [
            (routine, stages, np.ascontiguousarray(table[stages].T))
            for routine, stages in zip(program.routines, members, strict=True)
        ]
        self._track = np.full((len(codes) + 1, 6), np.nan)
        self._transfer = np.full((len(codes) + 1, 6, 6), np.nan)

    def __call__(self, u: Float[Any, "6"]) -> tuple[Any, Any]:
        """The matrices from the start, and the coordinates, there and after each stage. NaN if it is lost."""
        guess = self._track + self._transfer @ (u - self._track[0])
        self._track = guess if np.isfinite(guess).all() else np.tile(u, (len(guess), 1))
        self._track[0] = u
        for _ in range(MAX_SWEEPS):
            if not self._sweep() > TOLERANCE:
                break
        else:
            self._track, self._transfer = np.nan * self._track, np.nan * self._transfer
        return self._transfer, self._track

    def _sweep(self) -> float:
        """Correct the track, and return by how much. A seventh column carries the gaps between stages."""
        affine = np.zeros((len(self._track) - 1, 7, 7))
        affine[:, 6, 6] = 1
        nudges = 1j * IMAGINARY_STEP * np.eye(6)[..., None]
        for routine, stages, parameters in self._groups:
            nudged: Any = self._track[stages].T[:, None] + nudges
            x, px, y, py, delta, path = nudged
            z = routine(State(x, px, y, py, path, delta), Momentum.of(delta), list(parameters))
            image = np.array([*z[:4], z.delta, z.path]).transpose(2, 0, 1)
            affine[stages, :6, :6] = image.imag / IMAGINARY_STEP
            affine[stages, :6, 6] = image[..., 0].real - self._track[stages + 1]
        total = np.asarray(accumulate(affine))
        self._track, self._transfer = self._track + total[:, :6, 6], total[:, :6, :6]
        return np.abs(total[:, :6, 6]).max()

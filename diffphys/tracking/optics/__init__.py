"""Linear optics, by differentiating the tracking maps about the closed orbit.

`twiss` arranges the steps of a turn as a `chain`, finds its closed `orbit`, and takes the normal `modes`, the
`chromatic` derivatives and the `radiation` integrals into a `result`. `symplectic` is their matrix algebra.
`rows` has the optics at one place, from which an open line starts.
`synchrotron` solves the motion in six dimensions on its own, through the engine's program, which NumPy
runs by multiple `shooting`.
`analysis` has the checks, the loop over a stack of rings, and the choice of NumPy or compiled code, which
`nonlinear` and `correction` use too.
"""

from .result import Optics
from .twiss import twiss

__all__ = ["Optics", "twiss"]

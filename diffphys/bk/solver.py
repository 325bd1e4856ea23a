"""The solver: numerical choices, and the way from a kernel and an initial condition to a dipole."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float

from ..core import InputError, SolverError, require_choice, require_count, require_dtype, require_single
from ..core.arguments import fixed_number, known, positive
from ..core.devices.memory import require_memory
from .dipole import Dipole
from .evolution import LARGEST_GRID_ERROR, STEPPERS, Fault, evolve
from .initial import is_kinked, sample
from .interpolation import truncation_error
from .kernels.base import USUAL_DENSITY, AbstractKernel, require_kernel
from .quadrature import Grid

MAX_POINTS = 1000
MAX_DENSITY = 32
MAX_STEPS = 100_000

_FINER_GRIDS = 4, 6, 8, 12, 16, 20, 24, MAX_DENSITY
_DEFAULT_DY = {"rk4": 0.2, "euler": 0.01}
_DEFAULT_RTOL = {"rk4": 1e-2, "euler": 0.5}
# With a running coupling, one grid covers r_min to r_max for freezing radii from 2 to 32 /GeV.
_FREEZING_OCTAVES = 1, 5
# Sharp freezing puts a kink in N. Sums over the grid miss it least at this zero of Bernoulli's B2.
_KINK_OFFSET = 0.5 + 0.5 / math.sqrt(3)
# The end of the grid distorts N for some octaves, which are therefore added below r_min.
_HIDDEN_OCTAVES = 2  # a running coupling is weak there
_HIDDEN_OCTAVES_FIXED = 6


class Solver(eqx.Module):
    r"""Evolves the dipole amplitude in rapidity by the Balitsky-Kovchegov equation,

    $$\partial_Y N(r) = \int d^2r_1\, K\, [N(r_1) + N(r_2) - N(r) - N(r_1) N(r_2)]$$

    with $r_2 = |r - r_1|$ and no dependence on the impact parameter.

    Args:
        r_min: The smallest dipole, in 1/GeV. N must stay below 1e-6 there.
        r_max: The largest dipole, in 1/GeV. N must start within 1e-3 of 1 there.
        stepper: "rk4" or "euler".
        dy: The largest step in rapidity. The default is 0.2 for RK4 and 0.01 for Euler, and less for a
            strong coupling that is not traced.
        points_per_octave: Grid points for each factor of 2 in r. The default is 4; 8 with smooth freezing,
            for momentum space; and 6 for the kernels of fits beyond leading order. If the initial condition
            needs more, the solver says how many.
        stencil: The even number of points that interpolate N.
        rtol: The evolution fails if `step_error` exceeds this: by default 0.01 for RK4 and 0.5 for Euler.
        dtype: float64 or float32. The weights are always computed in float64.
        backend: "auto" or "xla", which are the same: this solver has no GPU kernel.
        throw: Whether a failure, or a query outside the result's range, raises when the values are concrete.
    """

    r_min: float = eqx.field(static=True)
    r_max: float = eqx.field(static=True)
    stepper: str = eqx.field(static=True)
    dy: float | None = eqx.field(static=True)
    points_per_octave: int | None = eqx.field(static=True)
    stencil: int = eqx.field(static=True)
    rtol: float = eqx.field(static=True)
    dtype: np.dtype = eqx.field(static=True)
    backend: str = eqx.field(static=True)
    throw: bool = eqx.field(static=True)

    def __init__(
        self,
        r_min: float = 1e-6,
        r_max: float = 200.0,
        stepper: str = "rk4",
        *,
        dy: float | None = None,
        points_per_octave: int | None = None,
        stencil: int = 10,
        rtol: float | None = None,
        dtype: DTypeLike = "float64",
        backend: str = "auto",
        throw: bool = True,
    ) -> None:
        require_choice("stepper", stepper, STEPPERS)
        require_choice("backend", backend, ("auto", "xla"))
        require_dtype(dtype)
        self.stepper, self.dtype, self.backend, self.throw = stepper, np.dtype(dtype), backend, throw
        self.r_min, self.r_max = fixed_number("r_min", r_min), fixed_number("r_max", r_max)
        self.dy = None if dy is None else fixed_number("dy", dy)
        self.rtol = _DEFAULT_RTOL[stepper] if rtol is None else fixed_number("rtol", rtol)
        if points_per_octave is not None:
            points_per_octave = require_count("points_per_octave", points_per_octave, 2, MAX_DENSITY)
        self.points_per_octave = points_per_octave
        self.stencil = require_count("stencil", stencil, 6, 16)
        if self.stencil % 2:
            raise InputError(f"stencil must be even, not {stencil}.")
        if not self.r_max >= 100 * self.r_min:
            raise InputError(f"r_max must be at least 100 times r_min; they are {r_max} and {r_min}.")
        self._density(USUAL_DENSITY)

    def __call__(
        self, kernel: AbstractKernel, initial: Callable, y_max: float = 10.0, *, x0: ArrayLike | None = None
    ) -> Dipole:
        """Evolve `initial` from Y = 0 to `y_max`.

        Args:
            kernel: `FixedCoupling`, `RunningCoupling`, `KinematicalConstraint`, `TargetRapidity`, `NLO`,
                `CustomKernel`, or any other `AbstractKernel`.
            initial: `MV`, `Gaussian`, or any function from one r in 1/GeV to one N, such as a neural network.
            y_max: The last rapidity, a Python number.
            x0: The Bjorken x at which Y = ln(x0/x) is zero, at most 1. Only cross-sections and tables use it.
                The default is 0.01, and exp(-y0) with a kinematical constraint.
        """
        require_kernel(kernel)
        y_max = fixed_number("y_max", y_max, or_zero=True)
        with jax.ensure_compile_time_eval():
            scales = kernel.scales()
            grid, r = self._grid(scales.log_unit, self._density(scales.points_per_octave))
            steps = self._steps(_undifferentiated(scales.stiffness), y_max)
        x0 = positive("x0", scales.x0 if x0 is None else x0, up_to=1)
        require_single("x0", x0)
        # An evolution to Y = 0 takes short steps all the same, so that it has slopes to interpolate.
        dy = max(y_max, 1e-3) / steps
        start = sample(initial, r, self.r_min, self.r_max)
        job, history = f"BK with {steps} steps on {grid.size} points", 2 * (steps + 1) * grid.size
        remedy = "raise dy, or lower y_max or points_per_octave"
        require_memory(job, history * self.dtype.itemsize, remedy, kernel, start)
        operator = kernel.operator_up_to(dy * steps, grid, self.dtype)
        limits = self.r_min, self.r_max, self.rtol
        settings = {"stepper": self.stepper, "steps": steps, "finite_nc": kernel.finite_nc}
        dipole = Dipole(
            **evolve(operator, x0, r, start, dy, limits, **settings),
            r=jnp.asarray(r),
            y=jnp.asarray(dy * np.arange(steps + 1)),
            x0=x0,
            r_min=self.r_min,
            r_max=self.r_max,
            y_max=y_max,
            spacing=grid.spacing,
            stencil=self.stencil,
            kink=-grid.first if scales.has_kink else None,
            throw=self.throw,
            _kinked_start=is_kinked(initial, self.r_min, self.r_max),
            _kinked_kernel=jnp.asarray(operator.kinked),
            _is_bounded=operator.is_bounded,
            _target_rapidity=scales.target_rapidity,
        )
        if self.throw and known(dipole._fault) == Fault.STEEP:
            self._name_finer_grid(initial, scales.log_unit, grid.points_per_octave)
        return dipole.check() if self.throw else dipole

    def _density(self, default: int) -> int:
        octaves = math.log2(self.r_max) - math.log2(self.r_min)
        density = self.points_per_octave or min(default, max(USUAL_DENSITY, int(MAX_POINTS / octaves)))
        if (points := density * octaves) > MAX_POINTS:
            raise InputError(
                f"The grid would have {points:.0f} points, and the limit is {MAX_POINTS}: narrow r_min and "
                "r_max, or lower points_per_octave."
            )
        return density

    def _name_finer_grid(self, initial: Callable, log_unit: Float[Array, ""] | None, tried: int) -> None:
        """Raise `SolverError` with the coarsest grid that resolves the initial condition well, if any."""
        for density in (each for each in _FINER_GRIDS if each > tried):
            start = sample(initial, self._grid(log_unit, density)[1], self.r_min, self.r_max)
            if (values := known(lax.stop_gradient(start))) is None:
                return
            if np.abs(truncation_error(values, self.stencil)).max() < LARGEST_GRID_ERROR / 3:
                raise SolverError(
                    f"The initial condition is too steep for {tried} points an octave. Solve with "
                    f"points_per_octave={density}."
                )

    def _steps(self, stiffness: float, y_max: float) -> int:
        dy = self.dy or _DEFAULT_DY[self.stepper] / (math.ceil(stiffness) if 1 < stiffness < math.inf else 1)
        if y_max > MAX_STEPS * dy:
            raise InputError(
                f"y_max = {y_max:g} takes over {MAX_STEPS} steps of {dy:.3g}: lower it or raise dy."
            )
        return max(2, math.ceil(y_max / dy - 1e-9))

    def _grid(self, log_unit: Float[Array, ""] | None, density: int) -> tuple[Grid, Any]:
        """A grid from r_min to r_max and beyond, in units of any freezing radius, and its radii in 1/GeV."""
        least, greatest = 0, _HIDDEN_OCTAVES_FIXED
        if log_unit is not None:
            octave, (least, greatest) = _undifferentiated(log_unit) / math.log(2), _FREEZING_OCTAVES
            width = greatest - least
            shift = width * math.floor((octave - least) / width) if math.isfinite(octave) else 0
            least, greatest = least + shift, greatest + shift + _HIDDEN_OCTAVES
        first = math.floor(density * (math.log2(self.r_min) - greatest) - _KINK_OFFSET)
        last = math.ceil(density * (math.log2(self.r_max) - least) - _KINK_OFFSET)
        grid = Grid(first + _KINK_OFFSET, last - first + 1, density, self.stencil)
        return grid, np.exp(grid.log_r) * (1.0 if log_unit is None else jnp.exp(log_unit))


def _undifferentiated(value: ArrayLike) -> float:
    """The number, even under `grad` or `jacfwd`, or NaN under `jit` and `vmap`."""
    number = known(lax.stop_gradient(value))
    return math.nan if number is None else float(number)

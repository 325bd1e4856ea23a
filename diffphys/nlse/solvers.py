"""The two propagators: numerical choices, and the way from an equation and a state to a run."""

import functools
import math
import warnings
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float

from ..core import InputError, is_traced, nan_where, require_choice, require_dtype
from ..core.backends import BACKENDS, Backend, choose_backend, device_of
from ..core.checkpoints import checkpointing, require_untraced
from ..core.files import FilePath
from ..core.memory import require_memory
from ..core.meshes import MeshLike, as_mesh, mesh_field, placed
from .equation import Equation
from .evolution import Method, State, init, run_eager, run_traced, schedule
from .fourier import COMPOSITIONS
from .grid import Grid, concrete
from .health import Fault
from .loops import Block, Plan
from .pairs import Pair
from .resumption import problem
from .run import FAILURES, Run
from .scheme import SCHEMES
from .slabs import require_room
from .stability import default_dt
from .terms import Terms, as_field, field_shape, prepare

DISTURBED = 0.1  # a black soliton within about two widths of a wall


class AbstractPropagator(eqx.Module):
    dt: float | None = eqx.field(static=True)
    scheme: str = eqx.field(static=True)
    order: int = eqx.field(static=True)
    dtype: np.dtype = eqx.field(static=True)
    backend: str = eqx.field(static=True)
    throw: bool = eqx.field(static=True)
    mesh: Mesh | None = mesh_field()

    def _set(
        self, dt: Any, scheme: str, order: int, dtype: DTypeLike, backend: str, throw: bool, mesh: MeshLike
    ) -> None:
        if is_traced(dt):
            raise InputError("dt fixes the number of steps and cannot be traced: pass a Python number.")
        if dt is not None and not (concrete("dt", dt).shape == () and 0 < dt < np.inf):
            raise InputError(f"dt must be one positive number, or None for a stable one, not {dt!r}.")
        require_dtype(dtype)
        require_choice("backend", backend, BACKENDS)
        self.dt, self.scheme, self.order = None if dt is None else float(dt), scheme, order
        self.dtype, self.backend, self.throw, self.mesh = np.dtype(dtype), backend, throw, as_mesh(mesh)

    def __call__(
        self,
        equation: Equation,
        grid: Grid,
        psi0: ArrayLike,
        times: ArrayLike,
        *,
        observe: Callable[[Any, Array], Any] | None = None,
        progress: bool = False,
        checkpoint: FilePath | None = None,
    ) -> Run:
        """Evolve `psi0` from t = 0.

        Args:
            psi0: Real or complex, shaped like the grid. Components add a first axis.
            times: When to save, in order and not negative. They fix the steps, so they cannot be traced.
            observe: A function `(t, psi)` whose value, an array or a pytree, is saved in place of the state.
            progress: Show a progress bar, if the values are concrete.
            checkpoint: A file in which the run keeps its state. The same call goes on from there.
        """
        shape, times = field_shape(equation, grid), _as_times(times)
        self._require_memory(shape, 0 if observe else len(times), (equation, psi0))
        equation, psi0 = placed(self.mesh, (equation, psi0))
        terms, psi = prepare(equation, grid), as_field("psi0", psi0, equation, grid)
        if self.scheme == "fourier" and grid.wall:
            raise InputError(
                f"SplitStep needs boundary='periodic', not {grid.boundary!r}: use RK4 for walls."
            )
        require_room(grid, self.mesh, self.scheme == "fourier")
        if not (observe is None or callable(observe)):
            raise InputError(f"observe must be a function (t, psi), not {observe!r}.")
        dt = self.dt or default_dt(equation, grid, psi0, self.scheme, times[-1])
        intervals = schedule(times, dt)
        method = Method(grid, self.scheme, self.order, self._backend(terms, grid, psi), self.mesh)
        terms, state, limit = init(terms, psi, dt, times[-1], method, self.dtype)
        require_untraced(checkpoint, terms, state)
        if is_traced(terms, state):
            state, saved = run_traced(terms, state, intervals, method, observe)
        else:
            if self.throw and np.asarray(state.health.fault) == Fault.STEP:
                raise InputError(
                    f"dt = {dt:g} is above the stability limit of {float(limit):.6g} for this equation, grid "
                    "and psi0. Take a smaller one, or dt=None."
                )
            described = functools.partial(problem, terms, grid, psi, times, self, dt, method.backend.name)
            with checkpointing(checkpoint, described) as opened:
                state, saved = run_eager(terms, state, intervals, method, observe, progress, opened)
        saved, *results = _finish(state, saved)
        fields = (None, saved) if observe else (saved, None)
        settings = grid, dt, int(intervals.steps.sum()), method.backend.name
        run = Run(jnp.asarray(times), *fields, *results, *settings)  # pyright: ignore[reportCallIssue]
        if not is_traced(run) and np.asarray(run.disturbance) > DISTURBED:
            warnings.warn(
                f"The state is not uniform at the MSD boundary (disturbance {float(run.disturbance):.2g}), "
                "so it differs from one in open space: enlarge the box.",
                stacklevel=2,
            )
        return run.check() if self.throw else run

    def _require_memory(self, shape: tuple[int, ...], saved: int, inputs: Any) -> None:
        """A step holds two states. A concrete run keeps the first too, and joins the saved ones in a copy."""
        states = max(2, saved) if is_traced(inputs, jnp.zeros(())) else max(3, 2 * saved + 1)
        job = f"A state of shape {shape}" + (f" saved at {saved} times" if saved > 1 else "")
        remedy = "use fewer points" + (" or times, or save less with observe=" if saved > 1 else "")
        require_memory(
            job, states * 2 * self.dtype.itemsize * math.prod(shape), remedy, inputs, mesh=self.mesh
        )

    def _backend(self, terms: Terms, grid: Grid, psi: Array) -> Backend:
        unsuited = None
        if self.scheme == "fourier" or grid.ndim > 1 or terms.s.ndim or terms.moving:
            unsuited = "it serves RK4 for one component in one dimension, with a potential that does not move"
        elif self.mesh is not None:
            unsuited = "it keeps the whole line on one device"
        return choose_backend(self.backend, device_of(psi, self.mesh), lower_trial_kernel, unsuited)


class RK4(AbstractPropagator):
    """Finite differences with the classical Runge-Kutta rule, for every kind of boundary.

    Args:
        dt: The longest step. None takes `stable_dt`, or less if that would damp the state. It needs
            concrete values.
        scheme: "2shoc", the fourth-order two-step compact scheme, or the second-order "central".
        dtype: float64 or float32, for states in complex128 or complex64.
        backend: "kernel" (one dimension, on Hopper GPUs), "xla", or "auto" for the first that can run.
        throw: Whether a failure raises when the values are concrete.
        mesh: Devices over which to spread the first axis of the grid: a `jax.sharding.Mesh`, or a list.
    """

    def __init__(
        self,
        dt: float | None = None,
        scheme: str = "2shoc",
        *,
        dtype: DTypeLike = "float64",
        backend: str = "auto",
        throw: bool = True,
        mesh: MeshLike = None,
    ) -> None:
        require_choice("scheme", scheme, SCHEMES)
        self._set(dt, scheme, 4, dtype, backend, throw, mesh)


class SplitStep(AbstractPropagator):
    """Split-step Fourier, for periodic grids: spectral in space, and it keeps the norm.

    Args:
        dt, dtype, backend, throw, mesh: As for `RK4`. There is no kernel.
        order: In time: 2 (Strang), or 4 (Yoshida) for three times the work a step.
    """

    def __init__(
        self,
        dt: float | None = None,
        order: int = 2,
        *,
        dtype: DTypeLike = "float64",
        backend: str = "auto",
        throw: bool = True,
        mesh: MeshLike = None,
    ) -> None:
        if is_traced(order) or order not in tuple(COMPOSITIONS):
            raise InputError(f"order must be 2 or 4, not {order!r}.")
        self._set(dt, "fourier", int(order), dtype, backend, throw, mesh)


def _as_times(times: ArrayLike) -> Float[np.ndarray, " times"]:
    if is_traced(times):
        raise InputError("times fix the steps and cannot be traced: make them with NumPy, or outside jit.")
    array = np.atleast_1d(concrete("times", times))
    if array.ndim > 1 or not array.size:
        raise InputError(f"times must be a list of one or more numbers, not of shape {array.shape}.")
    if not np.isfinite(array).all() or (np.diff(array, prepend=0) < 0).any():
        raise InputError("times must be finite, not negative and in rising order: the run starts at t = 0.")
    return array


@jax.jit
def _finish(state: State, saved: Any) -> tuple[Any, ...]:
    """What was saved, and the fields of a `Run` from `final` to `_fault`."""
    health, failed = state.health, state.health.fault != Fault.NONE
    change = health.norm_change / jnp.maximum(health.initial.norm, np.finfo(float).tiny)
    status = jnp.array([FAILURES[fault][0].value for fault in Fault], jnp.int32)[health.fault]
    values = nan_where(failed, (saved, state.psi, change, health.background, health.dip))
    return *values, jnp.where(failed, health.time, jnp.nan), status, health.fault


def lower_trial_kernel() -> None:
    """Lower, without compiling or running it, the kernel for a short line."""
    from . import kernel

    def trial(x: Array, count: Array) -> Pair:
        block, grid = Block(x[0], x[0], count), Grid((0, 1), len(x), "periodic")
        return kernel.advance(
            Terms(x[0], x[0]), Pair(x, x), block, Plan("gpu", kernel.STEPS), grid, "central"
        )

    jax.jit(trial).trace(np.zeros(8), np.int32(0)).lower(lowering_platforms=("cuda",))

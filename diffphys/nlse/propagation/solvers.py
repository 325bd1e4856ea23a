"""The propagators: numerical choices, and the way from an equation and a state to a run."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float

from ...core import InputError, is_traced, require_between, require_choice, require_dtype
from ...core.devices.backends import Backend, device_of
from ...core.devices.kernels import BACKENDS, choose_backend, dot
from ...core.devices.memory import require_memory
from ...core.devices.meshes import MeshLike, as_mesh, mesh_field, placed
from ...core.io.checkpoints import checkpointing, require_untraced
from ...core.io.files import FilePath
from ..box import FILLED, warn_if_cut
from ..discrete import Terms, as_field, field_shape, prepare
from ..equation import Equation
from ..fibres.fibre import Fibre
from ..fibres.run import FibreRun
from ..grid import Grid, concrete, one_time
from ..pairs import Pair
from ..resolution import UNRESOLVED
from ..scheme import SCHEMES
from .adjoint import suits_kernel
from .job import Job
from .pulses import plan_outline, plan_steps
from .resumption import problem
from .run import Run
from .schedule import Pieces, TimeStep, schedule
from .stability import ADVISED_RTOL, checked_step, largest_difference, require_concrete
from .steps.loops import KERNEL_STEPS, Block, Plan
from .steps.method import BLOCK, Method
from .steps.slabs import require_room
from .steps.split_step import COMPOSITIONS

RTOL = {"float64": 1e-4, "float32": 1e-3}
FIBRE_RTOL = {"float64": 5e-3, "float32": 2e-2}


class AbstractPropagator(eqx.Module):
    dt: float | None = eqx.field(static=True)
    scheme: str = eqx.field(static=True)
    order: int = eqx.field(static=True)
    dtype: np.dtype = eqx.field(static=True)
    backend: str = eqx.field(static=True)
    throw: bool = eqx.field(static=True)
    mesh: Mesh | None = mesh_field()
    rtol: float | None = eqx.field(static=True, default=None)
    max_tail: float = eqx.field(static=True, default=UNRESOLVED)
    pieces: Pieces = eqx.field(static=True, default=())

    def _set(self, dt: Any, rtol: Any, max_tail: Any, dtype: DTypeLike, backend: str, mesh: MeshLike) -> None:
        require_dtype(dtype)
        require_choice("backend", backend, BACKENDS)
        if not (rtol is None or (isinstance(rtol, float) and rtol == math.inf)):
            rtol = require_between("rtol", rtol, 0, math.inf)
        advised_rtol, self.pieces = (dt.rtol, dt.pieces) if isinstance(dt, TimeStep) else (None, ())
        self.dt = None if dt is None else require_between("dt", one_time("dt", dt), 0, math.inf)
        self.rtol = rtol or advised_rtol
        self.max_tail = require_between("max_tail", max_tail, 0, math.inf)
        self.dtype, self.backend, self.mesh = np.dtype(dtype), backend, as_mesh(mesh)

    def __call__(
        self,
        equation: Equation | Fibre,
        grid: Grid,
        psi0: ArrayLike,
        times: ArrayLike,
        *,
        start: float = 0.0,
        jumps: Sequence[float] = (),
        observe: Callable[[Any, Array], Any] | None = None,
        progress: bool = False,
        checkpoint: FilePath | None = None,
    ) -> Run:
        """Evolve `psi0` from the time `start`.

        Args:
            equation: The physics. Its units are those of `times` and of the grid. For a `Fibre`, which
                `RK4IP` takes, all times here are distances in m, and the grid is one of time in ps.
            grid: With the boundary conditions.
            psi0: Real or complex, shaped like the grid. Components add a first axis.
            times: When to save, in order and from `start` on. They fix the steps, so they cannot be traced.
            start: The time of `psi0`, of any sign.
            jumps: Times at which a coefficient jumps. Steps land on them. `dt=None` finds most by itself.
            observe: A function `(t, psi)` whose value, an array or a pytree, is saved in place of the state.
            progress: Show a progress bar, if the values are concrete.
            checkpoint: A file in which the run keeps its state. The same call goes on from there.

        Returns:
            The states at `times`, with the evidence of their accuracy.
        """
        if not (observe is None or callable(observe)):
            raise InputError(f"observe must be a function (t, psi), not {observe!r}.")
        with _eagerly(self.dt is None and checkpoint is None):
            job = _plan_job(self, equation, grid, psi0, times, start, jumps, keeps_states=observe is None)
        require_untraced(checkpoint, job.terms, job.psi)
        if isinstance(equation, Equation):
            warn_if_cut("psi0", job.psi, equation, grid, FILLED)
        choices = job.dt, job.method.backend.name
        if job.pieces or job.jumps.size or self.dt is None:
            choices += job.pieces, job.jumps, job.rtol
        timing = (job.start, job.intervals.end) if job.start else job.intervals.end
        described = functools.partial(problem, job.terms, grid, job.psi, timing, self, *choices)
        with (
            _eagerly(self.dt is None and checkpoint is None and not job.is_adaptive),
            checkpointing(checkpoint, described) as opened,
        ):
            run = job.run(observe, progress, opened)
        if isinstance(equation, Fibre):
            run = FibreRun.of(run, equation, job.psi, self.max_tail)
        return run.check() if self.throw else run


class RK4(AbstractPropagator):
    """Finite differences with the classical Runge-Kutta rule, for every kind of boundary.

    Args:
        dt: The longest step. None finds the steps that meet `rtol`, and needs concrete values.
        scheme: "2shoc", the fourth-order two-step compact scheme, or the second-order "central".
        rtol: The relative error of ψ that the steps may cause, above which the run fails. With `dt=None` it
            is 1e-4, or 1e-3 in float32. A step from `accurate_dt` or `stable_dt` brings 1e-2, and any other
            none. `np.inf` accepts every error.
        max_tail: The share of the norm that may gather in waves too short for the grid.
        dtype: float64 or float32, for states in complex128 or complex64.
        backend: "kernel" (one dimension, on NVIDIA GPUs), "xla", or "auto" for the first that can run.
        throw: Whether a failure raises when the values are concrete.
        mesh: Devices over which to spread the first axis of the grid: a `jax.sharding.Mesh`, or a list.
    """

    def __init__(
        self,
        dt: float | None = None,
        scheme: str = "2shoc",
        *,
        rtol: float | None = None,
        max_tail: float = UNRESOLVED,
        dtype: DTypeLike = "float64",
        backend: str = "auto",
        throw: bool = True,
        mesh: MeshLike = None,
    ) -> None:
        require_choice("scheme", scheme, SCHEMES)
        self.scheme, self.order, self.throw = scheme, 4, throw
        self._set(dt, rtol, max_tail, dtype, backend, mesh)


class SplitStep(AbstractPropagator):
    """Split-step Fourier, for periodic grids: spectral in space, and it keeps the norm.

    Args:
        dt: The longest step. None finds the steps that meet `rtol`, and needs concrete values.
        order: In time: 2 (Strang), or 4 (Yoshida) for three times the work a step.
        rtol: The relative error of ψ above which the run fails, with the defaults of `RK4`. `np.inf` accepts
            every error, and the resonances of long steps.
        max_tail: The share of the norm that may gather above 0.8 of the highest wavenumber.
        dtype: float64 or float32, for states in complex128 or complex64.
        backend: "auto" or "xla". There is no kernel.
        throw: Whether a failure raises when the values are concrete.
        mesh: Devices over which to spread a grid of two or three axes: a `jax.sharding.Mesh`, or a list.
    """

    def __init__(
        self,
        dt: float | None = None,
        order: int = 2,
        *,
        rtol: float | None = None,
        max_tail: float = UNRESOLVED,
        dtype: DTypeLike = "float64",
        backend: str = "auto",
        throw: bool = True,
        mesh: MeshLike = None,
    ) -> None:
        if is_traced(order) or order not in tuple(COMPOSITIONS):
            raise InputError(f"order must be 2 or 4, not {order!r}.")
        self.scheme, self.order, self.throw = "fourier", int(order), throw
        self._set(dt, rtol, max_tail, dtype, backend, mesh)


class RK4IP(AbstractPropagator):
    """Runge-Kutta steps in the interaction picture, for periodic grids: for a `Fibre`, and for any term.

    Dispersion, loss and other spectral terms are solved exactly, and the rest to fourth order.

    Args:
        dt: None adapts the steps to the state, and measures their error by a second run with shorter ones.
            That works under every transformation. Else the longest step, or the steps of `accurate_dt`.
        rtol: The relative error of ψ that the steps may cause, with the defaults of `RK4`. For a `Fibre`
            with `dt=None` it is 5e-3, or 2e-2 in float32. The error of its grid is then measured too.
        local_rtol: In place of `dt` and `rtol`: the error of each step, such as 1e-6, in a single adaptive
            run. That takes a third of the time, and the errors of the result are only estimated.
        max_tail: The share of the norm that may gather above 0.8 of the highest wavenumber.
        dtype: float64 or float32, for states in complex128 or complex64.
        backend: "auto" or "xla". There is no kernel.
        throw: Whether a failure raises when the values are concrete.
        mesh: Devices over which to spread a grid of two or three axes: a `jax.sharding.Mesh`, or a list.
    """

    local_rtol: float | None = eqx.field(static=True, default=None)

    def __init__(
        self,
        dt: float | None = None,
        *,
        rtol: float | None = None,
        local_rtol: float | None = None,
        max_tail: float = UNRESOLVED,
        dtype: DTypeLike = "float64",
        backend: str = "auto",
        throw: bool = True,
        mesh: MeshLike = None,
    ) -> None:
        self.scheme, self.order, self.throw = "rk4ip", 4, throw
        if local_rtol is not None and not (dt is None and rtol is None):
            raise InputError("local_rtol chooses the steps of a single run: give it without dt and rtol.")
        self.local_rtol = None if local_rtol is None else require_between("local_rtol", local_rtol, 0, 1e-2)
        self._set(dt, rtol, max_tail, dtype, backend, mesh)


def accurate_dt(
    solver: AbstractPropagator,
    equation: Equation | Fibre,
    grid: Grid,
    psi0: ArrayLike,
    times: ArrayLike,
    *,
    start: float = 0.0,
    jumps: Sequence[float] = (),
) -> float:
    """The step that `dt=None` would find, for use as `dt` under `jit`, `vmap`, `grad` and in fits.

    The number carries the shorter steps that pulses or `RK4IP` need, and the times of jumps, also when it is
    multiplied or divided.
    A run with it fails if other parameters raise its error above 1 %, or ten times `rtol`.

    Args:
        solver: A propagator without `dt`. Its `rtol` is the tolerance.
        equation: With typical parameters, or those for which the state changes fastest.
        grid: That of the runs.
        psi0: Their initial state.
        times: Their save times.
        start: The time of `psi0`.
        jumps: Times at which a coefficient jumps, on which steps land.

    Returns:
        The longest step, in the units of `times`.
    """
    if not isinstance(solver, AbstractPropagator) or solver.dt is not None:
        raise InputError(f"solver must be a propagator such as nlse.SplitStep(), without dt, not {solver!r}.")
    if isinstance(solver, RK4IP) and solver.local_rtol:
        raise InputError("accurate_dt finds the steps that meet rtol: give the solver no local_rtol.")
    with _eagerly(True):
        return _plan_job(
            solver, equation, grid, psi0, times, start, jumps, keeps_states=False
        ).accurate_step()


def _eagerly(wanted: bool) -> contextlib.AbstractContextManager:
    """Under `jit`, the search for a step runs while the function is traced."""
    return jax.ensure_compile_time_eval() if wanted and is_traced(jnp.zeros(())) else contextlib.nullcontext()


def _plan_job(
    solver: AbstractPropagator,
    equation: Any,
    grid: Any,
    psi0: Any,
    times: Any,
    start: Any,
    jumps: Any,
    keeps_states: bool,
) -> Job:
    """Check the arguments of a call, and lay out its steps."""
    is_rk4ip, default_rtol, fibre = isinstance(solver, RK4IP), RTOL, None
    if is_rk4ip and isinstance(equation, Fibre):
        fibre, equation, default_rtol = equation, equation.equation(), FIBRE_RTOL
    shape, times, start = field_shape(equation, grid), _as_times("times", times), one_time("start", start)
    if not times.size or (np.diff(times, prepend=start) < 0).any():
        raise InputError(f"times must be one or more, in rising order, and none before start = {start:g}.")
    elapsed, jumps = times - start, _as_times("jumps", jumps) - start
    _require_memory(solver, shape, keeps_states * len(times), (equation, psi0))
    equation, psi0 = placed(solver.mesh, (equation, psi0))
    psi, scheme = as_field("psi0", psi0, shape), "fourier" if is_rk4ip else solver.scheme
    platform = device_of(psi, solver.mesh).platform
    terms = prepare(equation, grid, start, dtype=solver.dtype, mesh=solver.mesh, platform=platform)
    _require_suitable(solver, terms, grid)
    require_room(grid, solver.mesh, scheme == "fourier")
    dt, pieces, rtol = solver.dt, solver.pieces, solver.rtol or 0.0
    if local_rtol := solver.local_rtol if isinstance(solver, RK4IP) else None:
        dt, pieces = plan_outline(terms, psi, grid, jumps, elapsed[-1], min(100 * local_rtol, 1))
    elif dt is None:
        rtol = rtol or default_rtol[solver.dtype.name]
        if is_rk4ip:
            dt, pieces = plan_outline(terms, psi, grid, jumps, elapsed[-1], min(rtol, 1))
        else:
            require_concrete(terms, psi)
            dt, pieces = plan_steps(terms, psi, grid, scheme, jumps, elapsed[-1], min(rtol, 1))
    each_step = scheme == "fourier" and (
        solver.dt is None or is_rk4ip or _may_skip_checks(equation, grid, dt)
    )
    backend = _backend(solver, terms, grid, psi, equation.a)
    method = Method(grid, scheme, solver.order, backend, solver.mesh, each_step, is_rk4ip)
    if method.is_splitting and solver.dt:
        method = method._replace(watched_from=_watched_from(terms, equation.a, grid, dt, rtol))
    intervals = schedule(elapsed, jumps, checked_step(dt), pieces)._replace(end=times)
    return Job(solver, method, terms, psi, jumps, dt, pieces, intervals, rtol, start, fibre, local_rtol)


def _require_suitable(solver: AbstractPropagator, terms: Terms, grid: Grid) -> None:
    """Refuse a boundary or a term that the solver cannot take."""
    name, extra, is_rk4 = type(solver).__name__, terms.extra, solver.scheme in SCHEMES
    if grid.wall and not is_rk4:
        raise InputError(f"{name} needs boundary='periodic', not {grid.boundary!r}: use RK4 for walls.")
    if extra is None:
        return
    if is_rk4 and (extra.symbols or extra.is_noisy):
        raise InputError("RK4 cannot take a spectral term or noise: use SplitStep or RK4IP.")
    if extra.is_noisy and (solver.dt is None or (solver.rtol or math.inf) < math.inf):
        raise InputError("Other steps draw other noise, so no rtol can be met: give a plain number as dt.")
    if solver.scheme != "fourier":
        return
    if solver.order == 4 and extra.without_energy:
        raise InputError(
            f"SplitStep(order=4) cannot take {extra.without_energy[0]}: its backward substep would turn a "
            "loss into a gain. Use RK4IP, or order=2."
        )
    if terms.rotation is not None and extra.symbols:
        symbols = jax.eval_shape(lambda terms: terms.at(0.0, grid).symbols, terms)
        if any(x.ndim and (extra.is_matrix(x) or x.shape[grid.axes[1]] > 1) for x in symbols):
            raise InputError(
                "With rotation, SplitStep takes no spectral term that is a matrix or reads ky: use RK4IP."
            )


def _as_times(name: str, times: ArrayLike) -> Float[np.ndarray, " times"]:
    array = np.atleast_1d(concrete(name, times))
    if array.ndim > 1 or not np.isfinite(array).all():
        raise InputError(f"{name} must be finite numbers in one list, not {array}.")
    return array


def _require_memory(solver: AbstractPropagator, shape: tuple[int, ...], saved: int, inputs: Any) -> None:
    """A step holds two states. A concrete run keeps the first too, and joins the saved ones in a copy."""
    states = max(2, saved) if is_traced(inputs, jnp.zeros(())) else max(3, 2 * saved + 1)
    job = f"A state of shape {shape}" + (f" saved at {saved} times" if saved > 1 else "")
    remedy = "use fewer points" + (" or times, or save less with observe=" if saved > 1 else "")
    needed = states * 2 * solver.dtype.itemsize * math.prod(shape)
    require_memory(job, needed, remedy, inputs, mesh=solver.mesh)


def _may_skip_checks(equation: Equation, grid: Grid, dt: float) -> bool:
    """Whether in one block of split steps a cloud could cross the spectral tail, or a face of the box."""
    potential = equation.potential
    if equation.terms or any(map(callable, (potential, equation.a, equation.s))) or is_traced(potential):
        return True
    with jax.ensure_compile_time_eval():
        force = 0.0 if potential is None else float(largest_difference(potential, grid))
    a = 0.0 if is_traced(equation.a) else np.abs(np.asarray(equation.a)).max()
    return bool(BLOCK * dt * force > 1 or dt * a * np.pi > min(grid.spacing) ** 2)


def _watched_from(terms: Terms, a: Any, grid: Grid, dt: float, rtol: float) -> float | None:
    """The dt·|a| from which split steps are watched for brief events, or None if all are shorter.

    Below the stability limit such an event takes many steps, and its error stays far under `ADVISED_RTOL`.
    """
    if 0 < rtol < ADVISED_RTOL or terms.symbols or callable(a):
        return 0.0
    limit = min(grid.spacing) ** 2 / np.pi
    return limit if is_traced(a) or dt * np.abs(np.asarray(a)).max() >= limit else None


def _backend(solver: AbstractPropagator, terms: Terms, grid: Grid, psi: Array, a: Any) -> Backend:
    unsuited = None
    if solver.scheme not in SCHEMES or grid.ndim > 1 or not suits_kernel(terms):
        unsuited = "it serves RK4 for the cubic equation of one component in one dimension, if nothing moves"
    elif grid.wall and not (callable(a) or is_traced(a) or np.asarray(a).all()):
        unsuited = "its walls need an a other than zero"
    elif solver.mesh is not None:
        unsuited = "it keeps the whole line on one device"
    requested = "xla" if unsuited and solver.backend == "auto" else solver.backend  # no fall-back to warn of
    return choose_backend(requested, device_of(psi, solver.mesh), kernel_trial, unsuited)


def kernel_trial() -> tuple[Any, Any]:
    """Steps on a line of three blocks, and a derivative of them: by the two kernels, and by XLA."""
    from .steps import rk4_adjoint_gpu, rk4_gpu, rk4_xla

    potential, *noise = jnp.asarray(np.random.default_rng(0).uniform(0, 0.1, (3, 2000)))
    terms, psi = Terms(jnp.asarray(1.1), jnp.asarray(-1.3), potential), Pair(1 + noise[0], noise[1])
    block, plan = Block(jnp.zeros(()), jnp.asarray(0.01), jnp.int32(KERNEL_STEPS)), Plan("gpu", KERNEL_STEPS)
    rest = block, plan, Grid((0, 600), 2000, "periodic"), "central"
    end, tangent = jax.jvp(lambda terms, psi: rk4_xla.advance(terms, psi, *rest), (terms, psi), (terms, psi))
    pulled = rk4_adjoint_gpu.pull_back(terms, Terms._make(x is not None for x in terms), psi, end, *rest)
    return (rk4_gpu.advance(terms, psi, *rest), dot(pulled, (terms, psi))), (end, dot(end, tangent))

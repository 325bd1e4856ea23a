"""The evolved amplitude, and what can be read from it."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ..core import AbstractResult, InputError, SolverError, Status, bracketed_root, nan_where, placeholder
from ..core.arguments import as_float, common_shape, is_traced, require_choice
from ..core.arrays import xp
from ..core.plots import checked_axes
from ..core.quantities import quantity
from .evolution import LARGEST_SURVIVAL, LARGEST_TAIL, Fault, simpson_defects
from .interpolation import hermite, polynomial_weights, stencil, stencil_start, truncation_error
from .momentum import PLACED_KINK, TRANSFORMS, Errors, to_momentum_space

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SLACK = 1e-9  # a query may pass the end of a range by its rounding
TABLE_HINT = "For a table, give one of them [:, None]."
TRANSFORM_RTOL = 0.01
_SHORTEST_QUERY = 32
_QS_LEVEL = -math.expm1(-0.5)

# A function of a dipole and single numbers. Related quantities come together, and share a compilation.
Quantities = Callable[..., tuple[Array, ...]]

_ADVICE = {
    Fault.PARAMETERS: "x0 is not between 0 and 1, or the kernel is invalid: a parameter is negative, zero or "
    "not finite, or the effective coupling is not finite. Solve outside jit and vmap to see which.",
    Fault.INITIAL: "The initial condition must be finite and between 0 and 1 at every r: "
    "check its parameters. MV needs ec above 1/e.",
    Fault.TOP: "The front is too near the grid's upper end: the initial N must be within "
    f"{LARGEST_SURVIVAL:g} of 1 at r = {{top:.3g}}. Raise r_max from {{r_max:g}}.",
    Fault.INITIAL_TAIL: "The front starts too near the grid's lower end: the initial N must be below "
    f"{LARGEST_TAIL:g} at r_min = {{r_min:g}}. Lower r_min, or let the initial condition vanish as r².",
    Fault.STEEP: "The initial condition is too steep or rough for the grid. Smooth it, or raise "
    "points_per_octave to {finer} or more.",
    Fault.UNSTABLE: "The evolution is unstable: N left the range from 0 to 1. Lower dy from {dy:.3g}.",
    Fault.BOTTOM: f"The front came too near the grid's lower end: N passed {LARGEST_TAIL:g} at "
    "r_min = {r_min:g}. Lower r_min by some decades, or lower y_max.",
    Fault.STEP: "The steps are too long: the error of N is about {step_error:.2g}, which is above rtol. "
    "Lower dy from {dy:.3g}.",
}


class Dipole(AbstractResult):
    """The amplitude N(r, Y) for `r_min` ≤ r ≤ `r_max` and 0 ≤ Y ≤ `y_max`.

    The arguments of its methods broadcast. A batch of dipoles, as `vmap` returns, adds its axes in front.
    Outside the range the methods raise `InputError`, or give NaN under tracing or with `throw=False`.

    Attributes:
        r: The radii of the grid in 1/GeV. They reach past `r_min` and `r_max`.
        y: The rapidities of the steps.
        values: N, indexed [y, r].
        x0: The Bjorken x at Y = 0.
        step_error: An estimate of the relative error that the steps in Y leave in N at the front.
        grid_error: An estimate of the absolute error of interpolating N in r.
        spacing: That of the grid in ln r.
        stencil: The number of grid points that interpolate N.
        kink: Where sharp freezing sets in, in grid spacings from the first radius.
        throw: Whether a query that cannot be answered raises, or gives NaN.
    """

    r: Float[Array, " points"] = quantity(axes="r", unit="GeV^-1")
    y: Float[Array, " steps"] = quantity(axes="y", unit="1")
    values: Float[Array, "steps points"] = quantity(axes="y r", unit="1")
    x0: Float[Array, ""] = quantity(unit="1")
    step_error: Float[Array, ""] = quantity(unit="1")
    grid_error: Float[Array, ""] = quantity(unit="1")
    status: Int[Array, ""]
    r_min: float = eqx.field(static=True)
    r_max: float = eqx.field(static=True)
    y_max: float = eqx.field(static=True)
    _rates: Float[Array, "steps points"] = quantity(axes="y r", unit="1")
    _fault: Int[Array, ""]
    spacing: float = eqx.field(static=True)
    stencil: int = eqx.field(static=True)
    kink: float | None = eqx.field(static=True)
    throw: bool = eqx.field(static=True)
    # Whether the initial condition and the kernel put kinks in N. None where that is unknown, as in a table.
    _kinked_start: Bool[Array, ""] | None = None
    _kinked_kernel: Bool[Array, ""] | None = None
    _is_bounded: bool = eqx.field(static=True, default=True)  # whether its equation keeps N below 1
    _target_rapidity: bool = eqx.field(static=True, default=False)

    @property
    def backend(self) -> str:
        """What ran the evolution."""
        return "xla"

    def __call__(self, r: ArrayLike, y: ArrayLike) -> Float[Array, "..."]:
        """The amplitude N.

        Args:
            r: The dipole's size in 1/GeV.
            y: The rapidity.
        """
        return self._query(_amplitude_and_rate, 0, r=r, y=y)

    def rate(self, r: ArrayLike, y: ArrayLike) -> Float[Array, "..."]:
        """dN/dY, the right-hand side of the equation.

        Args:
            r: The dipole's size in 1/GeV.
            y: The rapidity.
        """
        return self._query(_amplitude_and_rate, 1, r=r, y=y)

    def radius(self, y: ArrayLike) -> Float[Array, "..."]:
        """The saturation radius Rs in 1/GeV at the rapidities `y`: the least r with N = 1/2."""
        return self._query(_scales, 0, y=y)

    def speed(self, y: ArrayLike) -> Float[Array, "..."]:
        """The scaling speed λ = -2 d ln Rs / dY at the rapidities `y`."""
        return self._query(_scales, 2, y=y)

    def qs_sq(self, y: ArrayLike) -> Float[Array, "..."]:
        """The saturation scale Qs² in GeV² at the rapidities `y`, where N(r² = 2/Qs²) = 1 - exp(-1/2)."""
        return self._query(_scales, 1, y=y)

    def momentum_space(self, k: ArrayLike, y: ArrayLike, of: str = "amplitude") -> Float[Array, "..."]:
        r"""The dipole in momentum space, right to 1 % at each point.

        Where the estimate of its error is larger it raises `SolverError`, or gives NaN under tracing or with
        `throw=False`. The tail of the S-matrix needs `freezing="smooth"`.

        Args:
            k: The transverse momentum in GeV, from 1/r_max to 0.01/r_min.
            y: The rapidity.
            of: "amplitude" gives $\int d^2r\, e^{ik\cdot r} N/(2\pi r^2)$, the unknown of the equation in
                momentum space. "s_matrix" gives $\int d^2r\, e^{ik\cdot r} (1 - N)$ in 1/GeV², which enters
                particle production. "adjoint" gives the same for a dipole of gluons, which at large $N_c$
                has $2N - N^2$ in place of $N$.
        """
        require_choice("of", of, TRANSFORMS)
        return self._query(_TRANSFORMS[of], 0, k=k, y=y)

    def covers(self, name: str, value: Any) -> Bool[Array, "..."]:
        """Whether values lie in the dipole's range.

        Args:
            name: "r", "k" or "y".
            value: An array of sizes in 1/GeV, momenta in GeV or rapidities.
        """
        (low, high), slack = self._range(name), SLACK if name == "y" else 0.0
        return (value >= low * (1 - SLACK) - slack) & (value <= high * (1 + SLACK) + slack)

    def plot(self, ax: "Axes | None" = None, *, y: ArrayLike | None = None) -> "Axes":
        """Draw N against r.

        Args:
            ax: The axes, by default those of a new figure.
            y: The rapidities, by default six.
        """
        from matplotlib import colormaps

        ax = checked_axes(self, ax, (7, 4.5))
        rapidities = np.unique(np.linspace(0, self.y_max, 6)) if y is None else np.ravel(y)
        grid, values = np.asarray(self.r), np.asarray(self.values)
        front = grid[((values > 1e-3) & (values < 0.999)).any(axis=0)]
        low, high = (front[0], 2 * front[-1]) if front.size else (grid[0], grid[-1])
        r = np.geomspace(max(low, self.r_min), min(high, self.r_max), 400)
        colours = colormaps["viridis"](np.linspace(0, 0.85, rapidities.size))
        for rapidity, colour in zip(rapidities, colours, strict=True):
            ax.semilogx(r, np.asarray(self(r, rapidity)), color=colour, label=f"Y = {rapidity:.3g}")
        ax.set(xlabel="r [1/GeV]", ylabel="N(r, Y)", xlim=(r[0], r[-1]))
        ax.legend()
        return ax

    @property
    def advice(self) -> dict[Status, str]:  # pyright: ignore[reportIncompatibleVariableOverride]
        first = np.argmax(np.ravel(self._fault) != 0)
        text = _ADVICE.get(Fault(np.ravel(self._fault)[first]), "ok").format(
            r_min=self.r_min,
            r_max=self.r_max,
            top=min(self.r_max, np.ravel(self.r[..., -1])[first]),  # a traced C² can move it below r_max
            dy=np.ravel(self.y)[1],
            finer=min(32, round(2 * math.log(2) / self.spacing)),
            step_error=np.ravel(self.step_error)[first],
        )
        if np.ravel(self._fault)[first] == Fault.UNSTABLE and not self._is_bounded:
            text += " If that does not help, the equation itself takes N there: raise c_sq, or lower gamma."
        return {Status(np.ravel(self.status)[first]): text}

    def __repr__(self) -> str:
        if text := placeholder(self):
            return text
        ends = np.unique([0.0, self.y_max])
        rows = zip(ends, *(np.asarray(_evaluate(_scales, i, self, ends)) for i in range(3)), strict=True)
        lines = [
            f"Dipole for r = {self.r_min:.4g} to {self.r_max:.4g} /GeV on {self.r.size} points, "
            f"in {self.y.size - 1} steps ({self.values.dtype})",
            *(f"  Y = {y:<6.4g} Rs = {r:<11.5g} Qs² = {q:<11.5g} speed = {v:.4f}" for y, r, q, v in rows),
        ]
        if np.isfinite(np.asarray(self.step_error)):
            steps, grid = self.step_error, self.grid_error
            lines.append(f"  errors in N: about {steps:.0e} from the steps, {grid:.0e} from the grid")
        return "\n".join(lines)

    def _range(self, name: str) -> tuple[float, float]:
        r_min, r_max = self.r_min, self.r_max
        return {"r": (r_min, r_max), "k": (1 / r_max, 0.01 / r_min), "y": (0.0, self.y_max)}[name]

    def _query(self, function: Quantities, part: int, **arguments: ArrayLike) -> Float[Array, "..."]:
        arrays = {name: as_float(name, value) for name, value in arguments.items()}
        common_shape(arrays, TABLE_HINT)
        if self.throw and not is_traced(self, arrays):
            for name, array in arrays.items():
                values = np.asarray(array)
                if (outside := values[~self.covers(name, values)]).size:
                    low, high = self._range(name)
                    remedy = "Evolve to a larger y_max." if name == "y" else "Widen r_min and r_max."
                    raise InputError(
                        f"{name} = {outside[0]:g} is outside the dipole's range, {low:g} to {high:g}."
                        + (f" {remedy}" if 0 < outside[0] < np.inf else "")
                    )
        result = _evaluate(function, part, self, *arrays.values())
        if self.throw and not is_traced(result) and np.isnan(np.asarray(result)[np.asarray(self.ok)]).any():
            if "k" in arrays:
                _require_accurate_transform(function, self, arrays["k"], arrays["y"])
            grid = np.asarray(self.r)
            raise InputError(
                f"The dipole's grid, r = {grid.min():g} to {grid.max():g}, does not cover this query or the "
                "front that it needs. Widen r_min and r_max."
            )
        return result


def require_dipole(dipole: Any) -> None:
    if not isinstance(dipole, Dipole):
        hint = " Use its methods, or its .dipoles." if hasattr(dipole, "dipoles") else ""
        raise InputError(
            f"dipole must come from bk.Solver or bk.read_dipole, not be {type(dipole).__name__}.{hint}"
        )


def over_batch(function: Callable[[Any], Any], dipole: Any) -> Any:
    """`function` of each member, if the dipole, or a sample of it that has its `status`, is a batch."""
    for _ in range(dipole.status.ndim):
        function = jax.vmap(function)
    return function(dipole)


def _evaluate(function: Quantities, part: int, dipole: Dipole, *arrays: Any) -> Array:
    """One of the quantities of `function` at every point of the arrays."""
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    size, batch = math.prod(shape), dipole.status.shape
    if is_traced(dipole, arrays):
        flat = [jnp.broadcast_to(array, shape).ravel() for array in arrays]
        return _at_points(function, dipole, *flat)[part].reshape(batch + shape)
    # A few lengths serve all shapes, so that a new one seldom compiles.
    length = max(_SHORTEST_QUERY, 1 << (size - 1).bit_length())
    flat = [np.resize(np.broadcast_to(array, shape), length) for array in arrays]
    result = _at_points(function, dipole, *flat)[part]
    if is_traced(result):  # constants under `jit`
        return result[..., :size].reshape(batch + shape)
    return jax.device_put(np.asarray(result)[..., :size].reshape(batch + shape))


@functools.partial(jax.jit, static_argnames="function")
def _at_points(function: Quantities, dipole: Dipole, *arrays: Float[Array, " count"]) -> tuple[Array, ...]:
    results = over_batch(lambda member: jax.vmap(functools.partial(function, member))(*arrays), dipole)
    return tuple(result.astype(dipole.values.dtype) for result in results)


def _radial_stencil(dipole: Dipole, r: Float[Array, "*shape"], kink: float | None) -> tuple[Array, Array]:
    """The grid points and weights that give N at `r`. It falls as r² below the grid, and is flat above."""
    position, size = xp.log(r / dipole.r[0]) / dipole.spacing, dipole.r.size
    below, above = position < -SLACK, position > size - 1
    position, points = xp.where(below, 0, xp.where(above, size - 1, position)), dipole.stencil
    index, weights = stencil(position, stencil_start(position, points, size), points, size, kink)
    return index, weights * xp.where(below, (r / dipole.r[0]) ** 2, 1)[..., None]


def on_radii(dipole: Dipole, r: Float[Array | np.ndarray, " radii"]) -> Float[Array, "2 steps radii"]:
    """N and dN/dY of every step at any radii, for an integral over them."""
    # Rounding off the kink of sharp freezing hardly changes an integral, and keeps it smooth in C².
    index, weights = _radial_stencil(dipole, xp.asarray(r), kink=None)
    return xp.sum(xp.stack([dipole.values, dipole._rates])[..., index] * weights, axis=-1)


def _profile(dipole: Dipole, y: Array, index: Array | None = None, derivative: bool = False) -> Array:
    """N or dN/dY at one rapidity, on the grid points `index` or on all."""
    rows, of_values, of_rates = hermite(dipole.y, y, derivative)
    where = rows if index is None else (rows[:, None], index)
    terms = of_values[:, None] * dipole.values[where] + of_rates[:, None] * dipole._rates[where]
    return nan_where(~dipole.covers("y", y), jnp.sum(terms, axis=0))


def _nan_where_bad(bad: Array, value: Array, argument: Array) -> Array:
    """NaN where `bad`, also in the derivative by an argument that the value may not depend on there."""
    return nan_where(bad | jnp.isnan(value), value + 0 * argument)


def _amplitude_and_rate(dipole: Dipole, r: Array, y: Array) -> tuple[Array, Array]:
    index, weights = _radial_stencil(dipole, r, dipole.kink)
    n, rate = (jnp.sum(weights * _profile(dipole, y, index, derivative)) for derivative in (False, True))
    # Interpolation overshoots 1 a little. Only the value is lowered: its derivatives are as good as any.
    if dipole._is_bounded:
        n -= jax.lax.stop_gradient(jnp.maximum(n - 1, 0))
    outside = ~dipole.covers("r", r) | (r < dipole.r[0] * (1 - SLACK))
    return _nan_where_bad(outside, n, r), _nan_where_bad(outside, rate, r)


def _scales(dipole: Dipole, y: Array) -> tuple[Array, Array, Array]:
    """Rs, Qs² and the speed."""
    profile, rates, points = _profile(dipole, y), _profile(dipole, y, derivative=True), dipole.stencil

    def crossing(level: Array) -> tuple[Array, Array]:
        """The least r at which N reaches `level`, and -2 d ln r / dY."""
        cell = jnp.argmax(profile >= level) - 1.0
        start = stencil_start(cell, points, profile.size)

        def at(values: Array, position: Array) -> Array:
            index, weights = stencil(position, start, points, profile.size, dipole.kink)
            return jnp.sum(weights * values[index])

        excess = functools.partial(at, profile - level)
        # The bracket is a little wide, for a crossing that lies on a grid point.
        root = bracketed_root(excess, cell - 1e-6, cell + 1 + 1e-6)
        _, slope = jax.jvp(excess, (root,), (jnp.ones_like(root),))
        speed = 2 * dipole.spacing * at(rates, root) / slope
        return nan_where(cell < 0, (dipole.r[0] * jnp.exp(root * dipole.spacing), speed))

    radii, speeds = jax.vmap(crossing)(jnp.array([0.5, _QS_LEVEL]))
    return radii[0], 2 / radii[1] ** 2, speeds[0]


def transform(of: str, dipole: Dipole, k: Array, y: Array, adjoint: ArrayLike) -> tuple[Array, Errors, Array]:
    """The transform at one point, its absolute errors, and whether the point is outside the range.

    Args:
        of: "amplitude" or "s_matrix".
        adjoint: Whether 2N - N² stands for N.
    """
    n, eps = _profile(dipole, y), float(jnp.finfo(dipole.values.dtype).eps)
    kinked = jnp.asarray(1.0)
    if dipole._kinked_start is not None and dipole._kinked_kernel is not None:
        of_kernel = (dipole._kinked_kernel & (y > 0)) * (1.0 if dipole.kink is None else PLACED_KINK)
        kinked = jnp.maximum(dipole._kinked_start, of_kernel)
    n_errors = _profile_errors(*jax.lax.stop_gradient((dipole, n, y)))
    if adjoint is not False:
        n, n_errors = jnp.where(adjoint, n * (2 - n), n), jnp.where(adjoint, 2 * (1 - n), 1) * n_errors
    value, errors = to_momentum_space(n, n_errors, kinked, dipole.spacing, k * dipole.r[0], of, eps)
    unsaturated = dipole.values[0, -1] < 1 - LARGEST_SURVIVAL
    outside = ~dipole.covers("k", k) | (k * dipole.r[0] > 0.02) | unsaturated
    unit = 1.0 if of == "amplitude" else k**2
    return value / unit, Errors(*(error / jax.lax.stop_gradient(unit) for error in errors)), outside


def _transformed(of: str, dipole: Dipole, k: Array, y: Array) -> tuple[Array, ...]:
    """The transform, and each of its relative `Errors`."""
    value, errors, outside = transform("s_matrix" if of == "adjoint" else of, dipole, k, y, of == "adjoint")
    errors = [jnp.where(outside, 0, error / jnp.abs(jax.lax.stop_gradient(value))) for error in errors]
    bad = outside | ~(sum(errors) <= TRANSFORM_RTOL)
    return _nan_where_bad(bad, value, k + y), *errors


_TRANSFORMS = {of: functools.partial(_transformed, of) for of in TRANSFORMS}


def _profile_errors(dipole: Dipole, n: Array, y: Array) -> Float[Array, "3 points"]:
    """The errors of the profile `n` at `y`: from the solver's stencil, its steps, and interpolation in Y."""
    values, count, is_table = dipole.values, dipole.y.size, jnp.isnan(dipole.step_error)
    # A spline through four rows or fewer is their polynomial, so a table is compared with a lower degree.
    nodes = min(6, count - 1 if dipole._kinked_start is None else count)
    start = jnp.clip(jnp.sum(dipole.y <= y) - (nodes + 1) // 2, 0, count - nodes)
    rows = start + np.arange(nodes)
    interpolation = n - polynomial_weights(dipole.y[rows], y) @ values[rows]
    # Relative errors of N add up as it grows: the stencil's with each e-fold, the others with each step.
    growth = jnp.log(jnp.maximum(jnp.max((n + 1e-12) / (jnp.abs(values[0]) + 1e-12)), 1))
    from_stencil = growth * jnp.pad(truncation_error(n, dipole.stencil), dipole.stencil // 2)
    defects = simpson_defects(values, dipole._rates, dipole.y[1]) / (jnp.abs(values[2:]) + 1e-30)
    from_steps = n * (jnp.clip(y / dipole.y[1] - np.arange(count - 2), 0, 1) @ defects)
    from_solver = (jnp.where(is_table, 0, error) for error in (from_stencil, from_steps))
    return jnp.stack([*from_solver, interpolation])


def _require_accurate_transform(function: Quantities, dipole: Dipole, k: Array, y: Array) -> None:
    """Raise for a point whose error is too large, with the remedy for its main cause."""
    errors = np.stack([_evaluate(function, 1 + i, dipole, k, y) for i in range(len(Errors._fields))], -1)
    bad = errors.sum(axis=-1) > TRANSFORM_RTOL
    if not bad.any():
        return
    rippled = bad & (Errors(*np.moveaxis(errors, -1, 0)).kinks > TRANSFORM_RTOL / 10)
    first = tuple(np.argwhere(rippled if rippled.any() else bad)[0])
    member, error = first[: dipole.status.ndim], Errors(*errors[first])
    density = math.log(2) / dipole.spacing
    if np.isnan(np.asarray(dipole.step_error)[member]):
        remedy = "The table is too coarse, short, kinked or noisy for that: solve the equation with "
        remedy += "freezing='smooth'."
    elif rippled.any():
        remedy = "A kink in N puts ripples on it, which no grid resolves. "
        if dipole._kinked_start is not None and dipole._kinked_start[member]:
            remedy += "Make the initial condition smooth, and "
        else:
            remedy += "Use a smooth kernel, such as freezing='smooth', and "
        remedy += f"solve with points_per_octave={max(8, round(density))}."
    elif max(error) == error.steps:
        remedy = f"Solve with RK4 and dy={float(dipole.y[member][1]) / 4:.3g}."
    elif max(error) == error.ends:
        remedy = "Widen r_min and r_max."
    else:
        remedy = f"Solve with points_per_octave={min(32, max(8, round(2 * density)))}"
        remedy += " in float64." if dipole.values.dtype == np.float32 else "."
    at_k, at_y = (np.broadcast_to(array, bad.shape)[first] for array in (k, y))
    raise SolverError(
        f"The transform cannot be trusted to 1 % at k = {at_k:g}, Y = {at_y:g} ({bad.sum()} of {bad.size} "
        f"points fail). {remedy} Or ask for other k: it has no relative precision where it all but vanishes."
    )

"""What the optimisers lower: a scalar loss, a likelihood, or one that has residuals."""

import abc
import copy
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ...core import InputError
from ...core.devices.memory import require_memory
from ...core.trees import Matrix, Vector
from .likelihoods import Cost, Targets
from .model import Model, require_room
from .observations import whiten
from .parameters import Bounds

FEW = 64  # up to this many parameters, one derivative for each is cheap enough to take at every step
_LARGEST_SVD = 3e10  # operations: a few seconds
_JACOBIAN_COPIES = 5

Traced = Callable[[Float[Array, " n"], Any], Float[Array, " m"]]


class Residuals(NamedTuple):
    """The parts of a sum of squares. All but `prediction` are in units of the data's errors."""

    prediction: Vector
    values: Vector
    size: Vector  # of the two numbers that each residual is the difference of
    jacobian: Matrix | None


class Point(NamedTuple):
    """A valid point, with the objective and its gradient there."""

    x: Vector
    value: float
    gradient: Vector
    noise: float  # a change in value that may be only the model's own numerical error
    residuals: Residuals | None = None


def change(old: Point, new: Point) -> float:
    """The change in value, taken from the gradients where noise or a large constant hides it."""
    difference, step = new.value - old.value, new.x - old.x
    before, after = float(old.gradient @ step), float(new.gradient @ step)
    resolved = 16 * np.finfo(float).eps * abs(old.value) < abs(difference) <= abs(before) + abs(after)
    return difference if resolved or abs(difference) > old.noise else (before + after) / 2


class AbstractObjective(abc.ABC):
    """A function to lower within bounds.

    Attributes:
        precision: The relative error that a model may have from rounding and its own iterations.
        arguments: The arrays that `traced` takes.
    """

    label: str

    def __init__(self, model: Model, bounds: Bounds) -> None:
        self.model = model
        self.bounds = bounds
        self.arguments: Any = model.arrays
        self.precision = max(1e-11, 16 * model.eps)

    @abc.abstractmethod
    def traced(self, x: Float[Array, " n"], arguments: Any, model: Traced | None = None) -> Float[Array, ""]:
        """The value alone, for use in compiled code. `model` takes the place of `Model.traced`."""

    @abc.abstractmethod
    def _evaluate(self, x: Vector) -> tuple[Point, Vector, Matrix]:
        """The point, valid or not, and the model's output and derivatives that it was made from."""

    def __call__(self, x: Vector) -> Point | None:
        """The point of the box nearest to `x`, or None if the model or a derivative is not finite there."""
        if not np.isfinite(x).all():
            return None
        x = self.bounds.clip(x)
        point = self._valid(x)
        if point is None and self.bounds.touched(x).any():
            return self._valid(self.bounds.just_inside(x))
        return point

    def start(self, x: Vector) -> Point:
        """The first point of a search. Raises if it is invalid."""
        return self(x) or self.model.refuse_start(*self._evaluate(x)[1:])

    def movable(self, point: Point) -> Bool[np.ndarray, " n"]:
        """Which parameters are not pressed against a bound."""
        return ~self.bounds.blocks(point.x, -point.gradient)

    def with_jacobian(self, point: Point) -> Point:
        """The point with the Jacobian of its residuals, if it has residuals and that is affordable."""
        return point

    def reported(self, point: Point) -> float:
        """The value that the user sees."""
        return point.value

    def _valid(self, x: Vector) -> Point | None:
        point, _, derivatives = self._evaluate(x)
        finite = np.isfinite(point.value) and np.isfinite(point.gradient).all()
        return point if finite and np.isfinite(derivatives).all() else None


class Loss(AbstractObjective):
    """A scalar function."""

    label = "loss"

    def traced(self, x: Float[Array, " n"], arguments: Any, model: Traced | None = None) -> Float[Array, ""]:
        return (model or self.model.traced)(x, arguments)[0]

    def _evaluate(self, x: Vector) -> tuple[Point, Vector, Matrix]:
        value, jacobian = self.model.value_and_jacobian(x)
        return Point(x, float(value[0]), jacobian[0], self.precision * abs(value[0])), value, jacobian


class Likelihood(AbstractObjective):
    """−2 ln of a likelihood, with its priors."""

    label = "-2 ln L"

    def __init__(self, model: Model, bounds: Bounds, cost: Cost, targets: Targets) -> None:
        super().__init__(model, bounds)
        self.cost = cost
        self._gradient = model.differentiate(self._value_then_output, rows=1)
        self._set_targets(targets)

    def start(self, x: Vector) -> Point:
        if point := self(x):
            return point
        _, output, derivatives = self._evaluate(x)
        self.model.refuse_start(output, derivatives, self.cost.fault(output, self.targets))

    def traced(self, x: Float[Array, " n"], arguments: Any, model: Traced | None = None) -> Float[Array, ""]:
        return self._value_then_output(x, arguments, model)[0]

    def output(self, point: Point) -> Vector:
        """That of the model."""
        return self._evaluate(point.x)[1] if point.residuals is None else point.residuals.prediction

    @functools.cached_property
    def exact_hessian(self) -> Callable[[Vector, Any], Any] | None:
        """The compiled Hessian, which takes `arguments`. None for a model without second derivatives.

        None also for a solver. Its second derivatives compile for minutes, and its rules for derivatives
        may hold to first order only.
        """
        x = self.model.parameters.initial
        if self.model.is_solver or x.size > FEW:
            return None
        try:
            program = self.model.transformed(
                _hessian, x, self.arguments, cost=self.cost, mode=self.model.mode
            )
            require_room(program, "")
        except (TypeError, ValueError, NotImplementedError):
            return None
        return program

    def with_wall(self, share: float) -> Self:
        """The same with this share of the wall against negative counts. Errors ignore it, like bounds."""
        other = copy.copy(self)
        other._set_targets(self.targets._replace(wall=share * self.targets.wall))
        return other

    def _set_targets(self, targets: Targets) -> None:
        self.targets, self.arguments = targets, (self.model.arrays, jax.device_put(targets))

    def _value_then_output(self, x: Array, arguments: Any, model: Traced | None = None) -> Array:
        output = (model or self.model.traced)(x, arguments[0])
        return jnp.append(self.cost(output, arguments[1]), output)

    def _evaluate(self, x: Vector) -> tuple[Point, Vector, Matrix]:
        output, gradient = self._gradient(x, self.arguments)
        value = float(output[0])
        return Point(x, value, gradient[0], self.precision * max(abs(value), 1.0)), output[1:], gradient


def _hessian(function: Callable[..., list[Array]], x: Array, arguments: Any, cost: Cost, mode: str) -> Array:
    differentiate = jax.jacfwd if mode == "forward" else jax.grad
    return jax.jacfwd(differentiate(lambda x: cost(function(x, arguments[0])[0], arguments[1])))(x)


class ChiSquare(Likelihood):
    """A likelihood that is a sum of squares, or is treated as one about each point: see `Cost.linearized`.

    With `jacobians`, every point carries its Jacobian.
    """

    label = "chi2"

    def __init__(self, model: Model, bounds: Bounds, cost: Cost, targets: Targets, jacobians: bool) -> None:
        super().__init__(model, bounds, cost, targets)
        self._jacobians, self._given = jacobians, targets
        rows, columns = model.size, model.parameters.initial.size
        self._affords_jacobian = jacobians or rows * columns * max(min(rows, columns), 500) <= _LARGEST_SVD
        # The decomposition holds several copies of the Jacobian, and two of its null space.
        needed = 8 * columns * (_JACOBIAN_COPIES * rows + 2 * max(columns - rows, 0))
        remedy = 'free fewer parameters, or fit with method="lbfgs"' if columns > FEW else "fit fewer data"
        try:
            require_memory(f"A fit with a Jacobian of {rows} x {columns} numbers", needed, remedy)
        except InputError:
            if jacobians:
                raise
            self._affords_jacobian = False

    def reweighted(self, weights: Vector) -> Self:
        """The same problem with each residual multiplied by a weight. It shares the compiled code."""
        other = copy.copy(self)
        other._set_targets(self.targets._replace(whitener=whiten(weights, self.targets.whitener)))
        return other

    def with_jacobian(self, point: Point) -> Point:
        if self._jacobians or not self._affords_jacobian:
            return point
        full, _, jacobian = self._from_jacobian(point.x)
        return full if np.isfinite(jacobian).all() else point

    def reported(self, point: Point) -> float:
        assert point.residuals is not None
        return float(self.cost(point.residuals.prediction, self._given, np))

    def _set_targets(self, targets: Targets) -> None:
        super()._set_targets(targets)
        self._magnitudes = np.abs(targets.whitener)

    def _evaluate(self, x: Vector) -> tuple[Point, Vector, Matrix]:
        if self._jacobians:
            return self._from_jacobian(x)
        output, gradient = self._gradient(x, self.arguments)
        return self._point(x, output[1:], None)._replace(gradient=gradient[0]), output[1:], gradient

    def _from_jacobian(self, x: Vector) -> tuple[Point, Vector, Matrix]:
        prediction, jacobian = self.model.value_and_jacobian(x)
        return self._point(x, prediction, jacobian), prediction, jacobian

    def _point(self, x: Vector, prediction: Vector, jacobian: Matrix | None) -> Point:
        residuals, whitener = self.cost.linearized(prediction, self.targets)
        if self.cost.is_chi_square:
            value, noise = float(residuals @ residuals), 0.0
            size = whiten(self._magnitudes, np.maximum(np.abs(prediction), np.abs(self.targets.values)))
        else:
            value = float(self.cost(prediction, self.targets, np))
            size, noise = whitener * np.abs(prediction), self.precision * abs(value)
        error = self.precision * size
        noise += float(error @ (2 * np.abs(residuals) + error))
        whitened = None if jacobian is None else whiten(whitener, jacobian)
        gradient = np.zeros(0) if whitened is None else 2 * residuals @ whitened
        return Point(x, value, gradient, noise, Residuals(prediction, residuals, size, whitened))

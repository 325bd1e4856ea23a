"""Fits with errors: of a prediction to data, of any likelihood, and of data that are yet to be taken."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..core import InputError, require_choice, require_count
from ..core.io.checkpoints import Checkpoint, checkpointing, require_untraced
from ..core.io.files import FilePath
from ..core.trees import Vector
from .fit_result import FitResult
from .optimizers.broyden import match
from .optimizers.descent import likelihood_about
from .optimizers.hessian import from_hessian
from .optimizers.linearization import Uncertainty, estimate, is_solved
from .optimizers.multistart import distance, survey
from .optimizers.probes import StopReason
from .optimizers.scaling import magnitudes, sizes
from .optimizers.search import Options, SearchResult, checked_options, search, search_problem
from .origins import with_origin
from .problem.concrete import ConcreteModel
from .problem.description import Problem
from .problem.likelihoods import LIKELIHOODS, WALL_STAGES
from .problem.model import Model, require_function
from .problem.objective import FEW, ChiSquare, Likelihood, Point
from .problem.outputs import Outputs
from .problem.parameters import Parameters
from .results import search_fields, warn_unless_converged
from .uncertainty.goodness import poisson_p_value

METHODS = ("lm", "lbfgs", "adam")
_SMALL_MATCH = 12  # the most parameters for finite differences
_UNBALANCED = 1e3  # the ratio of the sizes of two targets from which they are given weights
_INVISIBLE = 1e-10  # of a parameter's size
_BARRIER = 1e3  # times the noise of the cost: the least rise between two minima
_SCREENED_PER_START = 32
_TIE = 1e-6  # in χ²: minima within it are equally low, as mirror images are

Constraint = tuple[Callable[[Any], Any], Any, Any]


def fit(
    predict: Callable[[Any], Any],
    start: Any,
    data: Any,
    sigma: Any = None,
    covariance: Any = None,
    free: str | Iterable[str] | None = None,
    bounds: Mapping[str, Any] | None = None,
    method: Any = "lm",
    *,
    likelihood: str = "gaussian",
    threshold: float = 1.0,
    priors: Mapping[str, Any] | None = None,
    constraints: Sequence[Constraint] | None = None,
    log_prior: Callable[[Any], Any] | None = None,
    missing: str = "raise",
    starts: int = 1,
    max_steps: int | None = None,
    mode: str = "auto",
    progress: bool | None = None,
    checkpoint: FilePath | None = None,
) -> FitResult:
    r"""Minimise $\chi^2 = r^T C^{-1} r$, where $r$ is `predict(params) - data`, or another $-2 \ln L$.

    A fit that does not converge warns, and returns its best point with `converged` False.

    Args:
        predict: A JAX function from an object like `start` to an array or pytree shaped like `data`.
            Where it or a derivative is not finite, the step is shortened.
        start: A dict of numbers and arrays, an Equinox module, or an object with named parameters.
        data: An array or a pytree, real or complex, or an object of pandas or xarray.
        sigma: Standard deviations: a number, or shaped like `data`. With neither this nor
            `covariance`, the parameter errors come from the scatter of the residuals.
        covariance: The matrix $C$, in the order in which `data` is written.
        free: The names to vary, such as `"potential.depth"`; a prefix frees all below it. All by default.
        bounds: `{name: (lower, upper)}`, with None for an open end.
        method: "lm" (Levenberg-Marquardt), "lbfgs", "adam" or an optax optimiser.
        likelihood: "gaussian"; "poisson" for counts, which take no `sigma`; or one of the robust losses
            "huber", "soft_l1" and "cauchy".
        threshold: The residual, in units of `sigma`, beyond which a robust loss gives way.
        priors: `{name: (mean, sigma)}`, Gaussian. For an array, `sigma` may be a covariance.
        constraints: A list of `(function, value, sigma)`, each a measurement of `function(params)`.
        log_prior: A JAX function from an object like `start` to the logarithm of any other prior density.
            With it, "lm" gives way to "lbfgs".
        missing: "omit" leaves out the data that are NaN or masked, or whose `sigma` is. "raise" refuses them.
        starts: With more than 1, up to so many searches start across the range of the parameters. The
            result is the lowest, and lists the distinct `minima`.
        max_steps: By default 1000 for "lm" and 5000 for the others.
        mode: The mode of differentiation: "forward", "reverse", or "auto" for the cheaper that works.
            "auto" first tries finite differences for a solver with as many targets as parameters, up to 12,
            and no `sigma`.
        progress: Whether to show a progress bar. By default only terminals and notebooks get one.
        checkpoint: A file in which the search keeps its state. The same call goes on from there.

    Returns:
        The best parameters with their errors, χ² and p-value. Units are those of `start` and `data`.
    """
    options = checked_options(method, METHODS, max_steps, progress)
    require_untraced(checkpoint, start, data)
    stated = {"priors": priors, "constraints": constraints, "log_prior": log_prior, "missing": missing}
    require_choice("likelihood", likelihood, LIKELIHOODS)
    problem = Problem(
        predict,
        start,
        data,
        sigma,
        covariance,
        free,
        bounds,
        method,
        mode,
        likelihood=likelihood,
        threshold=threshold,
        **stated,
    )
    result = solve(problem, options, starts, checkpoint)
    warn_unless_converged("fit", result)
    return result


def fit_likelihood(
    log_likelihood: Callable[..., Any],
    start: Any,
    free: str | Iterable[str] | None = None,
    bounds: Mapping[str, Any] | None = None,
    method: Any = "lbfgs",
    *,
    data: Any = None,
    priors: Mapping[str, Any] | None = None,
    constraints: Sequence[Constraint] | None = None,
    log_prior: Callable[[Any], Any] | None = None,
    starts: int = 1,
    max_steps: int | None = None,
    mode: str = "auto",
    progress: bool | None = None,
    checkpoint: FilePath | None = None,
) -> FitResult:
    """Maximise any likelihood, such as an unbinned one. The errors come from its Hessian.

    Args:
        log_likelihood: A JAX function from an object like `start` to ln L, one real number. Where that is
            −inf or NaN the step is shortened, but it must be finite at the start.
        start, free, bounds: As for `fit`.
        method: "lbfgs", "adam" or an optax optimiser.
        data: An array, a pytree or a table. The function is then called as `log_likelihood(params, data)`,
            and `refit` can replace them.
        priors, constraints, log_prior, starts, max_steps, mode, progress, checkpoint: As for `fit`.

    Returns:
        The best parameters with their errors. `chi2` is −2 ln L.
    """
    options = checked_options(method, METHODS[1:], max_steps, progress)
    require_untraced(checkpoint, start, data)
    stated = {"priors": priors, "constraints": constraints, "log_prior": log_prior}
    problem = Problem(
        log_likelihood, start, data, None, None, free, bounds, method, mode, likelihood=None, **stated
    )
    result = solve(problem, options, starts, checkpoint)
    warn_unless_converged("fit_likelihood", result)
    return result


def forecast(
    predict: Callable[[Any], Any],
    params: Any,
    sigma: Any = None,
    covariance: Any = None,
    free: str | Iterable[str] | None = None,
    bounds: Mapping[str, Any] | None = None,
    *,
    likelihood: str = "gaussian",
    priors: Mapping[str, Any] | None = None,
    constraints: Sequence[Constraint] | None = None,
    mode: str = "auto",
) -> FitResult:
    """The errors that a planned measurement would give, if `params` were true.

    It is the fit to data that equal the prediction (Cowan et al. 2011), so its covariance is the inverse of
    Fisher's matrix. Its intervals, contours and toys are those to expect.

    Args:
        predict: As for `fit`.
        params: The true parameters, like `start` of `fit`.
        sigma, covariance: The errors that the data will have. Counts need neither.
        likelihood: "gaussian" or "poisson".
        free, bounds, priors, constraints, mode: As for `fit`.
    """
    require_function("predict, the first argument,", predict)
    require_choice("likelihood", likelihood, LIKELIHOODS[:2])
    if likelihood == "gaussian" and sigma is None and covariance is None:
        raise InputError('A forecast needs the errors to come: sigma, covariance or likelihood="poisson".')
    parameters, outputs = Parameters(params, free), Outputs("predict")
    model = Model("predict", predict, parameters, mode, outputs.flatten)
    expected, jacobian = model.value_and_jacobian(parameters.initial)
    if not np.isfinite(expected).all():
        model.refuse_start(expected, jacobian)
    if likelihood == "poisson":  # so far out in a tail the ratios of counts are lost in underflow
        expected = np.where(np.abs(expected) < 1e-100, 0.0, expected)
    stated = {"likelihood": likelihood, "priors": priors, "constraints": constraints}
    problem = Problem(
        predict, params, outputs.shaped(expected), sigma, covariance, free, bounds, "lm", mode, **stated
    )
    result = dataclasses.replace(solve(problem, Options("lm", None, None)), _is_forecast=True)
    warn_unless_converged("forecast", result)
    return with_origin(result, problem)


def solve(
    problem: Problem, options: Options, starts: int = 1, checkpoint: FilePath | None = None
) -> FitResult:
    """The fit of a problem from its start, and from as many others as are asked for."""
    starts = require_count("starts", starts, 1, 10**5)
    if checkpoint is None and starts == 1 and (matched := _matched(problem, options)) is not None:
        return matched

    def described() -> dict[str, Any]:
        cost, (values, whitener, _) = problem.cost, problem.targets
        measured = {"data": values, "errors of the data": (whitener, not cost.has_errors)}
        measured |= {} if cost.is_chi_square else {"likelihood": (cost.likelihood, cost.threshold)}
        return search_problem(objective, problem.method, problem.mode) | measured

    objective = problem.objective
    with checkpointing(checkpoint, described) as opened:
        result = fit_from(problem, problem.parameters.initial, options, opened)
    return result if starts == 1 or is_interrupted(result) else _lowest(problem, result, options, starts)


def is_interrupted(result: FitResult) -> bool:
    """Whether Ctrl-C ended its search."""
    return StopReason.INTERRUPTED.value in result.message


def _lowest(problem: Problem, first: FitResult, options: Options, starts: int) -> FitResult:
    """The best of the fits from many starts, with the distinct minima. Of equal ones, that of `first`."""
    objective, fits = problem.objective, [first]
    with np.errstate(all="ignore"):
        if likelihood_about(objective, first.values) is None:
            raise InputError("starts needs the errors of the fit, which is too large to have any.")
        points = _SCREENED_PER_START * starts
        minima, _, span, _ = survey(
            objective, None, problem.constraints.reach, first.values, points, starts - 1
        )
        for local, _ in minima[1:]:
            fits.append(fit_from(problem, local.x, options._replace(progress=False), Checkpoint()))
            if is_interrupted(fits[-1]):
                raise KeyboardInterrupt
        tie = _TIE * (1 if problem.cost.has_errors else first.chi2) + objective.precision * abs(first.chi2)
        lowest = min(each.chi2 for each in fits)
        best = min((each for each in fits if each.chi2 <= lowest + tie), key=lambda each: not each.converged)
        distinct = [best]
        for each in sorted((each for each in fits if each.converged), key=lambda each: each.chi2):
            local = likelihood_about(objective, each.values)
            is_flat = bool(each.degenerate)  # all of a flat valley is one minimum
            if local and not any(
                distance(local, known.values, span) < 1 or (is_flat and each.chi2 - known.chi2 <= tie)
                for known in distinct
            ):
                distinct.append(each)
    values, costs = np.array([each.values for each in distinct]), np.array([each.chi2 for each in distinct])
    return with_origin(dataclasses.replace(best, _minima=values, _minima_chi2=costs), problem)


def _matched(problem: Problem, options: Options) -> FitResult | None:
    """The result by finite differences, if they serve. They never give errors, so those must be undefined."""
    parameters, observations, x = problem.parameters, problem.observations, problem.parameters.initial
    if observations is None or problem.cost.has_errors:
        return None
    is_square = observations.values.size == x.size <= _SMALL_MATCH
    if not (is_square and problem.method == "lm" and problem.mode == "auto"):
        return None
    predict = ConcreteModel(problem.function, parameters, problem.box, observations)
    model, first = None, predict.start_without_jax()
    if first is None:
        model = problem.objective.model
        # A formula compiles sooner as a whole than operation by operation.
        if not model.is_large or model.eps > np.finfo(float).eps or (first := predict(x)) is None:
            return None
    with np.errstate(all="ignore"):
        if (found := match(predict, x, first, observations.values, options)) is None:
            return None
    is_met = found.reason is StopReason.CONVERGED
    if model and is_met:
        model.check_indices(found.x)
    uncertainty = Uncertainty(np.full((x.size, 1), np.nan), np.full(x.size, is_met), np.zeros((0, x.size)))
    return _result(problem, found.x, found.history, found.reason, uncertainty, found.prediction)


def fit_from(problem: Problem, x: Vector, options: Options, checkpoint: Checkpoint) -> FitResult:
    """Search from `x`, test the end for chaos, and estimate the errors."""
    objective, cost, options = problem.objective, problem.cost, options._replace(method=problem.method)
    dof, eps = problem.targets.values.size - x.size, objective.model.eps
    with np.errstate(all="ignore"):  # trial points overflow, and are then rejected
        if cost.is_chi_square:
            searched, outcome, weights = _balanced_if_possible(objective, x, options, checkpoint)
        else:
            searched, outcome, weights = objective, _in_stages(objective, x, options, checkpoint), None
        point, uncertainty, is_rough = outcome.point, Uncertainty.unknown(x.size), False
        try:
            if outcome.reason is not StopReason.INTERRUPTED:
                point = searched.with_jacobian(point)
            is_in_errors = cost.has_errors and weights is None
            variance = max(point.value / max(dof, 1), point.noise, float(is_in_errors))
            outcome = outcome._replace(point=point).verified(
                searched, variance * (not cost.logarithms), is_in_errors
            )
            if cost.is_chi_square and outcome.reason is not StopReason.CHAOTIC:
                uncertainty = estimate(point, eps, cost.has_errors, weights)
            elif outcome.reason not in (StopReason.CHAOTIC, StopReason.INTERRUPTED):
                found = from_hessian(objective, point)
                uncertainty, is_rough = found or uncertainty, found is None
        except KeyboardInterrupt:
            outcome = outcome._replace(reason=StopReason.INTERRUPTED)
        output, p_value = objective.output(point), None if cost.is_chi_square else np.nan
        if cost.likelihood == "poisson" and point.residuals and point.residuals.jacobian is not None:
            p_value = poisson_p_value(
                point.value, output[: cost.rows], objective.model.value_and_jacobian(point.x)[1]
            )
    return _result(problem, point.x, outcome.history, outcome.reason, uncertainty, output, p_value, is_rough)


def _result(
    problem: Problem,
    x: Vector,
    history: Vector,
    reason: StopReason,
    uncertainty: Uncertainty,
    output: Vector,
    p_value: float | None = None,
    is_rough: bool = False,
) -> FitResult:
    fields: dict[str, Any] = {"dof": 0, "_data": np.zeros(0), "_sigma": None, "_prediction": np.zeros(0)}
    if (observations := problem.observations) is not None:
        fields = {
            "dof": problem.targets.values.size - x.size,
            "_data": observations.with_gaps(observations.values),
            "_sigma": None if observations.sigma is None else observations.with_gaps(observations.sigma),
            "_prediction": observations.with_gaps(output[: problem.cost.rows]),
            "_positions": observations.positions,
        }
    result = FitResult(
        **search_fields(problem.parameters, problem.box, x, history, reason),
        **fields,
        errors=problem.parameters.zeros_with(uncertainty.errors),
        chi2=float(history[-1]),
        likelihood=problem.cost.likelihood,
        _uncertainty=uncertainty,
        _keywords=problem.keywords,
        _p_value=p_value,
        _is_rough=is_rough,
    )
    return with_origin(result, problem)


def _in_stages(objective: Likelihood, x: Vector, options: Options, checkpoint: Checkpoint) -> SearchResult:
    """A search, which goes on against a harder wall for as long as it ends with negative counts."""
    start, history, outcome = x, [], None
    for share in WALL_STAGES:
        softer = objective.with_wall(share)
        outcome = search(softer, softer.start(x), options, checkpoint)
        history, x, checkpoint = [*history[:-1], *outcome.history], outcome.point.x, Checkpoint()
        has_ended = outcome.reason in (StopReason.INTERRUPTED, StopReason.OUT_OF_STEPS)
        if has_ended or not objective.cost.is_negative(objective.output(outcome.point)):
            break
    assert outcome is not None
    point = outcome.point
    if outcome.reason is not StopReason.INTERRUPTED:
        # A count that tends to zero can leave its parameter short of the bound by an invisible amount.
        bound = np.where(point.gradient > 0, objective.bounds.lower, objective.bounds.upper)
        gap = np.abs(bound - x)
        is_there = (gap < _INVISIBLE * magnitudes(objective, x)) & (
            gap * np.abs(point.gradient) < point.noise
        )
        point = objective(np.where(is_there, bound, x)) or objective(x) or point
    if outcome.reason is StopReason.CONVERGED and x.size <= FEW:
        point = _on_the_side_of(start, objective, point)
    return SearchResult(point, outcome.reason, np.array([*history[:-1], point.value]))


def _on_the_side_of(start: Vector, objective: Likelihood, point: Point) -> Point:
    """The mirror image of a minimum, if the search has leapt to a width of the other sign or the like."""
    crossed = start * point.x < 0
    groups = [crossed] * (int(crossed.sum()) > 1) + list(np.diag(crossed)[crossed])
    for group in (group for group in groups if np.all((start * point.x < 0)[group])):
        image = objective(np.where(group, -point.x, point.x))
        if image and abs(image.value - point.value) <= point.noise:
            between = objective(np.where(group, point.x / 2, point.x))  # or it is only near zero
            if between is None or between.value > point.value + _BARRIER * point.noise:
                point = image
    return point


def _balanced_if_possible(
    objective: Likelihood, x: Vector, options: Options, checkpoint: Checkpoint
) -> tuple[Likelihood, SearchResult, Vector | None]:
    """What was searched, how that ended, and the weights that balanced the residuals, if any did."""
    first = objective.start(x)
    if (weights := _balancing_weights(first)) is None:
        return objective, search(objective, first, options, checkpoint), None
    assert isinstance(objective, ChiSquare)
    balanced = objective.reweighted(weights)
    trial = search(balanced, balanced.start(x), options, checkpoint)
    tolerance = 100 * objective.precision
    is_met = trial.point.value < tolerance**2 or is_solved(trial.point, tolerance)
    if is_met or trial.reason is StopReason.INTERRUPTED:
        return balanced, trial, weights
    outcome = search(objective, first, options, checkpoint)
    if outcome.reason is StopReason.INTERRUPTED and trial.history[-1] < outcome.history[-1]:
        return balanced, trial._replace(reason=StopReason.INTERRUPTED), weights
    return objective, outcome, None


def _balancing_weights(point: Point) -> Vector | None:
    """Weights that even out targets of very different size, such as a tune and an emittance.

    If all targets can be met, weights do not change the solution, only the ease of finding it. So they
    are tried when there are no more targets than parameters, and dropped if a residual remains.
    """
    if point.residuals is None or point.residuals.jacobian is None:
        return None
    residuals, jacobian = point.residuals.values, point.residuals.jacobian
    if residuals.size > point.x.size:
        return None
    size = np.maximum(np.linalg.norm(jacobian * sizes(point.x), axis=1), np.abs(residuals))
    return 1 / size if size.max() > _UNBALANCED * size.min() > 0 else None

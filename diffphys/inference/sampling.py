"""Posteriors by Hamiltonian Monte Carlo, started and scaled from a fit."""

import importlib.util
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import Array, Float

from ..core import InputError, SolverError, as_key, require_between, require_choice, require_count
from ..core.arguments import fixed_number
from ..core.devices.memory import require_memory
from ..core.devices.meshes import MeshLike, as_mesh, spans_processes
from ..core.io.checkpoints import Checkpoint
from ..core.tracing.reuse import shared_jit
from .fit_result import POOR_FIT, FitResult
from .fitting import METHODS, Constraint, fit_from, is_interrupted, solve
from .mcmc.density import Density, Prior, Unbounded, posterior_density
from .mcmc.modes import Modes, find_modes
from .mcmc.widths import overall_curvature
from .optimizers.descent import likelihood_about
from .optimizers.probes import StopReason
from .optimizers.search import Options, checked_options
from .posterior import Posterior
from .problem.description import Problem
from .problem.likelihoods import LIKELIHOODS
from .problem.objective import Likelihood
from .results import warn_unless_converged

if TYPE_CHECKING:  # BlackJAX is optional
    from .mcmc.nuts import Chains, Settings

TRACED_UP_TO = 12  # parameters. The cost of tracing all profiles grows as their square
TRANSFORMS_TRIED = 3
MOST_NUMBERS = 2**28  # in all the samples
_COPIES = 4  # of the samples, and of the curvature, that exist together
_SCREENED_PER_DRAW, _SCREENED = 4, (256, 2048)  # points in the search for modes
_EFFORT_IF_POOR = 3  # times as many, in a second search, if the best mode does not describe the data


def sample(
    predict: Callable[[Any], Any] | FitResult,
    start: Any = None,
    data: Any = None,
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
    chains: int = 4,
    draws: int = 1000,
    warmup: int = 500,
    key: Any = 0,
    acceptance: float = 0.8,
    max_depth: int = 10,
    follow_valleys: bool = True,
    max_seconds: float | None = None,
    max_steps: int | None = None,
    mode: str = "auto",
    progress: bool | None = None,
    mesh: MeshLike = None,
) -> Posterior:
    r"""Draw from $p \propto e^{-\chi^2/2}$ times a prior, by NUTS. Needs `diffphys[sample]`.

    The prior is flat within `bounds`, and zero where the model is not finite. The chains start in the
    heaviest mode that a search of that range finds. If they have not converged, or have missed another mode,
    the result says so and there is a warning.

    Args:
        predict: As for `fit`. Or the result of `fit`, `fit_likelihood` or `forecast`, in place of all the
            arguments that state its problem.
        start, data, free, bounds, likelihood, threshold, priors, constraints, missing: As for `fit`.
        sigma, covariance: As for `fit`. With neither, the data share an unknown error with the prior
            $1/\sigma$, which is integrated out.
        method, starts, max_steps, mode, progress: As for `fit`, which runs first.
        log_prior: A JAX function from an object like `start` to the logarithm of a further prior density.
        chains: They run side by side under `vmap`, so on a GPU many cost little more than one.
        draws, warmup: For each chain: those that are kept, and those before them that tune the sampler.
        key: A JAX random key, or an integer to make one from.
        acceptance: The mean acceptance that the step size is tuned to. Raise it against divergences.
        max_depth: A trajectory has fewer than 2^max_depth steps.
        follow_valleys: With up to 12 parameters, trace the profile likelihood of each first. The chains
            follow the best, and are checked against all.
        max_seconds: The draws end so long after the call began, as by Ctrl-C. The fit and the warm-up are
            never cut short.
        mesh: Devices over which to spread the chains: a `jax.sharding.Mesh`, or a list.

    Returns:
        The draws, of shape (chains, draws, parameters), with their diagnostics and the best fit.
    """
    if not all(map(importlib.util.find_spec, ("blackjax", "corner"))):
        raise ImportError('dp.sample needs BlackJAX and corner: pip install "diffphys[sample]".')
    from .mcmc.diagnostics import diagnose
    from .mcmc.nuts import FEWEST_DRAWS, Settings

    options = checked_options(method, METHODS, max_steps, progress)
    settings = Settings(
        require_count("chains", chains, 1),
        require_count("draws", draws, FEWEST_DRAWS),
        require_count("warmup", warmup, 20),
        require_between("acceptance", acceptance, 0, 1),
        require_count("max_depth", max_depth, 1, 20),
        as_key(key),
        as_mesh(mesh),
        progress,
        np.inf if max_seconds is None else time.monotonic() + fixed_number("max_seconds", max_seconds),
    )
    stated = {"likelihood": likelihood, "threshold": threshold, "priors": priors, "constraints": constraints}
    if isinstance(predict, FitResult | Problem):
        given = start, data, sigma, covariance, free, bounds, priors, constraints
        if any(each is not None for each in given) or (likelihood, missing) != ("gaussian", "raise"):
            raise InputError(
                "A fit states its own problem: give only log_prior and the options of the chains."
            )
        problem = predict if isinstance(predict, Problem) else predict._problem("sampled")
    else:
        require_choice("likelihood", likelihood, LIKELIHOODS)
        problem = Problem(
            predict, start, data, sigma, covariance, free, bounds, method, mode, missing=missing, **stated
        )
    objective, parameters = problem.objective, problem.parameters
    _require_feasible(objective, settings)
    prior = None if log_prior is None else Prior(log_prior, parameters, mode)

    first = predict if isinstance(predict, FitResult) else _completed(solve(problem, options, starts))
    best, modes, space = _locate(problem, first, prior, options, settings)
    if StopReason.BLOCKED.value not in best.message:  # a posterior may well peak where it is cut off
        warn_unless_converged("fit", best)
    density = posterior_density(objective, prior, space)
    run, missed = _draw(density, objective.arguments, space, settings, follow_valleys)
    escaped = space.escaped(run.positions.reshape(-1, len(parameters.names)))
    samples, volumes = map(np.asarray, shared_jit(jax.vmap(jax.vmap(space)))(run.positions))
    rows = samples.reshape(-1, len(parameters.names))
    for extreme in rows[np.unique([rows.argmin(0), rows.argmax(0)])]:
        objective.model.check_indices(extreme)
    diagnosis = diagnose(parameters.names, samples, run, escaped, missed, modes)
    with np.errstate(over="ignore", invalid="ignore"):  # after an escape
        mean, deviation = rows.mean(0), rows.std(0, ddof=1)
    return Posterior(
        params=parameters.build(mean, parameters.arrays),
        errors=parameters.zeros_with(deviation),
        samples=samples,
        log_density=run.log_density - volumes,
        divergent=run.divergent,
        fit=best,
        names=parameters.names,
        **diagnosis,
    )


def sample_likelihood(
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
    mode: str = "auto",
    **options: Any,
) -> Posterior:
    """Draw from any likelihood times a prior, as `sample` does. Needs `diffphys[sample]`.

    The density is zero outside `bounds`, and where the log-likelihood is −inf or NaN.

    Args:
        log_likelihood, start, free, bounds, method, data: As for `fit_likelihood`, which runs first.
        priors, constraints, log_prior, mode: Likewise.
        **options: Those of `sample`, such as `chains`, `draws`, `warmup`, `key`, `starts` and `mesh`.
    """
    checked_options(method, METHODS[1:], None, None)
    stated = {"priors": priors, "constraints": constraints, "log_prior": log_prior}
    problem: Any = Problem(
        log_likelihood, start, data, None, None, free, bounds, method, mode, likelihood=None, **stated
    )
    return sample(problem, **options)


def _require_feasible(objective: Likelihood, settings: "Settings") -> None:
    count = len(objective.model.parameters.names)
    if settings.deadline < np.inf and settings.mesh is not None and spans_processes(settings.mesh):
        raise InputError("max_seconds would end the processes of this mesh at different draws: leave it out.")
    if (numbers := settings.chains * settings.draws * count) > MOST_NUMBERS:
        raise InputError(f"chains x draws x parameters is {numbers:.3g}; the limit is {MOST_NUMBERS}.")
    held = _COPIES * (numbers + count**2) + settings.chains * settings.warmup * count
    require_memory(f"Sampling {numbers} numbers", 8 * held, "take fewer chains, draws or parameters")
    if not objective.cost.has_errors and objective.cost.rows <= count:
        raise InputError("With no more data than parameters their scatter is unknown: give sigma.")


def _completed(result: FitResult) -> FitResult:
    if is_interrupted(result):
        raise KeyboardInterrupt
    return result


def _locate(
    problem: Problem, first: FitResult, prior: Prior | None, options: Options, settings: "Settings"
) -> tuple[FitResult, Modes, Unbounded]:
    """The fit in the heaviest mode, all the modes that were found, and coordinates about that one."""
    objective, parameters, best = problem.objective, problem.parameters, first
    # A Jacobian costs an evaluation for each parameter, and the search a small part of what the chains do.
    points = _SCREENED_PER_DRAW * (settings.warmup + settings.draws) // (len(parameters.names) + 1)
    points = int(np.clip(points, *_SCREENED))
    with np.errstate(all="ignore"):
        if likelihood_about(objective, best.values) is None:
            raise InputError(
                "The sampler is scaled by the errors of the fit, which is too large to have any."
            )
        for effort in (1, _EFFORT_IF_POOR):
            modes = find_modes(
                objective, prior and prior.expansion, best.values, effort * points, problem.constraints.reach
            )
            if modes is None:
                raise InputError("log_prior is not finite anywhere that was tried. Give its range as bounds.")
            if modes.has_moved:
                best = _completed(fit_from(problem, modes.main.local.x, options, Checkpoint()))
            if not best.p_value < POOR_FIT:
                break
        # A smooth mode of a model that is chaotic elsewhere counts only if it fits far better.
        is_better = best.p_value > POOR_FIT or 0 <= best.chi2 < first.chi2 / 4
        if any(StopReason.CHAOTIC.value in fit.message for fit in ([best] if is_better else [first, best])):
            raise SolverError(f"There is no posterior to sample: {StopReason.CHAOTIC.value}.")
        if not objective.cost.has_errors and best.chi2 == 0:
            raise InputError("The model meets the data exactly, so their scatter is unknown: give sigma.")
        # From a mode of the prior, the fit may have slid away.
        x = modes.main.local.x if modes.has_moved and prior else best.values
        local = likelihood_about(objective.with_wall(0), x)
        assert local is not None
        curvature = local.curvature if local.residuals.size else overall_curvature(objective, local)
    if prior is not None:
        of_prior = -np.nan_to_num(prior.expansion(x)[2], posinf=0, neginf=0)
        curvature = curvature + np.diag(np.maximum(np.diag(of_prior), 0))
    has_prior = prior is not None or "log_prior" in problem.keywords
    return best, modes, Unbounded.about(x, curvature, objective.bounds, has_prior, parameters.names)


def _draw(
    density: Density, arguments: Any, space: Unbounded, settings: "Settings", follow_valleys: bool
) -> tuple["Chains", dict[int, float]]:
    """The chains in the coordinates of `space`, and the share of each profile that they missed."""
    from .mcmc.nuts import in_batches, run_chains
    from .mcmc.profiles import trace_profile
    from .mcmc.reparametrization import (
        best_reparametrizations,
        each_to_parameters,
        hides_a_branch,
        to_parameters,
    )

    count, profiles, transform = len(space.axes), {}, None
    if follow_valleys and count <= TRACED_UP_TO:
        evaluate = in_batches(density, arguments, (settings.chains, count))
        profiles = {i: each for i, row in enumerate(space.axes) if (each := trace_profile(evaluate, row))}
        transforms = best_reparametrizations(profiles.values(), evaluate, count)[:TRANSFORMS_TRIED]
        transform = next(
            (each for each in transforms if not hides_a_branch(each, evaluate, space.axes)), None
        )

    def transformed(w: Float[Array, " n"], arguments: Any) -> Float[Array, ""]:
        v, volume = to_parameters(arguments[0], w)
        return density(v, arguments[1]) + volume

    arguments = jax.device_put(transform), arguments
    run = run_chains(transformed, arguments, count, settings)
    positions, volumes = map(np.asarray, each_to_parameters(transform, run.positions.reshape(-1, count)))
    log_density = run.log_density - volumes.reshape(run.log_density.shape)
    run = run._replace(positions=positions.reshape(run.positions.shape), log_density=log_density)
    return run, {i: profile.missed_by(positions) for i, profile in profiles.items()}

"""A small match compiles no derivative, and ends as it would with exact ones."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffphys as dp
from diffphys import tracking
from diffphys.core import is_traced

TRUTH = {"qf->k1": 1.63, "qd->k1": -1.68, "sf->k2": 4.0, "sd->k2": -6.0}


def working_point(ring):
    optics = tracking.twiss(ring)
    return optics.tune, optics.chromaticity


class Solver:
    """`formula(xp, x)` as the library's solvers run it: in NumPy if `x` is concrete, raising if it fails."""

    def __init__(self, formula):
        self.formula, self.points, self.was_traced = formula, [], False

    def __call__(self, x):
        if is_traced(x):
            self.was_traced = True
            return self.formula(jnp, x)
        self.points.append(np.array(x))
        with np.errstate(all="ignore"):
            values = np.asarray(self.formula(np, np.asarray(x)))
        if not np.isfinite(values).all():
            raise dp.SolverError("It is unstable.")
        return jax.device_put(values)


@pytest.fixture
def ring(fodo):
    """A layout of its own, which other tests have not moved from NumPy to compiled code."""
    return fodo.insert(tracking.Marker("matched"), 0)


def test_a_ring_is_matched_without_tracing_or_compiling(ring, compilations, tmp_path):
    targets, calls = working_point(ring.set(TRUTH)), []
    compilations.clear()
    fit = dp.fit(lambda r: calls.append(is_traced(r)) or working_point(r), ring, targets, free=list(TRUTH))
    assert fit.check().converged and "errors are unknown" in str(fit)
    assert not compilations and not any(calls) and len(calls) <= 16
    assert_allclose([fit.params[name] for name in TRUTH], list(TRUTH.values()), rtol=1e-11)
    assert fit.errors["qf->k1"] == np.inf and fit.degenerate == [] and fit.dof == 0
    assert_allclose(fit.history[0], np.sum((np.array(working_point(ring)) - np.array(targets)) ** 2))
    dp.save(tmp_path / "match.nc", fit)
    assert str(dp.load(tmp_path / "match.nc")) == str(fit)


def test_a_model_with_operations_of_its_own_is_checked_and_gets_no_jacobian(ring, monkeypatch):
    monkeypatch.setattr("diffphys.inference.fitting.fit_from", None)
    calls = []

    def predict(k):
        calls.append(is_traced(k))
        optics = tracking.twiss(ring.set({"qf->k1": k[0], "qd->k1": k[1]}))
        return jnp.concatenate([optics.tune[:1], optics.beta[3, 1:]])

    targets = predict(np.array([1.63, -1.68]))
    calls.clear()
    assert_allclose(dp.fit(predict, np.array([1.6, -1.7]), targets).check().values, [1.63, -1.68], rtol=1e-11)
    assert calls.count(True) == 1


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        (lambda optics: (optics.tune[0], optics.tune[2]), "index 2 of an axis with 2"),
        (lambda optics: np.sqrt(optics.tune), "jax.numpy"),
        (lambda optics: jnp.asarray(np.sqrt(optics.tune)), "jax.numpy"),
        (lambda optics: optics.tune if optics.momentum_compaction > 0 else optics.chromaticity, "jnp.where"),
        (lambda optics: optics.tune[:1], "shape"),
    ],
)
def test_mistakes_are_refused_in_a_match_too(ring, model, advice):
    with pytest.raises(dp.InputError, match=advice):
        dp.fit(lambda r: model(tracking.twiss(r)), ring, [2.2, 1.9], free=["qf->k1", "qd->k1"])


def coupled(xp, x):
    return xp.stack([x[0] ** 2 + x[1], 1e-14 * (x[0] - x[1] ** 3)])


def logistic(xp, r):
    x = 0.3
    for _ in range(22):
        x = r * x * (1 - x)
    return x


# A formula, the start, the targets, options, and whether differences suffice.
CASES = {
    "unbalanced": (coupled, [1.5, 0.5], [5, 1e-14], {}, True),
    "from zero": (lambda xp, x: xp.sinh(x / 50), [0.0], [2.0], {}, True),
    "to zero": (lambda xp, x: xp.sinh(x), [0.5], [0.0], {}, True),
    "there": (coupled, [2.0, 1.0], [5, 1e-14], {}, True),
    "the nearest root": (lambda xp, x: xp.sin(x), [1.5], [0.5], {}, True),
    "unstable trial": (lambda xp, x: xp.sqrt(x - 0.9), [1.0], [0.1], {}, True),
    "from a bound": (coupled, [2.5, 0.5], [5, 1e-14], {"bounds": {"x[0]": (0, 2.5)}}, True),
    "to a bound": (coupled, [1.5, 0.5], [5, 1e-14], {"bounds": {"x[0]": (0, 1.8)}}, False),
    "out of reach": (lambda xp, x: xp.cosh(x - 2), [1.0], [0.5], {}, False),
    "out of steps": (coupled, [1.5, 0.5], [5, 1e-14], {"max_steps": 1}, False),
    "degenerate": (lambda xp, x: x.sum() ** np.array([1, 2]), [1.0, 0.5], [2, 4], {}, False),
    "degenerate at the end": (
        lambda xp, x: (x[0] - 1) * x ** np.array([0, 1]),
        [1.2, 1.0],
        [0, 0],
        {},
        False,
    ),
    "idle": (lambda xp, x: x * np.array([1, 0]), [1.0, 0.5], [2, 0], {}, False),
    "chaotic": (logistic, [3.9], [logistic(np, 3.9) + 1e-3], {}, False),
    "float32": (lambda xp, x: xp.exp(x).astype("float32"), [0.5], [2.0], {}, False),
    "with errors": (coupled, [1.5, 0.5], [5, 1e-14], {"sigma": 0.1}, False),
}


@pytest.mark.filterwarnings("ignore:fit did not converge")
@pytest.mark.parametrize("name", CASES)
def test_the_outcome_is_that_of_exact_derivatives(name):
    formula, start, targets, options, suffices = CASES[name]
    solver = Solver(formula)
    fit = dp.fit(solver, np.array(start), np.array(targets), **options)
    assert solver.was_traced != suffices
    exact = dp.fit(Solver(formula), np.array(start), np.array(targets), mode="forward", **options)
    assert_allclose(fit.values, exact.values, rtol=1e-11, atol=1e-14)
    np.testing.assert_array_equal(fit.covariance, exact.covariance)
    assert (fit.message, fit.degenerate, fit.at_bounds) == (exact.message, exact.degenerate, exact.at_bounds)
    if "bounds" in options:
        assert max(x[0] for x in solver.points) <= options["bounds"]["x[0]"][1]


def test_ctrl_c_keeps_the_last_step():
    calls = itertools.count()

    def formula(xp, x):
        if next(calls) == 5:
            raise KeyboardInterrupt
        return coupled(xp, x)

    with pytest.warns(RuntimeWarning, match="interrupted"):
        fit = dp.fit(Solver(formula), np.array([1.5, 0.5]), [5, 1e-14])
    assert fit.history[0] > fit.chi2 == pytest.approx(np.sum((coupled(np, fit.values) - [5, 1e-14]) ** 2))
    assert np.isnan(fit.errors).all()


def test_a_model_that_compiles_in_each_call_is_left_to_exact_derivatives(compilations, monkeypatch):
    monkeypatch.setattr("diffphys.inference.problem.model._LARGE", 0)
    fit = dp.fit(lambda x: jax.jit(lambda x: x**3)(x), 1.0, 8.0).check()
    assert fit.params == pytest.approx(2, rel=1e-14) and len(compilations) <= 3

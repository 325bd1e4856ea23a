"""A run that is stopped anywhere goes on to the same bits, and only from a checkpoint of its own."""

import functools
import signal

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import diffphys as dp
from diffphys import nlse, tracking
from diffphys.core.io import checkpoints

pytestmark = pytest.mark.filterwarnings("ignore:.* did not converge")


class Killed(BaseException):
    pass


@pytest.fixture
def path(tmp_path):
    return tmp_path / "checkpoint.nc"


@pytest.fixture
def stopping(path, monkeypatch):
    """Makes a run in pieces of so many kept states. Gives the result, and the count of all states kept."""
    keep = checkpoints.Checkpoint.keep

    def run(job, *pieces):
        kept = []

        def counted(self, state):
            keep(self, state)
            kept.append(state)
            if len(kept) in np.cumsum(pieces):
                raise Killed

        with monkeypatch.context() as patch:
            patch.setattr(checkpoints.Checkpoint, "keep", counted)
            for _ in pieces:
                with pytest.raises(Killed):
                    job(checkpoint=path)
            return job(checkpoint=path), len(kept)

    return run


T = np.linspace(0, 4, 12)


def decay(p):
    return p["a"] * jnp.exp(-p["rate"] * T)


FIT = {"predict": decay, "start": {"a": 1.0, "rate": 3.0}, "data": 2 * np.exp(-T) + 0.01 * np.sin(9 * T)}


def fit(**changes):
    return dp.fit(**FIT | changes)


@pytest.mark.parametrize(
    "method",
    [
        "lm",
        "lbfgs",
        pytest.param("adam", marks=pytest.mark.slow),
        pytest.param(optax.chain(optax.add_noise(1e-3, 0.5, 0), optax.adam(0.1)), marks=pytest.mark.slow),
        pytest.param(optax.lbfgs(), marks=pytest.mark.slow),
    ],
)
def test_a_fit_resumes(method, stopping, assert_identical):
    job = functools.partial(fit, method=method, max_steps=150)
    result, steps = stopping(job, 3)
    assert_identical(result, job())
    assert steps == len(result.history) - 1


@pytest.mark.parametrize("first", [2, 9])
def test_both_searches_of_an_unbalanced_fit_resume(first, stopping, assert_identical):
    def predict(p):
        return jnp.array([1e6 * (p[0] ** 2 + 1), p[0] + p[1] ** 2 + 2])

    job = functools.partial(dp.fit, predict, [1.0, 2.0], np.zeros(2), max_steps=8)
    assert_identical(stopping(job, first)[0], job())


def test_a_search_that_ran_out_of_steps_goes_on(path, assert_identical):
    job = functools.partial(
        dp.minimize, lambda x: (x[0] - 1) ** 2 + 10 * (x[1] - x[0] ** 2) ** 2, [-1.0, 1.0]
    )
    assert not job(max_steps=3, checkpoint=path).converged
    whole = job()
    assert_identical(job(checkpoint=path), whole)
    assert_identical(job(checkpoint=path), whole)
    with pytest.raises(dp.InputError, match="max_steps"):
        job(max_steps=3, checkpoint=path)


def test_a_fit_refuses_another_problem(path):
    fit(method=optax.sgd(0.1), max_steps=1, checkpoint=path)
    before = path.read_bytes()
    others = {
        "data": {"data": FIT["data"] * (1 + 1e-15)},
        "errors of the data": {"sigma": 1.0},
        "start": {"start": {"a": 1.0, "rate": 2.0}},
        "free parameters": {"free": ["rate", "a"]},
        "bounds": {"bounds": {"a": (0, None)}},
        "method": {"method": optax.sgd(0.2)},
        "model": {"predict": lambda p: decay(p) + jnp.maximum(p["a"] - 9, 0)},  # the same so far
    }
    for cause, changes in others.items():
        with pytest.raises(dp.InputError, match=f"another problem.*{cause}"):
            fit(**{"method": optax.sgd(0.1)} | changes, checkpoint=path)
    assert path.read_bytes() == before


def test_a_changed_callback_is_noticed(path):
    @jax.custom_jvp
    def outside(x):
        return jax.pure_callback(lambda x: x + shift, x, x, vmap_method="sequential")

    outside.defjvp(lambda primals, tangents: (outside(*primals), *tangents))
    job = functools.partial(dp.minimize, lambda x: jnp.cosh(outside(x)), 2.0, max_steps=2, checkpoint=path)
    shift = 0.0
    job()
    shift = 1e-6
    with pytest.raises(dp.InputError, match="differs in the model"):
        job()


def test_ctrl_c_after_the_search_keeps_the_best_point(monkeypatch):
    def interrupted(*_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    monkeypatch.setattr("diffphys.inference.fitting.estimate", interrupted)
    with pytest.warns(RuntimeWarning, match="interrupted"):
        result = fit()
    assert result.params["rate"] == pytest.approx(1, abs=0.02) and np.isnan(result.errors["rate"])


def test_files_that_are_not_this_checkpoint_are_left_alone(path):
    fit(max_steps=1, checkpoint=path)
    with pytest.raises(dp.InputError, match="is a checkpoint"):
        dp.load(path)
    with pytest.raises(dp.InputError, match="kind of run"):
        evolve(checkpoint=path)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(dp.InputError, match="truncated"):
        fit(checkpoint=path)
    dp.save(path, 1.0)
    with pytest.raises(dp.InputError, match="not a checkpoint"):
        fit(checkpoint=path)
    assert dp.load(path) == 1.0
    with pytest.raises(dp.InputError, match="Cannot write"):
        fit(checkpoint=path.parent / "absent" / "file.nc")
    with pytest.raises(dp.InputError, match="checkpoint must be"):
        fit(checkpoint=True)


def test_a_full_disk_does_not_end_the_run(path, full_disk):
    fit(max_steps=1, checkpoint=path)
    before = path.read_bytes()
    with full_disk(len(before) // 2), pytest.warns(RuntimeWarning, match="out of date"):
        assert fit(checkpoint=path).converged
    assert path.read_bytes() == before


GRID = nlse.Grid([(-6, 6)], [32], "periodic")
PSI = np.exp(-(GRID.coordinates[0] ** 2) / 2)


def shaken(t, x):
    return (x - jnp.sin(t)) ** 2 / 2


def evolve(solver=None, potential=shaken, psi0=PSI, times=(0, 0.7, 0.7, 2), **options):
    return (solver or nlse.SplitStep(0.01))(nlse.Equation(0.5, -1.0, potential), GRID, psi0, times, **options)


def peak(t, psi):
    return {"height": float(np.abs(psi).max()), "place": np.abs(psi).argmax(), "corner": psi[:2]}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"observe": peak},
        pytest.param({"solver": nlse.RK4(0.005, dtype="float32")}, marks=pytest.mark.slow),
    ],
)
def test_an_evolution_resumes(options, stopping, assert_identical, monkeypatch):
    whole = evolve(**options)
    monkeypatch.setattr("diffphys.core.strides.SECONDS", 0)
    result, kept = stopping(functools.partial(evolve, **options), 1, 2, 2, 3)
    assert_identical(result, whole)
    assert kept == 4 + sum(
        -(-round(span / whole.dt) // nlse.propagation.steps.method.BLOCK) for span in (0.7, 1.3)
    )


def test_an_evolution_refuses_another_problem(path):
    evolve(observe=peak, checkpoint=path)
    others = [
        ("equation", {"potential": lambda t, x: (x - jnp.sin(1.1 * t)) ** 2 / 2}),
        ("initial state", {"psi0": 1j * PSI}),
        ("times", {"times": (0, 0.7, 0.7, 3)}),
        ("solver", {"solver": nlse.SplitStep(0.005)}),
        ("observe", {"observe": None}),
        ("observe", {"observe": lambda t, psi: psi[0]}),
        ("observe", {"observe": lambda t, psi: peak(t, 2 * psi)}),
    ]
    for cause, changes in others:
        with pytest.raises(dp.InputError, match=f"another problem.*{cause}"):
            evolve(**{"observe": peak} | changes, checkpoint=path)


TRACKER = tracking.Tracker("matrix", limit=0.1)
PARTICLES = tracking.Particles(x=np.linspace(0.001, 0.09, 7), y=0.02)


@pytest.mark.parametrize("record", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_tracking_resumes(record, fodo, stopping, assert_identical, monkeypatch):
    job = functools.partial(TRACKER, fodo, PARTICLES, 70, turn_by_turn=record)
    whole = job()
    assert 0 < whole.alive.sum() < 7
    monkeypatch.setattr("diffphys.core.strides.SECONDS", 0)
    result, strides = stopping(job, 1, 2)
    assert_identical(result, whole)
    assert strides == 5


@pytest.mark.slow
def test_the_aperture_of_a_stack_resumes(fodo, stopping, assert_identical, monkeypatch):
    rings = tracking.Ring.stack([fodo, fodo.set({"sf->k2": 30.0})])
    monkeypatch.setattr("diffphys.core.strides.SECONDS", 0)
    job = functools.partial(tracking.dynamic_aperture, rings, PARTICLES.x, [0.01, 0.02], 0, 40, TRACKER)
    result, strides = stopping(job, 2, 2)
    assert_identical(result, job())
    assert strides == 6


def test_tracking_refuses_another_problem(fodo, path):
    own = {"ring": fodo, "particles": PARTICLES, "turns": 5, "checkpoint": path}
    TRACKER(**own)
    others = [
        ("ring", {"ring": fodo.set({"qf[2]->k1": 1.6001})}),
        ("ring", {"ring": fodo.rotate(1)}),
        ("particles", {"particles": tracking.Particles(x=PARTICLES.x, py=0.02)}),
        ("particles", {"per_particle": {"qf->k1": 1.5}}),
        ("number of turns", {"turns": 4}),
        ("turn_by_turn", {"turn_by_turn": True}),
    ]
    for cause, changes in others:
        with pytest.raises(dp.InputError, match=f"another problem.*{cause}"):
            TRACKER(**own | changes)
    with pytest.raises(dp.InputError, match="differs in the tracker"):
        tracking.Tracker("matrix", slices=3)(**own)


@pytest.mark.parametrize("transform", [jax.jit, jax.grad])
def test_no_checkpoint_under_a_transformation(transform, fodo, path):
    jobs = [
        lambda a: fit(predict=lambda p: a * decay(p), checkpoint=path),
        lambda a: dp.minimize(jnp.cosh, a, checkpoint=path),
        lambda a: evolve(potential=lambda t, x: a * shaken(t, x), checkpoint=path),
        lambda a: TRACKER(fodo, tracking.Particles(a), checkpoint=path),
    ]
    for job in jobs:
        with pytest.raises(dp.InputError, match="checkpoint=.*under jit"):
            transform(job)(0.01)
    assert not path.exists()


def test_a_dropped_ctrl_c_still_stops_the_run(tmp_path, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    with checkpoints.checkpointing(tmp_path / "run.nc", dict) as checkpoint:
        checkpoint.resume()
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            checkpoint.keep(lambda: 3)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert checkpoints.Checkpoint(tmp_path / "run.nc").resume().take(0) == 3

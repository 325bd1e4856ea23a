"""Stable branches against the solver, and likelihoods against integrals of the sampled densities."""

import warnings

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import diffphys as dp
from diffphys import gravity
from diffphys.gravity.likelihoods.mixture import fit_mixture

pytestmark = pytest.mark.filterwarnings("error")
slow = pytest.mark.slow

SAMPLES = 6000
TWINS = np.array([1.6e-4, 1.1e-3, 1.0])
STAR = stats.multivariate_normal([1.31, 11.5], [[0.03**2, 0.01], [0.01, 1.5**2]])


def hybrid(x):
    return gravity.ConstantSoundSpeed(*x, gravity.Polytrope(1e5, 3))


def merger_samples(rng):
    """Uniform in the masses, and in the deformabilities from zero, under a likelihood of Λ̃ alone."""
    chirp, q = rng.normal(1.17, 0.0002, 3 * SAMPLES), rng.uniform(0.8, 1, 3 * SAMPLES)
    m1, tides = chirp * (1 + q) ** 0.2 / q**0.6, rng.uniform(0, 1200, (2, q.size))
    kept = rng.uniform(size=q.size) < np.exp(-0.5 * (effective_tide(m1, q * m1, *tides) / 300 - 1) ** 2)
    return (m1[kept], (q * m1)[kept], *tides[:, kept]), kept.mean()


def effective_tide(m1, m2, first, second):
    return 16 / 13 * ((m1 + 12 * m2) * m1**4 * first + (m2 + 12 * m1) * m2**4 * second) / (m1 + m2) ** 5


@pytest.fixture(scope="module")
def family():
    return gravity.stable_branches(hybrid(TWINS), causal=True)


@pytest.fixture(scope="module")
def likelihood():
    samples = STAR.rvs(SAMPLES, random_state=0).T
    merger = gravity.Merger(*merger_samples(np.random.default_rng(1))[0])
    return gravity.Likelihood([gravity.MassRadius(*samples), merger, gravity.HeavyPulsar(1.85, 0.02)])


def along(family, masses):
    """R in km and Λ on both branches, with NaN where there is no star."""
    return np.array([[f(masses, n) for n in (0, 1)] for f in (family.radius_km, family.tidal_deformability)])


def test_both_twins_are_stars_of_the_solver(family):
    (_, cusp), (lightest_twin, heaviest), absent = np.asarray(family.mass_ranges)
    assert lightest_twin < cusp and absent[0] == absent[1] and family.peaked
    stars = gravity.TOV()(hybrid(TWINS), np.append(1.6e-9 ** (1 / 3), np.geomspace(1.8e-3, 6e-3, 200)))
    mass = np.asarray(stars.mass)
    assert_allclose([cusp, lightest_twin, heaviest], [mass[0], mass[1:150].min(), mass[1:].max()], rtol=1e-4)
    stable = (np.diff(mass, prepend=0) > 0) & (mass > lightest_twin + 0.01) & (mass < heaviest - 0.01)
    assert stable[2:].sum() > 30
    radius, tide = along(family, mass[2:][stable[2:]])[:, 1]
    assert_allclose(radius, stars.radius_km[2:][stable[2:]], rtol=1e-4)
    assert_allclose(tide, stars.tidal_deformability[2:][stable[2:]], rtol=1e-3)
    assert np.isnan(family.radius_km(cusp + 0.01)) and np.isnan(family.radius_km(1.2, branch=2))
    assert "ends at a maximum" in repr(family) and len(family.plot().lines) == 3


def test_the_terms_are_integrals_over_both_branches(family, likelihood):
    mass = np.linspace(1, 2.2, 24001)
    radius, span = along(family, mass)[0], float(family.mass_span)
    density = np.nansum([STAR.pdf(np.c_[mass, branch]) for branch in radius], axis=0)
    pulsar = stats.norm(1.85, 0.02).pdf(mass) * np.isfinite(radius).sum(0)

    q = np.linspace(0.8, 1, 2001)
    m1 = 1.17 * (1 + q) ** 0.2 / q**0.6
    tide = effective_tide(m1, q * m1, along(family, m1)[1][:, None], along(family, q * m1)[1])
    norm = 0.2 * 1200**2 * merger_samples(np.random.default_rng(1))[1]
    merger = np.trapezoid(np.nansum(np.exp(-0.5 * (tide / 300 - 1) ** 2), axis=(0, 1)), q) / norm

    terms = likelihood.terms(hybrid(TWINS))
    assert_allclose(terms[0], np.log(np.trapezoid(density, mass) / span), atol=0.04)
    assert_allclose(terms[1], np.log(merger / span**2), atol=0.15)
    assert_allclose(terms[2], np.log(np.trapezoid(pulsar, mass) / span), atol=1e-3)


@slow
def test_derivatives_follow_the_cusp_and_the_ends_of_both_branches(likelihood):
    both = jax.jit(jax.value_and_grad(lambda x: likelihood(hybrid(x))))
    differences = [(both(TWINS + d)[0] - both(TWINS - d)[0]) / 2e-7 for d in 1e-7 * np.diag(TWINS)]
    assert_allclose(both(TWINS)[1] * TWINS, differences, rtol=1e-4)
    slopes = np.array([both(TWINS * [1, 1, x])[1] * TWINS for x in np.linspace(0.98, 0.982, 41)])
    changes = np.diff(slopes, axis=0)  # a kink would make a step in them, and ruin the errors of a fit
    assert np.abs(np.diff(changes, axis=0)).max() < 0.3 * np.abs(changes).max()
    assert both(np.array([1e-6, 1e-2, 0.3]))[0] == -np.inf  # no star of 1 M☉
    value, slopes = both(TWINS * [1, -1, 1])
    assert np.isnan(value) and np.isnan(slopes).all()


def test_the_causal_cut(likelihood):
    acausal = hybrid(TWINS * [1, 1, 1.2])
    cut = gravity.stable_branches(acausal, causal=True)
    assert cut.cut_by_causality and not cut.peaked and "as fast as light" in repr(cut)
    assert_allclose(cut.max_mass, gravity.TOV()(acausal, 1.6e-9 ** (1 / 3)).mass, rtol=1e-5)
    strict = gravity.Likelihood(likelihood.observations[2:], acausal="reject", mass_prior="flat")
    assert strict(acausal) == -np.inf < strict(hybrid(TWINS))


def test_a_mixture_follows_a_bent_weighted_density():
    rng = np.random.default_rng(2)
    x, y = rng.normal(0, 1.5, SAMPLES), rng.normal(size=SAMPLES)
    weights = stats.norm.pdf(x) / stats.norm.pdf(x, 0, 1.5)
    mixture, (a, b) = fit_mixture(np.c_[x, 0.4 * y + x**2 / 2], weights), rng.normal(size=(2, 500))
    excess = mixture.log_density(a, 0.4 * b + a**2 / 2) - stats.norm.logpdf([a, b]).sum(0) + np.log(0.4)
    assert abs(excess.mean()) < 0.03 and np.median(np.abs(excess)) < 0.1


@slow
def test_the_stars_of_a_fast_pulsar_are_those_of_the_rotating_solver():
    eos, solver = gravity.Polytrope(1e5, 3), gravity.Rotating(64, 8, max_error=0.1)
    samples = np.random.default_rng(3).normal([1.8, 13], [0.05, 0.2], (200, 2)).T
    fast = gravity.Likelihood([gravity.MassRadius(*samples, frequency_hz=716)], rotating=solver)
    frozen = fast.with_spin_of(eos)
    assert_allclose(frozen(eos), fast(eos), rtol=1e-12)
    assert_allclose(jax.jit(lambda eos: fast(eos))(eos), fast(eos), rtol=1e-8)
    densities = np.geomspace(1.05e-3, 1.8e-3, 7)
    for matter, rtol in [(eos, 3e-4), (gravity.Polytrope(1.2e5, 3), 3e-3)]:
        stars = gravity.rotating_sequence(matter, solver=solver, central_density=densities, frequency_hz=716)
        assert_allclose(frozen.family(matter, 716).radius_km(stars.mass), stars.radius_km, rtol=rtol)
        assert (stars.radius_km > 1.01 * frozen.family(matter).radius_km(stars.mass))[:5].all()


def test_the_error_of_spun_twins_covers_their_interpolation():
    samples = np.random.default_rng(3).normal([1.8, 13], [0.05, 0.2], (200, 2)).T
    spun = gravity.Likelihood([gravity.MassRadius(*samples, frequency_hz=716)]).family(hybrid(TWINS), 716)
    stable = np.flatnonzero(np.asarray(spun.branch) >= 0)
    central, radius = (
        np.asarray(x)[stable[:: stable.size // 6]] for x in (spun.central_log_enthalpy, spun.radius)
    )
    stars = gravity.rotating_sequence(hybrid(TWINS), central_log_enthalpy=central, frequency_hz=716)
    error = np.abs(radius / np.asarray(stars.radius) - 1).max()
    assert error < spun.error < 20 * error


@slow
def test_chains_recover_the_matter_of_simulated_samples():
    """The radius of a bag star of 1.4 M☉ is 10.7639 km at 240 MeV/fm³. The reference is a sum over a grid."""
    samples = np.random.default_rng(5).normal([1.4, 10.7639], [0.03, 0.1], (2000, 2)).T
    data = [gravity.MassRadius(*samples), gravity.HeavyPulsar(1.8, 0.05)]
    likelihood = gravity.Likelihood(data, acausal="keep", branches=1, stars=18, steps=28)

    def log_likelihood(p):
        return likelihood(gravity.SelfBound(p["mev"] * gravity.units.MEV_PER_FM3))

    options = {"chains": 2, "warmup": 30, "draws": 100, "follow_valleys": False}
    with warnings.catch_warnings(action="ignore"):  # so few draws leave R-hat in doubt
        posterior = dp.sample_likelihood(
            log_likelihood, {"mev": 220.0}, bounds={"mev": (180, 300)}, **options
        )
    grid = np.linspace(210, 270, 21)
    weights = np.exp([log_likelihood({"mev": mev}) for mev in grid])
    mean, error = np.average(grid, weights=weights), np.sqrt(np.cov(grid, aweights=weights, ddof=0))
    assert abs(mean - 240) < 0.3 * error
    assert_allclose([posterior.params["mev"], posterior.errors["mev"]], [mean, error], atol=0.4 * error)


def test_saved(family, likelihood, tmp_path):
    dp.save(tmp_path / "both.nc", {"family": family, "likelihood": likelihood})
    loaded = dp.load(tmp_path / "both.nc")
    assert repr(loaded["family"]) == repr(family) and repr(loaded["likelihood"]) == repr(likelihood)
    assert loaded["likelihood"](hybrid(TWINS)) == likelihood(hybrid(TWINS))


MASS, RADIUS = np.random.default_rng(4).normal([1.4, 12], [0.1, 0.5], (60, 2)).T


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: gravity.MassRadius(RADIUS, MASS), "mass must be positive and a neutron star's"),
        (lambda: gravity.MassRadius(MASS, 1e3 * RADIUS), "in km"),
        (lambda: gravity.MassRadius(MASS, RADIUS[1:]), "one length"),
        (lambda: gravity.MassRadius(1.4, 12.0), "one length"),
        (lambda: gravity.MassRadius(MASS, RADIUS, np.exp(30 * MASS)), "worth"),
        (lambda: gravity.MassRadius(MASS, RADIUS, -MASS), "weights must be finite and not negative"),
        (lambda: gravity.MassRadius(MASS, RADIUS, frequency_hz=4500), "turns a second"),
        (lambda: gravity.Merger(MASS, MASS, 0 * MASS, RADIUS), "black hole"),
        (lambda: gravity.HeavyPulsar(2.08, 0), "sigma must be above 0"),
        (lambda: gravity.Likelihood([]), "observations must be"),
        (lambda: gravity.Likelihood([gravity.MassRadius(MASS / 2, RADIUS)]), "below lightest"),
        (lambda: gravity.Likelihood([gravity.HeavyPulsar(2, 0.1)], acausal=True), "acausal must be"),
        (lambda: gravity.Likelihood([gravity.HeavyPulsar(2, 0.1)])([1.0, 0.1]), "eos must be"),
    ],
)
def test_bad_arguments(call, cause):
    with pytest.raises(dp.InputError, match=cause):
        call()

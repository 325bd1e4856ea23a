"""Structure functions with the next-to-leading-order impact factors."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffphys as dp
from diffphys import bk
from diffphys.bk.dis import NLO_Q_SQ_RANGE
from diffphys.bk.initial import MILLIBARN
from diffphys.bk.nlo.scattering import couplings, nlo_terms, sample_of, sampling_for

KERNEL = bk.RunningCoupling(3.5, "parent", "smooth")
COARSE = bk.Solver(1e-4, 100.0, points_per_octave=3, stencil=8)
X, Q_SQ = np.array([1e-4, 1e-3, 5e-3]), np.array([1.5, 10, 45])


@pytest.fixture(scope="module")
def gaussian(tmp_path_factory):
    """The dipole of the reference, which has a closed form."""
    r, lines = 1e-6 * 1.15 ** np.arange(140), ["###1e-6", "###1.15", "###140", "###4.60517"]
    for y in 0.2 * np.arange(36):
        lines += [f"###{y}", *map(str, -np.expm1(-(r**2) * 0.2 * np.exp(0.25 * y) / 4))]
    (path := tmp_path_factory.mktemp("nlo") / "gaussian.dip").write_text("\n".join(lines))
    return bk.read_dipole(path)


def test_each_term_against_the_reference(reference_nlo, gaussian):
    expected = np.array([[point["FL"], point["FT"]] for point in reference_nlo["nlo_dis"]["points"]])
    sampling = sampling_for(gaussian.spacing, Q_SQ, NLO_Q_SQ_RANGE)
    sample = sample_of(gaussian, sampling.radii, sampling.log_r, X, Q_SQ)
    terms = jax.jit(nlo_terms)(sample, couplings(KERNEL, sampling.log_r), sampling, X, Q_SQ)
    totals = expected.sum(axis=-1, keepdims=True)
    assert_allclose(2 / 3 * np.moveaxis(terms[:3], 0, -1) / totals, expected / totals, atol=5e-4, rtol=0)
    f2, fl = bk.structure_functions(gaussian, X, Q_SQ, 1 / MILLIBARN, nlo=KERNEL)
    assert_allclose([f2, fl], [totals.sum(axis=(1, 2)), totals[:, 0, 0]], rtol=1e-3)
    up = bk.structure_functions(gaussian, X, Q_SQ, 1 / MILLIBARN, nlo=KERNEL, flavour="up")
    assert_allclose(up.f2, 2 / 3 * f2, rtol=1e-12)


def test_without_a_coupling_it_is_the_leading_order_at_the_start(gaussian):
    q_sq = np.random.default_rng(1).uniform(1, 50, 5)
    found = bk.structure_functions(gaussian, 3e-3, q_sq, 10.0, nlo=bk.FixedCoupling(0.0))
    assert_allclose(found, bk.structure_functions(gaussian, gaussian.x0, q_sq, 10.0, quark_mass=0), rtol=1e-3)


def test_a_table_of_another_shape_compiles_nothing(gaussian, tmp_path, caplog):
    expected = bk.structure_functions(gaussian, X[1:], Q_SQ[1:], 10.0, nlo=KERNEL)
    r, lines = 1e-5 * 1.14 ** np.arange(130), ["###1e-5", "###1.14", "###130", "###0.01"]
    for y in 0.25 * np.arange(41):
        lines += [f"###{y}", *map(str, -np.expm1(-(r**2) * 0.2 * np.exp(0.25 * y) / 4))]
    (tmp_path / "other.dip").write_text("\n".join(lines))
    with jax.log_compiles():
        found = bk.structure_functions(
            bk.read_dipole(tmp_path / "other.dip"), X[1:], Q_SQ[1:], 10.0, nlo=KERNEL
        )
    assert "Compiling" not in caplog.text
    assert_allclose(found, expected, rtol=1e-4)


def best_area(dipole, kernel, data):
    """σ0/2 in 1/GeV², and χ² a point."""
    points = bk.read_hera(data / "bk/more/hera_combined_sigmar.txt").select(x_max=0.01, q_sq=(0.75, 50.0))
    model = np.asarray(bk.reduced_cross_section(dipole, points, 1 / MILLIBARN, nlo=kernel)) / points.error
    measured = points.sigma_r / points.error
    area = model @ measured / (model @ model)
    return area, np.mean((area * model - measured) ** 2)


@pytest.mark.slow
def test_a_published_table(data):
    table = bk.read_dipole(data / "bk/more/dipole-kcbk-hera-parent-4.61.dip")
    found = best_area(table, bk.RunningCoupling(3.4932614, "parent", "smooth"), data)
    assert_allclose(found, [24.96, 1.85], rtol=3e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("is_resummed", "prescription", "qs0_sq", "n", "gamma", "area"),
    [
        (False, "parent", 0.0833, 218, 0.98, 25.0109),
        (False, "balitsky", 0.0905, 131, 1.21, 22.2806),
        (True, "parent", 0.0964, 153, 0.98, 19.6678),
        (True, "balitsky", 0.0950, 70, 1.24, 20.1683),
    ],
)
def test_the_areas_of_beuf_et_al(data, is_resummed, prescription, qs0_sq, n, gamma, area):
    options = {"resummed": True, "k_sub": 0.65} if is_resummed else {}
    kernel = bk.RunningCoupling(0.1 * 50 ** (n / 240), prescription, "smooth", **options)
    kernel = kernel if is_resummed else bk.KinematicalConstraint(kernel)
    dipole = bk.Solver()(kernel, bk.MV(qs0_sq, gamma), 10.0)
    assert_allclose(best_area(dipole, kernel, data)[0], area, rtol=5e-3)


@pytest.mark.slow
def test_derivatives_equal_differences_and_fail_with_their_values():
    def f2(p):
        kernel = bk.KinematicalConstraint(bk.RunningCoupling(p[0], freezing="smooth"), p[1])
        return bk.structure_functions(COARSE(kernel, bk.MV(p[2]), 2.0), p[3], p[4], 10.0, nlo=kernel).f2

    point, both = np.array([3.0, 4.0, 0.1, 8e-3, 2.5]), jax.jit(jax.value_and_grad(f2))
    steps = 1e-5 * np.diag(point)
    differences = [(both(point + step)[0] - both(point - step)[0]) / (2 * step.sum()) for step in steps]
    assert_allclose(both(point)[1], differences, rtol=1e-6)
    assert np.isnan(jnp.hstack(both(point * [1, 1, 1, 1, 2]))).all()  # which needs Y = 2.4


@pytest.mark.parametrize(
    ("x", "q_sq", "options", "cause"),
    [
        (1e-3, 2.0, {"nlo": True}, "nlo must be"),
        (1e-3, 2.0, {"nlo": bk.TargetRapidity(KERNEL)}, "rapidity of the projectile"),
        (1e-3, 2.0, {"nlo": bk.CustomKernel(lambda r, r1, r2: 0.2)}, "impact_coupling"),
        (1e-3, 2.0, {"nlo": bk.KinematicalConstraint(KERNEL, 0.0)}, "same start"),
        (1e-3, 2.0, {"charm_mass": 1.4}, "massless"),
        (1e-3, 2.0, {"quark_mass": 0.14}, "massless"),
        (1e-4, 20.0, {}, "y_max=7.7"),
        (1e-2, 1e6, {}, "q_sq must be"),
    ],
)
def test_refusals(gaussian, x, q_sq, options, cause):
    with pytest.raises(dp.InputError, match=cause):
        bk.structure_functions(gaussian, x, q_sq, 10.0, **{"nlo": KERNEL} | options)


def test_a_dipole_in_target_rapidity_is_refused_with_any_kernel(tmp_path):
    dipole = COARSE(bk.TargetRapidity(KERNEL), bk.MV(0.1), 2.0)
    written, published = tmp_path / "table.dat", tmp_path / "dipole-tbk-hera.dip"
    bk.write_dipole(dipole, written)
    published.write_text("###" + written.read_text(encoding="utf-8").split("###", 1)[1])
    for each in (dipole, bk.read_dipole(written), bk.read_dipole(published)):
        with pytest.raises(dp.InputError, match="rapidity of the projectile"):
            bk.structure_functions(each, 5e-3, 2.0, 10.0, nlo=KERNEL)

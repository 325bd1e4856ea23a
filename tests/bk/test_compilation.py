"""What spares a first call its compilation changes no number."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from diffphys import bk
from diffphys.bk.quadrature import Grid


@pytest.mark.parametrize(
    "kernel", [bk.FixedCoupling(0.2, resummed=True), bk.RunningCoupling(7.2, "balitsky", "smooth", True)]
)
def test_numpy_and_xla_build_the_same_weights(kernel):
    def weights(kernel):
        return jax.tree.leaves(kernel.operator(Grid(-10.2, 24, 2, 6), np.dtype(float)).weights)

    for concrete, traced in zip(weights(kernel), jax.jit(weights)(kernel), strict=True):
        assert_allclose(concrete, traced, rtol=0, atol=1e-12 * np.abs(traced).max())


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU leaves an evolution to NumPy")
def test_numpy_and_xla_evolve_alike(mve, monkeypatch, caplog):
    monkeypatch.delenv("DIFFPHYS_OPTIMIZE", raising=False)
    with jax.log_compiles():
        dipole = bk.Solver()(bk.RunningCoupling(7.2), bk.MV(0.06, 1.0, 18.9), 10.0)
        failed = bk.Solver(dy=5.0, throw=False)(bk.RunningCoupling(7.2), bk.MV(0.06, 1.0, 18.9), 10.0)
    assert "_evolve" not in caplog.text
    assert_allclose(dipole.values, mve.values, rtol=1e-10)
    assert_allclose([dipole.step_error, dipole.grid_error], [mve.step_error, mve.grid_error], rtol=1e-6)
    assert not failed.ok and np.isnan(failed.values).all()


def test_a_table_of_another_length_compiles_nothing(mve, tmp_path, caplog):
    bk.write_dipole(mve, tmp_path / "table.dat")
    lines = (tmp_path / "table.dat").read_text().split("###")
    (tmp_path / "table.dat").write_text("###".join(lines[:-17]))
    expected = bk.structure_functions(mve, 1e-4, 10.0, 16.0)
    with jax.log_compiles():
        found = bk.structure_functions(bk.read_dipole(tmp_path / "table.dat"), 1e-4, 10.0, 16.0)
    assert "Compiling" not in caplog.text
    assert_allclose(found, expected, rtol=1e-5)


def test_data_of_another_length_compile_nothing(mve, caplog):
    x, q_sq = np.geomspace(1e-5, 1e-3, 30), np.geomspace(1, 40, 30)
    whole = bk.reduced_cross_section(mve, bk.Data(x, q_sq, 0 * x + 0.5), 16.36)
    some = bk.Data(x[::4], q_sq[::4], 0 * x[::4] + 0.5)
    with jax.log_compiles():
        part = bk.reduced_cross_section(mve, some, 16.36)
    assert not [record for record in caplog.records if "Compiling" in record.getMessage()]
    assert_allclose(part, np.asarray(whole)[::4], rtol=1e-13)

"""Concrete tables are padded, which changes no number and lets other lengths share their compiled code."""

import jax
import numpy as np
import pytest

from diffphys import gravity


def polytrope(rows):
    density = np.geomspace(1e-9, 4e-3, rows)
    return 100 * density**2, density + 100 * density**2


def table_of(kind):
    p, e = polytrope(12)
    bag = np.geomspace(1e-7, 1e-3, 12)
    return {
        "first row": (p, e),
        "fading": (np.append(0, p[1:]), np.append(0, e[1:])),
        "zero pressure": (np.append(0, bag[1:]), 7e-4 + 3 * np.append(0, bag[1:])),
        "steep": (bag, 7e-4 + 3 * bag),
    }[kind]


@jax.jit
def unpadded(eos, density):
    return eos.log_enthalpy(density), eos.pressure(density), eos.sound_speed_sq(density)


@pytest.mark.filterwarnings("ignore:The table")
@pytest.mark.parametrize("kind", ["first row", "fading", "zero pressure", "steep"])
def test_each_kind_of_surface_stays(kind):
    eos, density = gravity.TabulatedEOS(*table_of(kind)), np.array([7.001e-4, 1e-3, 2e-3])
    padded = eos.log_enthalpy(density), eos.pressure(density), eos.sound_speed_sq(density)
    np.testing.assert_allclose(padded, unpadded(eos, density), rtol=1e-13)


def test_a_star_of_another_table_compiles_nothing(caplog):
    first, second = (gravity.TabulatedEOS(*polytrope(rows)) for rows in (30, 3001))
    repr(gravity.TOV()(first, 1.28e-3))
    with jax.log_compiles():
        star = gravity.TOV()(second, 1.28e-3)
        repr(star)
    assert not [record for record in caplog.records if "Compiling" in record.getMessage()]
    assert star.eos.pressures.shape == (3001,)
    np.testing.assert_allclose(star.mass, 1.40015973, rtol=1e-6)  # of the polytrope itself

"""Pictures and films show the plane that was asked for."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffphys as dp
from diffphys import nlse


def test_a_picture_and_a_film_of_any_plane(tmp_path):
    grid = nlse.Grid([(0, 6), (0, 8), (0, 10)], [6, 8, 10], "periodic")
    x, y, z = grid.coordinates
    psi0 = 4 + np.sin(np.pi * x / 3) + np.cos(np.pi * y / 4) + np.sin(np.pi * z / 5)
    run = nlse.SplitStep(dt=0.01)(nlse.Equation(0.5, 0.0), grid, psi0, [0.05, 0.1])
    side = np.abs(np.asarray(run.psi))[:, :, 4] ** 2
    assert_allclose(run.plot(plane="zx").collections[0].get_array(), side[1])
    ax = plt.subplots()[1]
    run.animate(ax, plane="xz").save(tmp_path / "run.gif", writer="pillow")
    assert_allclose(ax.images[0].get_array(), side[1].T)
    assert (ax.get_ylabel(), ax.get_ylim()) == ("z", (0, 10))
    with pytest.raises(dp.InputError, match="plane"):
        run.plot(plane="xx")
    plt.close("all")

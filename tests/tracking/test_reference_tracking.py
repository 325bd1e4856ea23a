"""The tracker on seven real rings: its own one-turn matrix, PTC's coordinates, and ALBA's apertures."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from diffphys.tracking import Particles, Tracker, dynamic_aperture

MODELS = ["matrix", "expanded", "exact"]


def track(tracker, ring, z, delta, turns=1):
    out = tracker(ring, Particles(*np.moveaxis(z, -1, 0), delta), turns).particles
    return np.stack([out.x, out.px, out.y, out.py], axis=-1)


def tracked_tunes(tracker, ring, deltas, step=1e-7):
    """Fractional tunes about each closed orbit, from differences of one tracked turn."""
    orbit, offsets = np.zeros((len(deltas), 4)), step * np.vstack([np.zeros(4), np.eye(4), -np.eye(4)])
    for _ in range(4):
        out = track(tracker, ring, orbit[:, None] + offsets, deltas[:, None])
        matrix = (out[:, 1:5] - out[:, 5:]).swapaxes(1, 2) / (2 * step)
        orbit += np.linalg.solve(np.eye(4) - matrix, (out[:, 0] - orbit)[..., None])[..., 0]
    planes = np.stack([matrix[:, :2, :2], matrix[:, 2:, 2:]], axis=1)
    return np.arccos(np.trace(planes, axis1=2, axis2=3) / 2) * np.sign(planes[..., 0, 1]) / (2 * np.pi) % 1


@pytest.mark.parametrize("model", MODELS)
def test_tunes_and_chromaticity_of_one_tracked_turn(ring_name, model, real_ring, reference):
    expected = reference["rings"][ring_name]
    below, tune, above = tracked_tunes(
        Tracker(model, "ptc"), real_ring(ring_name), np.array([-2e-5, 0, 2e-5])
    )
    assert_allclose(tune, np.mod(expected["tune"], 1), rtol=0, atol=1e-7)
    assert_allclose((above - below) / 4e-5, expected[model]["chromaticity"], rtol=0, atol=1e-3)


def errors(tracker, ring, entry):
    expected = entry[tracker.model]
    tracks = {
        n: track(tracker, ring, np.array(entry["start"]), np.array(expected["delta"]), n) for n in (1, 100)
    }
    return [np.abs(tracks[n] - expected[f"turn{n}"]).max() for n in (1, 100)]


@pytest.mark.parametrize("model", ["expanded", "exact"])
def test_more_slices_give_ptcs_coordinates(ring_name, model, real_ring, reference):
    first, hundredth = errors(
        Tracker(model, "ptc", slices=4), real_ring(ring_name), reference["rings"][ring_name]
    )
    assert first < 5e-9
    assert hundredth < 2e-5


def test_matrix_model_is_the_published_one(real_ring, reference):
    assert max(errors(Tracker("matrix"), real_ring("alba"), reference["rings"]["alba"])) < 1e-10


@pytest.mark.parametrize(
    ("slices", "expected"), [(1, [1.82657052, 4.57136727]), (10, [1.70253259, 4.38803370])]
)
def test_teapot_chromaticities_of_alba(slices, expected, real_ring):
    below, above = tracked_tunes(Tracker("matrix", slices=slices), real_ring("alba"), np.array([-2e-5, 2e-5]))
    assert_allclose((above - below) / 4e-5, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("model", ["matrix", "expanded", pytest.param("exact", marks=pytest.mark.slow)])
def test_apertures_of_alba(model, real_ring, reference):
    masks = [mask for mask in reference["alba_masks"] if mask["model"] == model]
    x = np.linspace(-0.03, 0.03, 61)
    upper = dynamic_aperture(
        real_ring("alba"), x, x[30:], [m["delta"] for m in masks], 1000, Tracker(model, "ptc")
    )
    mirror = np.abs(np.arange(-30, 31))
    for mask, alive in zip(masks, np.asarray(upper.alive)[:, mirror], strict=True):
        expected = np.array([[bit == "1" for bit in f"{int(row, 16):061b}"] for row in mask["rows_hex"]])[
            mirror
        ]
        assert (alive != expected).sum() / expected.sum() <= 0.15
        assert alive.sum() == pytest.approx(expected.sum(), rel=0.05)

"""Saved objects come back as they were, and files that cannot be trusted are refused."""

import collections
import contextlib
import dataclasses
import enum
import functools
import gc
import io
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import equinox as eqx
import h5netcdf
import h5py
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose, assert_array_equal

import diffphys as dp
from diffphys import bk, gravity, multigrid, nlse, pion, quadrature, tracking
from diffphys.core.io import netcdf
from diffphys.nlse.propagation import diagnostics
from diffphys.storage import migrations
from diffphys.storage.encoding import encode
from diffphys.storage.table import KINDS, name_of

FOLDER = Path(__file__).parent / "version_1"
VALUES = json.loads((FOLDER / "values.json").read_text(encoding="utf-8"))


@functools.cache
def stored(name):
    return dp.load(FOLDER / f"{name}.nc")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "object.nc"


@pytest.fixture
def reloaded(path):
    def round_trip(thing, like=None):
        dp.save(path, thing)
        return dp.load(path, like=like)

    return round_trip


@pytest.mark.parametrize("name", VALUES)
def test_version_1_opens_with_its_values(name, samples):
    thing = dp.load(FOLDER / f"{name}.nc", samples.own_code(1.0)) if name == "own_code" else stored(name)
    assert VALUES[name].items() <= samples.summary(thing).items()
    assert repr(thing)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in VALUES if name != "own_code"])
def test_every_kind_survives_another_round(name, reloaded, assert_identical):
    assert_identical(reloaded(stored(name)), stored(name))


@pytest.mark.parametrize("encoding", ["cp1252", "cp437", "ascii"])
def test_everything_prints_in_a_legacy_encoding(encoding):
    things = {name: stored(name) for name in VALUES if name != "own_code"}
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding)) as output:
        print(things, *things.values(), dp.InputError("χ² ≤ 10⁻³"), flush=True)
    text = output.buffer.getvalue().decode(encoding)
    assert "Msun" in text and "\\u" not in text and "\\x" not in text
    assert encoding != "ascii" or "chi^2 <= 10^-3" in text


def test_every_public_class_is_in_the_table():
    packages = (dp, bk, gravity, multigrid, nlse, pion, quadrature, tracking)
    public = [getattr(package, name) for package in packages for name in package.__all__]
    classes = [c for c in public if isinstance(c, type) and not issubclass(c, Exception | enum.Enum)]
    assert len(classes) > 70
    for of_code in (tracking.Group, tracking.Step, tracking.State, tracking.Momentum):
        classes.remove(of_code)  # they pass only between a ring and the code of an element
    classes.remove(nlse.Space)  # likewise between a solver and a term
    classes.remove(bk.CustomKernel)  # nothing without its function, so it is saved as a user's class
    for stated in (nlse.Spectral, nlse.Local, nlse.NonLocal, nlse.General):
        classes.remove(stated)  # likewise
    assert [c for c in classes if not name_of(c) and not c.__name__.startswith("Abstract")] == []


def test_every_kind_has_a_file_of_version_1():
    structures = ""
    for name in VALUES:
        with h5py.File(FOLDER / f"{name}.nc") as file:
            assert file.attrs["format_version"] == 1
            structures += file.attrs["structure"]
    assert [name for name in KINDS if f'"kind":"{name}"' not in structures] == [
        "tracking.Element"  # the user's own, which came later: see tests/tracking/test_own_element.py
    ]


def test_the_codes_in_files_keep_their_meaning():
    codes = {
        dp.Status: "OK INVALID_INPUT NOT_CONVERGED UNSTABLE UNRESOLVED NOT_FINITE",
        bk.evolution.Fault: "NONE PARAMETERS INITIAL TOP INITIAL_TAIL STEEP UNSTABLE BOTTOM STEP",
        diagnostics.Fault: "NONE INVALID STEP NO_BACKGROUND COLLAPSE BLOW_UP RESONANCE DAMPED",
    }
    for kind, names in codes.items():
        assert [kind(number).name for number in range(len(names.split()))] == names.split()


@pytest.mark.parametrize("name", [name for name in VALUES if name != "own_code"])
def test_variables_keep_the_axes_and_units_of_version_1(name):
    variables = encode(stored(name))[1]
    with h5netcdf.File(FOLDER / f"{name}.nc") as file:
        before = {key: (v.dimensions, v.attrs.get("units")) for key, v in file.variables.items()}
    assert (
        before.items() <= {key: (v.axes, v.attributes.get("units")) for key, v in variables.items()}.items()
    )


def test_other_programs_find_names_axes_units_and_settings(path):
    dp.save(path, stored("optics"))
    with xarray.open_dataset(path) as file:
        assert (file.attrs["kind"], file.attrs["format_version"]) == ("tracking.Optics", 1)
        assert (file.beta.dims, file.beta.attrs["units"]) == (("point", "plane"), "m")
        assert_array_equal(file.beta.sel(plane="y"), stored("optics").beta[:, 1])
    dp.save(path, stored("run"))
    with xarray.open_dataset(path) as file:
        assert (file.attrs["dt"], file.attrs["grid.boundary"]) == (0.01, "periodic")
        assert file.psi.sel(times=0.2, x=0.0) == stored("run").psi[1, 16]
    dp.save(path, stored("fit"))
    with xarray.open_dataset(path) as file:
        assert file["params.slope"] == pytest.approx(1.98)
        assert file.error.sel(parameter="slope") == pytest.approx(0.1 / 5**0.5)
    dp.save(path, stored("stars_one_failed"))
    with xarray.open_dataset(path) as file:
        assert file["interior.mass"].dims == ("batch", "node")
        assert list(file.status) == [0, dp.Status.INVALID_INPUT]


def test_loaded_results_can_be_used():
    assert stored("star").mass == pytest.approx(1.4002, abs=1e-4)
    assert_allclose(stored("star").profile(np.array([1.0, 4.0])).density, stored("profile").density, 1e-12)
    dipole = stored("dipole")
    assert dipole(1.0, 0.0) == pytest.approx(1 - np.exp(-0.3 / 4), rel=1e-6)
    assert stored("fit").covariance[0, 0] == pytest.approx(0.1**2 / 5)
    assert stored("ring_fit").errors["scale"] == pytest.approx(0.01 / 1.7)
    assert stored("ring_fit").params["qd->k1"] == pytest.approx(-1.8)
    terms, chromaticity = stored("driving_terms"), stored("optics").chromaticity
    assert_allclose([terms["h11001"].real, terms["h00111"].real], np.pi * chromaticity, 1e-6)
    with pytest.raises(dp.SolverError, match="1 of 2 failed"):
        stored("stars_one_failed").check()


def test_a_ring_keeps_its_expressions_and_single_magnets():
    ring = stored("ring")
    assert ring.variables == ("kf", "scale")
    changed = ring.set({"kf": 1.5, "scale": 2.0, "sd->k2": -1.0})
    assert_array_equal(changed.values("qf", "k1")[:3], [1.5, 1.61, 1.5])
    assert (changed["qd->k1"], changed["sd->k2"], changed["sh->k2"]) == (-3.4, -1.0, 0.5)
    assert ring.beam.gamma == pytest.approx(2 / 0.00051099895)
    assert dp.fit(lambda r: r["qd->k1"], ring, -3.4, free="scale").params["scale"] == pytest.approx(2)


def test_rings_in_every_state(samples, reloaded, assert_identical):
    ring = samples.edited_ring()
    replaced = ring.set({"qd->k1": -1.5, "qf[1]->k1": 0.0})
    gradient = jax.grad(lambda r: r["kf"] ** 2)(ring)
    holder = ring.zeros_with({"kd": np.inf, "qf[3]->k1": 0.1, "scale": np.nan})
    stack = tracking.Ring.stack([ring, replaced])
    rings = [replaced, gradient, holder, stack, jax.tree.map(lambda x: jnp.stack([x, x]), stack)]
    loaded = reloaded(rings)
    assert_identical(loaded, rings)
    assert (loaded[0]["qd->k1"], loaded[0].variables) == (-1.5, ("kf",))


def test_a_ring_without_concrete_numbers_is_refused(samples, reloaded):
    ring = samples.edited_ring()
    hollow = [eqx.filter(ring, False), jax.tree.map(lambda _: True, ring), jax.eval_shape(lambda: ring)]
    for other in hollow:
        with pytest.raises(dp.InputError, match="without its numbers"):
            reloaded(other)
    with pytest.raises(dp.InputError, match="traced"):
        jax.eval_shape(reloaded, ring)
    study = dataclasses.make_dataclass("Study", ["machine"])
    with pytest.raises(dp.InputError, match="machine is traced"):
        jax.eval_shape(lambda ring: reloaded(study(ring)), ring)


def test_like_supplies_functions(reloaded):
    def potential(t, x):
        return x**2

    equation = nlse.Equation(0.7, -1.0, potential)
    with pytest.raises(dp.InputError, match=r"potential.function is the function potential.*like="):
        reloaded(equation)
    for like in (potential, nlse.Equation(potential=potential)):
        loaded = reloaded(equation, like)
        assert (loaded.a, loaded.potential(0, 3.0)) == (0.7, 9.0)
    with pytest.raises(dp.InputError, match="like="):
        reloaded(equation, nlse.Equation(potential=np.ones(3)))
    with pytest.raises(dp.InputError, match="like="):
        reloaded(quadrature.Resonance(jnp.sin, jnp.cos), jnp.sin)


def test_like_supplies_classes_and_the_file_all_numbers(samples, reloaded, assert_identical):
    start = nlse.Equation(potential=samples.Trap(jnp.array(1.0), jnp.sin, 4))
    fit = dp.fit(lambda e: e.potential(0, 1.0), start, 2.0, sigma=0.1, free="potential.depth")
    with pytest.raises(dp.InputError, match=r"params.potential is your own Trap.*like="):
        reloaded(fit)
    other = samples.Trap(jnp.array(5.0), jnp.sin, 2)
    for like in (fit, start, other):
        assert_identical(reloaded(fit, like), fit)

    @dataclasses.dataclass
    class Well:
        depth: float
        shape: object
        power: int

    with pytest.raises(dp.InputError, match="has there is a Well"):
        reloaded(other, Well(1.0, jnp.sin, 2))
    with pytest.raises(dp.InputError, match="holds a bk.MV, but like= is a bk.Gaussian"):
        reloaded(bk.MV(0.1), bk.Gaussian(0.1))


def test_networks_and_other_containers(reloaded, assert_identical):
    first, second = (eqx.nn.MLP(2, 1, 3, 1, jnp.tanh, key=jax.random.key(i)) for i in range(2))
    assert_identical(reloaded(first, second), first)
    ordered = collections.OrderedDict(b=1.0, a=np.arange(2))
    assert_identical(reloaded(ordered, collections.OrderedDict(b=0, a=0)), ordered)
    with pytest.raises(dp.InputError, match="OrderedDict"):
        reloaded(ordered, collections.OrderedDict(a=0, c=0))


def test_where_to_compute_is_not_saved(reloaded):
    class Solver(eqx.Module):
        steps: int = eqx.field(static=True)
        mesh: object = eqx.field(static=True, default=None, metadata={"placement": True})

    assert reloaded(Solver(3, jax.devices()[0]), Solver(1)) == Solver(3)


def test_plain_values(reloaded, assert_identical):
    values = {
        "numbers": [1, -0.0, np.inf, np.nan, 2j, 2**70, True, None, "é\n\0", np.float32(0.1), np.bool_(True)],
        "lists": ([0.1] * 3000, (1, 2), [], {}, {3: 1.0, 4: 2.0}),
        "a/b": np.zeros((0, 3)),
        "a_b": np.array([["x", "yz"]]),
        "": jnp.array([1 + 2j], jnp.complex64),
        "_NCProperties": jnp.ones((2, 2), jnp.bfloat16),
        "batch": (jax.random.key(3), np.arange(4, dtype=np.uint8)[::2], np.array([-9999, 2**63 - 1])),
    }
    loaded = reloaded(values)
    assert_identical(loaded, values)
    assert list(loaded) == list(values)
    assert (reloaded(jnp.asarray(2.0)) * jnp.float32(1)).dtype == jnp.float32


@pytest.mark.parametrize(
    ("thing", "message"),
    [
        (np.sin, "no code"),
        ({"table": object()}, "table, which is a object"),
        ({"mask": np.ma.masked_array([1.0], [True])}, "MaskedArray"),
        (np.array([object()]), "its type is object"),
        ({"runs": {1: 2.0, "note": "a"}}, "runs: its keys are int and str"),
    ],
)
def test_a_refused_save_leaves_the_old_file(thing, message, path):
    dp.save(path, bk.MV(0.1))
    with pytest.raises(dp.InputError, match=message):
        dp.save(path, thing)
    assert dp.load(path).qs0_sq == 0.1
    assert list(path.parent.iterdir()) == [path]


def test_a_full_disk_leaves_the_old_file(path, full_disk):
    dp.save(path, 1.0)
    for size in (100, 100_000):
        with full_disk(size), pytest.raises(dp.InputError, match="Cannot write.*File too large"):
            dp.save(path, np.ones(100_000))
    gc.collect(1)  # what the errors have left behind must not crash the interpreter
    assert dp.load(path) == 1.0
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_only_a_file_is_replaced(path):
    os.mkfifo(path)
    with pytest.raises(dp.InputError, match="a device or a pipe"):
        dp.save(path, 1.0)
    assert path.is_fifo()


def test_traced_values_and_bad_paths_are_refused(path):
    with pytest.raises(dp.InputError, match="traced"):
        jax.jit(lambda q: dp.save(path, bk.MV(q)))(0.1)
    with pytest.raises(dp.InputError, match="Cannot write.*No such file"):
        dp.save(path / "folder" / "file.nc", bk.MV(0.1))
    with pytest.raises(dp.InputError, match="Cannot read.*No such file"):
        dp.load(path)
    with pytest.raises(dp.InputError, match="A path must be"):
        dp.save(bk.MV(0.1), path)


def test_truncated_and_damaged_files_are_refused(path):
    whole = (FOLDER / "run.nc").read_bytes()
    for size in (0, 5, 8, 100, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(dp.InputError, match="truncated"):
            dp.load(path)
    number = np.asarray(stored("run").psi[0, 16]).tobytes()
    path.write_bytes(whole.replace(number, bytes([number[0] ^ 1]) + number[1:]))
    with pytest.raises(dp.InputError, match="checksum"):
        dp.load(path)


def test_foreign_and_newer_files_are_refused(path):
    path.write_bytes(pickle.dumps({"a": 1}))
    with pytest.raises(dp.InputError, match="not a netCDF-4 file"):
        dp.load(path)
    xarray.Dataset({"a": ("x", [1.0])}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(dp.InputError, match="not written by diffphys"):
        dp.load(path)
    dp.save(path, bk.MV(0.1))
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = migrations.VERSION + 1
    with pytest.raises(dp.InputError, match="newer.*upgrade"):
        dp.load(path)


@pytest.mark.parametrize(
    "structure",
    [
        {"kind": "this.s", "fields": {}},
        {"class": "this.s", "fields": {}},
        {"code": "this.s", "type": None},
        {"kind": "bk.Gaussian", "fields": {}},
        {"kind": "bk.Gaussian", "fields": {"qs0_sq": 1.0, "__class__": "this"}},
        {"array": "absent", "as": "jax", "dtype": "float64"},
        ["this"],
    ],
)
def test_nothing_that_a_file_names_is_imported(structure, path):
    netcdf.write(path, netcdf.SAVED, 1, structure, {}, {})
    with pytest.raises(dp.InputError):
        dp.load(path)
    assert "this" not in sys.modules


def test_migrations_bring_an_old_file_up_to_date(path, monkeypatch):
    def doubled(contents):
        return contents._replace(arrays={name: 2 * x for name, x in contents.arrays.items()})

    dp.save(path, bk.Gaussian(0.25))
    monkeypatch.setattr(migrations, "STEPS", {migrations.VERSION: doubled})
    monkeypatch.setattr(migrations, "VERSION", migrations.VERSION + 1)
    assert dp.load(path).qs0_sq == 0.5


def test_importing_diffphys_imports_no_file_library_and_no_field():
    names = "{'xarray', 'h5py', 'pandas', 'diffphys.tracking'}"
    code = f"import sys, diffphys; sys.exit(bool({names} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], timeout=120).returncode == 0

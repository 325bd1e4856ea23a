"""Compiled programs are kept between processes, and nothing on the disk can do harm."""

import os
import shutil
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from diffphys.core.devices import disk_cache
from diffphys.core.devices.disk_cache import DiskCache, processor_kind

pytestmark = pytest.mark.skipif(os.name != "posix", reason="owners and modes are those of POSIX")

# `loaded(n)` runs a tiny program, and says whether it came from the disk.
PRELUDE = """
import os, pathlib, jax, numpy as np
hits = []
jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("/cache_hits")))
def loaded(n):
    hits.clear()
    assert int(jax.jit(lambda x: x * n)(np.int32(3))) == 3 * n
    return any(hits)
def entries():
    return sorted(pathlib.Path.home().rglob("*.xla"), key=os.path.getmtime)
"""


def run(script, home, **settings):
    inherited = {name: text for name, text in os.environ.items() if "CACHE" not in name or "PYTHON" in name}
    environment = inherited | {"HOME": str(home), "JAX_PLATFORMS": "cpu"} | settings
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + script], env=environment, capture_output=True, text=True, timeout=300
    )
    assert (done.returncode, done.stderr) == (0, "")


def test_a_new_process_loads_programs_and_replaces_damaged_ones(tmp_path):
    first = """
import diffphys
from jax._src import xla_bridge
assert not xla_bridge.backends_are_initialized() and not os.listdir(pathlib.Path.home())
assert not any(loaded(n) for n in range(2, 6))
"""
    run(first, tmp_path)
    root = tmp_path / ".cache" / "diffphys"
    files = list((root / processor_kind()).iterdir())
    assert len(files) == 4
    assert all(stat.S_IMODE(path.stat().st_mode) & 0o077 == 0 for path in [root, *root.rglob("*")])
    files[0].write_bytes(files[0].read_bytes()[:100])
    files[1].write_bytes(files[2].read_bytes())  # sound, but of another program
    second = """
import resource, diffphys
from diffphys.core.devices.disk_cache import default_cache
assert sum(loaded(n) for n in range(2, 6)) == 2
assert all(loaded(n) for n in range(2, 6))

cache = default_cache()  # an entry that XLA refuses
cache.put = lambda key, value, put=cache.put: put(key, b"no program")
assert not loaded(6)
del cache.put
assert [loaded(6), loaded(6)] == [False, True]

resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))  # writes break off, as on a full disk
assert [loaded(7), loaded(7), loaded(2), len(entries())] == [False, False, True, 5]
"""
    run(second, tmp_path)


def test_settings_made_at_any_time_win(tmp_path):
    script = """
jax.config.update("jax_enable_compilation_cache", True)
jax.config.update("jax_persistent_cache_min_compile_time_secs", 1000)
import diffphys
assert not loaded(2) and not entries()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 1)
assert [loaded(2), loaded(2)] == [False, True]
jax.config.update("jax_enable_compilation_cache", False)
assert [loaded(2), loaded(3), len(entries())] == [False, False, 1]
jax.config.update("jax_enable_compilation_cache", True)

own = pathlib.Path.home() / "own"
jax.config.update("jax_compilation_cache_dir", str(own))
assert jax.config.jax_persistent_cache_min_compile_time_secs == 1 and not loaded(2)
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
assert [loaded(4), loaded(4), len(entries())] == [False, True, 1] and list(own.glob("*-cache"))
"""
    # With a folder of the user's, JAX 0.10 logs a false mismatch on some processors.
    run(script, tmp_path, TF_CPP_MIN_LOG_LEVEL="3")


@pytest.mark.parametrize("name", ["JAX_ENABLE_COMPILATION_CACHE", "JAX_COMPILATION_CACHE_DIR"])
def test_the_environment_wins(tmp_path, name):
    value = "false" if "ENABLE" in name else str(tmp_path / "own")
    run("import diffphys; loaded(2)", tmp_path, **{name: value})
    assert {path.name for path in tmp_path.iterdir()} == (set() if value == "false" else {"own"})


@pytest.fixture
def find_cache(tmp_path, monkeypatch):
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    return disk_cache.default_cache.__wrapped__


@pytest.mark.parametrize("mode", [0o770, 0o707, 0o1777])
@pytest.mark.parametrize("part", ["root", "folder"])
def test_a_folder_that_others_can_write_is_not_used(find_cache, part, mode):
    getattr(find_cache(), part).chmod(mode)
    assert find_cache() is None


def test_what_another_user_owns_or_can_write_is_not_used(find_cache, tmp_path, monkeypatch):
    cache = find_cache()
    cache.put("key", b"code")
    (entry,) = cache.folder.iterdir()
    entry.chmod(0o666)
    assert cache.get("key") is None
    cache.put("key", b"code")
    assert cache.get("key") == b"code"
    monkeypatch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
    assert cache.get("key") is None and find_cache() is None
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    assert find_cache() is None


def test_without_a_place_there_is_no_cache(find_cache, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "missing"))
    assert find_cache() is None and not list(tmp_path.iterdir())
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert find_cache() is None
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))
    assert find_cache().root == tmp_path / "caches" / "diffphys"


def test_a_read_only_disk_is_read_and_a_nearly_full_one_is_left_alone(find_cache, monkeypatch):
    def refuse(*_, **__):
        raise OSError(30, "Read-only file system")

    cache = find_cache()
    cache.put("old", b"code")
    with monkeypatch.context() as patch:
        for name in ("open", "mkdir", "utime", "unlink"):
            patch.setattr(os, name, refuse)
        find_cache().put("new", b"code")
        assert (find_cache().get("old"), cache.get("new")) == (b"code", None)
    monkeypatch.setattr(disk_cache, "SPARE_BYTES", 2**62)
    cache.put("new", b"code")
    assert cache.get("new") is None


def test_the_folder_may_be_deleted_at_any_time(find_cache):
    cache = find_cache()
    cache.put("key", b"code")
    shutil.rmtree(cache.root)
    assert cache.get("key") is None
    cache.put("key", b"code")
    assert cache.get("key") == b"code"


@pytest.mark.parametrize(("limit", "value"), [("MAX_BYTES", 20 * 1032), ("MAX_ENTRIES", 20)])
def test_the_limits_hold_for_all_processors_and_spare_what_is_used(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(disk_cache, limit, value)
    root = tmp_path / "diffphys"
    other, cache = DiskCache(root, "arm-1"), DiskCache(root, "x86-2")
    other.put("0", bytes(1000))
    assert cache.get("0") is None
    for n in range(60):
        cache.put(str(n), bytes(1000))
        assert cache.get("0") and len(files := list(root.glob("*/*"))) <= 20
        for path in files:  # a second passes
            os.utime(path, (0, path.stat().st_mtime - 1))
    assert len(files) >= 18 and cache.get("59") and not cache.get("1") and not other.get("0")


def test_writers_at_once_never_show_a_part_of_an_entry(tmp_path):
    def work(n):
        cache = DiskCache(tmp_path / "diffphys", "x86-1")
        cache.put("key", bytes([n]) * 200_000)
        return cache.get("key")

    with ThreadPoolExecutor(4) as pool:
        assert all(value == value[:1] * 200_000 for value in pool.map(work, range(40)))
    assert len(list(tmp_path.rglob("*.xla"))) == 1


def test_processors_differ_by_their_instructions_and_not_by_their_clocks(tmp_path):
    def kind(flags, clock):
        (path := tmp_path / "cpuinfo").write_text(f"model\t: 1\ncpu MHz\t: {clock}\nflags\t: {flags}\n\n")
        return processor_kind(path)

    assert kind("avx2", 2400) == kind("avx2", 3100) != kind("avx2 avx512f", 2400)
    assert processor_kind(tmp_path / "missing") == processor_kind(tmp_path / "absent")

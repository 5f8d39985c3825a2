import os
import subprocess
import sys
from pathlib import Path

import pytest

from streammetrics.errors import StreamMetricsError
from streammetrics.kernels import cache
from streammetrics.kernels.compiling import compile_all

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and limits")

JOB = """
import sys
import numpy as np
from streammetrics.kernels.compiling import Floats, inner, kernel

@inner
def larger(a, b):
    return max(a, b)

@kernel
def largest(values: Floats) -> float:
    return larger(values[0], values[1])

print(largest(np.array([1.0, 2.5])), "compiled" if "numba" in sys.modules else "loaded")
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    return tmp_path / "streammetrics"


def start(before="", **variables):
    command = [sys.executable, "-c", before + JOB]
    return subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.PIPE, text=True)


def outcome(process):
    return process.communicate()[0].strip()


def test_first_runs_at_once_leave_one_file_which_later_runs_load_without_numba(folder):
    for process in [start(PYTHONHASHSEED=str(seed)) for seed in range(3)]:
        assert outcome(process).startswith("2.5")
    assert len(list(folder.iterdir())) == 1
    assert outcome(start()) == "2.5 loaded"


def test_numbas_switch_for_debugging_is_left_to_the_users_own_functions():
    assert outcome(start(NUMBA_DISABLE_JIT="1")) == "2.5 compiled"


def test_code_for_one_processor_is_not_given_to_another():
    assert outcome(start()) == "2.5 compiled"
    assert outcome(start(NUMBA_CPU_NAME="generic")) == "2.5 compiled"
    assert outcome(start(NUMBA_CPU_NAME="generic")) == "2.5 loaded"


@posix
def test_a_full_disk_costs_only_the_caching(folder):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert outcome(start(limit, PYTHONDONTWRITEBYTECODE="1")) == "2.5 compiled"
    assert not list(folder.iterdir())


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"?"])
def test_a_damaged_file_is_a_miss_and_is_replaced(folder, damage):
    cache.write("key", b"code")
    (file,) = folder.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert cache.read("key") is None
    cache.write("key", b"code")
    assert cache.read("key") == (b"code", folder)


def test_a_file_under_another_name_is_a_miss(folder):
    cache.write("one", b"code")
    (folder / "one.kernel").rename(folder / "two.kernel")
    assert cache.read("two") is None


@posix
@pytest.mark.parametrize("mode", [0o775, 0o757])
@pytest.mark.parametrize("name", [".", "key.kernel"])
def test_nothing_is_loaded_that_others_can_write(folder, name, mode):
    cache.write("key", b"code")
    (folder / name).chmod(mode)
    assert cache.read("key") is None
    cache.write("key", b"mine")
    assert cache.read("key")[0] == b"mine"


@posix
def test_a_generous_umask_does_not_open_the_cache_to_others(folder):
    before = os.umask(0)
    try:
        cache.write("key", b"code")
    finally:
        os.umask(before)
    assert cache.read("key") == (b"code", folder)


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="gives files away")
def test_roots_files_are_loaded_by_anyone_and_another_users_by_nobody_else(folder, monkeypatch):
    cache.write("key", b"code")
    monkeypatch.setattr(os, "geteuid", lambda: 1234)
    assert cache.read("key") == (b"code", folder)
    os.chown(folder, 4321, -1)
    assert cache.read("key") is None


def test_the_files_unused_for_longest_make_room(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 3500)
    for key, last_read, written in [("used", 400, 100), ("stale", 200, 200), ("recent", 300, 300)]:
        cache.write(key, bytes(1000))
        os.utime(folder / f"{key}.kernel", (last_read, written))
    (folder / "notes.txt").write_bytes(bytes(9000))
    cache.write("new", bytes(1000))
    assert {path.stem for path in folder.iterdir()} == {"used", "recent", "new", "notes"}


def test_no_module_imports_a_compiler():
    job = """
import importlib, pkgutil, sys, streammetrics
compilers = {f"streammetrics.kernels.{name}" for name in ("entries", "loading", "translating")}
for module in pkgutil.walk_packages(streammetrics.__path__, "streammetrics."):
    if module.name not in compilers and not module.name.endswith(("on_dask", "on_spark")):
        importlib.import_module(module.name)
print([name for name in ("numba", "llvmlite") if name in sys.modules])
"""
    assert subprocess.run([sys.executable, "-c", job], capture_output=True, text=True).stdout == "[]\n"


def test_compiling_ahead_says_where_it_cannot_write(tmp_path, monkeypatch):
    Path(tmp_path, "file").touch()
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "file"))
    with pytest.raises(StreamMetricsError, match=r"cannot be kept in .*file.*NUMBA_CACHE_DIR"):
        compile_all()

"""The disk cache. Each `load` imports the sources anew, as another process would."""

import errno
import importlib
import os
import sys
import tempfile

import numba
import pytest

from gnnpipe.kernels.runtime import cache
from gnnpipe.kernels.runtime.internals import supported_options

HELPER = "from gnnpipe.kernels.runtime.launch import inline\n@inline\ndef step(x):\n    return x + {}\n"
CALLER = """from gnnpipe.kernels.runtime.launch import serial
from cached_helper import step
@serial
def run(x):
    return step(x)
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(cache, "_PACKAGE", tmp_path / "package")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    (tmp_path / "cached_caller.py").write_text(CALLER)

    def load(increment):
        (tmp_path / "cached_helper.py").write_text(HELPER.format(increment))
        importlib.invalidate_caches()
        cache.hash_sources.cache_clear()
        forget_modules()
        return importlib.import_module("cached_caller").run

    yield load
    forget_modules()


def forget_modules():
    for name in list(sys.modules):
        if name.split(".")[0] in ("cached_caller", "cached_helper", "package"):
            del sys.modules[name]


def test_compiled_code_is_reused_until_a_helper_in_another_file_changes(load, tmp_path):
    assert load(1)(10) == 11
    again = load(1)
    assert again(10) == 11
    assert sum(again.stats.cache_hits.values()) == 1
    assert load(2)(10) == 12
    assert len(list(tmp_path.glob("__pycache__/*.nbc"))) == 1


@pytest.mark.parametrize("folder", ["kernels", "models", "kernels.edges", "models.line_graph"])
@pytest.mark.parametrize("statement", ["from package.{0} import sizes", "import package.{0}.sizes as sizes"])
def test_a_change_that_is_imported_indirectly_makes_the_cache_stale(load, tmp_path, folder, statement):
    package = tmp_path.joinpath("package", *folder.split("."))
    package.mkdir(parents=True)
    (package / "sizes.py").write_text("from .width import WIDTH")
    for width in (1, 2):
        (package / "width.py").write_text(f"WIDTH = {width}")
        assert load(f"sizes.WIDTH\n{statement.format(folder)}")(10) == 10 + width


def test_a_read_only_install_and_home_still_run(load, tmp_path):
    # Files where the folders would go stop root too, which permissions do not.
    (tmp_path / "__pycache__").touch()
    (tmp_path / "home").touch()
    assert load(1)(10) == 11
    assert not list(tmp_path.rglob("*.nbc"))


def test_a_full_disk_still_runs(load, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(numba.core.caching.IndexDataCacheFile, "save", refuse)
    assert load(1)(10) == 11


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (numba.core.caching, "IndexDataCacheFile"),
        (numba.core.compiler.CompileResult, "_reduce"),
        (numba.core.compiler.CompileResult, "_rebuild"),
        (numba.core.codegen.JITCPUCodegen.__base__, "magic_tuple"),
    ],
)
def test_kernels_are_compiled_anew_if_a_private_name_of_numbas_is_gone(load, monkeypatch, owner, name):
    monkeypatch.delattr(owner, name)
    assert load(1)(10) == 11
    again = load(1)
    assert again(10) == 11
    assert not again.stats.cache_hits


def test_private_options_are_passed_only_while_numba_has_them(monkeypatch):
    assert supported_options(_nrt=False, _gone=True) == {"_nrt": False}
    monkeypatch.delattr(numba.core.cpu, "CPUTargetOptions")
    assert supported_options(_nrt=False) == {}


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: data[:-90] + bytes(60) + data[-30:]],
    ids=["empty", "cut", "zeroed"],
)
def test_a_damaged_file_is_compiled_again_and_mended(load, tmp_path, suffix, damage):
    load(1)(10)
    (path,) = tmp_path.glob(f"__pycache__/*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    for hits in (0, 1):
        run = load(1)
        assert (run(10), sum(run.stats.cache_hits.values())) == (11, hits)


def test_cpu_types_and_signatures_share_no_file(load, tmp_path, monkeypatch):
    assert (load(1)(10), load(1)(0.5)) == (11, 1.5)
    before = {path: path.read_bytes() for path in tmp_path.glob("__pycache__/*")}
    monkeypatch.setattr(numba.core.codegen.JITCPUCodegen, "magic_tuple", lambda _: ("another", "cpu", ""))
    other = load(1)
    assert (other(10), other.stats.cache_hits) == (11, {})
    after = {path: path.read_bytes() for path in tmp_path.glob("__pycache__/*")}
    assert (len(before), len(after)) == (4, 6)
    assert before.items() < after.items()


@pytest.mark.parametrize("place", ["package", "NUMBA_CACHE_DIR"])
def test_kernels_are_loaded_where_nothing_can_be_written(load, tmp_path, monkeypatch, place):
    def refuse(*arguments, **keys):
        raise OSError(errno.EROFS, "Read-only file system")

    if place == "NUMBA_CACHE_DIR":
        monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    load(1)(10)
    assert "They are cached" in cache.compiling_message()
    monkeypatch.setattr(os, "mkdir", refuse)
    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)
    run = load(1)
    assert (run(10), sum(run.stats.cache_hits.values())) == (11, 1)
    assert "set NUMBA_CACHE_DIR" in cache.compiling_message()

"""Hooks for pytest: in CI, a run of the whole suite fails if some twin never ran under the race and bounds checker."""

import os
from pathlib import Path

import pytest

import gnnpipe
from gnnpipe.kernels.runtime.cuda import read_twins
from tests.support.host_cuda import CHECKED


def unchecked_twins():
    sources = Path(gnnpipe.__file__).parent.rglob("*.cu")
    return sorted({f"{path.name}: {name}" for path in sources for name in read_twins(path)} - CHECKED)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    CHECKED.update(getattr(node, "workeroutput", {}).get("checked_twins", ()))


def pytest_sessionfinish(session):
    config = session.config
    if hasattr(config, "workeroutput"):  # This is one of pytest-xdist's workers.
        config.workeroutput["checked_twins"] = sorted(CHECKED)
        return
    chooses_tests = ("file_or_dir", "keyword", "markexpr", "deselect", "ignore", "lf", "collectonly")
    is_whole_suite = not any(config.getoption(name, None) for name in chooses_tests)
    if os.environ.get("CI") and is_whole_suite and session.exitstatus == 0 and (twins := unchecked_twins()):
        config.get_terminal_writer().line(f"\nNo test ran these twins on host-cuda: {', '.join(twins)}", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED

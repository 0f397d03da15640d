"""The shipped configs, weights and demo events, and how they are installed."""

import os
import runpy
import shutil
import site
import subprocess
import sys

import pytest

from gnnpipe import load_config, save_config
from gnnpipe.config.paths import shipped_configs
from tests.support.required import require


@pytest.fixture(scope="module")
def rebuild(checkout):
    return runpy.run_path(checkout / "scripts/rebuild_models.py")


@pytest.mark.parametrize(("folder", "limit"), [("configs", 5e6), ("data", 2e6)])
def test_sizes(checkout, folder, limit):
    assert 0 < sum(path.stat().st_size for path in (checkout / folder).rglob("*")) < limit


def test_every_model_file_is_used(checkout):
    stages = [stage for name in shipped_configs() for stage in load_config(name).stages]
    assert {file for stage in stages for file in stage.files.values()} == set(checkout.glob("configs/*/*"))


def test_demo_is_trackml_on_the_demo_events(checkout):
    demo = load_config("demo")
    assert (demo.stages, demo.input) == (load_config("trackml").stages, checkout / "data/demo")


def test_trackml_displaced_is_trackml_with_one_more_pass():
    usual, more = (load_config(name).stages for name in ("trackml", "trackml-displaced"))
    untrained = tuple(stage.model_copy(update={"train": None} if "train" in dict(stage) else {}) for stage in usual)
    assert more[: len(usual) - 1] + more[-1:] == untrained


def test_rebuilding_replaces_models_and_cuts_and_nothing_else(rebuild, checkout, tmp_path):
    configs = shutil.copytree(checkout / "configs", tmp_path / "configs")
    (tmp_path / "new.npz").write_text("new")
    changes = [f"stages.0.windows={tmp_path / 'new.npz'}", "stages.3.cut=1e-5"]
    save_config(load_config("trackml", changes), tmp_path / "trained.yaml")
    rebuild["install"](tmp_path / "trained.yaml", configs / "trackml.yaml")
    stages = load_config(configs / "trackml.yaml").stages
    assert (stages[0].windows.read_text(), stages[3].cut) == ("new", 1e-5)
    old, new = ((folder / "trackml.yaml").read_text().splitlines() for folder in (checkout / "configs", configs))
    assert sum(a != b for a, b in zip(old, new, strict=True)) == 1


def test_the_demo_runs_when_installed_from_a_git_url(checkout, tmp_path):
    """pip builds a wheel of the commit. The dependencies are this environment's, with the extras hidden."""
    require((checkout / ".git").exists(), "this is not a git checkout")
    target, hidden = tmp_path / "site", tmp_path / "hidden"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", target]
    subprocess.run([*pip, f"git+{checkout.as_uri()}"], check=True)
    hidden.mkdir()
    for extra in ("acts", "cupy", "matplotlib", "pandas", "scipy"):
        (hidden / f"{extra}.py").write_text("raise ImportError")
    # -S leaves out the .pth file that points to the checkout.
    path = os.pathsep.join(map(str, [target, hidden, *site.getsitepackages()]))
    command = [sys.executable, "-S", target / "bin/gnnpipe", "run", "demo", "--device=cpu"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, check=True)
    expected = len(list(checkout.glob("data/demo/*-hits.*")))
    assert len(list(tmp_path.glob("out/*-tracks.csv"))) == expected
    assert load_config(tmp_path / "out/config.yaml").stages[0].windows.is_relative_to(target)

"""Configs that name the shipped files, on any machine."""

import pytest
import yaml
from click.testing import CliRunner

from gnnpipe import ConfigError, load_config
from gnnpipe.cli import main


def windows_of(path, folder):
    (folder / "config.yaml").write_text(f"stages: [{{type: layer_graph, windows: '{path}'}}]")
    return load_config(folder / "config.yaml").stages[0].windows


def test_init_writes_no_absolute_path(tmp_path):
    assert CliRunner().invoke(main, ["init", str(tmp_path / "my.yaml"), "--from", "trackml-fast"]).exit_code == 0
    written = yaml.safe_load((tmp_path / "my.yaml").read_text())
    assert written["stages"][0]["windows"] == "shipped:trackml-fast/windows.npz"
    assert ": /" not in yaml.safe_dump(written, width=1000)
    config = load_config(tmp_path / "my.yaml")
    assert (config.stages, config.input) == (load_config("trackml-fast").stages, load_config("demo").input)


def test_an_absolute_path_works_here_and_from_another_installation(tmp_path, caplog):
    installed = load_config("trackml").stages[0].windows
    assert (windows_of(installed, tmp_path), caplog.text) == (installed, "")
    assert windows_of("/gone/site-packages/gnnpipe/_shipped/configs/trackml/hard.npz", tmp_path) == installed
    assert "using shipped:trackml/hard.npz" in caplog.text
    assert windows_of("configs/trackml/hard.npz", tmp_path) == tmp_path / "configs/trackml/hard.npz"


def test_a_name_that_is_not_shipped_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="does not come with gnnpipe"):
        windows_of("shipped:trakml/hard.npz", tmp_path)

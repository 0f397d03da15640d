"""`gnnpipe compile`."""

from pathlib import Path

import numba.core.event
from click.testing import CliRunner

from gnnpipe import Pipeline, load_config, read_events
from gnnpipe.cli.compile import command
from gnnpipe.kernels.runtime import cache
from gnnpipe.models.line_graph.pieces import mark_touching

STORED = Path(__file__).parents[1] / "release/0.1.0"


def test_a_run_has_nothing_left_to_compile(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert CliRunner().invoke(command, ["trackml-fast", "--device=cpu"]).exit_code == 0
    assert mark_touching.compiled.signatures  # Only dense events need this one.
    assert list(tmp_path.iterdir()) == []
    pipeline = Pipeline(load_config("trackml-fast", ["device=cpu"]))
    with numba.core.event.install_recorder("numba:compile") as compiled:
        pipeline.run(event := next(read_events(STORED / "event000000000-hits.csv.gz")))
        pipeline.process_group([pipeline.receive(event, "event")] * 3)
    assert compiled.buffer == []


def test_a_config_for_another_detector_needs_its_own_events():
    arguments = [str(STORED / "layers/config.yaml"), "--device=cpu"]
    assert "pass --input" in str(CliRunner().invoke(command, arguments).exception)
    assert CliRunner().invoke(command, [*arguments, "--input", str(STORED / "barrel.csv.gz")]).exit_code == 0


def test_it_refuses_where_no_cache_can_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(cache, "cache_folders", lambda source: [tmp_path / "file/cache"])
    assert "set NUMBA_CACHE_DIR" in str(CliRunner().invoke(command, ["trackml-fast"]).exception)

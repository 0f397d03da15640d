"""The top-level `field` and `beam`, and keys that are newer than a stored run."""

from pathlib import Path

import pytest

from gnnpipe import Config, ConfigError, Needs, Stage, load_config, save_config
from gnnpipe.config import save
from gnnpipe.config.save import stage_data
from gnnpipe.stages.select import ScoreCut


class Bending(Stage):
    type = "bending"

    field: float | tuple[float, float, float] | Path
    beam: tuple[float, float] = (0, 0)
    needs = property(lambda self: Needs(edges=False))

    def __call__(self, graph, context):
        return graph


def write(folder, top):
    (folder / "config.yaml").write_text(f"{top}\nstages: [{{type: '{__name__}:Bending'}}, {{type: sigmoid}}]")
    return folder / "config.yaml"


def test_the_field_replaces_that_of_the_shipped_stages():
    assert [stage.field for stage in load_config("trackml-fast", ["field=4"]).stages[-2:]] == [4, 4]


def test_a_plugin_need_not_repeat_them(tmp_path):
    stage = load_config(write(tmp_path, "field: [0, 1.5, 0]"), ["beam=[-2,1.2]"]).stages[0]
    assert (stage.field, stage.beam) == ((0, 1.5, 0), (-2, 1.2))
    assert load_config(write(tmp_path, "field: 0")).stages[0].field == 0
    with pytest.raises(ConfigError, match="the key 'field' is missing"):
        load_config(write(tmp_path, ""))


def test_a_map_is_relative_to_the_config_or_with_set_to_the_working_directory(tmp_path):
    path = write(tmp_path, "field: map.csv")
    save_config(load_config(path), tmp_path / "saved.yaml")
    assert load_config(tmp_path / "saved.yaml").stages[0].field == tmp_path / "map.csv"
    assert load_config(path, ["field=other.csv"]).stages[0].field == Path.cwd() / "other.csv"


def test_they_apply_to_a_config_made_in_python():
    stage = Config(stages=(Bending(field=1, name="mine"),), field=4, beam=(1, 2)).stages[0]
    assert (stage.field, stage.beam, stage.name) == (4, (1, 2), "mine")


@pytest.mark.parametrize("change", ["beam=1", "beam=[1,2,3]", "field=[1,2]", "field=true", "beam=[.nan,0]"])
def test_a_value_of_another_shape_is_refused(change):
    with pytest.raises(ConfigError, match=change.partition("=")[0]):
        load_config("trackml-fast", [change])


def test_a_key_that_the_release_lacked_is_stored_only_if_it_is_changed(monkeypatch):
    monkeypatch.setitem(save._RELEASED_DEFAULTS, "score_cut", "cut")
    assert stage_data(ScoreCut(), str) == {"type": "score_cut", "dump": False, "cut": 0.5}
    assert stage_data(ScoreCut(scores="logits"), str)["scores"] == "logits"

from importlib.metadata import EntryPoint, EntryPoints
from pathlib import Path

import pytest

from gnnpipe import ConfigError, load_config, save_config
from gnnpipe.config import paths as shipped
from gnnpipe.config import stage_types
from tests.toy import Hook

STAGES = """
stages:
  - {type: edge_classifier, model: models/a.safetensors}
  - {type: sigmoid}
  - {type: score_cut, name: loose, cut: 1e-3, train: {efficiency: 0.99}}
  - {type: edge_limit, max_edges: 1e6}
  - {type: score_cut}
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Loads a text from the folder `configs`, while the working directory is `here`."""
    for name in ("configs", "here"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "here")

    def load(text, *overrides):
        (tmp_path / "configs/my.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config("../configs/my.yaml", overrides)

    return load


@pytest.mark.parametrize("text", ["1e3", "1E+3", "1.0e3", "1000.0", "1_000", "01000", "+1000"])
def test_whole_numbers_as_people_write_them(load, text):
    assert load(f"stages: [{{type: edge_limit, max_edges: {text}}}]").stages[0].max_edges == 1000


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_saved_on_windows(load, encoding):
    config = load(("output: résultats" + STAGES).replace("\n", "\r\n").encode(encoding))
    assert (config.output.name, config.stages[2].cut) == ("résultats", 0.001)


def test_paths_in_the_file_are_relative_to_it_and_overrides_to_the_working_directory(load, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    config = load("input: ~/my events\noutput: 2026-01-31" + STAGES)
    assert (config.input, config.output) == (tmp_path / "my events", tmp_path / "configs/2026-01-31")
    assert config.stages[0].model == tmp_path / "configs/models/a.safetensors"
    config = load("input: ../in" + STAGES, "stages.0.model=b.safetensors", "output=o")
    assert (config.input, config.output) == (tmp_path / "in", tmp_path / "here/o")
    assert config.stages[0].model == tmp_path / "here/b.safetensors"


def test_overrides_find_a_stage_by_name_position_or_lone_type(load):
    config = load(STAGES, "stages.loose.cut=.1", "stages.4.train.efficiency=0.5", "stages.edge_limit.keep=best")
    assert (config.stages[2].cut, config.stages[3].keep, config.stages[4].train.efficiency) == (0.1, "best", 0.5)


def test_an_override_changes_one_use_of_an_anchor(load):
    text = "stages: [&cut {type: score_cut, cut: 0.2}, *cut, {<<: *cut, cut: 0.4}]"
    assert [stage.cut for stage in load(text, "stages.1.cut=0.3").stages] == [0.2, 0.3, 0.4]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "a block of keys"),
        ("input: x", "'stages' must be a list"),
        ("stages: []", "at least one stage"),
        ("stage: []", "unknown key 'stage'; did you mean 'stages'"),
        ("ouput: x" + STAGES, "unknown key 'ouput'; did you mean 'output'"),
        ("train: {sed: 1}" + STAGES, "train: unknown key 'sed'; did you mean 'seed'"),
        ("version: 2" + STAGES, "version: should be 1"),
        ("threads: true" + STAGES, "threads: should be a whole number, but is true"),
        ("streams: 0" + STAGES, "streams: should be greater than or equal to 1"),
        ("dump: 1" + STAGES, "dump: should be true or false"),
        ("from: lose" + STAGES, "no stage 'lose'; did you mean 'loose'"),
        ("from: [1]" + STAGES, "from: should be a whole number or should be text"),
        ("dump: true\ndump: false" + STAGES, "line 2: the key 'dump' is given twice"),
        ("stages: [{type: score_cut, cut: 0.1, cut: 0.2}]", "'cut' is given twice"),
        ("stages: [sigmoid]", "stages.0: a stage is a block of keys, such as {type: sigmoid}"),
        ("stages: [{cut: 1}]", "stages.0: the key 'type' must name the stage"),
        ("stages: [{type: scorecut}]", "unknown stage 'scorecut'; did you mean 'score_cut'"),
        ("stages: [{type: edge_limit}]", "stages.0: the key 'max_edges' is missing"),
        ("stages: [{type: edge_limit, maxedges: 1}]", "did you mean 'max_edges'"),
        ("stages: [{type: edge_limit, max_edges: 1.5}]", "stages.0.max_edges: should be a whole number"),
        ("stages: [{type: edge_limit, max_edges: 1, keep: last}]", "'first' or 'best'"),
        ("stages: [{type: score_cut, cut: yes}]", "stages.0.cut: should be a number"),
        ("stages: [{type: score_cut, cut: .nan}]", "stages.0.cut: should be a finite number"),
        ("stages: [{type: score_cut, cut: 0,5}]", "unknown key '5'"),
        ("stages: [{type: score_cut, cut: 5}]", "stages.0: cut 5.0 is not a probability"),
        ("stages: [{type: score_cut, train: {eficiency: 1}}]", "stages.0.train: unknown key 'eficiency'; did you"),
        ("stages: [{type: score_cut, name: a}, {type: score_cut, name: a}]", "stages 0 and 1 are both named 'a'"),
        ("stages: [{type: score_cut, name: '1'}]", "not a number"),
        ("stages: [{type: sigmoid}, {type: sigmoid}]", "stage 1 (sigmoid) needs logits"),
        ("stages: [{type: score_cut}, {type: sigmoid}]", "stage 1 (sigmoid) needs logits"),
        ("stages: [{type: edge_classifier, model: m}, {type: score_cut}]", "put a sigmoid before it"),
        ("stages: [{type: 'tests.toy:Pairs'}, {type: best_first}]", "stage 1 (best_first) needs scores"),
        ("stages: [{type: 'no_such_module:Stage'}]", "PYTHONPATH"),
        ("stages: [{type: 'tests.toy:Project'}]", "is not a stage"),
        ("stages: [{type: 'gnnpipe:Stage'}]", "defines __call__"),
        ("stages:\n\t- {type: sigmoid}", "line 2 has a tab"),
        ("input:\N{NO-BREAK SPACE}x" + STAGES, "line 1 has a tab or a no-break space"),
        ("threads: '2'" + STAGES, "remove the quotes"),
        ('input: "a\\0b"' + STAGES, "cannot be a file's name"),
        ("stages: &loop [*loop]", "contains itself"),
        ("input: !!python/name:os.getcwd" + STAGES, "line 1"),
        (b"input: caf\xe9", "UTF-8"),
    ],
)
def test_a_mistake_is_one_line_that_names_the_file(load, text, message):
    with pytest.raises(ConfigError) as raised:
        load(text)
    assert message in str(raised.value)
    assert str(raised.value).startswith("../configs/my.yaml: ")
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("threads", "KEY=VALUE"),
        ("threads=", "value is missing"),
        ("stages.lose.cut=1", "did you mean 'loose'"),
        ("stages.5.cut=1", "from 0 to 4"),
        ("stages.score_cut.cut=1", r"a name or a position \(loose, 4\)"),
        ("stages.loose.cut.x=1", "single value"),
        ("stages.loose.cutt=1", "did you mean 'cut'"),
        ("stages.loose.cut=0,1", "should be a number"),
    ],
)
def test_a_bad_override_is_named(load, override, message):
    with pytest.raises(ConfigError, match=f"--set.*{message}"):
        load(STAGES, override)


def test_a_cut_may_be_told_to_take_logits(load):
    text = "stages: [{type: edge_classifier, model: m}, {type: score_cut, cut: -2, scores: logits}, {type: sigmoid}]"
    assert load(text).stages[1].cut == -2


def test_a_stage_from_an_entry_point(load, monkeypatch):
    points = EntryPoints([EntryPoint("my_hook", "tests.toy:Hook", "gnnpipe.stages")])
    monkeypatch.setattr(stage_types, "entry_points", points.select)
    assert type(load("stages: [{type: my_hook}]").stages[0]) is Hook
    with pytest.raises(ConfigError, match="did you mean 'my_hook'"):
        load("stages: [{type: myhook}]")


def test_a_saved_config_loads_as_the_same_and_its_folder_can_move(load, tmp_path):
    config = load("input: ../in\nfrom: loose\ntrain: {seed: 3}" + STAGES + "  - {type: 'tests.toy:Hook', name: '1e3'}")
    save_config(config, tmp_path / "elsewhere/saved.yaml")
    assert load_config(tmp_path / "elsewhere/saved.yaml") == config

    save_config(config, tmp_path / "configs/saved.yaml")
    moved = load_config((tmp_path / "configs").rename(tmp_path / "moved") / "saved.yaml")
    assert (moved.input, moved.stages[0].model) == (tmp_path / "in", tmp_path / "moved/models/a.safetensors")


@pytest.mark.parametrize("root", ["site", "site/gnnpipe/_shipped"], ids=["checkout", "wheel"])
def test_shipped_configs_go_by_name(tmp_path, monkeypatch, root):
    (tmp_path / root / "configs").mkdir(parents=True)
    (tmp_path / root / "configs/demo.yaml").write_text("input: ../data/demo" + STAGES)
    monkeypatch.setattr(shipped, "_PACKAGE", tmp_path / "site/gnnpipe")
    monkeypatch.chdir(tmp_path)
    Path("demo").mkdir()
    assert load_config("demo").input == tmp_path / root / "data/demo"
    with pytest.raises(ConfigError, match="did you mean 'demo'"):
        load_config("dmeo")

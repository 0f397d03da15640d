"""`gnnpipe stages`, `check` and `init`."""

import json
import re
from importlib.metadata import EntryPoint, EntryPoints
from pathlib import Path

import pytest
from click.testing import CliRunner
from pydantic import Field

from gnnpipe import Needs, load_config
from gnnpipe.cli import main
from gnnpipe.config.json_schema import SCHEMA_FILE
from gnnpipe.config.reference import without_links
from gnnpipe.stages import STAGE_TYPES
from tests.toy import Hook, Project, toy_stages

SHIPPED = sorted(path.stem for path in Path(__file__).parents[2].glob("configs/*.yaml"))


class Plugin(Hook):
    """Looks at [bold]one column."""

    column: str
    """Which one."""
    reach: float = Field(default=2.5, gt=0, description="How far.")

    @property
    def needs(self):
        return Needs(columns=(self.column,))


def gnnpipe(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == status, result.output
    return result


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)


def everything_in(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_stages_lists_every_stage_with_its_settings():
    text = gnnpipe("stages").stdout
    assert re.findall(r"^(\w+)$", text, re.MULTILINE) == list(STAGE_TYPES)
    assert re.search(r"max_edges +required", text)
    assert "train.efficiency" in gnnpipe("stages", "score_cut").stdout
    assert "did you mean 'score_cut'" in gnnpipe("stages", "scorecut", status=2).stderr


def test_a_shape_before_a_link_keeps_its_brackets():
    assert without_links("Takes [N,F], as [models](models.md#x) says.") == "Takes [N,F], as models says."


def test_plugins_are_listed_and_a_broken_one_hides_no_other(monkeypatch):
    values = {"mine": f"{__name__}:Plugin", "broken": "no_such_module:Stage"}
    plugins = EntryPoints(EntryPoint(name, value, "gnnpipe.stages") for name, value in values.items())
    for module in ("reference", "stage_types"):
        monkeypatch.setattr(f"gnnpipe.config.{module}.entry_points", lambda group: plugins)
    result = gnnpipe("stages", "--json")
    *built_in, mine = json.loads(result.stdout)
    assert (len(built_in), mine["type"], mine["source"]) == (len(STAGE_TYPES), "mine", values["mine"])
    assert mine["settings"] == [
        {"name": "column", "values": "text", "required": True, "default": None, "description": "Which one."},
        {"name": "reach", "values": "number > 0", "required": False, "default": 2.5, "description": "How far."},
    ]
    assert "cannot import 'broken'" in result.stderr
    assert "Looks at [bold]one column." in gnnpipe("stages", "mine").stdout
    assert '"const": "mine"' in gnnpipe("schema").stdout


def test_check_reads_no_event_and_writes_nothing(project):
    (project.events / "event000000001-hits.csv").write_text("broken")
    before = everything_in(project.folder)
    assert "is valid" in gnnpipe("check", project.config).stdout
    assert everything_in(project.folder) == before


@pytest.mark.parametrize(
    "mistake",
    [
        ["--set", "stages.the_cut.cutt=0.1"],
        ["--set", "stages.2.type=connected_components"],
        ["--set", "stages.1.model=missing.txt"],
        ["--set", "stages.1.model=toy.yaml"],
        ["--device", "abacus"],
        ["--input", "nowhere"],
        ["--from", "the_cut"],
        ["--output", "bias.txt"],
    ],
    ids=" ".join,
)
def test_check_refuses_what_run_refuses_in_the_same_words(project, mistake):
    assert gnnpipe("check", project.config, *mistake, status=2).stderr == project.run(*mistake, status=2).stderr


def test_check_knows_what_the_output_folder_holds(project):
    project.run()
    before = everything_in(project.folder)
    assert "0 of 3" in gnnpipe("check", project.config).stdout
    assert "holds another run" in gnnpipe("check", project.config, "--set", "stages.3.cut=0.9", status=2).stderr
    assert everything_in(project.folder) == before


def test_check_needs_no_input():
    assert "no input" in gnnpipe("check", "trackml-fast").stdout
    assert json.loads(gnnpipe("check", "no.yaml", "--json", status=2).stdout)["valid"] is False


@pytest.mark.parametrize("name", SHIPPED)
def test_init_keeps_a_shipped_configs_stages_and_shows_true_defaults(name, tmp_path):
    path = tmp_path / "my config.yaml"
    gnnpipe("init", path, "--from", name)
    config, text = load_config(path), path.read_text()
    assert config.stages == load_config(name).stages
    assert (config.input, config.output) == (load_config("demo").input, tmp_path / "out")
    assert text.startswith(f"# yaml-language-server: $schema={SCHEMA_FILE.as_uri()}\n")

    uncommented, keys = re.subn(r"^( *)# (\w+: )", r"\1\2", text, flags=re.MULTILINE)
    path.write_text(uncommented)
    assert keys > 5
    assert load_config(path).model_dump() == config.model_dump()


@pytest.mark.parametrize("name", ["1e3x", "yes", "a: b # c", "[x]", "two\nlines", "é'\"\\"])
def test_init_writes_a_config_that_runs_whatever_the_names(project, name):
    stages = toy_stages()
    stages[2]["name"] = name
    project.write_config(stages)
    assert "gnnpipe run gnnpipe.yaml" in gnnpipe("init", "--from", project.config).stdout
    project.run(config="gnnpipe.yaml")
    assert (project.summary()["tracks"], project.summary()["stages"][2]["name"]) == (6, name)


def test_init_never_replaces_a_file(project):
    printed = gnnpipe("init", "-", "--from", "trackml-fast", "--input", "events").stdout
    gnnpipe("init", "trackml-fast", "--input", "events")
    assert "exists" in gnnpipe("init", status=2).stderr
    assert "exists" in gnnpipe("init", ".", status=2).stderr
    assert Path("gnnpipe.yaml").read_text() == printed
    assert "\ninput: events\n" in printed

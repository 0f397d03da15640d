"""The JSON Schema and the manual's generated pages."""

import json
import runpy
from pathlib import Path

import pytest
from click.testing import CliRunner
from jsonschema import Draft7Validator

from gnnpipe import ConfigError, load_config, save_config
from gnnpipe.cli import main
from gnnpipe.config.json_schema import SCHEMA_FILE
from gnnpipe.config.reference import describe_keys
from gnnpipe.config.schema import RunSettings
from gnnpipe.config.yaml_text import parse_yaml
from gnnpipe.stages import STAGE_TYPES

CHECKOUT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(CliRunner().invoke(main, "schema").stdout)
    Draft7Validator.check_schema(schema)
    return Draft7Validator(schema)


def test_the_committed_schema_and_pages_are_current():
    files = runpy.run_path(str(CHECKOUT / "scripts/write_reference.py"))["current_files"]()
    stale = [path.name for path, text in files.items() if path.read_text(encoding="utf-8") != text]
    assert stale == [], "run python scripts/write_reference.py"
    assert SCHEMA_FILE in files
    assert all(f"\n## {spelling}\n" in files[CHECKOUT / "docs/stages.md"] for spelling in STAGE_TYPES)


@pytest.mark.parametrize("model", [RunSettings, *STAGE_TYPES.values()], ids=lambda model: model.__name__)
def test_every_key_is_described(model):
    assert [key.name for key in describe_keys(model) if not key.description] == []


@pytest.mark.parametrize("path", sorted(CHECKOUT.glob("configs/*.yaml")), ids=lambda path: path.stem)
def test_the_schema_takes_the_shipped_configs_as_written_and_as_resolved(validator, path, tmp_path):
    save_config(load_config(path), tmp_path / "resolved.yaml")
    for file in (path, tmp_path / "resolved.yaml"):
        validator.validate(parse_yaml(file.read_text()))


@pytest.mark.parametrize(
    "text",
    [
        "{stages: [{type: edge_limit, max_edges: 1e6, keep: best, name: limit, dump: true}], from: limit}",
        "{stages: [{type: 'tests.toy:Level', model: bias.txt}], threads: null}",
        "{stages: [{type: sigmoid}], formats: parquet, events: 0-7, dump: {stages: [0], arrays: [scores]}}",
        "{stages: [{type: sigmoid}], cluster: {queue: gpu, walltime: 90, gpus: 'a100:1', setup: module load cuda}}",
    ],
)
def test_the_schema_takes_what_the_loader_takes(validator, text, tmp_path):
    (tmp_path / "good.yaml").write_text(text)
    load_config(tmp_path / "good.yaml")
    validator.validate(parse_yaml(text))


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("{input: events}", ""),
        ("{stages: []}", "stages"),
        ("{stages: [sigmoid]}", "stages.0"),
        ("{stages: [{cut: 0.5}]}", "stages.0"),
        ("{stages: [{type: sigmoyd}]}", "stages.0.type"),
        ("{stages: [{type: sigmoid, cut: 0.5}]}", "stages.0"),
        ("{stages: [{type: score_cut, cut: high}]}", "stages.0.cut"),
        ("{stages: [{type: score_cut, train: {efficiency: 2}}]}", "stages.0.train"),
        ("{stages: [{type: edge_limit}]}", "stages.0"),
        ("{stages: [{type: edge_limit, max_edges: 5, keep: worst}]}", "stages.0.keep"),
        ("{stages: [{type: sigmoid}], streams: 0}", "streams"),
        ("{stages: [{type: sigmoid}], ouput: out}", ""),
    ],
)
def test_the_schema_marks_what_the_loader_refuses_in_its_place(validator, text, place, tmp_path):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(ConfigError):
        load_config(tmp_path / "bad.yaml")
    assert {".".join(map(str, error.absolute_path)) for error in validator.iter_errors(parse_yaml(text))} == {place}

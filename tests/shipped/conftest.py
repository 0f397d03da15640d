import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from gnnpipe.cli import main
from gnnpipe.config.paths import shipped_configs

TRACKML_CONFIGS = [name for name in shipped_configs() if name.startswith("trackml")]


@pytest.fixture(scope="session")
def checkout():
    return Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def run():
    """`gnnpipe run` on the CPU. Returns the bytes of the result files by name."""

    def run(config, events, output, *more):
        arguments = ["run", config, "--input", events, "--output", output, "--device", "cpu", *more]
        result = CliRunner().invoke(main, list(map(str, arguments)))
        assert result.exit_code == 0, result.output
        return {path.name: path.read_bytes() for path in output.glob("*.csv")}

    return run


@pytest.fixture(scope="session")
def figures(run, tmp_path_factory):
    def figures(config, events, *more):
        output = tmp_path_factory.mktemp("out")
        run(config, events, output, *more)
        return json.loads(CliRunner().invoke(main, ["evaluate", str(events), str(output), "--json"]).stdout)

    return figures

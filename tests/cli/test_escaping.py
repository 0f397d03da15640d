import json
import re

import pytest

from gnnpipe.io.readers.trackml import write_event
from tests.support.hazards import gnnpipe
from tests.toy import Project, toy_event, toy_stages

NAME = "a\x1b]0;title\x07\x1b[8m\r\x9b\u202eb"


@pytest.mark.parametrize("is_terminal", [False, True])
def test_no_command_prints_the_control_characters_of_a_name(tmp_path, monkeypatch, is_terminal):
    if is_terminal:
        monkeypatch.setenv("FORCE_COLOR", "1")
        monkeypatch.setenv("TERM", "xterm")
    project, out, events = Project(tmp_path), tmp_path / f"out{NAME}", tmp_path / NAME
    project.write_config([toy_stages()[0] | {"name": NAME}, *toy_stages()[1:]])
    write_event(events, toy_event(1))
    (events / "event000000002-hits.csv").write_text("x\n")
    run = project.config, "--input", events, "--output", out
    results = [
        gnnpipe("run", *run, "--dump", status=1),
        gnnpipe("check", *run),
        gnnpipe("submit", *run, "--dry-run"),
        gnnpipe("status", out, "--all-stages"),
        gnnpipe("inspect", out),
        gnnpipe("run", NAME, "--debug", status=2),
        gnnpipe("status", out, NAME, status=2),
        gnnpipe("status", out, "--json"),
    ]
    for result in results:
        text = result.output_bytes.decode()
        assert not re.search("\x1b]|\x07|\x1b\\[8m|\r\x9b|\x9b|\u202e", text), text
        assert "\\u001b" in text or "\\x1b" in text
    assert ("\x1b[1m" in results[0].stdout) == is_terminal
    assert json.loads(results[-1].stdout)["output"] == str(out)

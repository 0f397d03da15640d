"""The commands that a run's page offers. Their paths are absolute, so that they work from any folder."""

import os
import shlex
from pathlib import Path

from gnnpipe.report.findings import Findings

_MOST_EVENTS_TO_DUMP = 10


def explain(findings: Findings, event: int) -> str:
    """The start of the command that explains a particle, a track or a hit."""
    truth = findings.request.truth
    words = ["gnnpipe", "explain", _absolute(findings.run.path), "--event", str(event)]
    return shlex.join(words if truth is None else [*words, "--truth", _absolute(truth)])


def dump(findings: Findings) -> str:
    words = ["gnnpipe", "run", _absolute(findings.run.path / "config.yaml"), "--dump"]
    if findings.display and len(findings.run.events) > _MOST_EVENTS_TO_DUMP:
        words += ["--dump-events", str(findings.display.event.number)]
    return shlex.join(words)


def report(findings: Findings) -> str:
    """The command that writes this page again, without any option about truth."""
    request = findings.request
    options = {
        "--event": request.event,
        "--events": request.events,
        "--output": request.output and _absolute(request.output),
    }
    given = (str(word) for option in options.items() if option[1] is not None for word in option)
    return shlex.join(["gnnpipe", "report", _absolute(findings.run.path), *given])


def _absolute(path: Path | str) -> str:
    return str(Path(os.path.expanduser(path)).resolve())  # noqa: PTH111 (Path.expanduser raises on an unknown user)

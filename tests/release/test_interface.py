"""Programs written against the release keep working: its names, arguments, flags, config keys and stage names."""

from pathlib import Path

from tests.release.interface import promises

# Training now uses all its events by default. A training that the release began still resumes with its 64.
CHANGED = {"config.train.max_events is 64 by default"}


def test_nothing_public_is_gone_or_changed():
    released = (Path(__file__).parent / "0.1.0/interface.txt").read_text().splitlines()
    assert sorted(set(released) - CHANGED - set(promises())) == []

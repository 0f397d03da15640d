"""Programs written against the release keep working: its names, arguments, flags, config keys and stage names."""

from pathlib import Path

from tests.release.interface import promises


def test_nothing_public_is_gone_or_changed():
    released = (Path(__file__).parent / "0.1.0/interface.txt").read_text().splitlines()
    assert sorted(set(released) - set(promises())) == []

import numpy as np
import pandas as pd
import pytest

from gnnpipe.evaluation.compare import difference
from gnnpipe.io.tracks.tables import write_tracks
from tests.cli.test_evaluate import add_event
from tests.evaluation.toy import tracks_of
from tests.inspection.small_run import gnnpipe, report


@pytest.fixture
def words(tmp_path):
    """Of four particles, run a finds 1 and 2, and run b finds 2, 3 and 4. Only b has the second event."""
    hits = np.arange(12).reshape(4, 3).tolist()
    for number in (0, 1):
        add_event(tmp_path, number, np.repeat([1, 2, 3, 4], 3), pt=[2, 2, 3, 4])
    for run, number, tracks in (("a", 0, hits[:2]), ("b", 0, hits[1:]), ("b", 1, hits)):
        write_tracks(tmp_path / f"{run}/event{number:09d}-tracks.csv", tracks_of(*tracks))
    return "evaluate", tmp_path / "events", tmp_path / "a/*.csv", tmp_path / "b"


def test_runs_are_compared_on_their_common_events(words, tmp_path):
    result = report(*words, "--tables", tmp_path / "tables", "--plots", tmp_path)
    assert (tmp_path / "efficiency.png").exists()
    a, b = result["runs"]
    assert (a["eff_0"], b["eff_0"], b["events"], a["differences"]) == (0.5, 0.75, 1, {})
    error = pytest.approx(np.std([-1, 0, 1, 1]) / 2, abs=1e-6)
    assert b["differences"]["eff_0"] == {"value": 0.25, "error": error, "paired_by": "particle", "gained": 2, "lost": 1}
    assert [[each["particle"] for each in run["only_found"]] for run in (a, b)] == [[1], [4, 3]]
    assert "events 1 are left out" in result["warnings"][0]
    assert "+0.2500 ± 0.4146" in gnnpipe(*words).stdout
    assert pd.read_parquet(tmp_path / "tables/particles.parquet").groupby("run").found.sum().tolist() == [2, 3]


def test_a_run_equals_itself(words):
    result = report(*words[:2], words[3], words[3])["runs"][1]
    assert (result["differences"]["eff_0"]["error"], result["only_found"]) == (0, [])


def test_runs_without_a_common_event(words, tmp_path):
    assert "no event in common" in gnnpipe(*words[:3], tmp_path / "b/*1-tracks.csv", status=2).stderr


def test_paired_errors_are_the_spread_of_repeated_experiments():
    random = np.random.default_rng(0)

    def experiment():
        """The events differ much in how hard they are, and the two runs little."""
        draws = [(random.random(random.integers(50, 150)), random.uniform(0.1, 0.7)) for _ in range(20)]
        own, base = ([values < rate + shift for values, rate in draws] for shift in (0.02, 0))
        return [difference(own, base, of_particles) for of_particles in (True, False)]

    for results in zip(*(experiment() for _ in range(200)), strict=True):
        spread = np.std([each.value for each in results])
        assert np.mean([each.error for each in results]) == pytest.approx(spread, rel=0.15)

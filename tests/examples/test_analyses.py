"""The page on analysis and its two worked examples, on the demo events, by the commands that they give."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from gnnpipe.cli import main

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture
def worked_through(tmp_path, monkeypatch, capsys):
    """Runs an example's commands, and returns what the last one printed."""
    shutil.copytree(CHECKOUT / "data/demo", tmp_path / "data/demo")
    monkeypatch.chdir(tmp_path)

    def worked_through(name):
        path = CHECKOUT / "examples" / name
        for line in re.findall(r"^    ((?:gnnpipe|python) .*)$", path.read_text(encoding="utf-8"), re.MULTILINE):
            program, *arguments = shlex.split(line)
            if program == "gnnpipe":
                result = CliRunner().invoke(main, arguments)
                assert result.exit_code == 0, result.output
            else:
                monkeypatch.setattr(sys, "argv", arguments)
                runpy.run_path(str(path), run_name="__main__")
        return capsys.readouterr().out

    return worked_through


def numbers(pattern, text):
    return [float(number) for number in re.search(pattern.replace("N", r"(-?\d+\.?\d*)"), text).groups()]


def test_the_k0s_peak_is_at_its_mass_and_its_vertices_have_their_errors(worked_through):
    text = worked_through("k0s_peak.py")
    candidates, mass, width = numbers("N candidates peak at N MeV, with a width of N", text)
    true, chi2 = numbers("N are true decays.* median N", text)
    assert true > max(40, 0.75 * candidates)
    assert (mass, width) == pytest.approx((497.6, 7), abs=3)
    assert chi2 == pytest.approx(2.37, abs=1)


def test_a_planted_shift_of_one_layer_is_recovered(worked_through):
    found = numbers("Volume N, layer N has moved by N N N mm", worked_through("layer_shift.py"))
    assert found == pytest.approx([8, 4, 0.03, -0.02, 0.05], abs=0.005)


def test_the_page_on_analysis_runs_as_written(worked_through):
    names = {}
    for language, text in re.findall(r"^```(\w+)\n(.*?)^```", (CHECKOUT / "docs/analysis.md").read_text(), re.M | re.S):
        if language == "python":
            exec(text, names)
        else:
            assert [CliRunner().invoke(main, shlex.split(line)[1:]).exit_code for line in text.splitlines()] == [0, 0]
    tracks, first = names["tracks"], names["found"].to_pandas("tracks")
    assert (tracks.verdict == "matched").mean() > 0.9
    assert names["cov"][:, 0, 0] ** 0.5 == pytest.approx(tracks.sigma_d0.to_numpy(), rel=1e-3)
    assert first.qop.tolist() == tracks.query("event_id == 0").qop.tolist()

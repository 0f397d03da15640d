"""An evaluation must not look better than the run is."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from gnnpipe.evaluation.criteria import Matching, Selection
from gnnpipe.evaluation.matching import Match
from gnnpipe.evaluation.rates import Rate
from gnnpipe.evaluation.resolution import parameter_residuals, resolutions
from gnnpipe.evaluation.text import error_text, rate_text
from gnnpipe.evaluation.warnings import field_warnings
from gnnpipe.frame import Frame
from gnnpipe.io.readers.trackml import write_event, write_truth
from gnnpipe.tracks import PARAMETER_COLUMNS
from tests.evaluation.toy import toy_event, tracks_of
from tests.inspection.small_run import gnnpipe, report

PT = np.linspace(1.5, 3, 10)


@pytest.fixture
def fitted(tmp_path):
    """Ten particles of four hits, all found, whose fitted pT is `scale` times the true one in a field of 2 T."""

    def write(scale=1.0, fits=10, **columns):
        event, truth = toy_event(np.repeat(np.arange(1, 11), 4), pt=PT, eta=np.linspace(-0.9, 0.9, 10))
        write_event(tmp_path / "events", event)
        write_truth(tmp_path / "events", 0, truth)
        (out := tmp_path / "out").mkdir()
        pd.DataFrame({"hit_id": truth.hit_id, "track_id": truth.particle_id}).to_csv(
            out / "event000000000-tracks.csv", index=False
        )
        pt, eta = abs(scale) * PT * (1 + np.linspace(-0.01, 0.01, 10)), truth.particles.eta
        values = dict.fromkeys(PARAMETER_COLUMNS, 1) | {"pt": pt, "eta": eta, "p": pt * np.cosh(eta), "phi": 0}
        table = pd.DataFrame({"track_id": np.arange(1, 11)} | values | {"charge": int(np.sign(scale))} | columns)
        table[:fits].to_csv(out / "event000000000-parameters.csv", index=False)
        (out / "config.yaml").write_text("stages: [{type: fit_tracks, field: 2.0}]")
        return "evaluate", tmp_path / "events", out

    return write


@pytest.mark.parametrize(("scale", "implied"), [(0.5, "4 T"), (1.25, "1.6 T"), (-1, "-2 T")])
def test_a_wrong_field_is_named(fitted, scale, implied):
    figures = report(*(words := fitted(scale)))
    assert [figures["parameters"][0]["bias"][name] for name in ("pt", "p")] == pytest.approx(
        [abs(scale) - 1] * 2, abs=1e-5
    )
    assert f"field is 2 T, but the truth implies {implied}" in figures["warnings"][0]
    assert "Warning: The fitted momenta" in gnnpipe(*words).stdout


@pytest.mark.parametrize(
    ("scale", "given", "measured", "words"),
    [
        ([9, -7, 0.1, -0.2, 30], 3, (0, 0, 0), "field is 3 T, but the truth implies 0 T"),
        ([np.nan] * 5, None, (0, 1, 0), "field is 0 T, but the truth implies [0, 1, 0] T"),
        ([0.5] * 5, [0, 0.5, 0], (0, 1, 0), "field is [0, 0.5, 0] T, but the truth implies [0, 1, 0] T"),
        ([0.001] * 5, 2, None, "MeV"),
        ([np.nan] * 5, None, (0, 0, 0), None),
        ([1.01] * 5, 2, (0, 0, 1.5), None),
        ([1.2], None, (0, 0, 2), None),
    ],
)
def test_fields_between_planes_and_none(scale, given, measured, words):
    residuals = [{"scale": np.array(scale, float), "unfitted": 0}]
    warnings = list(field_warnings(residuals, given, Selection(frame=Frame(field=measured))))
    assert [words in warning for warning in warnings] == [True] * bool(words)


def test_biases_stand_beside_widths_and_the_headline_comes_first(fitted):
    text = gnnpipe(*fitted(z0=0.25)).stdout
    assert text.startswith("Tracks: whole detector")
    assert re.search(r"bias .* 250\s*\n\s*width", text)
    assert "Warning" not in text
    assert "± 0.0000" not in text
    assert re.search(r"eff_1 .* 1.0000 +-0.0909 +10", text)


def test_what_a_fit_does_not_measure_has_no_resolution():
    event, truth = toy_event([1, 1, 1, 2, 2, 2])
    match = Match(event, truth, tracks_of([0, 1, 2], [3, 4, 5]), Matching())
    fits = dict.fromkeys(PARAMETER_COLUMNS, np.full(2, np.nan)) | {
        "track_id": np.array([1, 2]),
        "eta": np.array([0.5, 0.6]),
    }
    (entry,) = resolutions([parameter_residuals(match, truth.particles, fits, Selection(), (0, 0))])
    assert [entry.resolution["p"], entry.bias["pt"], entry.right_charge, entry.median_p_error] == [None] * 4
    assert entry.bias["eta"] == pytest.approx(0.05)


def test_tracks_without_a_fit_are_not_left_out_in_silence(fitted):
    assert report(*fitted(fits=6))["warnings"] == ["4 matched tracks have no fit, and the resolutions leave them out."]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--min-pt 5", "the last 10 particles fail the cut of pT > 5 GeV (--min-pt)"),
        ("--min-pt 2.9 --min-layers 5", "the last 1 particles fail the cut of hits in 5+ layers"),
        ("--min-track-hits 5", "10 tracks are too short to count"),
    ],
)
def test_the_cut_that_left_nothing_is_named(fitted, options, words):
    assert words in report(*fitted(), *options.split())["warnings"][0]


def test_a_rate_or_an_error_is_never_rounded_to_nothing():
    assert [error_text(Rate(*counts)) for counts in ((0, 99), (99, 99), (90, 100))] == [
        "+0.0100",
        "-0.0100",
        "± 0.0300",
    ]
    assert (rate_text(3e-5), rate_text(0.99997), error_text(Rate(1, 10**6))) == ("0.00003", "0.99997", "± 0.000001")


@pytest.mark.parametrize(("label", "nhits", "outcome"), [(-1, 7, "unlabelled"), (0, 7, "unlabelled"), (-1, 3, "lost")])
def test_a_particle_with_incomplete_labels_is_not_lost_to_a_false_edge(tmp_path, label, nhits, outcome):
    event, truth = toy_event([1] * 7)
    write_event(tmp_path / "events", event)
    write_truth(tmp_path / "events", 0, replace(truth, particle_id=np.array([1, 1, 1, *[label] * 4])))
    (file,) = (tmp_path / "events").glob("*particles*")
    pd.read_csv(file).assign(nhits=nhits).to_csv(file, index=False)
    rows = "".join(f"{at},{at + 1},0.9\n" for at in range(6))
    (tmp_path / "events/event000000000-gnn-graph.csv").write_text("edge0,edge1,weight\n" + rows)
    (tmp_path / "cc.yaml").write_text("stages: [{type: connected_components}]")
    gnnpipe("run", tmp_path / "cc.yaml", "--input", tmp_path / "events", "--output", tmp_path / "out", "--dump")

    story, figures = (
        report("explain", tmp_path / "out", "--particle", 1),
        report("evaluate", tmp_path / "events", tmp_path / "out"),
    )
    (place,) = figures["budget"]["losses_1"]["places"]
    cause = "merged" if outcome == "lost" else "incomplete labels"
    assert (story["outcome"], story["lost_at"]["cause"], place["cause"]) == (outcome, cause, cause)
    assert ("false edge" in story["lost_at"]["reason"]) == (outcome == "lost") == (not figures["warnings"])

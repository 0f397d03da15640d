"""The analysis format, the parameters that cannot be measured, and the conversions of `Tracks`."""

import json
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.parquet as parquet
import pytest
import uproot

from gnnpipe.errors import ConfigError
from gnnpipe.event import Event
from gnnpipe.io.tracks.formats import event_files
from gnnpipe.io.tracks.result import EventResult
from gnnpipe.io.tracks.tables import read_parameters, write_parameters, write_tracks
from gnnpipe.io.tracks.track_file import TrackFile
from gnnpipe.tracks import PARAMETER_COLUMNS, Analysis, Tracks, parameter_table

BIG, NAN = 2**60 + 1, np.nan
# Track 2 has no fit, and track 3 no momentum. Hit 5 is on tracks 1 and 3.
ROWS = np.array([(4, 3, 1), (5, 1, 1), (5, 3, 0), (6, 0, 0), (7, 2, 0), (BIG, 1, 0)])
FITS = np.ones((3, len(PARAMETER_COLUMNS)), np.float32)
FITS[1], FITS[2, [PARAMETER_COLUMNS.index(name) for name in ("charge", "pt", "p")]] = 0, NAN
ANALYSIS = Analysis(
    {"qop": np.array([0.5, NAN]), "cov": np.arange(50.0).reshape(2, 25), "holes": np.array([0, 2])},
    {"x": np.arange(6, dtype="f4"), "flag": np.arange(6) == 1, "residual_u": np.float32([1, 2, 3, NAN, NAN, 4])},
    {"cov": "d0, z0, phi, theta, qop", "reference": "the perigee"},
)
TRACKS = Tracks(*ROWS.T, parameter_table(FITS), ANALYSIS)
EVENT = Event(3, {"hit_id": np.unique(ROWS[:, 0])})


def write(folder, formats, tracks=TRACKS, number=3):
    for name, file in event_files(formats, number, parameters=True).items():
        file.write(folder / name, EventResult(number, EVENT, tracks))


@pytest.fixture
def out(tmp_path):
    """Two events, and before them one that is empty."""
    none = Analysis(*({name: column[:0] for name, column in part.items()} for part in (ANALYSIS.tracks, ANALYSIS.hits)),
                    ANALYSIS.conventions)  # fmt: skip
    write(tmp_path, ["analysis", "root"], Tracks(*ROWS[:0].T, parameter_table(FITS[:0]), none), 1)
    for number in (3, 4):
        write(tmp_path, ["analysis", "root"], number=number)
    return tmp_path


def test_each_data_set_is_read_by_one_call(out):
    tracks, hits = (parquet.read_table(out / "analysis" / name).to_pydict() for name in ("tracks", "hits"))
    assert list(tracks) == ["event_id", "track_id", *PARAMETER_COLUMNS, "qop", "holes", "cov", "hit_ids"]
    assert (tracks["event_id"], tracks["track_id"]) == ([3, 3, 4, 4], [1, 3] * 2)
    assert (tracks["charge"], tracks["qop"]) == ([1, None] * 2, [0.5, None] * 2)
    assert (tracks["hit_ids"], tracks["cov"][1]) == ([[BIG, 5], [5, 4]] * 2, list(range(25, 50)))
    assert (hits["hit_id"], hits["flag"][:3]) == (ROWS[:, 0].tolist() * 2, [0, 1, 0])
    assert hits["residual_u"] == [1, 2, 3, None, None, 4] * 2
    assert pd.read_parquet(out / "analysis/tracks").p.isna().tolist() == [False, True] * 2


def test_the_metadata_has_the_units_and_the_reference_surface(out):
    tracks, hits = (parquet.read_table(out / "analysis" / name).schema for name in ("tracks", "hits"))
    units = json.loads(tracks.metadata[b"units"])
    assert [units[name] for name in ("d0", "phi", "p", "qop")] == ["mm", "rad", "GeV", "1/GeV"]
    assert (units["cov"], tracks.metadata[b"reference"]) == ("mm, mm, rad, rad, 1/GeV", b"the perigee")
    assert hits.field("residual_u").metadata == {b"unit": b"mm"}


def test_a_root_file_carries_the_same(out):
    tracks, hits = (uproot.concatenate(f"{out}/*.root:analysis_{name}") for name in ("tracks", "hits"))
    assert tracks.hit_ids.tolist() == [[BIG, 5], [5, 4]] * 2
    np.testing.assert_equal(tracks["cov"][:2].to_numpy(), ANALYSIS.tracks["cov"])
    np.testing.assert_equal(tracks.charge.to_numpy(), [1, NAN] * 2)
    np.testing.assert_equal(hits.residual_u[:6].to_numpy(), ANALYSIS.hits["residual_u"])


@pytest.mark.parametrize("suffix", ["csv", "parquet", "root"])
def test_what_is_not_measured_is_empty_and_is_read_back(tmp_path, suffix):
    write(tmp_path, ["parquet", "root"])
    write_tracks(tmp_path / "event000000003-tracks.csv", TRACKS)
    write_parameters(tmp_path / "event000000003-parameters.csv", TRACKS.parameters)
    assert (tmp_path / "event000000003-parameters.csv").read_text().splitlines()[2] == "3,1,,," + "1," * 12
    found = TrackFile(tmp_path / f"event000000003-tracks.{suffix}").read(EVENT).parameters
    np.testing.assert_equal({name: found[name] for name in TRACKS.parameters}, TRACKS.parameters)


def test_parameters_of_the_first_release_gain_p(tmp_path):
    old = np.ones((1, 15), np.float32)
    pd.DataFrame(old.astype(int), columns=PARAMETER_COLUMNS[:15]).assign(track_id=1).to_csv(tmp_path / "old.csv")
    for table in (parameter_table(old), read_parameters(tmp_path / "old.csv")):
        assert (table["p"][0], table["charge"].dtype) == (pytest.approx(np.cosh(1)), np.int64)


def test_tracks_convert_to_pandas_and_awkward():
    assert list(TRACKS.to_pandas()) == ["hit_id", "track_id", "order", *ANALYSIS.hits]
    table, array = TRACKS.to_pandas("tracks"), TRACKS.to_awkward()
    assert [ids.tolist() for ids in table.hit_ids] == array.hit_ids.tolist() == [[BIG, 5], [5, 4]]
    assert table["cov"][1][0] == array["cov"][1, 0] == 25
    assert array.on_track.residual_u.tolist() == [[4, 2], [3, 1]]
    plain = replace(TRACKS, parameters=None, analysis=None)
    assert plain.to_pandas("tracks").hits.tolist() == plain.to_awkward().hits.tolist() == [2, 1, 2]
    assert len(Tracks(*ROWS[:0].T).to_pandas("tracks")) == len(Tracks(*ROWS[:0].T).to_awkward()) == 0


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "awkward", None)
    with pytest.raises(ConfigError, match=r"needs awkward.*\[analysis\]"):
        TRACKS.to_awkward()

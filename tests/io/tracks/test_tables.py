import numpy as np

from gnnpipe.io.tracks.tables import read_tracks, write_tracks
from gnnpipe.tracks import Tracks


def test_the_exact_bytes(tmp_path):
    path = tmp_path / "tracks.csv"
    write_tracks(path, Tracks(np.array([2**63 - 1, 4, 9]), np.array([1, 0, 1]), np.array([1, 0, 0])))
    assert path.read_bytes() == b"hit_id,track_id,order\n9223372036854775807,1,1\n4,0,0\n9,1,0\n"
    assert read_tracks(path).order.tolist() == [1, 0, 0]


def test_no_hits_give_a_header(tmp_path):
    write_tracks(tmp_path / "tracks.csv", Tracks(*np.zeros((3, 0), np.int64)))
    assert (tmp_path / "tracks.csv").read_text() == "hit_id,track_id,order\n"
    assert len(read_tracks(tmp_path / "tracks.csv")) == 0


def test_another_finders_file(tmp_path):
    (tmp_path / "tracks.csv").write_text("hit_id,track_id\n5,7\n5,2\n6,-1\n8,7\n9,0\n")
    tracks = read_tracks(tmp_path / "tracks.csv")
    assert (tracks.track_id.tolist(), tracks.order.tolist()) == ([7, 2, 0, 7, 0], [0, 0, 0, 1, 0])

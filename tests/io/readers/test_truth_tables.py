"""Hits with their times, and truth in tables of links and particles beside them."""

import numpy as np
import pytest

from gnnpipe.errors import EventError
from gnnpipe.io.readers.find import find_inputs
from gnnpipe.io.readers.labelled import find_labelled
from gnnpipe.io.tables.columns import TableLayout
from tests.io.small_files import lists, put_table

HITS = {"event_id": [1, 1, 1, 1, 2], "hit_id": [10, 11, 12, 13, 10], **{axis: [1.0, 2, 3, 4, 5] for axis in "xyz"}}
LINKS = {"event_id": [1, 2, 1, 1, 1], "hit_id": [10, 10, 10, 11, 12], "particle_id": [3, 3, 4, 4, 4]}
PARTICLES = {
    "event_id": [1, 2, 1],
    "particle_id": [3, 3, 4],
    "p": [5.0, 1, 2],
    "eta": [np.arcsinh(4 / 3), 0, 0],
    "phi": [0.0, 0, np.pi / 2],
    "charge": [1, 1, -1],
    "nhits": [2, 1, 3],
    "is_long": [True, True, False],
    "name": ["pi", "K", "e"],
}


@pytest.fixture(params=["csv", "parquet"])
def put(request, tmp_path):
    def write(where="truth/", hits=HITS, **tables):
        for name, columns in ({"links": LINKS, "particles": PARTICLES} | tables).items():
            if columns:
                put_table(tmp_path / f"{where}{name}.{request.param}", columns)
        return put_table(tmp_path / f"hits.{request.param}", hits).parent

    return write


@pytest.mark.parametrize("where", ["truth/", ""])
def test_links_and_particles_need_no_settings(put, where, caplog):
    first, second = find_labelled(put(where))
    event, truth = first.read()
    assert (list(event.hits), truth.particle_id.tolist()) == (["hit_id", "x", "y", "z"], [4, 4, 4, 0])
    assert np.transpose(truth.links).tolist() == [[10, 3], [10, 4], [11, 4], [12, 4]]
    particles = truth.particles
    np.testing.assert_allclose(particles.momentum, [[3, 0, 4], [0, 2, 0]], atol=1e-12)
    assert np.isnan(particles.vertex).all()
    assert (particles.charge.tolist(), particles.nhits.tolist()) == ([1, -1], [2, 3])
    assert (particles.columns["is_long"].tolist(), "name" in particles.columns) == ([1, 0], False)
    assert [file.stem for file in first.files()] == ["hits", "links", "particles"]
    assert (second.read()[1].particle_id.tolist(), caplog.text) == ([3], "")
    assert np.transpose(truth.of_hits(np.array([1, 3])).links).tolist() == [[11, 4]]


def test_what_the_tables_do_not_say_is_nan(put):
    folder = put(particles={name: PARTICLES[name] for name in ("event_id", "particle_id", "p")})
    particles = find_labelled(folder)[0].read()[1].particles
    assert particles.p.tolist() == [5, 2]
    assert np.isnan([particles.pt, particles.eta, particles.charge]).all()


def test_links_alone_list_their_particles(put):
    assert find_labelled(put(particles=None))[0].read()[1].particles.particle_id.tolist() == [3, 4]


def test_particles_beside_a_column_of_ids(put):
    truth = find_labelled(put(hits=HITS | {"particle_id": [3, 4, 4, 0, 3]}, links=None))[0].read()[1]
    assert np.transpose(truth.links).tolist() == [[10, 3], [11, 4], [12, 4]]
    assert truth.particles.pt.tolist() == pytest.approx([3, 2])


def test_a_listed_particle_0_is_real(put):
    folder = put(links=LINKS | {"particle_id": [0, 0, 4, 4, 0]}, particles=PARTICLES | {"particle_id": [0, 0, 4]})
    truth = find_labelled(folder)[0].read()[1]
    assert (truth.particle_id.tolist(), truth.particles.particle_id.tolist(), truth.id_shift) == (
        [1, 5, 1, 0],
        [1, 5],
        1,
    )


def test_other_names_and_units(tmp_path):
    put_table(tmp_path / "mc/a.csv", {"N": [1], "hit": [11], "mc": [7]})
    put_table(tmp_path / "mc/b.parquet", {"event": [1], "mc": [7], "mom": [1500]})
    hits = put_table(tmp_path / "run.csv", {"N" if name == "event_id" else name: HITS[name] for name in HITS})
    columns = {"event": "N", "particle": "mc", "pt": "mom"}
    layout = TableLayout(columns=columns, units={"momentum": "MeV"}, links="mc/a.csv", particles="mc/b.parquet")
    truth = find_labelled(hits, table=layout)[0].read()[1]
    assert (truth.particle_id.tolist(), truth.particles.pt.tolist()) == ([0, 7, 0, 0], [1.5])


@pytest.mark.parametrize(
    ("links", "cause"),
    [
        (LINKS | {"event_id": [7] * 5}, "events 7 to 7, but not 1"),
        (LINKS | {"hit_id": [0, 1, 2, 3, 4]}, "none of its hit ids"),
        ({name: LINKS[name] for name in ("hit_id", "particle_id")}, "missing column event_id"),
        ({name: LINKS[name] for name in ("event_id", "hit_id")}, "missing column particle_id"),
    ],
)
def test_links_of_other_hits_are_refused(put, links, cause):
    with pytest.raises(EventError, match=f"links.*{cause}"):
        find_labelled(put(links=links))[0].read()


@pytest.mark.parametrize(
    ("column", "layout"),
    [
        ({"t": [0, 0.5, 2, 3, 9]}, {}),
        ({"Time [ps]": [0, 500, 2000, 3000, 9000]}, {}),
        ({"toa": [0, 0.0005, 0.002, 0.003, 1]}, {"columns": {"time": "toa"}, "units": {"time": "us"}}),
        ({"time": [1e12 + each for each in (0, 0.5, 2, 3, 9)]}, {}),
        ({"t_ps": [2**62 + each for each in (0, 500, 2000, 3000, 9000)]}, {}),
    ],
)
def test_times_are_in_ns(put, column, layout):
    event = find_inputs(put(hits=HITS | column), table=TableLayout(**layout))[0].read()
    assert (event.hits["t"].dtype, lists(event)["t"]) == (np.float32, [0, 0.5, 2, 3])


@pytest.mark.parametrize("column", [{"time": ["noon"] * 5}, {"t": [np.nan] * 5}, {"time": [1] * 5, "hit_t": [2] * 5}])
def test_times_that_cannot_be_used_fail_the_event_only_if_they_were_asked_for(put, column, caplog):
    assert list(find_inputs(put(hits=HITS | column))[0].read().hits) == ["hit_id", "x", "y", "z"]
    assert "are not used" in caplog.text
    if len(column) == 1:
        with pytest.raises(EventError, match="must"):
            find_inputs(put(hits=HITS | column), table=TableLayout(columns={"t": next(iter(column))}))[0].read()


@pytest.mark.parametrize(("sample", "links", "particles"), [("test", 228138, 35557), ("timed-test", 103531, 14736)])
def test_the_velo_samples(shared, sample, links, particles):
    events, truths = zip(*(source.read() for source in find_labelled(shared / "data/velo" / sample)), strict=True)
    assert sum(len(truth.links[0]) for truth in truths) == links
    assert sum(len(truth.particles.pt) for truth in truths) == particles
    assert set(events[0].hits) == {"hit_id", "x", "y", "z", "layer_id", *"t"[: "timed" in sample]}

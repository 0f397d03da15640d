"""Training, running, restarting and evaluating a pipeline that ends in refined and fitted tracks."""

import json
import shutil

import numpy as np
import pytest
import yaml
from click.testing import CliRunner

from gnnpipe import Pipeline, load_config, read_events
from gnnpipe.cli import main
from gnnpipe.io.readers.trackml import write_event, write_truth
from gnnpipe.io.tracks.tables import read_parameters, write_parameters
from tests.stages.fit.toy_tracker import FIELD, toy_event

STAGES = [
    {"type": "layer_graph", "windows": "windows.npz", "train": {"gate_efficiency": 0.9}},
    {"type": "connected_components"},
    {"type": "refine_tracks", "model": "refine.npz", "field": FIELD, "train": {"steps": 300}},
    {"type": "fit_tracks", "model": "fit.npz", "field": FIELD, "train": {"steps": 90}},
]
PARAMETERS, TRACKS = "event000000040-parameters.csv", "event000000040-tracks.csv"
FORMATS = ("--format", "analysis")
ANALYSIS = [f"analysis/{name}/event000000040.parquet" for name in ("tracks", "hits")]
HEADER = "track_id,hits,charge,pt,eta,phi,d0,z0,sigma_pt,sigma_eta,sigma_phi,sigma_d0,sigma_z0,chi2,ndf,quality,p"


def gnnpipe(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == status, result.output
    return result


@pytest.fixture(scope="module")
def config(folder):
    recipe = {"input": "events", "device": "cpu", "train": {"augment": False}, "stages": STAGES}
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    gnnpipe("train", folder / "recipe.yaml", "--output", folder / "trained")
    return folder / "trained" / "config.yaml"


@pytest.fixture(scope="module")
def events(folder):
    event, truth = toy_event(40)
    write_event(folder / "new", event)
    write_truth(folder / "new", 40, truth)
    return folder / "new"


@pytest.fixture(scope="module")
def finished(folder, config, events):
    gnnpipe("run", config, "--input", events, "--output", folder / "out", "--dump", *FORMATS)
    return folder / "out"


@pytest.fixture
def out(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "out")


def test_the_file_and_the_python_api_give_the_same_row_for_each_track(config, events, out):
    assert (out / PARAMETERS).read_text().splitlines()[0] == HEADER
    tracks = Pipeline(load_config(config)).run(next(iter(read_events(events))))
    np.testing.assert_equal(read_parameters(out / PARAMETERS), tracks.parameters)
    assert np.array_equal(tracks.parameters["hits"], np.bincount(tracks.track_id)[1:])


def test_explain_tells_of_a_track_that_refinement_rejected(config, events, out, tmp_path):
    def story(run, *words):
        return json.loads(gnnpipe("explain", run, *words, "--json").stdout)

    built = np.load(out / "dump/event000000040/01-connected_components/track_id.npy")
    hit_id = np.load(out / "dump/event000000040/01-connected_components/hit_id.npy")
    truth = toy_event(40)[1]
    hits = {each: set(truth.hit_id[truth.particle_id == each]) for each in np.unique(truth.particle_id)}
    tracks = [set(hit_id[built == track]) for track in range(1, built.max() + 1)]
    particle = next(each for each in hits if each > 0 and hits[each] in tracks)
    assert story(out, "--particle", particle)["outcome"] == "found"

    strict = tmp_path / "strict"
    gnnpipe("run", config, "--input", events, "--output", strict, "--dump", "--set", "stages.2.min_hits=99")
    found = story(strict, "--particle", particle)
    assert (found["lost_at"]["stage"]["type"], found["lost_at"]["cause"]) == ("refine_tracks", "rejected")
    assert "min_hits = 99" in found["lost_at"]["reason"]
    assert [(each["stage"]["position"], len(each["tracks"])) for each in found["track_changes"]] == [(1, 1), (2, 0)]


def test_evaluate_gives_resolutions_and_pulls(events, out):
    report = json.loads(gnnpipe("evaluate", events, out, "--json").stdout)
    hard = report["parameters"][0]
    assert (hard["pt"], hard["abs_eta"], hard["right_charge"]) == ({"low": 1, "high": None}, {"low": 0, "high": 1}, 1)
    assert hard["tracks"] > 120
    assert hard["median_pt_error"] < 0.01
    assert list(hard["pull_width"].values()) == pytest.approx([1] * 5, abs=0.25)
    assert "Pulls" in gnnpipe("evaluate", events, out, "--no-dumps").stdout


def test_evaluate_measures_what_is_in_the_file(events, out):
    def hard():
        return json.loads(gnnpipe("evaluate", events, out, "--json", "--no-dumps").stdout)["parameters"][0]

    before, table = hard(), read_parameters(out / PARAMETERS)
    changed = table | {"pt": table["pt"] * 1.5, "sigma_z0": table["sigma_z0"] * 2, "charge": -table["charge"]}
    write_parameters(out / PARAMETERS, {name: column[::-1] for name, column in changed.items()})
    after = hard()
    assert (after["median_pt_error"], after["right_charge"]) == pytest.approx((0.5, 0), abs=0.01)
    assert after["pull_width"]["z0"] == pytest.approx(before["pull_width"]["z0"] / 2)
    (out / PARAMETERS).write_text("track_id,pt\n1,2\n")
    assert PARAMETERS in gnnpipe("evaluate", events, out, status=1).stderr
    (out / PARAMETERS).unlink()
    assert "parameters" not in json.loads(gnnpipe("evaluate", events, out, "--json", "--no-dumps").stdout)


@pytest.mark.parametrize("dump", ["01-connected_components", "02-refine_tracks", "03-fit_tracks"])
def test_a_restart_gives_the_same_files(config, out, tmp_path, dump):
    gnnpipe("run", config, "--input", out / "dump" / "*" / dump, "--output", tmp_path / "again", *FORMATS)
    for name in (PARAMETERS, TRACKS, *ANALYSIS):
        assert (tmp_path / "again" / name).read_bytes() == (out / name).read_bytes()


def test_a_dump_whose_parameters_are_of_other_tracks_is_refused(config, out, tmp_path):
    (dump,) = out.glob("dump/*/03-fit_tracks")
    np.save(dump / "track_parameters.npy", np.load(dump / "track_parameters.npy")[1:])
    assert (
        "track_parameters" in gnnpipe("run", config, "--input", dump, "--output", tmp_path / "again", status=1).stderr
    )


def test_a_rerun_restores_lost_parameters_and_leaves_the_tracks(config, events, out):
    stamp = (out / TRACKS).stat().st_mtime_ns
    for lost in (out / PARAMETERS, out / ANALYSIS[1]):
        content = lost.read_bytes()
        lost.unlink()
        gnnpipe("run", config, "--input", events, "--output", out, *FORMATS)
        assert (lost.read_bytes(), (out / TRACKS).stat().st_mtime_ns) == (content, stamp)


def test_a_dump_from_before_p_gives_the_same_parameters(config, out, tmp_path):
    (dump,) = out.glob("dump/*/03-fit_tracks")
    np.save(dump / "track_parameters.npy", np.load(dump / "track_parameters.npy")[:, :15])
    gnnpipe("run", config, "--input", dump, "--output", tmp_path / "again")
    found, expected = (read_parameters(folder / PARAMETERS) for folder in (tmp_path / "again", out))
    np.testing.assert_allclose(list(found.values()), list(expected.values()), rtol=1e-6)


def test_tracks_changed_after_the_fit_leave_no_stale_parameters(config, events, out):
    data = yaml.safe_load(config.read_text())
    data["stages"].append(data["stages"][2])
    config.with_name("longer.yaml").write_text(yaml.safe_dump(data))
    gnnpipe("run", config.with_name("longer.yaml"), "--input", events, "--output", out, "--overwrite", "--dump")
    assert [path.name for path in (*out.glob("*.csv"), *out.rglob("*.parquet"))] == [TRACKS]
    refusal = gnnpipe(
        "run", config.with_name("longer.yaml"), "--input", events, "--output", out / "no", *FORMATS, status=2
    )
    assert "analysis holds fitted tracks" in refusal.stderr
    assert [path.parent.name for path in out.glob("dump/*/*/track_parameters.npy")] == ["03-fit_tracks"]


def test_too_few_particles_to_train_on_are_named(folder, config, tmp_path):
    event, truth = toy_event(0, count=12, noise=0)
    write_event(tmp_path / "few", event)
    write_truth(tmp_path / "few", 0, truth)
    arguments = ("--input", tmp_path / "few", "--output", tmp_path / "models")
    assert "train on more events" in gnnpipe("train", folder / "recipe.yaml", *arguments, status=2).stderr

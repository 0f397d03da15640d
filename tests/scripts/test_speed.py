"""The speed scripts' plumbing, on tiny samples. No test here judges a time."""

import json
import runpy
from importlib.util import find_spec
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from gnnpipe.batch import benchmark
from tests.support.required import require

CHECKOUT = Path(__file__).parents[2]
# It takes acts_ckf.py's arguments, and "finds" the true tracks of the demo events, which it links.
PEER = f"""
import json, pathlib, sys
import pandas
out, preset = pathlib.Path(sys.argv[1]), sys.argv[3]
(tracks := out / f"ckf-{{preset}}").mkdir(parents=True)
if not (out / "events").exists():
    (out / "events").symlink_to({str(CHECKOUT / "data/demo")!r})
for truth in out.glob("events/*-truth.csv.gz"):
    table = pandas.read_csv(truth).rename(columns={{"particle_id": "track_id"}})[["hit_id", "track_id"]]
    table.to_csv(tracks / truth.name.replace("truth.csv.gz", "tracks.csv"), index=False)
(tracks / "timing.json").write_text(json.dumps({{"seconds_per_event": len(preset) + (preset == "deep")}}))
"""


def script(name):
    return runpy.run_path(str(CHECKOUT / "scripts" / name))


def invoke(name, *arguments, status=0):
    result = CliRunner().invoke(script(name)["main"], list(map(str, arguments)))
    assert result.exit_code == status, result.output
    return result


@pytest.fixture
def config(tmp_path):
    graph = {"type": "layer_graph", "windows": str(CHECKOUT / "configs/trackml/hard.npz")}
    (tmp_path / "quick.yaml").write_text(yaml.safe_dump({"stages": [graph, {"type": "connected_components"}]}))
    return tmp_path / "quick.yaml"


def test_the_comparison_puts_each_config_beside_its_preset(config, tmp_path):
    (tmp_path / "peer.py").write_text(PEER)
    events = len(list(CHECKOUT.glob("data/demo/*-hits.csv.gz")))
    arguments = [tmp_path / "peer.py", tmp_path, f"--events={events}", "--deep", config, "--fast", config]
    assert "includes a Kalman fit" in invoke("compare_ckf.py", *arguments).stdout
    rows = json.loads((tmp_path / "comparison.json").read_text())["samples"][0]["finders"]
    assert [own["ratio"] * own["seconds_per_event"] for own in rows[1::2]] == pytest.approx([5, 4])
    assert all(ckf["eff_0"] == 1 > own["eff_0"] > 0 for ckf, own in zip(rows[::2], rows[1::2], strict=True))
    assert (tmp_path / "comparison.png").read_bytes().startswith(b"\x89PNG")


def test_the_kalman_filter_of_the_scripts_finds_tracks(config, tmp_path):
    require(find_spec("acts"), "pyacts is not installed")
    invoke("compare_ckf.py", tmp_path, "--events=2", "--particles=200", "--ckf=fast", "--fast", config)
    ckf, own = json.loads((tmp_path / "comparison.json").read_text())["samples"][0]["finders"]
    assert min(ckf["eff_0.5"], own["eff_0.5"]) > 0.9


def test_the_manuals_plot_can_be_drawn_again(tmp_path):
    invoke("plot_speed.py", CHECKOUT / "docs/figures/speed.json", tmp_path / "speed.png")
    assert (tmp_path / "speed.png").read_bytes().startswith(b"\x89PNG")


def test_a_failing_peer_is_named(config, tmp_path):
    (tmp_path / "peer.py").write_text("import absent")
    result = invoke("compare_ckf.py", tmp_path / "peer.py", tmp_path, "--deep", config, "--fast", config, status=1)
    assert "peer.py failed: ModuleNotFoundError" in result.stderr


def test_growth_is_measured_once(config, tmp_path, monkeypatch):
    require(find_spec("acts"), "pyacts is not installed")
    arguments = [config, tmp_path, "--particles=100", "--factor=3", "--long-run=2"]
    first = invoke("growth.py", *arguments).stdout
    assert ("| × 3 |" in first, "event 2:" in first) == (True, True)
    monkeypatch.setattr(benchmark, "benchmark", lambda *_, **__: pytest.fail("measured again"))
    assert invoke("growth.py", *arguments).stdout == first


@pytest.mark.parametrize(
    ("line", "found"),
    [
        ("\tvfmadd231ps\t(%rax){1to16}, %zmm1, %zmm12", [("zmm", "")]),
        ("\tfmla\tv0.4s, v1.4s, v2.s[0]", [("", "v")]),
        ("\tvfmadd231ss\t%xmm0, %xmm1, %xmm2", []),
        ("\tvmulps\t%ymm0, %ymm1, %ymm2", []),
    ],
)
def test_only_vector_fmas_count(line, found):
    assert script("kernel_peak.py")["VECTOR_FMA"].findall(line) == found

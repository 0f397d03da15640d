"""Each format of model file, good and bad."""

import io
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
import yaml
from click.testing import CliRunner

from gnnpipe.cli import main
from gnnpipe.errors import ConfigError, EventError, collect_notes
from gnnpipe.models.outside.formats import load_outside
from gnnpipe.stages import EdgeClassifier
from gnnpipe.tensor import ExecutionContext
from gnnpipe.tensor.threads import bounded_threads
from tests.support.barrel import classifier_model
from tests.support.outside_models import (
    FORMATS,
    Passing,
    WithEdgeFeatures,
    bare_graph,
    passing_scores,
    random_graph,
    save_model,
    write_graph,
)

each_format = pytest.mark.parametrize("kind", FORMATS)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Their names say nothing of their formats."""
    return {kind: save_model(Passing(), kind, tmp_path_factory.mktemp("file") / "the.model") for kind in FORMATS}


def run(folder, stage, status=0):
    (folder / "my.yaml").write_text(yaml.safe_dump({"input": "graph", "output": "out", "stages": [stage]}))
    result = CliRunner().invoke(main, ["run", str(folder / "my.yaml"), "--device", "cpu"])
    assert result.exit_code == status, result.output
    return result.output


@each_format
def test_a_bare_folder_goes_in_as_it_is(kind, files, tmp_path):
    nodes, edges = random_graph()
    write_graph(tmp_path / "graph", nodes, edges)
    run(tmp_path, {"type": "edge_classifier", "model": str(files[kind])})
    [scores] = tmp_path.glob("out/dump/*/00-edge_classifier/scores.npy")
    np.testing.assert_allclose(np.load(scores)[:, 0], passing_scores(nodes, edges), atol=1e-5)


@each_format
@pytest.mark.parametrize(("node_count", "edge_count"), [(5, 0), (1, 1), (2, 1), (300, 1000)])
def test_graphs_of_any_size(kind, files, classify, context, node_count, edge_count):
    nodes, edges = random_graph(node_count, edge_count)
    scores = classify(bare_graph(context, nodes, edges), files[kind], context)
    np.testing.assert_allclose(scores, passing_scores(nodes, edges), atol=1e-5)


@each_format
def test_a_third_input_gets_the_edge_features(kind, classify, cpu, tmp_path):
    file = save_model(WithEdgeFeatures(), kind, tmp_path / "model", widths=(1, 2))
    graph = bare_graph(cpu, [[0], [100]], [[0, 1], [1, 0]], edge_features=np.float32([[1, 2], [3, 4]]))
    assert classify(graph, file).tolist() == [2, 104]
    with pytest.raises(ConfigError, match="needs edge features"):
        classify(graph, file, edge_features=False)


@each_format
def test_inputs_take_the_types_that_the_file_declares(kind, classify, cpu, tmp_path):
    file = save_model(Passing().double(), kind, tmp_path / "model", dtypes=(torch.float64, torch.int64))
    nodes, edges = random_graph()
    np.testing.assert_allclose(classify(bare_graph(cpu, nodes, edges), file), passing_scores(nodes, edges), atol=1e-5)


@pytest.mark.parametrize("kind", ["export", "onnx"])
def test_declared_shapes_are_checked(kind, files, classify, cpu, tmp_path):
    with pytest.raises(ConfigError, match=r"shape \[any, 3\], not \[any, 2\]; list its columns"):
        classify(None, files[kind], features=["r", "z"])
    with pytest.raises(EventError, match=r"shape \[any, 3\], not \[20, 4\]"):
        classify(bare_graph(cpu, *random_graph(features=4)), files[kind])
    fixed = save_model(Passing(), kind, tmp_path / "model", dynamic=False)
    with pytest.raises(EventError, match="dynamic numbers of nodes and edges"):
        classify(bare_graph(cpu, *random_graph()), fixed)


def test_an_exported_program_may_have_keywords_and_constants(classify, cpu, tmp_path):
    class Stretched(torch.nn.Module):
        def forward(self, nodes, times, *, edge_index):
            return times * nodes[edge_index[1], 0]

    program = torch.export.export(Stretched(), (torch.ones(2, 1), 3), {"edge_index": torch.tensor([[0], [1]])})
    torch.export.save(program, tmp_path / "model.pt2")
    assert classify(bare_graph(cpu, [[1], [5]], [[0], [1]]), tmp_path / "model.pt2").tolist() == [15]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["traced", "export"])
@pytest.mark.parametrize("was_training", [True, False])
def test_a_model_saved_in_training_mode_runs_as_after_eval(kind, was_training, classify, cpu, tmp_path, caplog):
    class Normalised(Passing):
        def __init__(self):
            super().__init__()
            # The second has no running statistics, so it uses the batch's in either mode.
            self.norms = torch.nn.Sequential(
                torch.nn.BatchNorm1d(3, momentum=0.0),
                torch.nn.Tanh(),
                torch.nn.BatchNorm1d(3, track_running_stats=False),
            )

        def forward(self, nodes, edge_index):
            return super().forward(self.norms(nodes), edge_index)

    module, arrays, file = Normalised().train(was_training), random_graph(), tmp_path / "model.pt2"
    inputs = tuple(map(torch.tensor, arrays))
    if kind == "traced":
        torch.jit.trace(module, inputs, check_trace=False).save(file)
    else:
        torch.export.save(torch.export.export(module, inputs), file)
    scores = classify(bare_graph(cpu, *arrays), file)
    np.testing.assert_allclose(scores, module.eval()(*inputs).detach()[:, 0], atol=1e-5)
    assert ("saved in training mode" in caplog.text) == was_training


def test_an_error_inside_torchscript_is_one_line(files, classify, cpu):
    with pytest.raises(
        EventError, match=r"the\.model failed on inputs of shapes \[20, 4\], \[2, 50\] \(.*mat1"
    ) as caught:
        classify(bare_graph(cpu, *random_graph(features=4)), files["torchscript"])
    assert "\n" not in str(caught.value)


@each_format
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.98])
def test_a_truncated_file_is_refused_before_any_event(kind, share, files, tmp_path, capfd):
    whole = files[kind].read_bytes()
    (tmp_path / "cut.model").write_bytes(whole[: int(share * len(whole))])
    write_graph(tmp_path / "graph", *random_graph())
    output = run(tmp_path, {"type": "edge_classifier", "model": "cut.model"}, status=2)
    assert "cut.model: cannot be read as" in output
    assert output.count("\n") == 1
    assert capfd.readouterr().err == ""
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("kind", ["torchscript", "export"])
def test_a_damaged_weight_is_noticed(kind, files, cpu, tmp_path):
    whole, weight = files[kind].read_bytes(), np.float32([-1, 0.5, 2]).tobytes()
    (tmp_path / "model").write_bytes(whole.replace(weight, np.float32([-1, 0.5, 3]).tobytes()))
    with pytest.raises(ConfigError, match="is damaged"):
        load_outside(tmp_path / "model", cpu)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.mark.parametrize(
    ("write", "remedy"),
    [
        (lambda path: torch.save(Passing().state_dict(), path), "weights: FILE"),
        (lambda path: torch.save(Trap(), path, _use_new_zipfile_serialization=False), "weights: FILE"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        (lambda path: path.write_text("<html>"), "none of TorchScript, torch.export, ONNX"),
        (lambda path: save_model(torch.nn.Linear(3, 8), "torchscript", path), "takes two or three"),
    ],
)
def test_a_file_that_is_no_classifier(write, remedy, classify, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "model.pt")
    with pytest.raises(ConfigError, match=remedy):
        classify(None, tmp_path / "model.pt")
    assert not (tmp_path / "sprung").exists()


def test_an_unknown_operator_is_named(cpu, tmp_path):
    library = torch.library.Library("my_extension", "DEF")
    library.define("first(Tensor values) -> Tensor")

    class Calling(torch.nn.Module):
        def forward(self, nodes, edge_index):
            return torch.ops.my_extension.first(nodes)

    save_model(Calling(), "torchscript", tmp_path / "model")
    library._destroy()
    with pytest.raises(ConfigError, match="the operator my_extension::first"):
        load_outside(tmp_path / "model", cpu)


def test_keys_that_would_do_nothing_are_refused(files, classify, tmp_path):
    classifier_model().save(tmp_path / "own.safetensors")
    with pytest.raises(ConfigError, match="`undirected` is for outside models"):
        classify(None, tmp_path / "own.safetensors", undirected=True)
    with pytest.raises(ConfigError, match="`precision` is for gnnpipe's own"):
        classify(None, files["onnx"], precision="float16")
    with pytest.raises(ConfigError, match="takes no third input"):
        classify(None, files["torchscript"], edge_features="acts")


def test_onnx_names_its_extra(files, cpu, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ConfigError, match=r"\.\[onnx\]"):
        load_outside(files["onnx"], cpu)


def test_onnxruntime_has_the_threads_of_whoever_calls_it(files):
    wide, inputs = ExecutionContext("cpu", 2), [torch.tensor(each) for each in random_graph()]
    model = load_outside(files["onnx"], wide)
    for bound in (1, wide.threads):
        with wide, bounded_threads(bound):
            model(wide, *inputs)
        pools = [session.get_session_options().intra_op_num_threads for session in model._sessions.values()]
        assert pools == sorted({1, bound})


def test_new_onnx_weights_in_a_second_file_are_a_new_run(files, tmp_path):
    model = onnx.load(io.BytesIO(files["onnx"].read_bytes()))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.onnx.data", size_threshold=0)
    assert EdgeClassifier(model=tmp_path / "m.onnx").companion_files == [tmp_path / "m.onnx.data"]
    write_graph(tmp_path / "graph", *random_graph())
    run(tmp_path, {"type": "edge_classifier", "model": "m.onnx"})
    (tmp_path / "m.onnx.data").write_bytes(np.float32([1, 2, 3]).tobytes())
    assert "--overwrite" in run(tmp_path, {"type": "edge_classifier", "model": "m.onnx"}, status=2)


def test_what_cannot_run_on_the_gpu_falls_back_and_says_so(files, cpu):
    gpu = SimpleNamespace(device=SimpleNamespace(is_cuda=True), threads=1)
    nodes, edges = random_graph()
    traced = load_outside(files["torchscript"], cpu)
    on_cpu = traced.module

    class OnTheGpu(torch.nn.Module):
        def forward(self, *inputs):
            raise RuntimeError("Expected all tensors to be on the same device, but found at least two devices")

        def cpu(self):
            return on_cpu

    traced.module = OnTheGpu()
    for model in (traced, load_outside(files["onnx"], cpu)):
        with collect_notes() as notes, torch.no_grad():
            scores = model._run(gpu, [torch.tensor(nodes), torch.tensor(edges)])
        np.testing.assert_allclose(scores[:, 0], passing_scores(nodes, edges), atol=1e-5)
        assert [note.key for note in notes] == ["fallback:outside_model"]

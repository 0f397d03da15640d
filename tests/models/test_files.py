"""Kernels check no bounds, so no bad model file may get past loading."""

import json
from dataclasses import asdict

import numpy as np
import pytest
import safetensors.numpy
import torch

from gnnpipe.errors import ConfigError
from gnnpipe.models.line_graph.file import ClassifierModel
from gnnpipe.models.windows import WindowsModel
from tests.support.barrel import PAIRS, classifier_model, gate_model, windows_model

each_kind = pytest.mark.parametrize("kind", [WindowsModel, ClassifierModel])


def saved(kind, folder):
    path = folder / "the.model"
    (windows_model() if kind is WindowsModel else classifier_model()).save(path)
    return path


def rewritten(kind, folder, **changes):
    """A change is to an array or to a key of the header. None removes it."""
    path = saved(kind, folder)
    if kind is WindowsModel:
        with np.load(path) as file:
            header, arrays = {}, dict(file)
    else:
        with safetensors.safe_open(path, "np") as file:
            header, arrays = json.loads(file.metadata()["gnnpipe"]), safetensors.numpy.load(path.read_bytes())
    for name, value in changes.items():
        table = header if name in header else arrays
        table[name] = value
        if value is None:
            del table[name]
    if kind is WindowsModel:
        with path.open("wb") as file:
            np.savez(file, **arrays)
    else:
        safetensors.numpy.save_file(arrays, path, {"gnnpipe": json.dumps(header)})
    return path


def refusal(kind, path):
    with pytest.raises(ConfigError) as caught:
        kind.load(path)
    assert str(caught.value).startswith(f"{path}: ")
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_windows_read_back_unchanged(tmp_path):
    np.testing.assert_equal(asdict(WindowsModel.load(saved(WindowsModel, tmp_path))), asdict(windows_model()))


def test_a_classifier_reads_back_unchanged_and_draws_no_random_number(tmp_path):
    path, before = saved(ClassifierModel, tmp_path), torch.get_rng_state()
    model = ClassifierModel.load(path)
    assert torch.equal(torch.get_rng_state(), before)
    torch.testing.assert_close(model.network.state_dict(), classifier_model().network.state_dict(), atol=0, rtol=0)
    np.testing.assert_equal((asdict(model.gate), model.max_triplets), (asdict(gate_model()), 4))


@each_kind
@pytest.mark.parametrize("share", [0, 0.001, 0.1, 0.5, 0.999])
def test_a_truncated_file(kind, tmp_path, share):
    path = saved(kind, tmp_path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    assert "`gnnpipe train` writes one" in refusal(kind, path)


@each_kind
def test_a_changed_byte_is_refused_or_harmless(kind, tmp_path):
    path, random, refused = saved(kind, tmp_path), np.random.default_rng(0), 0
    whole = path.read_bytes()
    for place in random.integers(min(len(whole), 4000), size=200):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << random.integers(8)]) + whole[place + 1 :])
        try:
            np.testing.assert_array_equal(kind.load(path).gate.pairs, PAIRS)
        except ConfigError:
            refused += 1
    assert refused > 50


@each_kind
@pytest.mark.parametrize(
    "write",
    [
        lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"),
        lambda path: torch.save({"weight": torch.ones(2)}, path),
        lambda path: safetensors.numpy.save_file({"weight": np.ones(2)}, path),
        lambda path: path.mkdir(),
    ],
    ids=["text", "checkpoint", "safetensors", "folder"],
)
def test_a_foreign_file(kind, tmp_path, write):
    write(tmp_path / "other")
    assert "cannot be read as" in refusal(kind, tmp_path / "other")


@each_kind
def test_a_folder_is_called_one(kind, tmp_path):
    assert "it is a folder" in refusal(kind, tmp_path)


def test_one_kind_in_place_of_the_other(tmp_path):
    assert "as a windows file" in refusal(WindowsModel, saved(ClassifierModel, tmp_path))
    assert "as a classifier" in refusal(ClassifierModel, saved(WindowsModel, tmp_path))


@each_kind
def test_a_future_version_is_named_before_anything_that_it_lacks(kind, tmp_path):
    assert "version 99 is newer" in refusal(kind, rewritten(kind, tmp_path, version=99, layers=None))


@each_kind
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("layers", None),
        ("layers", gate_model().layers[::-1].copy()),
        ("pairs", PAIRS + 1),
        ("pairs", PAIRS - 1),
        ("pairs", PAIRS[::-1].copy()),
        ("pairs", PAIRS.astype(np.float32)),
        ("variances", gate_model().variances[1:]),
        ("variances", -gate_model().variances),
        ("response", gate_model().response * np.nan),
        ("version", None),
    ],
)
def test_a_bad_gate(kind, tmp_path, name, value):
    assert name in refusal(kind, rewritten(kind, tmp_path, **{name: value})).split("(", 1)[1]


@pytest.mark.parametrize(
    ("kind", "name", "value", "cause"),
    [
        (WindowsModel, "bounds", windows_model().bounds[1:], "bounds"),
        (WindowsModel, "shape_limits", windows_model().shape_limits[1:], "shape_limits"),
        (WindowsModel, "bounds", np.array([{}], object), "pickle"),
        (ClassifierModel, "embed", np.full((16, 16), np.inf, np.float32), "embed"),
        (ClassifierModel, "input_scale", np.zeros(32, np.float32), "input_scale"),
        (ClassifierModel, "width", 32, "shape"),
        (ClassifierModel, "width", 20, "impossible"),
        (ClassifierModel, "rounds", 1, "rounds.1"),
        (ClassifierModel, "rounds", 3, "rounds.2"),
        (ClassifierModel, "rounds", -1, "rounds"),
        (ClassifierModel, "rounds", 10**9, "impossible"),
        (ClassifierModel, "max_triplets", 0, "impossible"),
    ],
)
def test_arrays_that_do_not_fit(kind, tmp_path, name, value, cause):
    assert cause in refusal(kind, rewritten(kind, tmp_path, **{name: value})).split("(", 1)[1]

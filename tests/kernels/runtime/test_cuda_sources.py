"""Every .cu file compiles for real GPUs, and agrees with the kernels beside it."""

import importlib
from pathlib import Path

import pytest

import gnnpipe
from gnnpipe.kernels.runtime.cuda import read_source, read_twins
from gnnpipe.kernels.runtime.launch import Kernel
from tests.support.nvrtc import compile_to_ptx

ROOT = Path(gnnpipe.__file__).parents[1]
SAMPLE = Path(__file__).parents[2] / "support" / "sample_kernels.cu"
every_source = pytest.mark.parametrize("path", [*sorted(ROOT.glob("gnnpipe/**/*.cu")), SAMPLE], ids=lambda p: p.name)


@every_source
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_nvrtc_compiles_it(path, architecture):
    ptx = compile_to_ptx(read_source(path), architecture)
    assert ptx.count(".entry ") == len(read_twins(path)) > 0
    assert all(f".entry {name}(" in ptx for name in read_twins(path))


@every_source
def test_each_twin_has_its_kernels_parameters(path):
    module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
    kernels = {value.name: value for value in vars(module).values() if isinstance(value, Kernel)}
    for name, twin in read_twins(path).items():
        assert kernels[name].twin == twin
        assert tuple(parameter.name for parameter in twin.parameters) == kernels[name].parameters


def test_a_multiply_and_an_add_are_not_fused():
    ptx = compile_to_ptx(read_source(SAMPLE), "sm_90")
    assert "mul.rn" in ptx
    assert "fma." not in ptx


def test_an_error_names_the_file_and_line_despite_includes(tmp_path):
    (tmp_path / "header.cuh").write_text("\n" * 20)
    (tmp_path / "broken.cu").write_text('#include "header.cuh"\n\nnonsense here;\n')
    with pytest.raises(ValueError, match=r"broken\.cu\(3\)"):
        compile_to_ptx(read_source(tmp_path / "broken.cu"), "sm_80")


def test_every_kernel_has_a_twin_but_for_the_cpus_own():
    paths = [path for path in ROOT.glob("gnnpipe/**/*.py") if "@kernel" in path.read_text()]
    modules = [importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts)) for path in paths]
    kernels = [value for module in modules for value in vars(module).values() if isinstance(value, Kernel)]
    # On a GPU, torch gathers, and gives training its attention.
    assert {each.path.name for each in kernels if each.twin is None} == {"arrays.py", "attention.py"}

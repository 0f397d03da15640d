"""Write a config's classifiers as ONNX and TorchScript, with configs that run them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import safetensors

from gnnpipe.config import Config, save_config
from gnnpipe.config.paths import missing_model_remedy
from gnnpipe.config.stage_types import stage_label
from gnnpipe.errors import ConfigError
from gnnpipe.event import Array
from gnnpipe.frame import AROUND_Z, Frame
from gnnpipe.models.export.direction import Measure
from gnnpipe.models.export.line_graph import line_graph_program
from gnnpipe.models.export.program import Program, require_onnx
from gnnpipe.models.files import reading
from gnnpipe.models.line_graph.file import ClassifierModel
from gnnpipe.models.outside.formats import model_format
from gnnpipe.models.windows import WindowsModel
from gnnpipe.stages.base import Stage
from gnnpipe.stages.edge_classifier import EdgeClassifier

SUFFIXES = {"onnx": ".onnx", "torchscript": ".pt"}
_LINE_GRAPH, _INTERACTION = "gnnpipe", "interaction_network"
_FORMAT_OF = {".onnx": "onnx"} | dict.fromkeys((".pt", ".pth", ".ts", ".jit", ".torchscript"), "torchscript")


@dataclass(frozen=True)
class Request:
    """`output` is a folder, or one model's file. Empty `formats` or `stages` mean all of them."""

    output: Path
    formats: Sequence[str] = ()
    stages: Sequence[str] = ()
    for_acts: bool = False
    overwrite: bool = False


def export(config: Config, source: Path, request: Request, report: Callable[[Path, Program | None], None]) -> None:
    """`source` is the file that the config came from. `report` is called for each new file. Raises ConfigError."""
    programs = {position: _program(config, position, request.for_acts) for position in _chosen(config, request.stages)}
    files = _model_files(config, list(programs), request)
    configs = {} if _names_a_file(request) else _config_files(list(files), request.output, source)
    if "onnx" in files:
        require_onnx()
    inputs = {source.resolve(), *(file.resolve() for stage in config.stages for file in stage.files.values())}
    for path in (*(path for paths in files.values() for path in paths.values()), *configs.values()):
        if path.resolve() in inputs or path.is_dir():
            raise ConfigError(f"{path} is a folder, or one of the files to export from; choose another --output")
        if path.exists() and not request.overwrite:
            raise ConfigError(f"{path} exists; choose another --output, or add --overwrite")

    for kind, paths in files.items():
        for position, path in paths.items():
            programs[position].save(path, kind)
            report(path, programs[position])
    for kind, path in configs.items():
        stages = [
            _replacement(stage, files[kind][position].absolute()) if position in programs else stage
            for position, stage in enumerate(config.stages)
        ]
        # The original config's output folder would refuse to mix in results of other weights.
        save_config(config.model_copy(update={"stages": tuple(stages), "output": None}), path)
        report(path, None)


def _network_kind(file: Path) -> str | None:
    """The header's key says which of gnnpipe's networks a file holds. None stands for any other model."""
    if file.suffix != ".safetensors" and model_format(file) != "safetensors":
        return None
    with reading(file, "a classifier"), safetensors.safe_open(file, "np") as opened:
        return next((key for key in opened.metadata() or {} if key in (_LINE_GRAPH, _INTERACTION)), None)


def _is_own_classifier(stage: Stage) -> bool:
    """A missing file counts as gnnpipe's own, so that the error says that it is missing."""
    file = stage.files.get("model")
    return bool(stage.gives.scores and file and (not file.exists() or _network_kind(file)))


def _chosen(config: Config, wanted: Sequence[str]) -> list[int]:
    own = [position for position, stage in enumerate(config.stages) if _is_own_classifier(stage)]
    if not own:
        raise ConfigError("there is nothing to export: no stage is a classifier that gnnpipe trained")
    chosen = sorted({config.position(each) for each in wanted}) or own
    if others := [position for position in chosen if position not in own]:
        label = stage_label(others[0], config.stages[others[0]])
        raise ConfigError(f"{label} is not a classifier that gnnpipe trained; choose from {_listed(config, own)}")
    return chosen


def _listed(config: Config, positions: Sequence[int]) -> str:
    return ", ".join(config.stages[position].name or str(position) for position in positions)


def _program(config: Config, position: int, for_acts: bool) -> Program:
    stage = config.stages[position]
    file = stage.files["model"]
    if not file.exists():
        raise ConfigError(f"{stage_label(position, stage)}: {file} does not exist; {missing_model_remedy(file)}")
    earlier = config.stages[:position]
    builder = next((each for each in reversed(earlier) if each.gives.edges), None)
    if _network_kind(file) == _INTERACTION:  # Imported late, because PyTorch Geometric takes seconds to import.
        from gnnpipe.models.export.interaction import interaction_program
        from gnnpipe.models.interaction import InteractionNet

        return interaction_program(InteractionNet.load(file), _outward_measures(builder, None))
    model = ClassifierModel.load(file)
    model = replace(model, gate=model.gate.with_beam(getattr(stage, "beam", None)))
    if for_acts and model.gate.trajectory.is_timed:
        raise ConfigError(f"--for-acts: {file} needs the hits' times, which ACTS cannot give; train it without them")
    outward = _outward_measures(builder, model.gate.frame)
    return line_graph_program(model, outward, _layer_places(earlier) if for_acts else None)


def _outward_measures(builder: Stage | None, frame: Frame | None) -> tuple[Measure, ...]:
    """What rose along the edges that a network learned from. `frame` is the network's own, if it has one."""
    if direction := getattr(builder, "direction", None):
        return ("distance",) if direction == "outward" else ()
    windows = builder.files.get("windows") if builder else None
    if frame is None and windows is not None:
        # Such a network sees the detector's own r and z, which may not be those that the edges rise in.
        frame = WindowsModel.load(windows).gate.frame
        if frame.axis != AROUND_Z.axis:
            return ()
    if frame is None or (builder and not windows):
        return ("radius", "distance")
    return ("axis",) if frame.is_planar else ("radius",)


def _layer_places(earlier: Sequence[Stage]) -> tuple[Array, Array]:
    files = [stage.files["windows"] for stage in earlier if "windows" in stage.files]
    if not files:
        raise ConfigError("--for-acts takes the layers' positions from the windows of an earlier stage; give a config")
    windows = WindowsModel.load(files[-1])
    if windows.extents is None:
        raise ConfigError(f"--for-acts: {files[-1]} does not say where the layers are; train it again")
    return windows.gate.layers, windows.extents


def _names_a_file(request: Request) -> bool:
    return request.output.suffix.lower() in (*_FORMAT_OF, ".pt2") and not request.output.is_dir()


def _model_files(config: Config, positions: list[int], request: Request) -> dict[str, dict[int, Path]]:
    """The path of each file to write, by its format and its stage's position."""
    output = request.output
    if _names_a_file(request):
        kind = _FORMAT_OF.get(output.suffix.lower())
        if kind is None or set(request.formats) - {kind}:
            raise ConfigError(f"{output}: name an ONNX file .onnx and a TorchScript file .pt, or give a folder")
        if len(positions) > 1:
            choices = _listed(config, positions)
            raise ConfigError(f"{output} can hold one classifier: pick it with --stage ({choices}), or give a folder")
        return {kind: {positions[0]: output}}
    if output.exists() and not output.is_dir():
        raise ConfigError(f"{output} is a file; give a folder, or a name that ends in .onnx or .pt")
    stems: dict[int, str] = {}
    for position in positions:
        stage = config.stages[position]
        stem = re.sub(r"[^\w-]", "_", stage.name or stage.files["model"].stem)
        while stem.lower() in map(str.lower, stems.values()):
            stem = f"{position:02d}-{stem}"
        stems[position] = stem
    return {
        kind: {position: output / f"{stem}{SUFFIXES[kind]}" for position, stem in stems.items()}
        for kind in request.formats or SUFFIXES
    }


def _config_files(kinds: list[str], folder: Path, source: Path) -> dict[str, Path]:
    """The first format's config is config.yaml, unless that is the config being exported."""
    files = {kind: folder / f"config-{kind}.yaml" for kind in kinds}
    if (folder / "config.yaml").resolve() != source.resolve():
        files[kinds[0]] = folder / "config.yaml"
    return files


def _replacement(stage: Stage, file: Path) -> Stage:
    hides = getattr(stage, "hide_unused_nodes", False)
    return EdgeClassifier(name=stage.name, dump=stage.dump, model=file, hide_unused_nodes=hides)

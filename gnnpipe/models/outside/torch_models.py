"""Models that torch runs: a TorchScript file, a torch.export file, or a module made in Python."""

import copy
import inspect
import logging
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from gnnpipe.models.outside.inputs import ModelInput
from gnnpipe.models.outside.model import CARRIED_KEY, Declared, OutsideModel
from gnnpipe.tensor import ExecutionContext

_HAS_MODE = re.compile(r"aten::\w*(dropout|batch_norm)")
_SWITCHES = ("train", "training")
_SAVED_IN_TRAINING = "%s was saved in training mode; it runs as after eval(), without dropout or batch statistics"

log = logging.getLogger("gnnpipe")


def leave_training_scripted(module: torch.jit.ScriptModule) -> bool:
    """Switch dropout and batch statistics off before the module first runs, and return whether any were on.

    Tracing and torch.export write a module's mode into its operators, where `eval()` no longer reaches it.
    """
    was_on = False
    for graph in (each.forward.graph for each in module.modules() if hasattr(each, "forward")):  # type: ignore[attr-defined]
        for node in [node for node in graph.nodes() if _HAS_MODE.match(node.kind())]:
            names = [each.name for each in torch._C.parse_schema(node.schema()).arguments]
            # Only a constant is switched: a scripted module passes its own mode.
            values = [each.toIValue() if each.node().kind() == "prim::Constant" else each for each in node.inputs()]
            if switch := _switch_left_on(dict(zip(names, values, strict=True))):
                off = graph.insertConstant(False)
                off.node().moveBefore(node)
                node.replaceInput(names.index(switch), off)
                was_on = True
    return was_on


def leave_training_exported(module: torch.fx.GraphModule) -> bool:
    was_on = False
    for node in module.graph.nodes:
        if isinstance(node.target, torch._ops.OpOverload) and _HAS_MODE.match(node.target.name()):
            names = [each.name for each in node.target._schema.arguments]
            if switch := _switch_left_on(dict(zip(names, node.args, strict=False))):
                node.update_arg(names.index(switch), False)
                was_on = True
    if was_on:
        module.recompile()
    return was_on


def _switch_left_on(arguments: dict[str, Any]) -> str | None:
    """A batch norm without running statistics uses the batch's in either mode."""
    if "momentum" in arguments and arguments.get("running_mean") is None:
        return None
    return next((name for name in _SWITCHES if arguments.get(name) is True), None)


class ModuleModel(OutsideModel):
    """A module, scripted or not, in evaluation mode."""

    def __init__(self, source: object, module: torch.nn.Module, context: ExecutionContext, carried: str = "") -> None:
        self.module = module.eval().to(context.device.torch)
        self._on_cpu: torch.nn.Module | None = None
        most, required = _input_counts(module)
        is_double = {parameter.dtype for parameter in module.parameters()} == {torch.float64}
        super().__init__(source, [Declared(torch.float64 if is_double else None)] * most, required, carried)

    def _run(self, context: ExecutionContext, tensors: list[torch.Tensor]) -> object:
        # TorchScript rewrites a model after its first calls, which would make scores depend on the events' order.
        with torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            if self._on_cpu is None:
                try:
                    return self.module(*tensors)
                except RuntimeError as error:
                    if not context.device.is_cuda or "same device" not in str(error):
                        raise
                    self._on_cpu = copy.deepcopy(self.module).cpu()
            self._note_fallback("it creates tensors on the CPU, probably because it was traced there")
            return self._on_cpu(*(tensor.cpu() for tensor in tensors))


class UserModule(ModuleModel):
    """A module made from its class. `hyper_parameters` are those that its weights' file holds."""

    def __init__(
        self, source: object, module: torch.nn.Module, hyper_parameters: dict[str, Any], context: ExecutionContext
    ) -> None:
        super().__init__(source, module, context)
        self.hyper_parameters = hyper_parameters
        is_python = not isinstance(module, torch.jit.ScriptModule)
        first = next(iter(inspect.signature(module.forward).parameters), None) if is_python else None
        self.names_a_batch = self.required_inputs == 1 and first in ("batch", "data", "graph", "event")

    def listed(self, key: str) -> list[Any]:
        """A list among the module's `hparams`, such as acorn's node_features."""
        hparams = getattr(self.module, "hparams", None) or self.hyper_parameters
        found = (hparams if isinstance(hparams, Mapping) else getattr(hparams, "__dict__", {})).get(key)
        return list(found) if isinstance(found, Sequence) and not isinstance(found, str) else []

    def as_batch(self, given: ModelInput, columns: dict[str, torch.Tensor]) -> ModelInput:
        """In PyG, `x` is the node features and `y` the labels, so the coordinates take those names only on request."""
        hidden = {"x", "y"}.difference(self.listed("node_features"))
        return replace(
            given, columns={f"hit_{name}" if name in hidden else name: each for name, each in columns.items()}
        )


def _input_counts(module: torch.nn.Module) -> tuple[int, int]:
    """How many positional inputs it can take, and how many it must have."""
    if isinstance(module, torch.jit.ScriptModule):
        arguments = [each for each in module.forward.schema.arguments[1:] if not each.kwarg_only]  # type: ignore[attr-defined]
        # None will do for an input such as `edge_attr: Optional[Tensor]` only if that is its default.
        return len(arguments), sum(not each.has_default_value() for each in arguments)
    parameters = inspect.signature(module.forward).parameters.values()
    positional = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    takes_more = any(each.kind == each.VAR_POSITIONAL for each in parameters)
    return len(positional) + 3 * takes_more, sum(each.default is each.empty for each in positional)


def load_torchscript(path: Path, context: ExecutionContext) -> OutsideModel:
    extras: dict[str, Any] = {CARRIED_KEY: b""}
    with quietly(), path.open("rb") as file:
        module = torch.jit.load(file, map_location=context.device.torch, _extra_files=extras)
    if leave_training_scripted(module):
        log.warning(_SAVED_IN_TRAINING, path)
    return ModuleModel(path, module, context, extras[CARRIED_KEY].decode())


class ExportedModel(OutsideModel):
    def __init__(self, path: Path, context: ExecutionContext) -> None:
        from torch.export.passes import move_to_device_pass

        extras = {CARRIED_KEY: ""}
        with quietly(), path.open("rb") as file:  # By name, it would have to end in .pt2.
            program = move_to_device_pass(torch.export.load(file, extra_files=extras), context.device.torch)
            self._function = program.module()
        if leave_training_exported(self._function):
            log.warning(_SAVED_IN_TRAINING, path)
        self._layout = program.call_spec.in_spec
        examples = {node.name: node.meta.get("val") for node in program.graph.nodes if node.op == "placeholder"}
        # An argument that was not a tensor is a constant, which must be passed again.
        self._arguments = [examples.get(name, name) for name in program.graph_signature.user_inputs]
        inputs = [
            Declared(each.dtype, tuple(size if type(size) is int else None for size in each.shape))
            for each in self._arguments
            if isinstance(each, torch.Tensor)
        ]
        super().__init__(path, inputs, len(inputs), extras[CARRIED_KEY])

    def _run(self, context: ExecutionContext, tensors: list[torch.Tensor]) -> object:
        given = iter(tensors)
        leaves = [next(given) if isinstance(each, torch.Tensor) else each for each in self._arguments]
        arguments, keywords = self._layout.unflatten(leaves)
        return self._function(*arguments, **keywords)


@contextmanager
def quietly() -> Iterator[None]:
    """Silence torch's deprecation warnings and logged tracebacks, which the user of a file can do nothing about."""
    logger = logging.getLogger("torch.export")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)

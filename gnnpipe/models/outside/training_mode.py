"""Tracing and torch.export write a module's mode into its operators, where `eval()` no longer reaches it.

Each function here switches dropout and batch statistics off in place, and says whether any were on.
"""

import re
from typing import Any

import torch

_HAS_MODE = re.compile(r"aten::\w*(dropout|batch_norm)")
_SWITCHES = ("train", "training")


def leave_training_scripted(module: torch.jit.ScriptModule) -> bool:
    """Call it before the module first runs."""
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

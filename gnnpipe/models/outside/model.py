"""The interface of a model from outside: a function of tensors, with the inputs that its file declares."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from gnnpipe.errors import EventError, GnnpipeError, note
from gnnpipe.tensor import ExecutionContext

# The key under which `gnnpipe export` stores a model's settings: an extra file of an archive, or ONNX's metadata.
CARRIED_KEY = "gnnpipe.json"

_INPUT_NAMES = ("the node features", "edge_index", "the edge features")


@dataclass(frozen=True)
class Declared:
    """One input. None in `shape` is any length."""

    dtype: torch.dtype | None = None
    shape: tuple[int | None, ...] | None = None


class OutsideModel(ABC):
    """Called as `model(context, *tensors)`, by several threads at once.

    Attributes:
        source: The file or import path, for messages.
        inputs: All that it can take, by position.
        required_inputs: How many of them it must have.
        carried: The JSON text stored under CARRIED_KEY, or "".
    """

    def __init__(self, source: object, inputs: Sequence[Declared], required_inputs: int, carried: str = "") -> None:
        self.source, self.inputs, self.required_inputs, self.carried = source, inputs, required_inputs, carried

    def __call__(self, context: ExecutionContext, *inputs: Any) -> torch.Tensor:
        """Its one output as float32, on the context's device. It may overwrite the inputs. Raises EventError."""
        with torch.no_grad():
            return self.differentiable(context, *inputs).detach()

    def differentiable(self, context: ExecutionContext, *inputs: Any) -> torch.Tensor:
        """The same call for training. The inputs are tensors, or one PyG `Data`."""
        are_tensors = isinstance(inputs[0], torch.Tensor)
        fitted = [self._fitted(place, each) if are_tensors else each for place, each in enumerate(inputs)]
        try:
            with context:
                output = self._run(context, fitted)
        except (GnnpipeError, MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            if "can't allocate memory" in str(error) or "out of memory" in str(error):
                raise MemoryError(cause_of(error)) from error
            shapes = ", ".join(str(list(each.shape)) for each in inputs) if are_tensors else ""
            given = (
                f"inputs of shapes {shapes}" if are_tensors else f"a batch with {', '.join(sorted(inputs[0].keys()))}"
            )
            raise EventError(
                f"{self.source} failed on {given} ({cause_of(error)}); "
                "check `features` and the other keys against what it was trained on"
            ) from error
        return self._only_tensor(output).to(context.device.torch, torch.float32)

    @abstractmethod
    def _run(self, context: ExecutionContext, tensors: list[torch.Tensor]) -> object: ...

    def misfit(self, place: int, shape: Sequence[int | None]) -> str | None:
        """If the input at this position cannot have this shape, say why, and what to do."""
        wanted = self.inputs[place].shape
        if wanted is None:
            return None
        spelled = ["[" + ", ".join(str(size or "any") for size in each) + "]" for each in (wanted, shape)]
        finding = f"{self.source} takes {_INPUT_NAMES[place]} with shape {spelled[0]}, not {spelled[1]}"
        if len(wanted) != len(shape):
            return f"{finding}; inputs go by position: nodes [N,F], edge_index [2,E], edge features [E,G]"
        fits = [None in (size, found) or size == found for size, found in zip(wanted, shape, strict=True)]
        width_axis = 0 if place == 1 else 1
        if not fits[width_axis]:
            remedies = ("list its columns under `features`", "export it for [2,E]", "check `edge_features`")
            return f"{finding}; {remedies[place]}"
        return None if all(fits) else f"{finding}; export it again, with dynamic numbers of nodes and edges"

    def _fitted(self, place: int, tensor: torch.Tensor) -> torch.Tensor:
        if misfit := self.misfit(place, tensor.shape):
            raise EventError(misfit)
        dtype = self.inputs[place].dtype
        is_convertible = dtype is not None and dtype.is_floating_point == tensor.is_floating_point()
        return tensor.to(dtype) if is_convertible else tensor

    def _only_tensor(self, output: object) -> torch.Tensor:
        values = list(output.values()) if isinstance(output, Mapping) else output
        parts = values if isinstance(values, list | tuple) else [values]
        if len(parts) != 1:
            raise EventError(f"{self.source} gave {len(parts)} outputs; it must give one tensor")
        if not isinstance(parts[0], torch.Tensor) or not parts[0].is_floating_point():
            found = getattr(parts[0], "dtype", type(parts[0]).__name__)
            raise EventError(f"{self.source} gave {found}; it must give a tensor of floats")
        return parts[0]

    def _note_fallback(self, reason: str) -> None:
        note("fallback:outside_model", 1, f"{self.source} ran on the CPU: {reason}")


def cause_of(error: BaseException) -> str:
    """The cause of an error, in one line. TorchScript puts the cause after a traceback of its own."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [type(error).__name__]
    text = lines[-1] if any(line.startswith("Traceback of TorchScript") for line in lines) else " ".join(lines[:2])
    return text if len(text) <= 300 else f"{text[:150]} ... {text[-150:]}"

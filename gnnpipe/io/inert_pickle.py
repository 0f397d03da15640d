"""A pickle's contents as plain values. Nothing is imported or called: each object is only described.

`pickle.Unpickler` with a restricted `find_class` runs nothing either, but a damaged or crafted file can make it
allocate without bound, hang or crash.
"""

import pickletools
from dataclasses import dataclass, field
from typing import Any

from gnnpipe.errors import EventError

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = ("INT", "LONG", "FLOAT", "STRING", "UNICODE", "BYTE")
_MOST_STEPS = 5_000_000


@dataclass(eq=False, repr=False)
class StandIn:
    """A class or function by name, or what calling one would have made; or, named "persistent", an outside object."""

    name: str
    arguments: Any = ()
    state: Any = None
    items: dict[str, Any] = field(default_factory=dict)


def describe_pickle(data: bytes) -> Any:
    """Dictionaries keep only their text keys. Raises EventError."""
    machine = _Machine()
    try:
        for steps, (opcode, argument, _) in enumerate(pickletools.genops(data)):
            if steps > _MOST_STEPS:
                raise ValueError("too many Python objects; save arrays as tensors")
            machine.step(opcode.name, argument)
        return machine.stack.pop()
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise EventError(f"its pickle is damaged or unusual ({str(error)[:100]!r})") from error


class _Machine:
    def __init__(self) -> None:
        self.stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}

    def step(self, name: str, argument: Any) -> None:
        stack = self.stack
        match name:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "MARK":
                self._marks.append(len(stack))
            case "POP" | "POP_MARK":
                self._take(1 if name == "POP" else None)
            case "PUT" | "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                self._memo[len(self._memo) if argument is None else argument] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(self._memo[argument])
            case "EMPTY_LIST" | "EMPTY_SET" | "EMPTY_DICT":
                stack.append({} if name == "EMPTY_DICT" else [])
            case "TUPLE" | "FROZENSET" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._take(int(name[-1]) if name[-1].isdigit() else None)))
            case "APPEND" | "APPENDS" | "ADDITEMS":
                values = self._take(1 if name == "APPEND" else None)
                if isinstance(stack[-1], list):
                    stack[-1].extend(values)
            case "SETITEM" | "SETITEMS":
                pairs = self._take(2 if name == "SETITEM" else None)
                items = stack[-1].items if isinstance(stack[-1], StandIn) else stack[-1]
                items.update(
                    (key, value) for key, value in zip(pairs[::2], pairs[1::2], strict=True) if type(key) is str
                )
            case "GLOBAL":
                stack.append(StandIn(argument.replace(" ", ".")))
            case "STACK_GLOBAL":
                stack.append(StandIn(".".join(self._take(2))))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                maker, arguments, *_ = self._take(3 if name == "NEWOBJ_EX" else 2)
                stack.append(StandIn(maker.name, arguments))
            case "BUILD":
                (stack[-2].state,) = stack[-1:]
                stack.pop()
            case "BINPERSID":
                stack.append(StandIn("persistent", stack.pop()))
            case _ if name in _CONSTANTS:
                stack.append(_CONSTANTS[name])
            case _ if any(kind in name for kind in _LITERALS):
                stack.append(argument)
            case _:
                raise ValueError(f"the instruction {name}")

    def _take(self, count: int | None) -> list[Any]:
        """So many values, or all since the last mark."""
        start = self._marks.pop() if count is None else len(self.stack) - count
        if start < 0:
            raise ValueError("too few values")
        values = self.stack[start:]
        del self.stack[start:]
        return values

"""What podio, the library that writes EDM4hep, records about a file's collections."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from gnnpipe.errors import EventError
from gnnpipe.event import Array
from gnnpipe.io.checks import cached_by_file
from gnnpipe.io.tables.root import trees_in

# The branches of names and ids, in podio 1.3 and later, and before that.
_ID_TABLES = (
    ("events___CollectionTypeInfo.name", "events___CollectionTypeInfo.collectionID"),
    ("m_names", "m_collectionIDs"),
)
_ENCODING = "__CellIDEncoding"
_FIELD = re.compile(r"\s*(\w+):(?:(\d{1,2}):)?(-?)([1-9]\d?)\s*")


class _Ids(dict[str, int]):
    def __missing__(self, name: str) -> int:
        return name_hash(name)


@cached_by_file(16)
def collection_ids(path: Path) -> dict[str, int]:
    """The id by which relations name each collection. Where the file has no table of them, it is the name's hash."""
    return _Ids(pair for branches in _ID_TABLES for pair in _pairs(path, "podio_metadata", *branches))


@cached_by_file(16)
def cell_encodings(path: Path) -> dict[str, str]:
    """The layout of the cell ids, for each collection that has one recorded."""
    pairs = _pairs(path, "metadata", "GPStringKeys", "GPStringValues")
    return {key.removesuffix(_ENCODING): values[0] for key, values in pairs if key.endswith(_ENCODING) and values}


def _pairs(path: Path, tree_name: str, keys: str, values: str) -> list[tuple[Any, Any]]:
    tree = trees_in(path).get(tree_name)
    if tree is None or not tree.count or not {keys, values} <= tree.columns.keys():
        return []
    (entry,) = tree.rows([keys, values], 0, 1).to_pylist()
    return list(zip(entry[keys], entry[values], strict=False))


def cell_fields(encoding: str, cell_id: Array) -> dict[str, tuple[Array, int]]:
    """Each field's values and width. DD4hep writes NAME:WIDTH or NAME:OFFSET:WIDTH, and a signed field's width < 0."""
    fields, offset = {}, 0
    for text in filter(None, encoding.split(",")):
        match = _FIELD.fullmatch(text)
        if not match or (end := int(match[2] or offset) + (width := int(match[4]))) > 64:
            raise EventError(f"{text!r} is no field of a cell id; write NAME:WIDTH or NAME:OFFSET:WIDTH, in 64 bits")
        topmost = cell_id.astype(np.uint64) << np.uint64(64 - end)
        values = topmost.view(np.int64) >> (64 - width) if match[3] else topmost >> np.uint64(64 - width)
        fields[match[1]], offset = (values.astype(np.int64), width), end
    return fields


def name_hash(name: str) -> int:
    """MurmurHash3 of 32 bits with the seed 0, which podio takes for a collection's id."""
    data, mask, state = name.encode(), 2**32 - 1, 0

    def rotated(value: int, bits: int) -> int:
        return (value << bits | value >> (32 - bits)) & mask

    for start in range(0, len(data), 4):
        word = int.from_bytes(data[start : start + 4], "little")
        state ^= rotated(word * 0xCC9E2D51 & mask, 15) * 0x1B873593 & mask
        if start + 4 <= len(data):
            state = (rotated(state, 13) * 5 + 0xE6546B64) & mask
    state ^= len(data)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        state = (state ^ state >> shift) * factor & mask
    return state

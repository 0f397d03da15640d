"""Numbers as people and spreadsheets write them. This is the slow path, for files that Arrow cannot parse."""

import re
from collections.abc import Collection, Mapping
from decimal import Decimal
from math import nan

import numpy as np

from gnnpipe.errors import EventError
from gnnpipe.event import Array

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,4})?|[+-]?(nan|inf|infinity)", re.IGNORECASE | re.ASCII)
_SPACERS = " '\xa0\u202f\u2019"
# For each decimal mark, the pattern of a number with thousands separators.
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{other}{_SPACERS}])\d{{3}}(\1\d{{3}})*([{mark}]\d*)?", re.ASCII)
    for mark, other in (".,", ",.")
}


def parse_numbers(
    cells: Mapping[str, list[str]], dtypes: Mapping[str, np.dtype], separator: str, may_be_nan: Collection[str]
) -> dict[str, Array]:
    """The cells of each column as an array. The `dtypes` must be 64 bits wide."""
    texts = {name: [cell.strip().strip('"').replace("−", "-") for cell in column] for name, column in cells.items()}
    mark = _decimal_mark(texts, separator)
    return {
        name: np.array(
            [
                nan if not text and name in may_be_nan else _number(text, mark, dtype.kind, name, row)
                for row, text in enumerate(texts[name], 1)
            ],
            dtype,
        )
        for name, dtype in dtypes.items()
    }


def _decimal_mark(texts: Mapping[str, list[str]], separator: str) -> str:
    """The file's one decimal mark. A value such as 1,23 decides it, but 1,234 could be read either way."""

    def first(mark: str, decisive: bool) -> str | None:
        grouped = _GROUPED["," if mark == "." else "."]
        for name, column in texts.items():
            for row, text in enumerate(column, 1):
                if mark in text and not (decisive and grouped.fullmatch(text)):
                    return f"{text[:40]!r} in row {row} of column {name}"
        return None

    if not (any_comma := first(",", decisive=False)):
        return "."
    comma, point = first(",", decisive=True), first(".", decisive=True)
    if comma and point:
        raise EventError(f"it has both a decimal comma, {comma}, and a decimal point, {point}; use one of them")
    if point:
        return "."
    if comma or (separator == ";" and not first(".", decisive=False)):
        return ","
    raise EventError(
        f"{any_comma} is ambiguous: the comma may be a decimal mark or set thousands apart; "
        "save the file with decimal points and no thousands separators"
    )


def _number(text: str, mark: str, kind: str, name: str, row: int) -> float | int:
    def refusal(rule: str) -> EventError:
        return EventError(f"column {name} {rule}: found {text[:40]!r} in row {row}")

    if not text:
        raise EventError(f"column {name} is empty in row {row}; the value is NaN or missing, or the file is truncated")
    if len(text) < 19 and text.isascii() and text.isdigit():
        return int(text)
    grouped = _GROUPED[mark].fullmatch(text)
    plain = (text.replace(grouped[1], "") if grouped else text).replace(mark, ".")
    if not _NUMBER.fullmatch(plain):
        raise refusal("must hold plain numbers, with no units")
    if kind == "f":
        return float(plain)
    value = Decimal(plain)
    if not value.is_finite() or value != value.to_integral_value():
        raise refusal("must be a whole number")
    if "e" in plain.lower() and (int(value.as_tuple().exponent) > 0 or abs(value) > 2**53):
        raise refusal("may have lost digits; write whole numbers in full")
    if kind == "u" and value == -1:
        return 2**64 - 1  # ACTS's "none", as a signed program saves it.
    if not (0 <= value < 2**64 if kind == "u" else -(2**63) <= value < 2**63):
        raise refusal(f"is out of range for {'uint64' if kind == 'u' else 'int64'}")
    return int(value)

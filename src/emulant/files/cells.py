"""What the text of a cell stands for: a number, a label or nothing."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Mapping, Set
from typing import Any

import numpy as np
import pandas as pd

from emulant.errors import EmulantError

# A column is held as one string with END around every cell. That takes a fraction of the memory of a
# string a cell, and one search covers the whole column.
END = "\x1e"

MISSING = frozenset(
    spelling
    for mark in ("", "NaN", "-NaN", "NA", "N/A", "#N/A", "<NA>", "Null")
    for spelling in (mark, mark.lower(), mark.upper())
)


def _number(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{thousands}'’ \xa0\u2009\u202f]\d{{3}})+)"
    digits = rf"(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)"
    return re.compile(rf"[-+−–]?(?:{digits}(?:[eE][-+−]?\d+)?|(?ai:inf|infinity))")


_NUMBER = {".": _number(".", ","), ",": _number(",", ".")}
_TO_PYTHON = {
    decimal: str.maketrans(f"−–{decimal}", "--.", f"{thousands}'’ \xa0\u2009\u202f")
    for decimal, thousands in (".,", ",.")
}
_EITHER_WAY = r" *[-+−–]?[1-9]\d{0,2}[.,]\d{3} *" + END
_AMBIGUOUS = re.compile(END + _EITHER_WAY)
_PROOF = {
    mark: re.compile(rf"{END}(?!{_EITHER_WAY}) *[-+−–]?(?:\d+[^\w{mark}{END}])*\d*[{mark}]\d+ *{END}")
    for mark in ".,"
}
_ZERO_PADDED = re.compile(rf"{END} *0\d+ *{END}")
# From 3.1, pandas parses floats exactly unasked, and warns if asked.
_PANDAS = tuple(map(int, pd.__version__.split(".")[:2]))
_EXACT: dict[str, Any] = {"float_precision": "round_trip"} if _PANDAS < (3, 1) else {}
_FORMULA = re.compile(r"'*\s*[-+=@]")


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _NUMBER.values())


def shield(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def unshield(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def parse_columns(
    columns: Mapping[str, str],
    lines: list[int],
    separator: str | None,
    decimal: str | None,
    gaps: Set[str],
    texts: Set[str | None],
) -> pd.DataFrame:
    """Give each column its type. A column's own cells settle its decimal mark before anything else does."""
    proven = {
        name: {mark for mark in ".," if mark in column and _PROOF[mark].search(column)}
        for name, column in columns.items()
        if name not in texts
    }
    elsewhere: set[str] = set().union(*proven.values())
    if elsewhere and separator == ",":
        elsewhere.add(".")  # between commas, a quoted "1,2" is too weak a sign that 1.234 is a thousand
    parsed = {}
    for name, column in columns.items():
        if name in texts:
            parsed[name] = pd.Series([unshield(cell.strip()) or None for cell in column.split(END)[1:-1]])
            continue
        marks = proven[name] or elsewhere
        if decimal and len(proven[name]) != 1:
            marks = {decimal}
        if len(marks) != 1 and (marks or separator == ";" or "," in column):
            _refuse_ambiguous(name, column, lines)
        parsed[name] = _parse_column(column, "," if marks == {","} else ".", gaps)
    return pd.DataFrame(parsed, copy=False).set_axis(pd.Index(lines, dtype="int64", name="line"))


def _refuse_ambiguous(name: str, column: str, lines: list[int]) -> None:
    if found := _AMBIGUOUS.search(column):
        cell = found.group().strip()
        raise EmulantError(
            f"On line {lines[column.count(END, 0, found.start())]}, {cell!r} in column {name!r} could be "
            f"{cell.replace(',', '.')} or {re.sub('[.,]', '', cell)}. "
            "Name the decimal mark with --decimal . or --decimal ,"
        )


def _parse_column(column: str, decimal: str, gaps: Set[str]) -> pd.Series:
    if column == END:
        return pd.Series([], dtype=float)
    thousands = "." if decimal == "," else ","
    if thousands not in column and not _ZERO_PADDED.search(column):
        plain = pd.read_csv(
            io.BytesIO(column[1:].replace(decimal, ".").encode()),
            lineterminator=END,
            quoting=csv.QUOTE_NONE,
            names=["cells"],
            skip_blank_lines=False,
            skipinitialspace=True,
            keep_default_na=False,
            na_values=list(gaps),
            low_memory=False,
            **_EXACT,
        )["cells"]
        if plain.dtype.kind in "if":
            return plain
    positions, distinct = pd.factorize(np.array(column[1:-1].split(END), dtype=object))
    return (
        _parse_cells([cell.strip() for cell in distinct], decimal, gaps)
        .take(positions)
        .reset_index(drop=True)
    )


def _parse_cells(cells: list[str], decimal: str, gaps: Set[str]) -> pd.Series:
    """The slow path, for the distinct cells of a column that holds more than plain numbers."""
    numbers = {cell: value for cell in cells if (value := _parse_number(cell, decimal)) is not None}
    if all(map(str.isdigit, numbers)) and (codes := {cell for cell in numbers if re.match(r"0\d", cell)}):
        same_width = len(set(map(len, numbers))) == 1  # 007 beside 120 is a column of codes, not a slip
        numbers = {} if same_width else {cell: numbers[cell] for cell in numbers.keys() - codes}
    words = set(cells) - numbers.keys() - gaps
    if not words:
        values = pd.Series([numbers.get(cell, math.nan) for cell in cells])
        return values.astype(float) if values.dtype == object else values
    if all(value in (math.inf, -math.inf) for value in numbers.values()):
        numbers = {}  # among words, "inf" is a word
    missing = gaps if len(numbers) >= len(words) else {""}
    labels = {cell: unicodedata.normalize("NFC", unshield(cell)) for cell in set(cells) - missing}
    meanings = labels | numbers
    return pd.Series([meanings.get(cell, math.nan) for cell in cells], dtype=object if numbers else None)


def _parse_number(cell: str, decimal: str) -> int | float | None:
    for mark in (decimal, ".", ","):
        if _NUMBER[mark].fullmatch(cell):
            plain = cell.translate(_TO_PYTHON[mark])
            return int(plain) if plain.lstrip("-+").isdigit() and len(plain) < 300 else float(plain)
    return None

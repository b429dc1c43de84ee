"""Numbers that were typed with their unit, such as 5mm, 12 % or $3."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd

from emulant.files.cells import is_ambiguous, is_number, parse_number

# A unit is one word with no digit but a power, which rules out dates and codes such as 6061-T6 or 12B4.
_QUANTITY = re.compile(
    r"(?P<before>[$€£¥])? *(?P<number>[-+−]?[\d.,]*\d\.?(?:[eE][-+]?\d+)?)\s*"
    r"(?P<after>(?:[^\W\d_]|[%‰°$€£¥\"″/])(?:[^\W\d_]|[%°/·*.]|(?<=[a-z])\^?-?[1-4](?!\d))*)?"
)
_FEW_LABELS = 4
_SAMPLE_CELLS = 100


class Quantities(NamedTuple):
    unit: str
    values: np.ndarray  # NaN where a cell is not a number in that unit


def quantities(cells: pd.Series) -> Quantities | None:
    """The column's numbers, if most of its cells have one unit after them."""
    if cells.dtype.kind != "O" or isinstance(cells.dtype, pd.CategoricalDtype):
        return None
    if not any(_split(str(cell).strip())[1] for cell in cells.dropna().iloc[:_SAMPLE_CELLS]):
        return None  # which spares long columns of dates or names
    codes, distinct = pd.factorize(cells)
    parts = [_split(str(cell).strip()) for cell in distinct]
    units: Counter[str] = Counter()
    for (number, unit), count in zip(parts, np.bincount(codes[codes >= 0]).tolist(), strict=True):
        if number != 0 or unit:  # nought is often typed bare, and is the same in most units
            units[unit] += count
    common, count = units.most_common(1)[0] if units else ("", 0)
    if not common or 2 * count <= units.total():
        return None
    # Grades and positions, such as 316L or 2B, look the same. A few of them lose nothing as categories.
    few = sum(unit == common for _, unit in parts) <= _FEW_LABELS
    if few and all(re.fullmatch(r"\d+[A-Z]\w*", str(cell)) for cell in distinct) and len(common) == 1:
        return None
    values = [number if unit == common or (number == 0 and not unit) else np.nan for number, unit in parts]
    return Quantities(common, np.array([*values, np.nan])[codes])


def _split(cell: str) -> tuple[float, str]:
    found = None if is_number(cell) else _QUANTITY.fullmatch(cell)
    digits, unit = (
        (found["number"], (found["before"] or "") + (found["after"] or "")) if found else (cell, "")
    )
    number = None if "," in digits and is_ambiguous(digits) else parse_number(digits)
    return np.nan if number is None else number, unit

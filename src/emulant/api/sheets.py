"""Whether a sheet holds anything that its study lacks, and that writing over it would therefore erase.

A table's reader passes over titles, comments, footers and other sheets, and takes a formula for its value.
So what it read is held against the whole file.
"""

import dataclasses
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from emulant.api.columns import where
from emulant.api.telling import MARKS, Results, Teller, read_results
from emulant.errors import EmulantError
from emulant.files.tables import MAX_BYTES, read_text
from emulant.space.variables import Choice

_WORD = re.compile(r"[^\W\d_]+")
_EXPONENT = re.compile(r"(?<=[\d.,])[eEdD](?=[-+−]?\d)")
_SEPARATOR_HINT = re.compile(r'\A"?sep=.*\n', re.IGNORECASE)


def untold(given: Any, teller: Teller) -> str | None:
    """The first such thing, in words."""
    found = []
    # Where the decimal mark is in doubt, the sheet may have been told with either.
    for decimal in (None, ",", "."):
        with warnings.catch_warnings(action="ignore"):
            try:
                results = read_results(given, teller.plan, decimal)
                scratch = dataclasses.replace(teller, store=teller.store.scratch())
                cause = _untold_cells(results, scratch)
                if cause is None and isinstance(given, str | Path):
                    return _beyond_table(Path(given), results, teller)
            except EmulantError as error:
                cause = str(error)
        if cause is None:
            return None
        found.append(cause)
    return found[0]


def _untold_cells(results: Results, teller: Teller) -> str | None:
    if results.unused:
        return f"The study keeps no column {results.unused[0]!r}."
    for row in range(len(results.table)):
        if results.is_waiting(row) and not teller.is_as_asked(results, row):
            return f"A row with no result is not as it was asked for: {where(results.table.iloc[:, 0], row)}."
    told = teller.record(results)
    return "It has new results." if told.done or told.failed or told.imported else None


def _words(text: Any) -> set[str]:
    return set(_WORD.findall(_EXPONENT.sub("", unicodedata.normalize("NFKC", str(text))).casefold()))


def _beyond_table(path: Path, results: Results, teller: Teller) -> str | None:
    plan, trials = teller.plan, teller.store.trials()
    labels = [
        *(option for part in plan.space.parts if isinstance(part, Choice) for option in part.options),
        *{value for trial in trials for value in trial.inputs.values() if isinstance(value, str)},
    ]
    names = ["trial", "state", *plan.space.variables, *plan.outputs]
    known = set().union(*map(_words, [*names, *labels, *MARKS, "done", "running"]))
    lines = [line for line in _lines(path) if re.search(r"\w", line)]
    for line in lines:
        if not _words(line) <= known:
            return f"The study does not keep {min(_words(line) - known)!r}, in {line.strip()[:80]!r}."
    breaks = sum(cell.count("\n") for cell in results.table.to_numpy().ravel() if isinstance(cell, str))
    return "It has rows beside its table." if len(lines) > 1 + len(results.table) + breaks else None


def _lines(path: Path) -> Iterator[str]:
    if not zipfile.is_zipfile(path):
        yield from _SEPARATOR_HINT.sub("", read_text(path, MAX_BYTES)).split("\n")
        return
    import openpyxl  # slow to import

    for sheet in openpyxl.load_workbook(path).worksheets:
        for row in sheet.iter_rows():
            for cell in row:
                if cell.data_type == "f" or cell.comment:
                    raise EmulantError(
                        f"Cell {cell.coordinate} has a {'comment' if cell.comment else 'formula'}."
                    )
            yield ", ".join(str(cell.value) for cell in row if cell.value is not None)

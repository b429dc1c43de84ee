"""Excel workbooks, as rows of cells."""

import io
import math
import warnings
import zipfile
from itertools import chain
from numbers import Real
from typing import Any

import openpyxl
import pandas as pd
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

from emulant.errors import EmulantError
from emulant.files.cells import END, shield
from emulant.files.layout import SAMPLE_LINES, Header, Row, Sample

MAX_UNPACKED_BYTES = 250_000_000
_SHEET_ROWS, _SHEET_COLUMNS = 1_048_576, 16_384


def read_workbook(content: bytes) -> tuple[Header, list[Row]]:
    sheets = _load_sheets(content)
    with_numbers = [
        name for name, rows in sheets.items() if any(type(cell) in (int, float) for cell in chain(*rows))
    ]
    names = with_numbers or [name for name, rows in sheets.items() if any(chain(*rows))]
    if len(names) > 1:
        raise EmulantError(
            f"Several sheets hold data: {', '.join(map(repr, names))}. "
            "Hide the others, or save the one you want as a file of its own."
        )
    sheet = sheets[names[0]] if names else []
    width = max(map(len, sheet), default=0)
    rows = [(line, cells + (None,) * (width - len(cells))) for line, cells in enumerate(sheet, 1)]
    header = Sample(Row(line, list(map(_as_name, cells))) for line, cells in rows[:SAMPLE_LINES]).header()
    return header, [Row(line, list(map(_as_cell, cells))) for line, cells in rows[header.last_line :]]


def _load_sheets(content: bytes) -> dict[str, list[tuple[Any, ...]]]:
    try:
        unpacked = sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).infolist())
        if unpacked <= MAX_UNPACKED_BYTES:
            with warnings.catch_warnings(action="ignore"):  # about styles and other things that go unread
                book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
                sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
                for sheet in sheets:
                    sheet.reset_dimensions()  # some programs state a size that would cut the table short
                return {sheet.title: list(map(tuple, sheet.values)) for sheet in sheets}
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
        raise EmulantError("This is not an .xlsx workbook, or it is damaged. Save it as CSV.") from error
    raise EmulantError(f"The workbook unpacks to over {MAX_UNPACKED_BYTES // 10**6} MB. Save it as CSV.")


def _as_name(value: object) -> str:
    return _as_cell(str(value) if isinstance(value, float) else value).replace("\n", " ")


def _as_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.16e}"  # exact, and with an exponent its point is never a thousands mark
    text = "" if value is None else str(value).replace(END, " ")
    return shield(text) if text.startswith("'") else text


def workbook_bytes(table: pd.DataFrame) -> bytes:
    if len(table) >= _SHEET_ROWS or table.shape[1] > _SHEET_COLUMNS:
        raise EmulantError(f"A sheet cannot hold {len(table)} rows by {table.shape[1]}. Write a .csv file.")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("Table")
    for values in chain([tuple(table.columns)], table.itertuples(index=False, name=None)):
        sheet.append([None if pd.isna(value) else _typed_cell(sheet, value) for value in values])
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def _typed_cell(sheet: Any, value: Any) -> Any:
    """Left alone, openpyxl makes formulas of text and rounds numbers to 16 digits."""
    if pd.api.types.is_bool(value):
        return bool(value)
    cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(" ", str(value)))
    cell.data_type = "n" if isinstance(value, Real) and math.isfinite(value) else "s"
    if cell.data_type == "s" and shield(cell.value) != cell.value:
        cell.quotePrefix = True  # so that it stays text when edited
    return cell

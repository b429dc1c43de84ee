"""Reading tables as people save them, and writing them so that spreadsheets open them safely."""

import io
import re
import sys
import unicodedata
import warnings
from collections.abc import Iterator, Sequence, Set
from itertools import chain, islice
from pathlib import Path
from types import ModuleType

import charset_normalizer
import numpy as np
import pandas as pd

from emulant.errors import EmulantError, EmulantWarning
from emulant.files.atomic import write_atomically
from emulant.files.cells import END, MISSING, parse_columns, shield
from emulant.files.kinds import Kind, check_name
from emulant.files.layout import ROW_NAMES, SAMPLE_LINES, find_layout, gather_columns, split_lines

MAX_BYTES = 1_000_000_000
_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average):?", re.IGNORECASE)


def read_table(
    path: str | Path, *, decimal: str | None = None, missing: Set[str] = MISSING, text: Sequence[str] = ()
) -> pd.DataFrame:
    """Read delimited text or an .xlsx workbook. The index, "line", is each row's place in the file.

    A column comes back as numbers, as text or, where it mixes the two, as objects of both kinds.
    `decimal`, "." or ",", settles numbers such as 1,234 where their own column does not. `missing` holds
    the spellings of no value, such as NaN and N/A. The columns named in `text` are kept as written.
    """
    if decimal not in (None, ".", ","):
        raise EmulantError(f"The decimal mark must be '.' or ',', not {decimal!r}.")
    try:
        columns, lines, separator = _read_columns(Path(path))
        kept = {match_column(name, list(columns)) for name in text}
        table = parse_columns(columns, lines, separator, decimal, missing, kept)
    except EmulantError as error:
        raise EmulantError(f"{path}: {error}") from error.__cause__
    if ROW_NAMES in table and table.shape[1] > 1 and _counts_rows(table[ROW_NAMES]):
        del table[ROW_NAMES]
    if _ends_in_summary(table):
        message = f"{path}: Line {table.index[-1]} sums up the rows above it, and was left out."
        warnings.warn(message, EmulantWarning, stacklevel=2)
        return table.iloc[:-1].infer_objects()
    return table


def write_table(table: pd.DataFrame, path: str | Path | None) -> None:
    """Write CSV, or .tsv or .xlsx by the suffix, without the index. With no path, CSV to standard output."""
    suffix = Path(path or "").suffix.lower()
    check_name(Path(path or ""), Kind.TABLE)
    content = _workbooks().workbook_bytes(table) if suffix == ".xlsx" else _text_bytes(table, suffix)
    if path is not None:
        write_atomically(path, content)
    elif hasattr(sys.stdout, "buffer"):  # UTF-8, whatever the locale
        sys.stdout.flush()
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
    else:
        sys.stdout.write(content.decode())


def match_column(name: str, columns: Sequence[str]) -> str | None:
    """The column called `name`, or else the one that differs only in case, spacing or Unicode form."""
    if name in columns:
        return name
    matches = [column for column in columns if _loosely(column) == _loosely(name)]
    if len(matches) > 1:
        raise EmulantError(
            f"{name!r} could be {' or '.join(map(repr, matches))}. Spell it as the table does."
        )
    return matches[0] if matches else None


def _workbooks() -> ModuleType:
    from emulant.files import workbooks  # slow to import

    return workbooks


def _loosely(name: str) -> list[str]:
    return unicodedata.normalize("NFKD", str(name)).casefold().replace("_", " ").split()


def _read_columns(path: Path) -> tuple[dict[str, str], list[int], str | None]:
    content = _read_bytes(path, MAX_BYTES)
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise EmulantError("This is an old .xls workbook, or one with a password. Save it as .xlsx or CSV.")
    if content.startswith(b"PK\x03\x04"):
        header, rows = _workbooks().read_workbook(content)
        return *gather_columns(rows, header), None
    lines = _text_lines(content)
    head = list(islice(lines, SAMPLE_LINES))
    separator, header = find_layout(head)
    return (
        *gather_columns(split_lines(chain(head, lines), separator, skip=header.last_line), header),
        separator,
    )


def read_text(path: Path, most_bytes: int) -> str:
    return _decoded(_read_bytes(path, most_bytes)).read().lstrip("\ufeff")


def _read_bytes(path: Path, most_bytes: int) -> bytes:
    try:
        if path.is_dir():
            raise EmulantError("This is a folder. Give the name of a file in it.")
        if path.stat().st_size <= most_bytes:
            with path.open("rb") as file:  # a pipe tells its size only by being read
                content = file.read() if path.is_file() else file.read(most_bytes + 1)
            if not content:
                raise EmulantError("The file is empty. Save it again.")
            if len(content) <= most_bytes:
                return content
    except OSError as error:
        raise EmulantError(f"{error.strerror}. Check the name and the folder.") from error
    raise EmulantError(f"The file is over the limit of {most_bytes // 10**6} MB. Keep fewer rows or columns.")


def _decoded(content: bytes) -> io.TextIOWrapper:
    # The library judges encodings by how much the text looks like prose, which a table does not: unchecked,
    # it takes "°C" for Chinese. A short list and a minimal sample leave only the test of valid bytes.
    match = charset_normalizer.from_bytes(
        content,
        cp_isolation=["utf_8", "utf_16", "utf_32", "cp1252"],
        steps=1,
        chunk_size=1,
        threshold=np.inf,
        preemptive_behaviour=False,
    ).best()
    if match is None or len(re.findall("[\0-\x08\x0e-\x1f]", start := str(match)[:4000])) > len(start) / 20:
        raise EmulantError("This is not text in a known encoding. Save it in UTF-8, or a table as .xlsx.")
    return io.TextIOWrapper(io.BytesIO(content), match.encoding)


def _text_lines(content: bytes) -> Iterator[str]:
    return (line.lstrip("\ufeff").replace("\0", " ").replace(END, " ") for line in _decoded(content))


def _counts_rows(column: pd.Series) -> bool:
    """Whether this is the nameless row number that pandas and R put first."""
    return column.dtype.kind == "i" and column.iloc[0] in (0, 1) and bool((np.diff(column) == 1).all())


def _ends_in_summary(table: pd.DataFrame) -> bool:
    """Whether the last row is called a total or a mean, and the arithmetic bears that out."""
    if len(table) < 3 or not any(_SUMMARY.fullmatch(str(cell)) for cell in table.iloc[-1]):
        return False
    numbers = table.select_dtypes("number").astype(float)
    above, last = numbers.iloc[:-1], numbers.iloc[-1]
    agrees = np.isclose(last, above.sum(), rtol=1e-3) | np.isclose(last, above.mean(), rtol=1e-3)
    return bool(2 * agrees.sum() > last.count())


def _text_bytes(table: pd.DataFrame, suffix: str) -> bytes:
    content = io.BytesIO()
    shielded = pd.DataFrame({i: _for_text(column) for i, (_, column) in enumerate(table.items())}, copy=False)
    names = [_shield_text(str(name)) for name in table.columns]
    separator = "\t" if suffix == ".tsv" else ","
    shielded.to_csv(content, sep=separator, header=names, index=False, lineterminator="\n")
    return content.getvalue()


def _for_text(column: pd.Series) -> pd.Series:
    column = column.reset_index(drop=True)
    if column.dtype.kind == "O":
        cells = [_shield_text(cell) if isinstance(cell, str) else cell for cell in column]
        return pd.Series(cells, dtype=object)
    if column.dtype.kind == "f" and column.hasnans:
        present = column.dropna()
        if ((present.abs() < 2**53) & (present == present.round())).all():
            return column.astype("Int64")  # whole numbers that only a gap had turned into floats
    return column


def _shield_text(text: str) -> str:
    return shield(re.sub(r"\r\n?", "\n", text))  # a bare carriage return would go unquoted and end the row

"""Where the table lies in a file: its separator, its header and its rows."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from emulant.errors import EmulantError
from emulant.files.cells import END, MISSING, is_number, unshield

SAMPLE_LINES = 300
ROW_NAMES = "column 1"
_ONE_COLUMN, _WIDE_GAPS, _SPACES = "\x1f", "  ", " "
_SEPARATORS = ("\t", ";", "|", ",", _WIDE_GAPS, _SPACES)  # the earlier wins a tie

_SYMBOL = (
    r"(?:[pnuµμmcdhkMG]?(?:m|g|s|A|K|mol|Hz|N|Pa|J|W|V|F|Ω|[oO]hm|S|T|L|l|M|bar|Wh|Ah|Nm|eV|rad)"
    r"|(?:°|º|deg ?)[CF]?|C|(?:wt|vol|mol|at)?\.? ?%|sec|min|hr?|d|rpm|psi|atm|pp[mb]|dB|ft|in|lbf?|1)"
    r"(?:\^?-?\d|[²³])?"
)
_UNIT = re.compile(rf"\[.*\]|\(.*\)|{_SYMBOL}(?:[/*·. ]{_SYMBOL})*")
_RULE = re.compile(r"```\w*|[-=:+ ]*(?:---|===)[-=:+ ]*")


class Row(NamedTuple):
    line: int
    cells: Sequence[str]


class Header(NamedTuple):
    line: int
    names: list[str]
    last_line: int  # the data start below this


def split_lines(lines: Iterable[str], separator: str, *, skip: int = 0, strict: bool = True) -> Iterator[Row]:
    lines = islice(lines, skip, None)
    if separator == _WIDE_GAPS:
        lines, separator = (re.sub(r"\s{2,}|\t", "\t", line.strip()) for line in lines), "\t"
    elif separator == _SPACES:
        lines = (line.strip().replace("\t", " ") for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = skip + 1
    try:
        for cells in reader:
            yield Row(line, cells)
            line = skip + reader.line_num + 1
    except csv.Error as error:
        raise EmulantError(
            f"Line {line} cannot be split into cells ({error}). Look for a stray quotation mark."
        ) from error


def find_layout(lines: list[str]) -> tuple[str, Header]:
    """The separator and the header, from the first lines of a text file."""
    if declared := re.fullmatch(r'"?sep=(.)"?[,;\s]*', lines[0], re.IGNORECASE):
        return declared[1], Sample(split_lines(lines, declared[1], skip=1, strict=False)).header()
    separator, sample = _best_split(lines)
    return separator, sample.header()


def table_separator(lines: list[str]) -> str | None:
    """The separator, if most of these lines are rows of one width with a column of numbers."""
    try:
        separator, sample = _best_split(lines)
    except EmulantError:
        return None
    return separator if sample.numeric and 2 * len(sample.body) > len(sample.rows) else None


def _best_split(lines: list[str]) -> tuple[str, "Sample"]:
    samples = {
        separator: Sample(split_lines(lines, separator, strict=False))
        for separator in (*_SEPARATORS, _ONE_COLUMN)
    }
    unsplit = samples.pop(_ONE_COLUMN)
    samples = {key: sample for key, sample in samples.items() if sample.is_split(by_spaces=" " in key)}
    rows = len(unsplit.rows)
    if 2 * unsplit.numbers >= rows or not any(2 * len(sample.body) > rows for sample in samples.values()):
        samples[_ONE_COLUMN] = unsplit if unsplit.numbers or not samples else Sample([])
    separator = max(samples, key=lambda key: samples[key].merit())
    return separator, samples[separator]


class Sample:
    """The first rows of a file, split one way. Its body is the rows of the width that holds most numbers."""

    def __init__(self, rows: Iterable[Row]) -> None:
        stripped = (Row(line, [cell.strip() for cell in cells]) for line, cells in rows)
        self.rows = [row for row in stripped if not _is_blank(row.cells)]
        weights: Counter[int] = Counter()
        for row in self.rows:
            if not _is_comment(row):
                weights[len(row.cells)] += 1 + 10 * sum(map(is_number, row.cells))
        self.width = max(weights, key=weights.__getitem__, default=1)
        self.body = [row for row in self.rows if len(row.cells) == self.width]
        columns = list(zip(*(row.cells for row in self.body), strict=True))
        self.numbers = sum(sum(map(is_number, column)) for column in columns)
        self.used = [i for i, column in enumerate(columns) if not MISSING.issuperset(column)]
        self.numeric = [i for i, column in enumerate(columns) if _holds_numbers(column)]
        self.first_data = next(filter(self._is_data, self.body), None)
        self.header_row = self._choose_header()

    def is_split(self, *, by_spaces: bool) -> bool:
        """Whether the separator divides columns here, and does not merely occur in some text."""
        if self.width == 1:
            return False
        if by_spaces:
            return bool(self.numeric) and (bool(self.header_row) or 2 * len(self.numeric) > self.width)
        return bool(self.numbers) or self.header_row == self.rows[0]

    def merit(self) -> tuple[bool, int, int]:
        return self.header_row is not None, self.numbers, len(self.body)

    def header(self) -> Header:
        if not self.rows:
            raise EmulantError("The file is empty. Save the table again.")
        if self.header_row is None:
            line, cells = self.first_data or (self.body or self.rows)[0]
            raise EmulantError(
                f"The data start on line {line} ({', '.join(cells)[:60]}), but no header above them names "
                f"their {len(cells)} column(s). Put a row of names there, one a column, that are not numbers."
            )
        line = self.header_row.line
        names = [unshield(name) for name in self._names(self.header_row)]
        for name, count in Counter(filter(None, names)).items():
            if count > 1:
                raise EmulantError(f"Line {line} has {count} columns named {name!r}. Give each its own name.")
        below = next((row for row in self.rows if row.line > line), None)
        last = below if below and self._is_units(below) else self.header_row
        return Header(line, names, last.line + "".join(last.cells).count("\n"))

    def _is_data(self, row: Row) -> bool:
        numbers = sum(is_number(row.cells[i]) for i in self.numeric)
        filled = sum(map(bool, row.cells))
        return 2 * numbers > len(self.numeric) and 2 * filled > len(self.used) and not _is_comment(row)

    def _is_units(self, row: Row) -> bool:
        cells = [cell for cell in row.cells if cell not in MISSING and cell not in ("-", "–", "1")]
        if len(row.cells) != self.width or self._is_data(row):
            return False
        over_numbers = any(row.cells[i] in cells for i in self.numeric)
        return (over_numbers and all(map(_UNIT.fullmatch, cells))) or set(row.cells) - {""} == {"-"}

    def _names(self, row: Row) -> list[str]:
        first, *rest = row.cells  # NumPy and gnuplot write the header as a comment
        if first == "#" and len(rest) == self.width:
            return rest
        return [re.sub(r"^# +(?!of )", "", first), *rest]

    def _count_names(self, row: Row) -> int:
        """How many distinct names the row gives to the columns, or 0 if it cannot be their header."""
        names = self._names(row)
        if not self.used or len(names) <= self.used[-1] or any(names[self.width :]):
            return 0
        words = {name for name in names if name and not is_number(name)}
        if self.numeric and not any(names[i] in words and names[i] not in MISSING for i in self.numeric):
            return 0
        return len(words) if 2 * sum(map(bool, names)) >= len(self.used) else 0

    def _choose_header(self) -> Row | None:
        above = [row for row in self.rows if not self.first_data or row.line < self.first_data.line]
        counts = list(map(self._count_names, above))
        best = [row for row, count in zip(above, counts, strict=True) if 0 < count == max(counts)]
        best = [row for row in best if not _is_comment(row) and not row.cells[0].endswith(":")] or best[-1:]
        if self.first_data and best:
            # Notes are set off by a blank line. Within a block the first row wins, since a row wrongly
            # kept shows up as text among numbers, while a row wrongly dropped would go unseen.
            taken = {row.line for row in above}
            blank = max(set(range(best[-1].line)) - taken)
            best = [row for row in best if row.line > blank]
        return best[0] if best else None


def _holds_numbers(column: Sequence[str]) -> bool:
    filled = [cell for cell in column if cell not in MISSING]
    lower_half = filled[len(filled) // 2 :]  # clear of notes and headers
    return 2 * sum(map(is_number, lower_half)) >= len(lower_half) > 0


def _is_blank(cells: Sequence[str]) -> bool:
    if cells and cells[0][-1:].isdigit():
        return False  # most rows leave here, without the cost of a join
    text = "".join(cells).strip()
    return not text or _RULE.fullmatch(text) is not None


def _is_comment(row: Row) -> bool:
    return re.match(r"(#|%|//)(\s|$)", row.cells[0]) is not None


def gather_columns(rows: Iterable[Row], header: Header) -> tuple[dict[str, str], list[int]]:
    """Each named column as one string, with END around every cell, and the line of each row."""
    names = [header.names[0] or ROW_NAMES, *header.names[1:]]
    while not names[-1]:
        names.pop()
    lines: list[int] = []
    pieces: list[list[str]] = [[] for _ in names]
    checked = _data_rows(rows, header, len(names))
    while batch := list(islice(checked, 500)):
        lines += [row.line for row in batch]
        for piece, cells in zip(pieces, zip(*(row.cells for row in batch), strict=False), strict=False):
            piece.append(END.join(cells))
    columns = {}
    for position, name in enumerate(names):
        column = END.join(["", *pieces.pop(0), ""])
        if header.names[position] or (name and column.strip()):
            columns[name] = column
        elif stray := re.search(rf"\S[^{END}]*", column):
            raise EmulantError(
                f"Line {lines[column.count(END, 0, stray.start()) - 1]} has {stray.group()!r} in column "
                f"{position + 1}, which has no name on line {header.line}. Name the column or delete it."
            )
    return columns, lines


def _data_rows(rows: Iterable[Row], header: Header, width: int) -> Iterator[Row]:
    for row in rows:
        if _is_blank(row.cells):
            continue
        surplus = "".join(row.cells[width:]).strip()
        if len(row.cells) >= width and not surplus:
            yield row
        elif not row.cells[0].startswith("#") or any(map(is_number, row.cells[1:])):
            remedy = (
                "Name every column, and quote any cell that holds the separator."
                if surplus
                else "Complete the line or delete it."
            )
            cells = max(i for i, cell in enumerate(row.cells, 1) if cell.strip() or not surplus)
            raise EmulantError(
                f"Line {row.line} has {cells} cell(s), the last being {row.cells[cells - 1][:60]!r}, but the "
                f"header on line {header.line} names {width}. {remedy}"
            )

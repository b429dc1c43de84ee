"""From users' tables to numbers: names, categories, and errors that point at the cell."""

import dataclasses
import difflib
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from emulant.api.quantities import quantities
from emulant.errors import EmulantError, EmulantWarning
from emulant.files.cells import Spelled, parse_number
from emulant.files.names import match_columns, split_unit

MAX_INPUTS = 500
MAX_CATEGORIES = 100
_LARGEST = 1e150  # its square is still a float


def as_table(values: Any, role: str, prefix: str) -> tuple[pd.DataFrame, bool]:
    """A table with text headers, and whether those are the user's own names."""
    if isinstance(values, pd.Series):
        table = values.to_frame(prefix if values.name is None else str(values.name))
        return _without_arrow(table), values.name is not None
    if isinstance(values, dict):
        values = pd.DataFrame({name: np.atleast_1d(column) for name, column in values.items()})
    if isinstance(values, pd.DataFrame):
        table = values.rename(columns=str)
        if table.columns.has_duplicates:
            raise EmulantError(
                f"{role} has two columns named {table.columns[table.columns.duplicated()][0]!r}. Rename one."
            )
        return _without_arrow(table), True
    array = (
        np.ma.filled(values.astype(float), np.nan)
        if np.ma.isMaskedArray(values)
        else np.asarray(values, None if hasattr(values, "dtype") else object)
    )
    if array.ndim not in (1, 2):
        raise EmulantError(
            f"{role} has shape {array.shape}. Give a table, with a row for each run and rows of equal length."
        )
    names = [prefix] if array.ndim == 1 else [f"{prefix}{index}" for index in range(array.shape[1])]
    return pd.DataFrame(array.reshape(len(array), len(names)), columns=names, copy=False), False


def _without_arrow(table: pd.DataFrame) -> pd.DataFrame:
    """Arrow's text, categories and decimals, as the objects that every check here expects."""
    arrow = [
        name
        for name, dtype in table.dtypes.items()
        if isinstance(dtype, pd.ArrowDtype) and dtype.kind not in "iufbmM"
    ]
    return table.astype(dict.fromkeys(arrow, object)) if arrow else table


def find_column(name: str, table: pd.DataFrame) -> str:
    return find_columns([name], table)[0]


def find_columns(names: Sequence[str], table: pd.DataFrame) -> list[str]:
    """No column serves two names, as `T` would serve both `T` and `t` if each were found alone."""
    found = match_columns(names, list(table.columns))
    for name in [name for name, column in found.items() if column is None]:
        close = difflib.get_close_matches(
            name, [other for other in table.columns if other not in names], 1, 0.7
        )
        hint = f"Did you mean {close[0]!r}?" if close else "Add it, or correct the name."
        raise EmulantError(
            f"The table has no column {name!r}; it has {', '.join(map(repr, table.columns))}. {hint}"
        )
    return [str(found[name]) for name in names]


def where(cells: pd.Series, position: int) -> str:
    return f"{'line' if cells.index.name == 'line' else 'row'} {cells.index[position]}, column {cells.name!r}"


def _parsed(cells: pd.Series) -> tuple[np.ndarray, str | None]:
    """Each cell's number, or NaN; and the unit, where the cells carry one."""
    if cells.dtype.kind in "mMc":
        raise EmulantError(
            f"Column {cells.name!r} holds {cells.dtype} values. Turn them into real numbers, such as seconds"
            " elapsed."
        )
    if found := quantities(cells):
        return found.values, found.unit
    numeric = cells if cells.dtype.kind in "fiub" else pd.to_numeric(cells.astype(object), errors="coerce")
    return numeric.to_numpy(float, na_value=np.nan), None


def unit_notes(table: pd.DataFrame) -> list[str]:
    """On the columns whose cells carry a unit."""
    found = {str(name): quantities(cells) for name, cells in table.items()}
    return [_unit_note(name, typed.unit) for name, typed in found.items() if typed]


def _unit_note(name: object, unit: str) -> str:
    return f"{name!r} is read as numbers, in {unit}."


def numbers(
    cells: pd.Series, *, gaps: bool = False, largest: float = _LARGEST, aloud: bool = True
) -> np.ndarray:
    """The column as floats. With `gaps`, empty cells become NaN; any other non-number is an error.

    A unit that the cells share is dropped, with a warning if `aloud`.
    """
    values, unit = _parsed(cells)
    stated = split_unit(str(cells.name))[1]
    if unit and stated and unit != stated:
        raise EmulantError(
            f"Column {cells.name!r} holds values in {unit}. Give them in {stated}, as numbers."
        )
    if unit and aloud:
        warnings.warn(_unit_note(cells.name, unit), EmulantWarning, stacklevel=2)
    faulty = ~(np.abs(values) < largest)
    if gaps and faulty.any():
        faulty &= ~(cells.isna() | (cells.astype(str).str.strip() == "")).to_numpy()
    if not faulty.any():
        return values
    position = int(faulty.argmax())
    cell = cells.iloc[position]
    found = (
        "is empty or NaN"
        if pd.isna(cell)
        else f"holds {str(cell)!r}, which is not a {'finite ' * (not np.isnan(values[position]))}number"
    )
    if unit and not pd.isna(cell):
        found += f" in {unit}, like the others"
    remedy = "Correct the cell, or empty it." if gaps else "Correct the cell, or remove the row."
    if isinstance(cell, str) and not gaps:
        remedy += " If the column holds labels, fit with it named as categorical."
    raise EmulantError(f"In {where(cells, position)}: the cell {found}. {remedy}")


def _labels(cells: pd.Series) -> np.ndarray:
    """Each cell as it was typed. The number 6061.0 was never typed, and is the label 6061."""
    if cells.dtype == object:
        cells = pd.Series(
            [str(cell) if isinstance(cell, Spelled) else cell for cell in cells],
            cells.index,
            object,
            cells.name,
        )
    codes, distinct = pd.factorize(cells)
    texts = [
        str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell).strip()
        for cell in distinct
    ]
    labels = np.array([*texts, ""], object)[codes]
    if (labels == "").any():
        raise EmulantError(
            f"In {where(cells, int((labels == '').argmax()))}: the cell is empty. Give it a label, or remove"
            " the row."
        )
    return labels


def holds_labels(cells: pd.Series) -> bool:
    """Text is categories. A column that is mostly numbers is numeric, and its stray cells are errors."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return True
    if cells.dtype.kind != "O":
        return False
    present = cells.dropna()
    if present.map(lambda cell: isinstance(cell, bool | np.bool_)).all():
        return len(present) > 0
    looks_numeric = (
        present.astype(str).str.fullmatch(r"\s*[-+]?[\d.,]*\d([eE][-+]?\d+)?(\s*%|\s+\S+)?\s*").to_numpy(bool)
    )
    return bool(np.mean(looks_numeric | ~np.isnan(_parsed(present)[0])) < 0.5)


@dataclasses.dataclass(frozen=True)
class Column:
    name: str
    categories: tuple[str, ...] | None = None
    unit: str | None = None  # that its cells were typed with

    @classmethod
    def of(cls, cells: pd.Series, categorical: bool) -> "Column":
        if not categorical:
            typed = quantities(cells)
            return cls(str(cells.name), unit=typed.unit if typed else None)
        categories = tuple(sorted(set(_labels(cells))))
        if len(categories) > MAX_CATEGORIES:
            raise EmulantError(
                f"Column {cells.name!r} has {len(categories):,} different labels; the limit is"
                f" {MAX_CATEGORIES}. Group them, or leave the column out."
            )
        return cls(str(cells.name), categories)

    @property
    def width(self) -> int:
        return 1 if self.categories is None else len(self.categories)

    def parse(self, cells: pd.Series) -> np.ndarray:
        """The numbers, or each label's position among the categories."""
        if self.categories is None:
            self._check_unit(cells)
            return numbers(cells, aloud=False)
        labels = _labels(cells)
        codes = pd.Index(self.categories).get_indexer(pd.Index(labels))
        if (codes < 0).any():
            known = self._respelled(set(labels), typed=cells.dtype.kind == "O")
            codes = pd.Index(self.categories).get_indexer(
                pd.Index(labels).map(lambda old: known.get(old, old))
            )
        if (codes < 0).any():
            position = int((codes < 0).argmax())
            raise EmulantError(
                f"In {where(cells, position)}: the model has never seen the category {labels[position]!r}. "
                f"Use one of {', '.join(map(repr, self.categories))}, or fit again with runs of the new one."
            )
        return codes

    def _check_unit(self, cells: pd.Series) -> None:
        typed, fitted = quantities(cells), self.unit or split_unit(self.name)[1]
        unit = typed.unit if typed else split_unit(str(cells.name))[1]
        if unit not in (None, fitted) and (typed or self.unit):
            raise EmulantError(
                f"Column {cells.name!r} is in {unit}, but the model was fitted on {fitted or 'bare numbers'}."
                " Give plain numbers, on the scale that the model was fitted on."
            )

    def _respelled(self, labels: set[str], typed: bool) -> dict[str, str]:
        """The category that is the same number as a label, such as 0.50 for 0.5, if no spelling matters."""
        by_value = {parse_number(category): category for category in self.categories or ()}
        spellings = [label for label in self.categories or () if parse_number(label) is not None]
        if len(spellings) > len(by_value.keys() - {None}):
            return {}
        found = {
            label: by_value[value]
            for label in sorted(labels.difference(spellings))
            if (value := parse_number(label)) is not None
            and value in by_value
            and by_value[value] not in labels
        }
        if found and typed:
            pairs = ", ".join(f"{label} as {category}" for label, category in found.items())
            message = f"In {self.name!r}, labels are taken as the model spells them: {pairs}."
            warnings.warn(message, EmulantWarning, stacklevel=2)
        return found


@dataclasses.dataclass(frozen=True)
class Schema:
    """What a model was fitted on, so that later tables are read alike and results shaped alike."""

    inputs: tuple[Column, ...]
    outputs: tuple[str, ...]
    named_inputs: bool
    flat_output: bool
    pandas_output: bool

    def parse(self, X: Any) -> tuple[np.ndarray, pd.Index]:
        """One column for each input, in the model's order, and the rows' labels."""
        if isinstance(X, pd.Series) and all(column.name in X.index for column in self.inputs):
            X = X.to_frame().T.infer_objects()  # one row of a table
        table, named = as_table(X, "X", "x")
        if not named and np.ndim(X) == 1 and len(table) == len(self.inputs):
            table = table.T  # one point
        # A model of plain arrays has no names to match, unless the table uses the ones that it made up.
        if named and (self.named_inputs or all(column.name in table for column in self.inputs)):
            names: Sequence[Any] = find_columns([column.name for column in self.inputs], table)
        elif table.shape[1] != len(self.inputs):
            raise EmulantError(
                f"X has {table.shape[1]} columns, but the model has {len(self.inputs)} inputs:"
                f" {', '.join(column.name for column in self.inputs)}."
            )
        else:
            names = list(table.columns)
        parsed = [column.parse(table[name]) for column, name in zip(self.inputs, names, strict=True)]
        return np.column_stack(parsed).astype(float, copy=False), table.index

    def expand(self, parsed: np.ndarray) -> np.ndarray:
        """The emulator's inputs: each category gets an indicator column of its own."""
        if all(column.categories is None for column in self.inputs):
            return parsed
        pairs = zip(self.inputs, parsed.T, strict=True)
        return np.column_stack(
            [
                values if column.categories is None else values[:, None] == np.arange(column.width)
                for column, values in pairs
            ]
        ).astype(float)

    def contract(self, x: np.ndarray) -> np.ndarray:
        """The inverse of `expand`."""
        parts = ((column, x[:, self.positions(index)]) for index, column in enumerate(self.inputs))
        return np.column_stack(
            [part[:, 0] if column.categories is None else part.argmax(axis=1) for column, part in parts]
        )

    def table(self, parsed: np.ndarray) -> pd.DataFrame:
        """The inverse of `parse`."""
        pairs = zip(self.inputs, parsed.T, strict=True)
        return pd.DataFrame(
            {
                column.name: (
                    values if column.categories is None else np.array(column.categories)[values.astype(int)]
                )
                for column, values in pairs
            }
        )

    def positions(self, index: int) -> range:
        """Where an input lies among the expanded columns."""
        start = sum(column.width for column in self.inputs[:index])
        return range(start, start + self.inputs[index].width)

    def parse_outputs(self, y: Any, rows: int) -> np.ndarray:
        table, named = as_table(y, "y", "y")
        if named and self.pandas_output and not self.flat_output:
            table = table[find_columns(self.outputs, table)]
        if table.shape != (rows, len(self.outputs)):
            raise EmulantError(
                f"y has shape {table.shape}, but {rows} rows of {len(self.outputs)} outputs are needed: one"
                " row for each of X."
            )
        return np.column_stack([numbers(table[name], gaps=True, aloud=False) for name in table.columns])

    def label(self, values: np.ndarray, index: pd.Index) -> Any:
        """(rows, outputs) values, in the form that y was given in."""
        if not self.pandas_output:
            return values[:, 0] if self.flat_output else values
        if self.flat_output:
            return pd.Series(values[:, 0], index, name=self.outputs[0])
        return pd.DataFrame(values, index, list(self.outputs))


def check_pairing(X: Any, y: Any) -> None:
    """Refuse tables whose rows pair one way by position and another by label."""
    labelled = isinstance(X, pd.DataFrame | pd.Series) and isinstance(y, pd.DataFrame | pd.Series)
    if (
        labelled
        and not X.index.equals(y.index)
        and len(X) == len(y)
        and y.index.is_unique
        and X.index.is_unique
        and X.index.isin(y.index).all()
    ):
        raise EmulantError(
            "X and y have the same row labels in different orders. Pass y.loc[X.index] to pair them by label,"
            " or y.to_numpy() to pair them by position."
        )

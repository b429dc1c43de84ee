"""`emulant.fit`: from a table to a model and its verdict."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from emulant.api.checks import check_count
from emulant.api.columns import (
    MAX_INPUTS,
    Column,
    Schema,
    as_table,
    check_pairing,
    find_column,
    find_columns,
    holds_labels,
    numbers,
    unit_notes,
)
from emulant.api.fields import LEAST_OUTPUTS, MOST_COMPONENTS, Basis, FieldModel
from emulant.api.kernel_names import on_expanded_columns, parse_kernel
from emulant.api.model import Model
from emulant.api.output_fitter import OutputFitter
from emulant.api.verdict import TableVerdict
from emulant.core.emulator import Moments
from emulant.core.transforms import varies
from emulant.errors import EmulantError
from emulant.files.names import is_counter
from emulant.files.summaries import summary_rows
from emulant.gp.kernels import Kernel

_FEWEST_NAMED_ROWS = 10


def fit(
    X: Any,
    y: Any,
    *,
    kernel: str | Kernel = "auto",
    model: str = "auto",
    fidelity: Any = None,
    likelihood: str = "gaussian",
    basis: bool | None = None,
    mean: str | Callable[[Any], Any] = "constant",
    warp: bool = True,
    inputs: Sequence[str] | None = None,
    categorical: Sequence[str | int] = (),
    inducing: int = 512,
    seed: int = 0,
    verbose: bool = True,
) -> Model:
    """Learn an emulator of `y` from `X`, and print how far to trust it.

    Args:
        X: Inputs, a row for each run, in any units. Text columns are categories.
        y: Outputs, (rows,) or (rows, outputs). Empty cells are left out for that output.
        kernel: "auto" to choose from the evidence; names such as "matern52" or "rbf * periodic + linear";
            or an object from `emulant.kernels`, whose settings, in X's units, start the fit.
        model: "exact", "sparse", "svgp", "deep", "bayesian" (exact, averaged over its settings), or "auto":
            exact up to 10,000 rows, sparse up to 100,000, and SVGP beyond. With `fidelity`: "linear",
            "nonlinear", "deep", or "auto" to choose.
        fidelity: Each row's level, as numbers or as the name of a column of X. The highest is predicted.
        likelihood: "gaussian"; or, by SVGP, "student" for outliers, "bernoulli" for outputs that are 0 or 1,
            and "heteroscedastic" for noise that depends on the inputs.
        basis: Whether the outputs share a few components, as a curve's points do. By default they do where
            there are 20 or more, or 200 with `fidelity`, and that holds.
        mean: What predictions return to away from the data: "constant", "linear", or a function of one
            row of inputs, written with jax.numpy, that gives that row's outputs.
        warp: Whether an output may be transformed towards its logarithm, where the evidence favours that.
        inputs: The columns of X to use. By default all are, except counters such as `run`.
        categorical: Columns whose numbers are labels, by name or position.
        inducing: The most inducing points of a sparse model.
        seed: Chooses the folds, and the subsets of a large table.
        verbose: Print the verdict to standard error. If False, notes on the data become warnings.
    """
    check_count("inducing", inducing)
    check_count("seed", seed, least=0)
    check_pairing(X, y)
    notes: list[str] = []
    X, y, fidelity = _runs(X, y, fidelity, notes)
    X, levels = _levels(X, fidelity)
    table, schema = schema_of(X, y, categorical, notes, inputs=inputs, counters=False)
    parsed, index = schema.parse(table)
    x, values = schema.expand(parsed), schema.parse_outputs(y, len(parsed))
    notes += [
        f"{column.name!r} never changes, so the model cannot know its effect."
        for column, moves in zip(schema.inputs, varies(parsed), strict=True)
        if not moves
    ]
    chosen = None if kernel == "auto" else on_expanded_columns(parse_kernel(kernel), schema)
    fitter = OutputFitter(x, index, levels, model, chosen, likelihood, mean, warp, inducing, seed, notes)
    shared = _shared_basis(values, basis, fitter)
    row_word = "line" if index.name == "line" else "row"
    if shared is not None:
        fitted: Model = _field_model(schema, values, shared, fitter, row_word)
    else:
        parts = [fitter.fit(name, values, position) for position, name in enumerate(schema.outputs)]
        emulators, supports, verdicts, _ = zip(*parts, strict=True)
        fitted = Model(schema, emulators, supports, TableVerdict(verdicts, tuple(notes), row_word))
    fitted.verdict.announce(verbose)
    return fitted


def _runs(X: Any, y: Any, fidelity: Any, notes: list[str]) -> tuple[Any, Any, Any]:
    """Without the rows that sum up the others, which a table read by pandas may still have."""
    if not isinstance(X, pd.DataFrame) or not isinstance(y, pd.DataFrame | pd.Series) or len(X) != len(y):
        return X, y, fidelity
    parts: list[Any] = [X.index.to_frame(), X, y] if X.index.dtype.kind == "O" else [X, y]
    table = pd.concat([part.reset_index(drop=True) for part in parts], axis=1, ignore_index=True)
    summaries = summary_rows(as_table(table, "X", "x")[0], bare=False)
    if not summaries.any():
        return X, y, fidelity
    notes.append(f"Rows that sum up the others are left out: {', '.join(map(str, X.index[summaries]))}.")
    levels = np.asarray(fidelity)[~summaries] if np.shape(fidelity)[:1] == summaries.shape else fidelity
    return X[~summaries], y[~summaries], levels


def _levels(X: Any, fidelity: Any) -> tuple[Any, np.ndarray | None]:
    """The inputs without the fidelity's column, and each row's level."""
    if fidelity is None:
        return X, None
    table, named = as_table(X, "X", "x")
    if isinstance(fidelity, str):
        name = find_column(fidelity, table)
        rest = table.drop(columns=name)
        return rest if named else rest.to_numpy(), numbers(table[name])
    check_pairing(X, fidelity)
    levels = as_table(fidelity, "fidelity", "fidelity")[0]
    if levels.shape != (len(table), 1):
        raise EmulantError(
            f"fidelity has shape {levels.shape}. Give a number for each of X's {len(table)} rows."
        )
    return X, numbers(levels.iloc[:, 0])


def _shared_basis(values: np.ndarray, wanted: bool | None, fitter: OutputFitter) -> Basis | None:
    possible = not np.isnan(values).any() and fitter.likelihood == "gaussian" and not callable(fitter.mean)
    if wanted and not possible:
        raise EmulantError("A basis needs every output in every row, Gaussian noise and no mean function.")
    # Fidelities often differ on only part of a curve, which a model for each point can tell.
    least = LEAST_OUTPUTS * (1 if fitter.levels is None else 10)
    if not (wanted or (wanted is None and possible and values.shape[1] >= least)):
        return None
    basis = Basis.of(values)
    return basis if wanted or basis.suits(values) else None


def _field_model(
    schema: Schema, values: np.ndarray, basis: Basis, fitter: OutputFitter, row_word: str
) -> Model:
    """Components are added until what is left is slight beside the errors in those so far."""
    scores, parts, error = basis.scores(values), [], 0.0
    quiet = dataclasses.replace(fitter, warp=False, notes=[])
    for position in range(min(scores.shape[1], MOST_COMPONENTS)):
        parts.append(quiet.fit(f"component {position + 1}", scores, position))
        error += parts[-1].verdict.rmse ** 2
        if scores[:, position + 1 :].var(axis=0).sum() < 0.01 * error:
            break
    emulators, supports, verdicts, held_out = zip(*parts, strict=True)
    names = tuple(verdict.name for verdict in verdicts)
    inner = dataclasses.replace(schema, outputs=names, flat_output=False, pandas_output=False)
    basis = basis.cut(len(parts), values)
    table: pd.DataFrame = pd.concat(held_out, axis=1, join="inner")
    rows, words = table.index.to_numpy(), f"{len(parts)} shared components; the first: {verdicts[0].model}"
    moments = Moments(*(table[[field]].to_numpy() for field in Moments._fields))
    outputs = basis.verdicts(
        schema.outputs, words, verdicts[0].method, moments, values[rows], fitter.index[rows]
    )
    verdict = TableVerdict(
        outputs, (*fitter.notes, *(note for note in quiet.notes if repr(names[0]) in note)), row_word
    )
    return FieldModel(schema, Model(inner, emulators, supports, TableVerdict(verdicts)), basis, verdict)


def _used_columns(
    table: pd.DataFrame, chosen: Sequence[str] | None, labels: set[str], counters: bool, notes: list[str]
) -> list[str]:
    if chosen is not None:
        used = find_columns([chosen] if isinstance(chosen, str) else chosen, table)
        if others := [repr(name) for name in table.columns if name not in used]:
            notes.append(f"Columns that are not among the inputs, and are left out: {', '.join(others)}.")
        return list(dict.fromkeys(used))
    counting = [] if counters else [name for name in table if name not in labels and is_counter(table[name])]
    used = [str(name) for name in table.columns if name not in counting]
    # Where nothing else changes, the counter is what was swept.
    if not counting or not any(table[name].nunique() > 1 and not _names_rows(table[name]) for name in used):
        return list(table.columns)
    notes += [
        f"{name!r} is left out: it only numbers the runs. To use it, name the inputs." for name in counting
    ]
    return used


def _names_rows(cells: pd.Series) -> bool:
    return len(cells) >= _FEWEST_NAMED_ROWS and holds_labels(cells) and cells.map(str).is_unique


def schema_of(
    X: Any,
    y: Any,
    categorical: Sequence[str | int],
    notes: list[str],
    *,
    inputs: Sequence[str] | None = None,
    counters: bool = True,
) -> tuple[pd.DataFrame, Schema]:
    """`inputs` picks the columns. Otherwise all are used, but for counters if `counters` is false."""
    (table, named), (targets, _) = as_table(X, "X", "x"), as_table(y, "y", "y")
    if not table.size or not targets.size:
        raise EmulantError(
            f"There is nothing to fit: X has shape {table.shape} and y {targets.shape}. Give at least one"
            " row, input and output."
        )
    named_labels = [categorical] if isinstance(categorical, str) else categorical
    by_position: dict[str | int, str] = dict(enumerate(table.columns))
    labels = {find_column(by_position.get(column, str(column)), table) for column in named_labels}
    used = _used_columns(table, inputs, labels, counters, notes)
    notes += unit_notes(table[[name for name in used if name not in labels]]) + unit_notes(targets)
    columns = []
    for name in used:
        cells = table[name]
        is_text = name not in labels and holds_labels(cells)
        if is_text and named and len(used) > 1 and _names_rows(cells):
            notes.append(
                f"{name!r} is left out: it has a different label on every row, so it can predict nothing."
            )
            continue
        columns.append(Column.of(cells, is_text or name in labels))
        if is_text:
            categories = columns[-1].categories or ()
            notes.append(
                f"{name!r} is taken as categories:"
                f" {', '.join(categories[:8])}{', ...' * (len(categories) > 8)}."
            )
    width = sum(column.width for column in columns)
    if not 0 < width <= MAX_INPUTS:
        raise EmulantError(
            f"X has {width:,} usable inputs, counting each category; the limit is 1 to {MAX_INPUTS}. Choose"
            " the inputs that matter."
        )
    return table, Schema(
        tuple(columns),
        tuple(targets.columns),
        named,
        np.ndim(y) == 1,
        isinstance(y, pd.Series | pd.DataFrame | dict),
    )

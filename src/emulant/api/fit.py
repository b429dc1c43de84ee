"""`emulant.fit`: from a table to a model and its verdict."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from emulant.api.checks import check_choice, check_count, check_traceable
from emulant.api.columns import MAX_INPUTS, Column, Schema, as_table, check_pairing, find_column, holds_labels
from emulant.api.kernel_names import on_expanded_columns, parse_kernel
from emulant.api.model import Model
from emulant.api.support import Support
from emulant.api.verdict import OutputVerdict, TableVerdict
from emulant.core.transforms import PriorMean, Transformed, varies
from emulant.errors import EmulantError
from emulant.gp.fitting import Fit, fit_gp
from emulant.gp.kernels import Kernel
from emulant.gp.sparse import SparseGP

_MOST_EXACT_ROWS = 10_000


def fit(
    X: Any,
    y: Any,
    *,
    kernel: str | Kernel = "auto",
    model: str = "auto",
    mean: str | Callable[[Any], Any] = "constant",
    warp: bool = True,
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
        model: "exact", "sparse", or "auto": exact up to 10,000 rows.
        mean: What predictions return to away from the data: "constant", "linear", or a function of one
            row of inputs, written with jax.numpy, that gives that row's outputs.
        warp: Whether an output may be transformed towards its logarithm, where the evidence favours that.
        categorical: Columns whose numbers are labels, by name or position.
        inducing: The most inducing points of a sparse model.
        seed: Chooses the folds, and the subsets of a large table.
        verbose: Print the verdict to standard error. If False, notes on the data become warnings.
    """
    check_choice("model", model, ("auto", "exact", "sparse"))
    check_count("inducing", inducing)
    check_count("seed", seed, least=0)
    if not callable(mean):
        check_choice("mean", mean, ("constant", "linear"))
    check_pairing(X, y)
    notes: list[str] = []
    table, schema = _schema(X, y, categorical, notes)
    parsed, index = schema.parse(table)
    x, values = schema.expand(parsed), schema.parse_outputs(y, len(parsed))
    notes += [
        f"{column.name!r} never changes, so the model cannot know its effect."
        for column, moves in zip(schema.inputs, varies(parsed), strict=True)
        if not moves
    ]
    chosen = None if kernel == "auto" else on_expanded_columns(parse_kernel(kernel), schema)

    parts = []
    for position, name in enumerate(schema.outputs):
        rows = _usable_rows(name, x, values[:, position], notes)
        sparse = model == "sparse" or (model == "auto" and len(rows) > _MOST_EXACT_ROWS)
        prior_mean = PriorMean(mean, position) if callable(mean) else None
        targets = values[rows, position] - (
            0.0 if prior_mean is None else _checked_mean(prior_mean, x[rows], len(schema.outputs))
        )
        fitted = fit_gp(
            x[rows],
            targets,
            kernel=chosen,
            trend=mean == "linear",
            warp=warp,
            inducing=inducing if sparse else None,
            seed=seed,
        )
        parts.append(_labelled(name, fitted, prior_mean, x[rows], targets, index[rows]))

    emulators, supports, verdicts = zip(*parts, strict=True)
    verdict = TableVerdict(verdicts, tuple(notes), "line" if index.name == "line" else "row")
    verdict.announce(verbose)
    return Model(schema, emulators, supports, verdict)


def _schema(
    X: Any, y: Any, categorical: Sequence[str | int], notes: list[str]
) -> tuple[pd.DataFrame, Schema]:
    (table, named), (targets, _) = as_table(X, "X", "x"), as_table(y, "y", "y")
    if not table.size or not targets.size:
        raise EmulantError(
            f"There is nothing to fit: X has shape {table.shape} and y {targets.shape}. Give at least one"
            " row, input and output."
        )
    named_labels = [categorical] if isinstance(categorical, str) else categorical
    by_position: dict[str | int, str] = dict(enumerate(table.columns))
    labels = {find_column(by_position.get(column, str(column)), table) for column in named_labels}
    inputs = []
    for name, cells in table.items():
        is_text = name not in labels and holds_labels(cells)
        if is_text and named and len(cells) >= 10 and cells.is_unique and table.shape[1] > 1:
            notes.append(
                f"{name!r} is left out: it has a different label on every row, so it can predict nothing."
            )
            continue
        inputs.append(Column.of(cells, is_text or name in labels))
        if is_text:
            categories = inputs[-1].categories or ()
            notes.append(
                f"{name!r} is taken as categories:"
                f" {', '.join(categories[:8])}{', ...' * (len(categories) > 8)}."
            )
    width = sum(column.width for column in inputs)
    if not 0 < width <= MAX_INPUTS:
        raise EmulantError(
            f"X has {width:,} usable inputs, counting each category; the limit is 1 to {MAX_INPUTS}. Choose"
            " the inputs that matter."
        )
    return table, Schema(
        tuple(inputs),
        tuple(targets.columns),
        named,
        np.ndim(y) == 1,
        isinstance(y, pd.Series | pd.DataFrame | dict),
    )


def _usable_rows(name: str, x: np.ndarray, y: np.ndarray, notes: list[str]) -> np.ndarray:
    rows = np.flatnonzero(~np.isnan(y))
    if not len(rows):
        raise EmulantError(f"The output {name!r} has no values. Fill it in, or leave it out.")
    if len(rows) < len(y):
        notes.append(
            f"{len(y) - len(rows)} of {len(y)} rows have no value of {name!r}, and are left out for it."
        )
    if not varies(y[rows]):
        notes.append(f"{name!r} never changes, so its intervals rest on its size alone.")
    # Replicates that agree to the last digit are one result. Counted twice, they would rule out noise.
    _, first, group = np.unique(
        np.ascontiguousarray(x[rows] + 0.0).view(f"V{8 * x.shape[1]}"), return_index=True, return_inverse=True
    )
    group = group.ravel()
    disagree = np.bincount(group, y[rows] != y[rows][first][group]) > 0
    kept = disagree[group] | (first[group] == np.arange(len(rows)))
    if not kept.all():
        notes.append(
            f"{np.sum(~kept)} rows repeat another's inputs and its {name!r} exactly, and count once."
        )
    return rows[kept]


def _checked_mean(prior_mean: PriorMean, x: np.ndarray, outputs: int) -> np.ndarray:
    check_traceable("mean", prior_mean.function, [x[0]], outputs)
    values = np.asarray(prior_mean(x))
    if not np.isfinite(values).all():
        raise EmulantError(
            f"The mean function is not finite at the inputs {x[np.argmin(np.isfinite(values))]}. Make it"
            " finite there."
        )
    return values


def _labelled(
    name: str, fitted: Fit, prior_mean: PriorMean | None, x: np.ndarray, y: np.ndarray, labels: pd.Index
) -> tuple[Transformed, Support, OutputVerdict]:
    latent, inputs, output = fitted.emulator.latent, fitted.emulator.inputs, fitted.emulator.output
    words = f"{'sparse' if isinstance(latent, SparseGP) else 'exact'} GP, {fitted.kernel.describe()}"
    if output.strength is not None:
        words += "; output warped" + (
            " towards its logarithm" if output.strength > 0 else " to stretch its high end"
        )
    method = "leave-one-out with refits" if fitted.refitted else "leave-one-out"
    verdict = OutputVerdict.of(name, words, method, output, fitted.held_out, y, labels)
    support = Support.of(x, y, np.sqrt(output.moments(fitted.held_out).variance))
    return Transformed(latent, inputs, output, prior_mean), support, verdict

"""`emulant fit` and `emulant predict`."""

import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

import emulant
from emulant.cli.common import AsJson, Seed, check_output, keep_compilations, print_json
from emulant.errors import EmulantError, EmulantWarning

Table = Annotated[Path, typer.Argument(help="A CSV, text or .xlsx table with a header.")]
Decimal = Annotated[
    str | None, typer.Option(help="The decimal mark, '.' or ',', where the file leaves it in doubt.")
]


def fit(
    table: Table,
    target: Annotated[list[str], typer.Option(help="A column to predict. Repeat for several.")],
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", help="An input column. Repeat for several; by default, all the rest."),
    ] = None,
    categorical: Annotated[list[str] | None, typer.Option(help="An input whose numbers are labels.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Where to save the model (.emu).")
    ] = None,
    kernel: Annotated[str, typer.Option(help="Such as matern52, or 'rbf * periodic + linear'.")] = "auto",
    model: Annotated[str, typer.Option(help="exact, sparse, or auto.")] = "auto",
    decimal: Decimal = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Fit an emulator to a table, and say how far to trust it."""
    check_output(output, table)
    keep_compilations()
    from emulant.api.columns import find_column

    rows = emulant.read_table(table, decimal=decimal)
    targets = list(dict.fromkeys(find_column(name, rows) for name in target))
    chosen = (
        list(dict.fromkeys(find_column(name, rows) for name in inputs))
        if inputs
        else [name for name in rows.columns if name not in targets]
    )
    for name in set(chosen) & set(targets):
        raise EmulantError(f"{name!r} is both an input and a target. Give it as one of them.")
    with warnings.catch_warnings(action="ignore", category=EmulantWarning):  # the verdict has the same notes
        fitted = emulant.fit(
            rows[chosen],
            rows[targets],
            kernel=kernel,
            model=model,
            categorical=categorical or (),
            seed=seed,
            verbose=False,
        )
    if output is not None:
        fitted.save(output)
    if as_json:
        print_json({"inputs": fitted.inputs, **fitted.verdict.to_dict(), "file": output and str(output)})
    else:
        print(
            fitted,
            "Not saved: give -o model.emu to keep it." if output is None else f"Saved to {output}.",
            sep="\n",
        )


def predict(
    model: Annotated[Path, typer.Argument(help="A model from `emulant fit`.")],
    table: Table,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="A .csv, .tsv or .xlsx file; by default, CSV on standard output."
        ),
    ] = None,
    decimal: Decimal = None,
    as_json: AsJson = False,
) -> None:
    """Add COL_mean, COL_sd, COL_low, COL_high and extrapolating to a table."""
    check_output(output, model, table)
    keep_compilations()
    from emulant.files.tables import write_table

    fitted = emulant.load(model)
    if not isinstance(fitted, emulant.Model):
        raise EmulantError(
            f"{model} holds a {type(fitted).__name__}, not a model of a table. Make one with `emulant fit`."
        )
    rows = fitted.annotate(emulant.read_table(table, decimal=decimal))
    outside = int(rows["extrapolating"].sum())
    if outside:
        print(
            f"note: {outside:,} of {len(rows):,} rows lie outside the data, and are flagged as"
            " extrapolating.",
            file=sys.stderr,
        )
    if output is not None or not as_json:
        write_table(rows, output)
    if as_json:
        listed = {"predictions": rows.to_dict("records")} if output is None else {"file": str(output)}
        print_json({"rows": len(rows), "extrapolating": outside, **listed})

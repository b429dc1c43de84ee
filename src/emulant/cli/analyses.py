"""`emulant explain` and `emulant calibrate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import emulant
from emulant.cli.common import (
    AsJson,
    Decimal,
    Seed,
    TableOutput,
    check_output,
    keep_compilations,
    load_kind,
    print_json,
)
from emulant.errors import EmulantError
from emulant.files.kinds import Kind

Emulated = Annotated[Path, typer.Argument(help="A model's .emu file, or a study's TOML file.")]
SpaceFile = Annotated[
    Path | None, typer.Option(help="A TOML file whose [inputs] give ranges and distributions.")
]


def _open(file: Path, space: Path | None) -> tuple[Any, Any]:
    keep_compilations()
    from emulant.api.subjects import resolved

    given = (
        emulant.Study(file)
        if file.suffix.lower() == ".toml"
        else load_kind(file, emulant.Model, "a model of a table", "fit")
    )
    return resolved(given, space)


def _pairs(option: str, texts: list[str] | None, outputs: list[str]) -> list[tuple[str, float]]:
    try:
        split = [text.rpartition("=") for text in texts or ()]
        return [(name or (outputs[0] if len(outputs) == 1 else ""), float(value)) for name, _, value in split]
    except ValueError:
        raise EmulantError(f"Give {option} as OUTPUT=NUMBER, not as {texts}.") from None


def explain(
    file: Emulated,
    space: SpaceFile = None,
    group: Annotated[
        list[str] | None, typer.Option(help="NAME=INPUT,INPUT: inputs that count as one.")
    ] = None,
    above: Annotated[
        list[str] | None, typer.Option(help="OUTPUT=LIMIT: the probability of being above it.")
    ] = None,
    below: Annotated[
        list[str] | None, typer.Option(help="OUTPUT=LIMIT: the probability of being below it.")
    ] = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Say which inputs drive each output, and how the outputs vary."""
    model, inputs = _open(file, space)
    limits = [
        (side, *pair)
        for side, texts in (("above", above), ("below", below))
        for pair in _pairs(f"--{side}", texts, model.outputs)
    ]
    groups = {name: members.split(",") for name, _, members in (text.partition("=") for text in group or ())}
    indices, spread = (
        emulant.sobol_indices(model, inputs, groups=groups, seed=seed),
        emulant.propagate(model, inputs, seed=seed),
    )
    chances = [
        {"output": name, side: limit, **spread.probability(output=name, **{side: limit})._asdict()}
        for side, name, limit in limits
    ]
    if as_json:
        tables = {
            "indices": indices.table,
            "pairs": indices.pairs,
            "distribution": spread.summary(),
            "main_effects": emulant.main_effects(model, inputs, seed=seed),
        }
        print_json(
            {name: table.to_dict("records") for name, table in tables.items()} | {"probabilities": chances}
        )
        return
    print(indices, "", spread, sep="\n")
    for (side, name, limit), chance in zip(limits, chances, strict=True):
        print(
            f"{name} is {side} {limit:g} with probability {chance['value']:.3g} ({chance['low']:.3g} to"
            f" {chance['high']:.3g})"
        )


def calibrate(
    file: Emulated,
    measurements: Annotated[Path, typer.Argument(help="A table of conditions and measured outputs.")],
    space: SpaceFile = None,
    noise: Annotated[
        list[str] | None, typer.Option(help="OUTPUT=SD of a measurement; by default, inferred.")
    ] = None,
    discrepancy: Annotated[bool, typer.Option(help="Allow for the simulator being wrong.")] = True,
    match: Annotated[
        bool, typer.Option("--match", help="History matching: only rule parameters out.")
    ] = False,
    output: TableOutput = None,
    decimal: Decimal = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Find the model's inputs that the measurements lack. -o saves the draws."""
    check_output(output, file, measurements, space, kind=Kind.TABLE)
    model, priors = _open(file, space)
    from emulant.api.measurements import read_measurements
    from emulant.files.tables import write_table

    table, sds = (
        read_measurements(measurements, model, decimal),
        dict(_pairs("--noise", noise, model.outputs)),
    )
    result: Any
    if match:
        result = emulant.history_match(model, table, priors, tolerance=sds, seed=seed)
        rows, figures = result.plausible, {"share": result.share, "tolerance": result.tolerance}
    else:
        result = emulant.calibrate(model, table, priors, noise=sds, discrepancy=discrepancy, seed=seed)
        summaries = {
            "parameters": result.summary().to_dict("index"),
            "misfit": result.misfit.to_dict("index"),
        }
        rows, figures = result.samples, {**summaries, "converged": result.converged, **result.diagnostics}
    if output is not None:
        write_table(rows, output)
    if as_json:
        print_json(figures)
    else:
        print(result)

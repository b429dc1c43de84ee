"""`emulant demo`."""

import functools
import importlib
import sys
from pathlib import Path
from typing import Annotated

import typer

import emulant
from emulant.cli.common import AsJson, Seed, check_output, keep_compilations, print_json, quiet_notes
from emulant.files.kinds import Kind

_DEMOS = ("mountain-car", "supply-chain")


def demo(
    name: Annotated[str, typer.Argument(help=f"{' or '.join(_DEMOS)}.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Also write its report (.html).")
    ] = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Run a worked example."""
    check_output(output, kind=Kind.REPORT)
    keep_compilations()
    from emulant.api.checks import check_choice

    check_choice("The demo", name, _DEMOS)
    module = importlib.import_module(f"emulant.demos.{name.replace('-', '_')}")
    with quiet_notes():
        result = module.run(seed, functools.partial(print, file=sys.stderr))
    if output is not None:
        emulant.report(result, output)
    if as_json:
        print_json(result.to_dict())
    else:
        print(result)

"""Options and start-up that the commands share."""

import json
import math
import os
from pathlib import Path
from typing import Annotated, Any

import platformdirs
import typer

from emulant.errors import EmulantError
from emulant.files.atomic import check_writable

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of a summary.")]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")]


def keep_compilations() -> None:
    """Let later runs reuse this one's compiled code. JAX reads these on import."""
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", platformdirs.user_cache_dir("emulant"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def check_output(output: Path | None, *inputs: Path | None) -> None:
    if output is None:
        return
    check_writable(output)
    if any(
        source is not None and source.is_file() and output.exists() and output.samefile(source)
        for source in inputs
    ):
        raise EmulantError(f"{output} is also an input, and would be overwritten. Give -o another name.")


def print_json(result: dict[str, Any]) -> None:
    print(json.dumps(_strict(result), allow_nan=False))


def _strict(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value

"""TOML files of settings, checked against a pydantic model."""

import difflib
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import pydantic

from emulant.errors import EmulantError
from emulant.files.tables import read_text

_MAX_BYTES = 1_000_000


class Settings(pydantic.BaseModel):
    """A misspelt key is an error, since ignoring it could drop a limit."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


Kind = TypeVar("Kind", bound=Settings)


def read_settings(source: str | Path | Mapping[str, Any], kind: type[Kind], **overrides: Any) -> Kind:
    """From a file, or from the dictionary that one would hold."""
    origin = "" if isinstance(source, Mapping) else f"{source}: "
    try:
        given = source if isinstance(source, Mapping) else tomllib.loads(read_text(Path(source), _MAX_BYTES))
        return kind.model_validate({**given, **overrides})
    except pydantic.ValidationError as error:
        raise EmulantError(origin + " ".join(_fault(fault, kind) for fault in error.errors()[:3])) from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise EmulantError(
            f"{origin}This is not TOML: {error}. Use a point in decimals, and plain double quotes around text"
            " and around names with spaces or accents."
        ) from error
    except EmulantError as error:
        raise EmulantError(f"{origin}{error}") from error.__cause__


def _fault(fault: Mapping[str, Any], kind: type[Settings]) -> str:
    place = ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        schema = kind.model_json_schema()
        keys = sorted(
            {
                key
                for part in (schema, *schema.get("$defs", {}).values())
                for key in part.get("properties", ())
            }
        )
        if len(fault["loc"]) > 1 and fault["loc"][-1] in kind.model_fields:
            return f"{place} is not a setting there. Move it to the top of the file, above the first [table]."
        close = difflib.get_close_matches(
            str(fault["loc"][-1]), [key for key in keys if key != fault["loc"][-1]], n=1
        )
        return f"{place} is not a setting there. " + (
            f"Did you mean {close[0]!r}?" if close else "Remove it, or move it to its table."
        )
    if fault["type"] == "missing":
        return f"{place} is missing. Add it."
    message = fault["msg"].removeprefix("Value error, ")
    return f"{place}{': ' * bool(place)}{message.rstrip('.')}."

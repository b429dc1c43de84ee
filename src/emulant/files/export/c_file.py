"""A routine as one C99 file that needs only math.h, and serves as its own header."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from emulant.errors import EmulantError
from emulant.files.export.c_loops import Loops, c_number
from emulant.files.export.operations import C_HELPERS
from emulant.files.export.routines import ControllerRoutine, ModelRoutine, Routine
from emulant.files.export.text import fill, in_lines

_LONGEST_STRING = 4095  # that C99 promises to compile
_LONGEST_PREFIX = 40


def symbol_prefix(name: str | None, path: str | Path) -> str:
    """The given name, or else one made from the file's."""
    if name is None:
        stem = "_".join(re.findall("[a-z0-9]+", Path(path).stem.lower()))
        return (stem if stem[:1].isalpha() else f"emulant_{stem}")[:_LONGEST_PREFIX].rstrip("_")
    if not (
        isinstance(name, str) and re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name) and len(name) <= _LONGEST_PREFIX
    ):
        raise EmulantError(
            f"The name {name!r} cannot start a C symbol. Use at most {_LONGEST_PREFIX} letters, digits and"
            " underscores, with a letter first."
        )
    return name


def c_source(routine: Routine, loops: Loops, prefix: str) -> str:
    program = routine.program
    tables = [
        _table(
            f"@{name}",
            program.stored(node),
            f"{'the lower triangle of ' * (node in program.triangles)}{node.shape}",
        )
        for node, name in program.table_names.items()
        if f"@{name}[" in loops.body
    ]
    tables += [_table(name, order) for name, order in loops.index_tables.items()]
    tables += [
        _table("@test_inputs", routine.test_inputs),
        _table("@test_results", routine.test_results),
        _table("@scales", routine.scales),
    ]
    helpers = [f"static {source}" for name, source in C_HELPERS.items() if f"@{name}(" in loops.body]
    code = {"tables": "\n".join(tables), "helpers": "\n".join(helpers), "body": loops.body}
    return fill(
        routine,
        "c",
        **{part: text.replace("@", f"{prefix}_") for part, text in code.items()},
        **_interface(routine, prefix),
        name=prefix,
        NAME=prefix.upper(),
        work_size=loops.work_size,
        parameters=", ".join(f"const double *{node.name}" for node in program.inputs),
    )


def _table(name: str, values: np.ndarray, shape: str = "") -> str:
    text = in_lines(list(map(c_number, values.ravel().tolist())), ", ")
    kind = "double" if values.dtype.kind == "f" else "long"
    if len(text) <= 45:
        return f"static const {kind} {name}[{values.size}] = {{{text}}};"
    return f"static const {kind} {name}[{values.size}] = {{ /* {shape or values.shape} */\n    {text}\n}};"


def _interface(routine: Routine, prefix: str) -> dict[str, Any]:
    if isinstance(routine, ControllerRoutine):
        bounds = {"low": routine.low, "high": routine.high}
        names = {"input_names": routine.observations, "output_names": routine.actions}
        return {
            side: in_lines(list(map(c_number, values.tolist())), ", ") for side, values in bounds.items()
        } | {role: _strings(texts) + ", " * bool(texts) for role, texts in names.items()}
    assert isinstance(routine, ModelRoutine)
    labelled = {index: labels for index, labels in enumerate(routine.categories) if labels is not None}
    return {
        "output_size": len(routine.outputs),
        "input_names": _strings(routine.inputs),
        "output_names": _strings(routine.outputs),
        "labels": "".join(
            f"static const char *const {prefix}_labels_{index}[] = {{\n    {_strings(labels)}, 0\n}};\n"
            for index, labels in labelled.items()
        ),
        "categories": in_lines(
            [
                f"{prefix}_labels_{index}" if index in labelled else "0"
                for index in range(len(routine.inputs))
            ],
            ", ",
        ),
    }


def _strings(texts: tuple[str, ...]) -> str:
    return in_lines([_string(text) for text in texts], ", ")


def _string(text: str) -> str:
    """Users' text goes into string literals only: UTF-8, with all but the plainest bytes in octal."""
    content = text.encode("utf-8", "backslashreplace")
    if len(content) > _LONGEST_STRING:
        return "(const char[]){" + in_lines([f"'\\{byte:03o}'" for byte in content + b"\0"], ", ") + "}"
    escaped = re.sub(rb"[^\w ()\[\].,:+=%-]", lambda match: b"\\%03o" % match[0][0], content)
    return f'"{escaped.decode("ascii")}"'

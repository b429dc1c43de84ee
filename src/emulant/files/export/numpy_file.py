"""A routine as one Python file that needs only NumPy."""

import re
from typing import Any

import numpy as np

from emulant.files.export.graph import Node, Program
from emulant.files.export.operations import ELEMENTWISE, MOVES
from emulant.files.export.routines import ControllerRoutine, ModelRoutine, Routine
from emulant.files.export.text import LONGEST_EXPRESSION, fill, in_lines, unbracketed, with_origins


def numpy_source(routine: Routine) -> str:
    program = routine.program
    tables = [
        _table(name.upper(), node.shape, program.stored(node), node in program.triangles)
        for node, name in program.table_names.items()
    ]
    tests: dict[str, Any] = {
        "TEST_INPUTS": routine.test_inputs,
        "TEST_RESULTS": routine.test_results,
        "SCALES": routine.scales,
    }
    interface: dict[str, Any] = {}
    if isinstance(routine, ControllerRoutine):
        tests |= {"ACTION_LOW": routine.low, "ACTION_HIGH": routine.high}
        interface = {"input_names": ascii(routine.observations), "output_names": ascii(routine.actions)}
    elif isinstance(routine, ModelRoutine):
        # Users' text goes into string literals, by `ascii`, and nowhere else.
        categories = {
            str(name): tuple(map(str, labels))
            for name, labels in zip(routine.inputs, routine.categories, strict=True)
            if labels is not None
        }
        interface = {
            "input_names": ascii(tuple(map(str, routine.inputs))),
            "output_names": ascii(tuple(map(str, routine.outputs))),
            "categories": ascii(categories),
        }
    tables += [_table(name, values.shape, values.ravel()) for name, values in tests.items()]
    return fill(routine, "py", body=_body(program), tables="\n".join(tables), **interface)


def _table(name: str, shape: tuple[int, ...], numbers: np.ndarray, triangle: bool = False) -> str:
    # Python reads a million numbers from a string in a moment, and from a list in many seconds.
    text = in_lines(list(map(repr, numbers.tolist())), " ")
    quoted = f'"""\n    {text}\n"""' if len(text) > 45 else f'"{text}"'
    return f"{name} = {'_triangle' if triangle else '_table'}({shape}, {quoted})"


def _literal(node: Node) -> str:
    text = re.sub("inf|nan", r"np.\g<0>", repr(float(node.value.flat[0]))) if node.size else "0.0"
    if node.shape:
        return f"np.full({node.shape}, {text})"
    return f"({text})" if text.startswith("-") else text


def _body(program: Program) -> str:
    texts = {node: node.name for node in program.inputs}
    for node in program.constants:
        texts[node] = program.table_names[node].upper() if node in program.table_names else _literal(node)
    statements: list[tuple[str, list[str]]] = []
    for node in program.steps:
        text = _expression(node, [texts[operand] for operand in node.operands])
        if len(program.users[node]) > 1 or len(text) > LONGEST_EXPRESSION / 2:
            name = f"v{len(statements) + 1}"
            statements.append((node.origin, [f"{name} = {unbracketed(text)}"]))
            text = name
        texts[node] = text
    return with_origins([*statements, ("", [f"return {texts[program.result]}"])], "# {}")


def _expression(node: Node, operands: list[str]) -> str:
    operation, settings = node.operation, node.settings
    if operation in ELEMENTWISE and (template := ELEMENTWISE[operation].python):
        return template.format(*operands)
    if operation == "slice":
        ranges = (f"{start}:{stop}" + f":{step}" * (step != 1) for start, stop, step in settings[0])
        return f"{operands[0]}[{', '.join(ranges)}]"
    if operation in MOVES and operation != "broadcast_to":
        return f"{operands[0]}.{operation}({settings[0]})"
    arguments = [unbracketed(operand) for operand in operands]
    if operation == "concatenate":
        arguments = [f"[{', '.join(arguments)}]"]
    function = "_row" if operation == "row" else f"np.{operation}"
    return f"{function}({', '.join([*arguments, *map(str, settings)])})"

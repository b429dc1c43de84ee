"""A calculation as a list of NumPy calls on arrays of fixed shape. Whole numbers and flags are floats too."""

import collections
import dataclasses
import functools
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from emulant.errors import EmulantError
from emulant.files.export.operations import MOVES

MAX_NUMBERS = 2_100_000  # an exact GP on 2,000 rows, and about 50 MB of source
_SMALLEST_TRIANGLE = 8


def call(operation: str, *arguments: Any) -> np.ndarray:
    array, last = arguments[0], arguments[-1]
    match operation:
        case "slice":
            return array[tuple(slice(*part) for part in last)]
        case "concatenate":
            return np.concatenate(arguments[:-1], last)
        case "row":
            return np.asarray(array[int(np.clip(np.nan_to_num(last), 0, len(array) - 1))])
    with np.errstate(all="ignore"):
        return np.asarray(getattr(np, operation)(*arguments))


@dataclasses.dataclass(eq=False)
class Node:
    """An input, a constant, or `operation(*operands, *settings)`."""

    operation: str
    shape: tuple[int, ...]
    operands: tuple["Node", ...] = ()
    settings: tuple[Any, ...] = ()
    value: Any = None  # of a constant
    name: str = ""
    origin: str = ""  # the library function that asked for it

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Graph:
    """Adds each distinct call once, and works out now whatever does not depend on the inputs."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.origin = ""
        self._known: dict[Any, Node] = {}

    def _remember(self, key: Any, make: Callable[[], Node]) -> Node:
        if key not in self._known:
            self._known[key] = make()
            self.nodes.append(self._known[key])
        return self._known[key]

    def input(self, name: str, size: int) -> Node:
        return self._remember(name, lambda: Node("input", (size,), name=name))

    def constant(self, value: Any, name: str = "") -> Node:
        array = np.asarray(value, float)
        key = (name, array.shape, array.tobytes()) if array.size <= 64 else object()
        return self._remember(key, lambda: Node("constant", array.shape, value=array, name=name))

    def apply(self, operation: str, operands: list[Node], *settings: Any) -> Node:
        key = (operation, tuple(operands), settings)
        if all(operand.operation == "constant" for operand in operands):
            if key not in self._known:
                value = call(operation, *(operand.value for operand in operands), *settings)
                self._known[key] = self.constant(value, inherited_name(operands))
            return self._known[key]
        if operation == "reshape" and operands[0].operation == "reshape":
            return self.apply(operation, list(operands[0].operands), *settings)
        blanks = [np.broadcast_to(0.0, operand.shape) for operand in operands]
        shape = (
            blanks[0].shape[:-1] + blanks[1].shape[:-1]
            if operation == "inner"  # which may be too large to try out
            else call(operation, *blanks, *settings).shape
        )
        if 0 in shape:
            return self.constant(np.zeros(shape))
        if operation in MOVES and _moves_nothing(operation, operands[0].shape, shape, settings):
            return operands[0]
        return self._remember(
            key, lambda: Node(operation, shape, tuple(operands), settings, origin=self.origin)
        )


def inherited_name(operands: list[Node]) -> str:
    """A table is named after the largest setting that went into it."""
    named = [operand for operand in operands if operand.name]
    return max(named, key=lambda operand: operand.size).name if named else ""


def _moves_nothing(operation: str, before: tuple[int, ...], after: tuple[int, ...], settings: Any) -> bool:
    if operation == "transpose":
        return settings[0] == tuple(range(len(before)))
    return operation != "take" and before == after


class Program:
    """The part of a graph that one result needs, in order, with a name for each node."""

    def __init__(self, graph: Graph, inputs: list[Node], result: Node) -> None:
        self.inputs, self.result = inputs, result
        self.users: dict[Node, list[Node]] = collections.defaultdict(list, {result: []})
        for node in reversed(graph.nodes):
            if node in self.users:
                for operand in node.operands:
                    self.users[operand].append(node)
        needed = [node for node in graph.nodes if node in self.users]
        self.steps = [node for node in needed if node.operands]
        self.constants = [node for node in needed if node.operation == "constant"]
        self.tables = [node for node in self.constants if not self.is_literal(node)]
        _check_size(sum(node.size for node in self.tables) // 2)  # before the costly search for triangles
        self.triangles = {node for node in self.tables if self._is_triangle(node)}
        self.numbers = sum(len(self.stored(node)) for node in self.tables)
        _check_size(self.numbers)

    @staticmethod
    def is_literal(node: Node) -> bool:
        """Whether a constant is one nameless number, however often repeated."""
        return not node.name and bool(np.all(node.value == node.value.flat[:1]) or np.isnan(node.value).all())

    def _is_triangle(self, node: Node) -> bool:
        """A GP's inverse Cholesky factor is nearly all of its file, and half of it is zeros.

        A band of its rows counts too: the diagonal then ends in the bottom right corner.
        """
        return (
            len(node.shape) == 2
            and _SMALLEST_TRIANGLE <= node.shape[0] <= node.shape[1]
            and all(user.operation == "inner" for user in self.users[node])
            and not node.value[~_lower(*node.shape)].any()
        )

    def stored(self, table: Node) -> np.ndarray:
        """A table's numbers, row by row."""
        return table.value[_lower(*table.shape)] if table in self.triangles else table.value.ravel()

    @functools.cached_property
    def table_names(self) -> dict[Node, str]:
        """Distinct identifiers in lower case. A setting's name may hold any text, as a dictionary's key."""
        names: dict[str, Node] = {}
        for table in self.tables:
            name = stem = "_".join(re.findall("[a-z0-9]+", table.name.lower()))[:50] or "constant"
            count = 1
            while name in names:
                count += 1
                name = f"{stem}_{count}"
            names[name] = table
        return {table: name for name, table in names.items()}

    def __call__(self, *inputs: np.ndarray) -> np.ndarray:
        values = {node: node.value for node in self.constants} | dict(zip(self.inputs, inputs, strict=True))
        for node in self.steps:
            values[node] = call(
                node.operation, *(values[operand] for operand in node.operands), *node.settings
            )
        return values[self.result]


def _lower(rows: int, columns: int) -> np.ndarray:
    return np.tri(rows, columns, columns - rows, dtype=bool)


def _check_size(numbers: int) -> None:
    if numbers > MAX_NUMBERS:
        raise EmulantError(
            f"The exported file would hold at least {numbers:,} numbers; the limit is {MAX_NUMBERS:,}, which"
            " is an exact GP on about 2,000 rows. Fit with model='sparse' (--model sparse), or export fewer"
            " outputs to a file."
        )

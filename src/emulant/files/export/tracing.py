"""From a JAX function to a graph of NumPy calls."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import equinox as eqx
import jax
import numpy as np
from jax.extend.core import Literal

import emulant
from emulant.errors import EmulantError
from emulant.files.export.graph import Graph, Node, Program, inherited_name
from emulant.files.export.operations import ELEMENTWISE, REDUCTIONS

_PACKAGE = str(Path(emulant.__file__).parent)
_ELEMENTWISE = {spelling.primitive: name for name, spelling in ELEMENTWISE.items()}
_REDUCTIONS = {reduction.primitive: name for name, reduction in REDUCTIONS.items()}
_WRAPPERS = ("jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2")
_IDENTITIES = ("copy", "copy_p", "stop_gradient", "optimization_barrier")
# Rarer ways to move elements, and the operands that hold them. Any other operand is an index.
_SHUFFLES = {"gather": (0,), "rev": (0,), "tile": (0,), "pad": (0, 1), "scatter": (0, 2)}


def trace(function: Callable[..., Any], settings: dict[str, Any], inputs: dict[str, int]) -> Program:
    """Record `function(settings, *vectors)`, which returns one vector. The settings' arrays become tables."""
    arrays, rest = eqx.partition(settings, eqx.is_inexact_array)
    closed = jax.make_jaxpr(lambda arrays, *vectors: function(eqx.combine(arrays, rest), *vectors))(
        arrays, *(np.zeros(size) for size in inputs.values())
    )
    graph = Graph()
    tables = [
        graph.constant(leaf, jax.tree_util.keystr(path)) for path, leaf in jax.tree.leaves_with_path(arrays)
    ]
    vectors = [graph.input(name, size) for name, size in inputs.items()]
    (result,) = _inline(graph, closed, tables + vectors, outermost=True)
    return Program(graph, vectors, result)


def _inline(graph: Graph, closed: Any, operands: list[Node], outermost: bool = False) -> list[Node]:
    jaxpr = getattr(closed, "jaxpr", closed)
    constants = [_constant(graph, value) for value in getattr(closed, "consts", ())]
    nodes = dict(zip([*jaxpr.constvars, *jaxpr.invars], constants + operands, strict=True))

    def read(atom: Any) -> Node:
        return _constant(graph, atom.val) if isinstance(atom, Literal) else nodes[atom]

    for equation in jaxpr.eqns:
        if outermost:  # JAX caches inner functions, with the call stack of whoever used them first
            graph.origin = _origin(equation)
        results = _translate(graph, equation, [read(atom) for atom in equation.invars])
        nodes.update(zip(equation.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _constant(graph: Graph, value: Any) -> Node:
    _check_type(jax.typeof(value).dtype)
    return graph.constant(value)


def _origin(equation: Any) -> str:
    frames = getattr(equation.source_info.traceback, "frames", ())
    names = (frame.function_name for frame in frames if frame.file_name.startswith(_PACKAGE))
    return re.sub(r"\.<.*|\.__call__", "", next(names, ""))


def _refuse(what: str) -> NoReturn:
    raise EmulantError(
        f"This cannot be exported, because it uses {what}. Write your own policy, kernel or mean with"
        " arithmetic, elementary functions, jnp.where, sums and matrix products, or use a built-in one."
    )


def _check_type(dtype: Any) -> None:
    if not (isinstance(dtype, np.dtype) and dtype.kind in "fiub"):
        _refuse(f"values of type {dtype}")


def _translate(graph: Graph, equation: Any, operands: list[Node]) -> list[Node]:
    name, options = equation.primitive.name, equation.params
    for variable in equation.outvars:
        _check_type(variable.aval.dtype)
    if name in _WRAPPERS:
        return _inline(graph, options.get("jaxpr") or options["call_jaxpr"], operands)
    if name in _IDENTITIES:
        return operands
    if name in ("split", "unstack"):
        return _pieces(graph, operands[0], options["axis"], [out.aval.shape for out in equation.outvars])
    result = _arithmetic(graph, equation, operands) or _movement(graph, equation, operands)
    if result is not None:
        return [result]
    if any(operand.operation != "constant" for operand in operands):
        _refuse(f"JAX's operation {name!r}")
    values = _bind(equation, [operand.value for operand in operands])
    return [graph.constant(value, inherited_name(operands)) for value in values]


def _bind(equation: Any, values: list[np.ndarray]) -> list[Any]:
    """Let JAX itself carry out one operation."""
    typed = [np.asarray(value, atom.aval.dtype) for value, atom in zip(values, equation.invars, strict=True)]
    results = equation.primitive.bind(*typed, **equation.params)
    return results if equation.primitive.multiple_results else [results]


def _arithmetic(graph: Graph, equation: Any, operands: list[Node]) -> Node | None:
    name, options, kind = equation.primitive.name, equation.params, equation.outvars[0].aval.dtype.kind

    def apply(operation: str, *arguments: Node | float) -> Node:
        return graph.apply(
            operation, [part if isinstance(part, Node) else graph.constant(part) for part in arguments]
        )

    match name:
        case "convert_element_type":
            before = equation.invars[0].aval.dtype.kind
            if (before == "b") != (kind == "b"):
                return (
                    apply("not_equal", *operands, 0.0) if kind == "b" else apply("where", *operands, 1.0, 0.0)
                )
            return apply("trunc", *operands) if before == "f" != kind else operands[0]
        case "select_n":
            return apply("where", operands[0], operands[2], operands[1]) if len(operands) == 3 else None
        case "and" | "or" | "not" if kind != "b":
            return None
        case "round" if options["rounding_method"] != jax.lax.RoundingMethod.TO_NEAREST_EVEN:
            return None
        case "div" if kind != "f":
            return apply("trunc", apply("divide", *operands))
        case "integer_pow":
            return (
                apply("square", *operands) if options["y"] == 2 else apply("power", *operands, options["y"])
            )
        case "clamp":
            return apply("minimum", apply("maximum", operands[1], operands[0]), operands[2])
        case "rsqrt":
            return apply("divide", 1.0, apply("sqrt", *operands))
        case "logistic":
            return apply("divide", 1.0, apply("add", 1.0, apply("exp", apply("negative", *operands))))
        case "dot_general":
            return _product(graph, operands, options["dimension_numbers"])
    if name in _REDUCTIONS:
        return graph.apply(_REDUCTIONS[name], operands, tuple(map(int, options["axes"])))
    return graph.apply(_ELEMENTWISE[name], operands) if name in _ELEMENTWISE else None


def _product(graph: Graph, operands: list[Node], dimensions: Any) -> Node:
    """Any tensor product, with each side laid out as (shared axes, own axes, one summed axis)."""
    sides = []
    for operand, summed, shared in zip(operands, *dimensions, strict=True):
        kept = [*shared, *(axis for axis in range(len(operand.shape)) if axis not in (*summed, *shared))]
        length = int(np.prod([operand.shape[axis] for axis in summed]))
        turned = graph.apply("transpose", [operand], tuple(map(int, (*kept, *summed))))
        sides.append(_reshape(graph, turned, (*turned.shape[: len(kept)], length)))
    (left, right), shared = sides, len(dimensions[1][0])
    if not shared:
        return graph.apply("inner", sides)
    left_own, right_own = left.shape[shared:-1], right.shape[shared:-1]
    left = _reshape(graph, left, (*left.shape[:-1], *[1] * len(right_own), left.shape[-1]))
    right = _reshape(graph, right, (*right.shape[:shared], *[1] * len(left_own), *right.shape[shared:]))
    return graph.apply("sum", [graph.apply("multiply", [left, right])], (len(left.shape) - 1,))


def _reshape(graph: Graph, node: Node, shape: Any) -> Node:
    return graph.apply("reshape", [node], tuple(map(int, shape)))


def _slice(graph: Graph, node: Node, axis: int, start: int, length: int) -> Node:
    ranges = [(0, size, 1) for size in node.shape]
    ranges[axis] = (start, start + length, 1)
    return graph.apply("slice", [node], tuple(ranges))


def _pieces(graph: Graph, node: Node, axis: int, shapes: list[tuple[int, ...]]) -> list[Node]:
    pieces, start = [], 0
    for shape in shapes:
        length = int(shape[axis]) if len(shape) == len(node.shape) else 1
        pieces.append(_reshape(graph, _slice(graph, node, axis, start, length), shape))
        start += length
    return pieces


def _concatenate(graph: Graph, parts: list[Node], axis: int) -> Node:
    parts = [part for part in parts if part.size] or parts[:1]
    return parts[0] if len(parts) == 1 else graph.apply("concatenate", parts, int(axis))


def _movement(graph: Graph, equation: Any, operands: list[Node]) -> Node | None:
    options, shape = equation.params, tuple(map(int, equation.outvars[0].aval.shape))
    match equation.primitive.name:
        case "reshape" | "squeeze" if options.get("dimensions") is None or "new_sizes" not in options:
            return _reshape(graph, operands[0], shape)
        case "transpose":
            return graph.apply("transpose", operands, tuple(map(int, options["permutation"])))
        case "broadcast_in_dim":
            sizes = dict(zip(options["broadcast_dimensions"], operands[0].shape, strict=True))
            aligned = _reshape(graph, operands[0], [sizes.get(axis, 1) for axis in range(len(shape))])
            return graph.apply("broadcast_to", [aligned], shape)
        case "slice":
            limits = (
                options["start_indices"],
                options["limit_indices"],
                options["strides"] or [1] * len(shape),
            )
            return graph.apply(
                "slice", operands, tuple(tuple(map(int, part)) for part in zip(*limits, strict=True))
            )
        case "concatenate":
            return _concatenate(graph, operands, options["dimension"])
        case "stack":
            layer = [1 if axis == options["axis"] else size for axis, size in enumerate(shape)]
            return _concatenate(graph, [_reshape(graph, part, layer) for part in operands], options["axis"])
        case "dynamic_slice":
            return _dynamic_slice(graph, operands[0], operands[1:], shape)
        case name if name in _SHUFFLES:
            return _shuffle(graph, equation, operands, _SHUFFLES[name])
    return None


def _dynamic_slice(graph: Graph, node: Node, starts: list[Node], shape: tuple[int, ...]) -> Node | None:
    for axis, (start, length) in enumerate(zip(starts, shape, strict=True)):
        if start.operation == "constant" or length == node.shape[axis]:
            first = int(np.clip(start.value or 0, 0, node.shape[axis] - length))
            node = _slice(graph, node, axis, first, length)
        elif axis == 0 and length == 1:
            node = _reshape(graph, graph.apply("row", [node, start]), (1, *node.shape[1:]))
        else:
            return None
    return node


def _shuffle(graph: Graph, equation: Any, operands: list[Node], sources: tuple[int, ...]) -> Node | None:
    """Learn where each element comes from by moving the elements' positions instead."""
    values, count = [operand.value for operand in operands], 0
    for source in sources:
        values[source] = count + np.arange(operands[source].size).reshape(operands[source].shape)
        count += operands[source].size
    if any(value is None for value in values):
        return None
    types = [atom.aval.dtype for atom in equation.invars]
    typed = [
        np.asarray(value, float if index in sources else types[index]) for index, value in enumerate(values)
    ]
    positions = np.asarray(equation.primitive.bind(*typed, **equation.params))
    if not np.all((positions >= 0) & (positions < count)):
        return None
    if not positions.size:
        return graph.constant(positions)
    flat = _concatenate(
        graph, [_reshape(graph, operands[source], [operands[source].size]) for source in sources], 0
    )
    return _reshape(
        graph, graph.apply("take", [flat], tuple(positions.astype(int).ravel().tolist())), positions.shape
    )

"""Array types, and padding to a few compiled sizes."""

import functools
import operator
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

# Models hold NumPy arrays, because each eager JAX operation costs a compilation. They become JAX
# arrays on the way into a compiled function.
Array: TypeAlias = jax.Array | np.ndarray
Key: TypeAlias = jax.Array
Tree = TypeVar("Tree")


def namespace(*arrays: Array) -> Any:
    """NumPy if it can do the work, and JAX if any argument is its own."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def total(arrays: Iterable[Array]) -> Array:
    return functools.reduce(operator.add, arrays)


def bucket(rows: int, smallest: int = 16) -> int:
    """The power of two to pad `rows` to, so that growing data is compiled for only a few times."""
    return max(smallest, 1 << (rows - 1).bit_length())


def pad_rows(array: np.ndarray, size: int) -> np.ndarray:
    """Lengthen with copies of the first row: a harmless place to evaluate any function."""
    if len(array) == size:
        return array
    return np.concatenate([array, np.broadcast_to(array[:1], (size - len(array), *array.shape[1:]))])


def map_rows(
    function: Callable[[np.ndarray], Tree],
    rows: np.ndarray,
    chunk: int,
    smallest: int = 16,
    threads: bool = False,
) -> Tree:
    """Apply a row-wise function in chunks of at most `chunk` rows, which bounds its memory."""
    size = min(chunk, bucket(len(rows), smallest))

    def apply(start: int) -> Tree:
        part = rows[start : start + size]
        return jax.tree.map(lambda leaf: np.asarray(leaf)[: len(part)], function(pad_rows(part, size)))

    starts = range(0, len(rows), size)
    parts = workers().map(apply, starts) if threads and len(starts) > 1 else map(apply, starts)
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)


def map_pairs(function: Callable[[np.ndarray, np.ndarray], Tree], left: Array, right: Array) -> Tree:
    """`map_rows` for a function of two arrays, in chunks of one size."""
    size = left.shape[1]
    return map_rows(lambda rows: function(rows[:, :size], rows[:, size:]), np.hstack([left, right]), 256, 256)


@functools.cache
def workers() -> ThreadPoolExecutor:
    """Compiled code releases the GIL, so serial functions on threads fill the cores."""
    return ThreadPoolExecutor(min(os.cpu_count() or 1, 8))


def cast(tree: Tree, dtype: Any) -> Tree:
    return jax.tree.map(lambda leaf: leaf.astype(dtype) if eqx.is_inexact_array(leaf) else leaf, tree)


def precision(tree: Any) -> Any:
    """The type of a tree's floats."""
    return next(leaf.dtype for leaf in jax.tree.leaves(tree) if eqx.is_inexact_array(leaf))


def as_floats(value: Any) -> Any:
    """A field converter that makes numbers and lists float64 arrays, and lets None and tracers pass."""
    return value if value is None or isinstance(value, jax.Array) else np.asarray(value, np.float64)

"""Kernels with unconstrained settings, for gradient descent inside compiled code."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from emulant.core.arrays import Array, Tree, namespace, total
from emulant.gp.hyperparameters import prior_of


def _on_positive(function: Callable[[Any], Any], tree: Tree) -> Tree:
    return jax.tree.map_with_path(
        lambda path, leaf: function(leaf) if prior_of(path[-1].name).positive else leaf, tree
    )


def freed(kernels: Tree) -> Tree:
    return _on_positive(lambda leaf: np.asarray(np.log(leaf)), kernels)


def bound(kernels: Tree) -> Tree:
    return _on_positive(lambda leaf: namespace(leaf).exp(leaf), kernels)


def straying(kernels: Tree, start: Tree) -> Array:
    """Minus the log of a Gaussian prior about the start, for freed kernels."""
    offsets = jax.tree.map_with_path(
        lambda path, now, then: jnp.sum(((now - then) / prior_of(path[-1].name).width) ** 2) / 2,
        kernels,
        start,
    )
    return total(jax.tree.leaves(offsets))

"""Kernels with unconstrained settings, for gradient descent inside compiled code."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from emulant.core.arrays import Array, Tree, namespace, total
from emulant.gp.evidence import LEVEL_VARIANCE, mean_variance
from emulant.gp.hyperparameters import Hyperparameters, prior_of


def _on_positive(function: Callable[[Any], Any], tree: Tree) -> Tree:
    return jax.tree.map_with_path(
        lambda path, leaf: function(leaf) if prior_of(path[-1].name).positive else leaf, tree
    )


def freed(kernels: Tree) -> Tree:
    return _on_positive(lambda leaf: np.asarray(np.log(leaf)), kernels)


def bound(kernels: Tree) -> Tree:
    return _on_positive(lambda leaf: namespace(leaf).exp(leaf), kernels)


def gaussian_terms(covariance: Array, y: Array) -> tuple[Array, Array]:
    """yᵀK⁻¹y and ½ log|K|, for automatic differentiation."""
    factor = jnp.linalg.cholesky(covariance)
    return jnp.sum(solve_triangular(factor, y, lower=True) ** 2), jnp.log(jnp.diag(factor)).sum()


def evidence_loss(settings: Hyperparameters, x: Array, y: Array, present: Array) -> Array:
    """`ExactEvidence`'s loss for centred outputs, inside compiled code. `present` is zero on padding."""
    kernel, rows = settings.kernel, present.sum()
    gain = 1 / mean_variance(kernel, x, present / rows)
    noise = present * (settings.noise + 1e-11 + gain * kernel.noise(x)) + (1 - present)
    covariance = present[:, None] * present * (gain * kernel(x, x) + LEVEL_VARIANCE) + jnp.diag(noise)
    energy, log_root = gaussian_terms(covariance, present * y)
    return rows / 2 * jnp.log(energy / rows) + log_root


def straying(kernels: Tree, start: Tree) -> Array:
    """Minus the log of a Gaussian prior about the start, for freed kernels."""
    offsets = jax.tree.map_with_path(
        lambda path, now, then: jnp.sum(((now - then) / prior_of(path[-1].name).width) ** 2) / 2,
        kernels,
        start,
    )
    return total(jax.tree.leaves(offsets))

"""What the exact and sparse posteriors share: each is a prior, corrected at a set of centres."""

import jax
import jax.numpy as jnp
import numpy as np

from emulant.core.arrays import Array, Key
from emulant.core.compiling import compiled, hot, is_tracing, serial
from emulant.core.emulator import Moments
from emulant.core.linalg import cholesky, invert_factor
from emulant.gp.features import Expansion, Term, size
from emulant.gp.kernels import Kernel


@compiled
def noise_at(kernel: Kernel, x: Array, noise: Array) -> Array:
    return noise + kernel.noise(x)


@serial
def observed_covariance(kernel: Kernel, x: Array, noise: Array) -> Array:
    return _with_diagonal(kernel, x, noise_at(kernel, x, noise))


@compiled
def _with_diagonal(kernel: Kernel, x: Array, diagonal: Array) -> Array:
    return kernel(x, x) + jnp.eye(len(x)) * diagonal


def whitener_of(kernel: Kernel, centres: Array, noise: Array) -> np.ndarray:
    """L⁻¹, where L Lᵀ is the covariance of noisy values at the centres."""
    return invert_factor(cholesky(_with_diagonal(kernel, centres, noise)))


@hot
def _by_row(kernel: Kernel, centres: Array, weights: Array, x: Array) -> tuple[Array, Array, Array]:
    cross = kernel(x, centres)
    return cross, cross @ weights, kernel.diagonal(x)


def before_conditioning(
    kernel: Kernel, centres: Array, weights: Array, noise: Array, x: Array
) -> tuple[Array, Moments]:
    """The (centres, rows) covariance, and the posterior mean beside the prior's variances."""
    if is_tracing():
        cross = kernel(centres, x)
        return cross, Moments(weights @ cross, kernel.diagonal(x), noise_at(kernel, x, noise))
    by_row, mean, variance = _by_row(kernel, centres, weights, x)  # the order that BLAS is fastest in
    return np.asarray(by_row).T, Moments(mean, variance, noise_at(kernel, x, noise))


@compiled
def less_explained(prior: Moments, explained: Array) -> Moments:
    # The difference is known only to the prior's rounding, so it is never reported below that.
    return prior._replace(
        variance=jnp.maximum(prior.variance - explained, np.finfo(float).eps * prior.variance)
    )


def draw_posterior(
    key: Key,
    kernel: Kernel,
    centres: Array,
    whitener: Array,
    noise: Array,
    weights: Array,
    count: int,
    features: int,
) -> Expansion:
    """Prior functions from random features, then Matheron's update towards the one with these `weights`."""
    basis_key, normal_key = jax.random.split(key)
    bases = kernel.bases(basis_key, centres.shape[1], features)
    ends = np.cumsum([0] + [size(basis, centres.shape[1]) for basis in bases])
    normals = jax.random.normal(normal_key, (ends[-1] + len(centres), count), jnp.float32).astype(float)
    *parts, errors = jnp.split(normals, ends[1:])
    prior = Expansion(tuple(map(Term, bases, parts)))
    observed = prior.tabulate(centres) + jnp.sqrt(noise).reshape(-1, 1) * errors
    return Expansion(prior.terms + kernel.sections(centres, weights - whitener.T @ (whitener @ observed)))

"""Stochastic variational inference, for SVGP (Hensman et al.) and deep GPs (Salimbeni and Deisenroth).

The last layer takes natural-gradient steps in the form that `SparseGP` keeps, a Gram matrix and a
projection. Everything else follows Adam. A hidden layer is sampled once for each row of a batch.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.scipy.linalg import solve_triangular

from emulant.core.arrays import Array
from emulant.core.compiling import threaded
from emulant.core.composition import Composed
from emulant.core.emulator import Emulator, Stacked
from emulant.core.stopping import CHECKPOINT
from emulant.gp.free import bound, straying
from emulant.gp.kernels import Kernel, White
from emulant.gp.likelihoods import Likelihood, sites
from emulant.gp.sparse import SparseGP

JITTER = 1e-7
_CHUNK_STEPS = 25
_ADAM = optax.scale_by_adam(b2=0.99)


class Hidden(NamedTuple):
    """Several functions that share a kernel and a whitened covariance, and that displace the inputs."""

    inducing: Array
    means: Array  # (inducing, functions)
    root: Array  # its lower triangle is the covariance's factor
    mixing: Array
    loading: Array


class Kernels(NamedTuple):
    last: Kernel
    noise: White
    hidden: Kernel | None


class Parameters(NamedTuple):
    kernels: Kernels  # freed
    log_gain: Array  # the likelihood sees the last layer times this
    inducing: Array
    hidden: Hidden | None


class State(NamedTuple):
    parameters: Parameters
    gram: Array
    projection: Array
    adam: Any


class Batches(NamedTuple):
    """The first axis is the step."""

    x: Array
    y: Array
    weights: Array  # how many of the table's rows each stands for
    normals: Array
    rates: Array
    natural_rates: Array


def whitened_cross(kernel: Kernel, inducing: Array, x: Array) -> Array:
    identity = jnp.eye(len(inducing))
    factor = jnp.linalg.cholesky(kernel(inducing, inducing) + JITTER * identity)
    return solve_triangular(factor, identity, lower=True) @ kernel(inducing, x)


def whitened_variance(kernel: Kernel, x: Array, whitened: Array, covariance: Array) -> Array:
    explained = jnp.sum(whitened * ((jnp.eye(len(covariance)) - covariance) @ whitened), axis=0)
    return jnp.maximum(kernel.diagonal(x) - explained, 1e-12)


def _through(hidden: Hidden, kernel: Kernel, x: Array, normals: Array) -> tuple[Array, Array]:
    """Sampled inputs of the last layer, and this layer's KL divergence."""
    whitened, root = whitened_cross(kernel, hidden.inducing, x), jnp.tril(hidden.root)
    values = (
        whitened.T @ hidden.means
        + jnp.sqrt(whitened_variance(kernel, x, whitened, root @ root.T))[:, None] * normals
    )
    spread = jnp.sum(root**2) - jnp.log(jnp.diag(root) ** 2).sum()
    return (
        x @ hidden.mixing + values @ hidden.loading,
        (jnp.sum(hidden.means**2) + normals.shape[1] * spread) / 2,
    )


def _moments(
    kernel: Kernel, x: Array, whitened: Array, gram: Array, projection: Array
) -> tuple[Array, Array]:
    identity = jnp.eye(len(gram))
    root = solve_triangular(jnp.linalg.cholesky(identity + gram), identity, lower=True)
    return (root @ projection) @ root @ whitened, whitened_variance(kernel, x, whitened, root.T @ root)


def _loss(
    parameters: Parameters, state: State, start: Kernels, batch: Batches, likelihood: Likelihood, whole: bool
) -> tuple[Array, tuple[Array, Array]]:
    kernels, gain, x, penalty = (
        bound(parameters.kernels),
        jnp.exp(parameters.log_gain),
        batch.x,
        0 * parameters.log_gain,
    )
    if parameters.hidden is not None and kernels.hidden is not None:
        x, penalty = _through(parameters.hidden, kernels.hidden, x, batch.normals)
    whitened = whitened_cross(kernels.last, parameters.inducing, x)
    noise = kernels.noise.noise(x) + gain**2 * (kernels.last.noise(x) + 10 * JITTER)

    def expected(mean: Array, variance: Array) -> Array:
        return likelihood(batch.y, gain * mean, gain**2 * variance, noise)

    moments = _moments(kernels.last, x, whitened, state.gram, state.projection)
    targets, noises = sites(expected, *moments)
    weighted, rate = whitened * (batch.weights / noises), batch.natural_rates
    moved = jax.lax.stop_gradient(
        (
            (1 - rate) * state.gram + rate * weighted @ whitened.T,
            (1 - rate) * state.projection + rate * weighted @ targets,
        )
    )
    if whole:  # the step is then exact, and this is the collapsed bound's gradient
        moments = _moments(kernels.last, x, whitened, *moved)
    return (
        penalty
        + straying(parameters.kernels, start)
        + parameters.log_gain**2 / 8
        - batch.weights @ expected(*moments),
        moved,
    )


@threaded
def _steps(state: State, start: Kernels, batches: Batches, likelihood: Likelihood, whole: bool) -> State:
    def step(state: State, batch: Batches) -> tuple[State, None]:
        gradient, moved = jax.grad(_loss, has_aux=True)(
            state.parameters, state, start, batch, likelihood, whole
        )
        direction, adam = _ADAM.update(gradient, state.adam)
        # Positions are in the unit cube, so they take shorter steps than logarithms do.
        direction = direction._replace(inducing=0.2 * direction.inducing)
        if (hidden := direction.hidden) is not None:
            positions = {
                name: 0.2 * getattr(hidden, name) for name in ("inducing", "root", "mixing", "loading")
            }
            direction = direction._replace(hidden=hidden._replace(**positions))
        parameters = jax.tree.map(
            lambda value, change: value - batch.rates * change, state.parameters, direction
        )
        stepped = State(parameters, moved[0], moved[1], adam)
        sound = jnp.isfinite(optax.tree.norm(gradient))
        return jax.tree.map(lambda new, old: jnp.where(sound, new, old), stepped, state), None

    return jax.lax.scan(step, state, batches)[0]


class Trainer:
    def __init__(
        self, start: Parameters, likelihood: Likelihood, batch: int, rng: np.random.Generator
    ) -> None:
        zeros, points = jax.tree.map(np.zeros_like, start), len(start.inducing)
        adam = optax.ScaleByAdamState(np.zeros((), np.int32), zeros, zeros)
        self.state = State(start, np.zeros((points, points)), np.zeros(points), adam)
        self._start, self._likelihood, self._batch, self._rng = start.kernels, likelihood, batch, rng

    def train(self, x: np.ndarray, y: np.ndarray, rates: np.ndarray) -> None:
        """A step for each rate."""
        hidden, shape = self.state.parameters.hidden, (_CHUNK_STEPS, self._batch)
        fits = len(x) <= self._batch
        for part in rates.reshape(-1, _CHUNK_STEPS):
            CHECKPOINT.get()()
            rows = (
                np.broadcast_to(np.arange(self._batch) % len(x), shape)
                if fits
                else self._rng.integers(len(x), size=shape)
            )
            # A sampled layer or a minibatch makes each target noisy, so the steps must average them.
            whole = fits and hidden is None
            taken = int(self.state.adam.count) + np.arange(_CHUNK_STEPS)
            natural = np.maximum(1 / (1 + taken), 1.0 if whole else np.clip(8 * part, 0.02, 0.15))
            normals = self._rng.standard_normal((*shape, 0 if hidden is None else hidden.means.shape[1]))
            weights = 1 / np.bincount(rows[0])[rows] if fits else np.full(shape, len(x) / self._batch)
            batches = Batches(x[rows], y[rows], weights, normals, part * np.minimum(taken / 20, 1), natural)
            self.state = jax.device_get(_steps(self.state, self._start, batches, self._likelihood, whole))

    @property
    def gain(self) -> float:
        return float(np.exp(self.state.parameters.log_gain))

    def last_layer(self, noise_factor: float = 1.0) -> SparseGP:
        """In units of the gain."""
        (kernels, _, inducing, _), gram, projection, _ = self.state
        kernel, noise, _ = jax.device_get(bound(kernels))
        noise = dataclasses.replace(noise, variance=noise.variance * noise_factor / self.gain**2)
        if type(noise) is White:
            return SparseGP(kernel, inducing, noise.variance + 10 * JITTER, JITTER, gram, projection)
        return SparseGP(kernel + noise, inducing, 10 * JITTER, JITTER, gram, projection)

    def composed(self, last: SparseGP) -> Emulator:
        hidden, kernel = (
            self.state.parameters.hidden,
            jax.device_get(bound(self.state.parameters.kernels).hidden),
        )
        if hidden is None or kernel is None:
            return last
        inverse = np.linalg.inv(np.tril(hidden.root))
        precision = inverse.T @ inverse
        gram = precision - np.eye(len(precision))
        members = [
            SparseGP(kernel, hidden.inducing, 0.0, JITTER, gram, precision @ mean) for mean in hidden.means.T
        ]
        return Composed(Stacked(members), last, hidden.mixing, hidden.loading, np.zeros(len(hidden.mixing)))

"""The sparse GP's collapsed bound on the evidence, in memory that does not grow with the rows."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from emulant.core.arrays import Array, pad_rows
from emulant.core.compiling import compiled
from emulant.gp.evidence import LEVEL_VARIANCE, Evaluation, Targets, mean_variance
from emulant.gp.hyperparameters import Hyperparameters
from emulant.gp.kernels import Kernel
from emulant.gp.sparse import JITTER

_CHUNK = 2048


def _terms(
    kernel: Kernel, noise: Array, y: Array, x: Array, mask: Array, inducing: Array
) -> tuple[Array, tuple]:
    """The bound's parts. Arrays of data are (chunks, rows, ...)."""
    variance = mean_variance(kernel, inducing, jnp.full(len(inducing), 1 / len(inducing)))
    identity = jnp.eye(len(inducing))
    factor = jnp.linalg.cholesky(kernel(inducing, inducing) / variance + LEVEL_VARIANCE + JITTER * identity)
    whitener = solve_triangular(factor, identity, lower=True)

    @jax.checkpoint
    def add_chunk(totals: tuple, chunk: tuple) -> tuple[tuple, None]:
        x, y, mask = chunk
        noises = noise + kernel.noise(x) / variance
        root = mask * jax.lax.rsqrt(noises)
        whitened = whitener @ (kernel(inducing, x) / variance + LEVEL_VARIANCE) * root
        missed = root**2 @ (kernel.diagonal(x) / variance + LEVEL_VARIANCE) - jnp.sum(whitened**2)
        parts = (
            whitened @ whitened.T,
            whitened @ (root * y),
            jnp.sum((root * y) ** 2),
            mask @ jnp.log(noises) + missed,
        )
        return jax.tree.map(jnp.add, totals, parts), None

    start = identity, jnp.zeros(len(inducing)), jnp.zeros(()), jnp.zeros(())
    (precision, projection, energy, complexity), _ = jax.lax.scan(add_chunk, start, (x, y, mask))
    posterior_factor = jnp.linalg.cholesky(precision)
    energy -= jnp.sum(solve_triangular(posterior_factor, projection, lower=True) ** 2)
    loss = (
        mask.sum() / 2 * jnp.log(energy / mask.sum() + 1e-300)
        + complexity / 2
        + jnp.log(jnp.diag(posterior_factor)).sum()
    )
    return loss, (energy, variance)


_terms_and_gradients = compiled(jax.value_and_grad(_terms, argnums=(0, 1, 2), has_aux=True))


class CollapsedBound:
    """Stands in for `ExactEvidence`, and equals it when the inducing points are the data."""

    def __init__(self, x: np.ndarray, y: np.ndarray, inducing: np.ndarray) -> None:
        self.rows, self._y = len(x), y
        self._chunks = -(-self.rows // _CHUNK)
        mask = np.arange(self._chunks * -(-self.rows // self._chunks)) < self.rows
        self._size = len(mask)
        self._data = jax.device_put((self._chunked(x), self._chunked(mask * 1.0), inducing))

    def _chunked(self, array: np.ndarray) -> np.ndarray:
        return pad_rows(array, self._size).reshape(self._chunks, -1, *array.shape[1:])

    def __call__(self, hyperparameters: Hyperparameters) -> Evaluation:
        kernel, noise, strength = hyperparameters
        targets = Targets.of(self._y, strength)
        result = _terms_and_gradients(kernel, noise, self._chunked(targets.values), *self._data)
        (loss, (energy, variance)), (by_kernel, by_noise, by_values) = jax.device_get(result)
        gradient = Hyperparameters(
            by_kernel, by_noise, targets.strength_gradient(by_values.ravel()[: self.rows])
        )
        amplitude = np.sqrt(targets.variance(energy))
        return Evaluation(
            float(loss - targets.log_slope), gradient, targets.centre, amplitude, float(variance)
        )

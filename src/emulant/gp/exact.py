"""The exact Gaussian process."""

from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from emulant.core.arrays import Array, Key
from emulant.core.compiling import compiled
from emulant.core.emulator import DEFAULT_FEATURES, Function, GaussianEmulator, Moments
from emulant.core.linalg import blas_threads, whitened_norms
from emulant.errors import EmulantError
from emulant.gp.kernels import Kernel
from emulant.gp.posterior import before_conditioning, draw_posterior, less_explained, noise_at, whitener_of

MAX_ROWS = 20_000


class ExactGP(GaussianEmulator):
    """The posterior of a zero-mean GP, with its hyperparameters taken as given.

    `noise` is a variance. K is the covariance of the observations, and L its Cholesky factor.
    """

    kernel: Kernel
    x: Array
    y: Array
    noise: Array
    whitener: Array = eqx.field(repr=False)  # L⁻¹
    weights: Array = eqx.field(repr=False)  # K⁻¹y

    def __init__(self, kernel: Kernel, x: Array, y: Array, noise: Array | float) -> None:
        self.kernel = kernel
        self.x, self.y, self.noise = (np.array(value, np.float64) for value in (x, y, noise))
        if self.x.ndim != 2 or self.y.shape != self.x.shape[:1]:
            raise EmulantError(
                f"x must be (rows, dims) and y (rows,), not {self.x.shape} and {self.y.shape}."
            )
        check_size(len(self.x))
        with blas_threads(len(self.x)):
            self.whitener = whitener_of(kernel, self.x, noise_at(kernel, self.x, self.noise))
            self.weights = (self.whitener @ self.y) @ self.whitener

    def predict(self, x: Array) -> Moments:
        cross, prior = before_conditioning(self.kernel, self.x, self.weights, self.noise, x)
        return less_explained(prior, whitened_norms(self.whitener, cross))

    def covariance(self, a: Array, b: Array) -> Array:
        whitened_a, whitened_b = (jnp.matmul(self.whitener, self.kernel(self.x, points)) for points in (a, b))
        return self.kernel(a, b) - whitened_a.T @ whitened_b

    def condition(self, x: Array, y: Array) -> Self:
        return type(self)(self.kernel, np.concatenate([self.x, x]), np.concatenate([self.y, y]), self.noise)

    def draw(self, key: Key, count: int = 1, features: int = DEFAULT_FEATURES) -> Function:
        return _draw(self, key, count, features)

    def with_outputs_scaled(self, factor: float) -> Self:
        return eqx.tree_at(lambda gp: (gp.y, gp.weights), self, (factor * self.y, factor * self.weights))

    def leave_one_out(self) -> Moments:
        """Each training row predicted from all the others, in closed form."""
        precision = np.einsum("ij,ij->j", self.whitener, self.whitener)
        noise = np.asarray(noise_at(self.kernel, self.x, self.noise))
        return Moments(self.y - self.weights / precision, np.maximum(1 / precision - noise, 0), noise)

    def log_evidence(self) -> float:
        log_determinant = -2 * np.log(np.diag(self.whitener)).sum()
        return float(-0.5 * (self.y @ self.weights + log_determinant + len(self.y) * np.log(2 * np.pi)))


def check_size(rows: int) -> None:
    if rows > MAX_ROWS:
        raise EmulantError(f"An exact GP takes at most {MAX_ROWS:,} rows, not {rows:,}. Use model='sparse'.")


@compiled
def _draw(gp: ExactGP, key: Key, count: int, features: int) -> Function:
    noise = noise_at(gp.kernel, gp.x, gp.noise)
    return draw_posterior(key, gp.kernel, gp.x, gp.whitener, noise, gp.weights[:, None], count, features)

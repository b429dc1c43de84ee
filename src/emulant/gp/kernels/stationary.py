"""Kernels that depend only on the difference between two points."""

from abc import abstractmethod

import jax
import jax.numpy as jnp
import numpy as np

from emulant.core.arrays import Array, Key
from emulant.core.emulator import Function
from emulant.gp import features
from emulant.gp.distance import squared_distances
from emulant.gp.kernels.base import Kernel, or_one, setting


class Radial(Kernel):
    """A function of distance, with one lengthscale for each input."""

    lengthscale: Array | None = setting()
    variance: Array = setting(1.0)

    @abstractmethod
    def profile(self, squared: Array) -> Array:
        """The correlation at a squared distance."""

    @abstractmethod
    def log_spectrum(self, radius: np.ndarray, dims: int) -> np.ndarray:
        """The log spectral density at an angular frequency, up to a constant."""

    def __call__(self, a: Array, b: Array) -> Array:
        scale = or_one(self.lengthscale)
        return self.variance * self.profile(squared_distances(a / scale, b / scale))

    def diagonal(self, x: Array) -> Array:
        return jnp.full(len(x), self.variance)

    def bases(self, key: Key, dims: int, size: int) -> tuple[Function, ...]:
        frequency_key, phase_key = jax.random.split(key)
        angular, weights = features.radial_frequencies(frequency_key, size, dims, self.log_spectrum)
        return (
            features.waves(
                phase_key, angular / (2 * np.pi * or_one(self.lengthscale)), self.variance * weights
            ),
        )


def _root(squared: Array) -> Array:
    """A square root whose slope at zero is finite."""
    return jnp.sqrt(jnp.maximum(squared, 1e-30))


def _matern_spectrum(smoothness: float, radius: np.ndarray, dims: int) -> np.ndarray:
    return -(smoothness + dims / 2) * np.log1p(radius**2 / (2 * smoothness))


class RBF(Radial):
    def profile(self, squared: Array) -> Array:
        return jnp.exp(-0.5 * squared)

    def log_spectrum(self, radius: np.ndarray, dims: int) -> np.ndarray:
        return -0.5 * radius**2


class Matern12(Radial):
    def profile(self, squared: Array) -> Array:
        return jnp.exp(-_root(squared))

    def log_spectrum(self, radius: np.ndarray, dims: int) -> np.ndarray:
        return _matern_spectrum(0.5, radius, dims)


class Matern32(Radial):
    def profile(self, squared: Array) -> Array:
        return _matern32(3 * squared)

    def log_spectrum(self, radius: np.ndarray, dims: int) -> np.ndarray:
        return _matern_spectrum(1.5, radius, dims)


class Matern52(Radial):
    def profile(self, squared: Array) -> Array:
        return _matern52(5 * squared)

    def log_spectrum(self, radius: np.ndarray, dims: int) -> np.ndarray:
        return _matern_spectrum(2.5, radius, dims)


# Each Matérn's slope is a multiple of the next rougher one. Autodiff would divide by the distance instead.
@jax.custom_jvp
def _matern32(squared: Array) -> Array:
    distance = _root(squared)
    return (1 + distance) * jnp.exp(-distance)


@jax.custom_jvp
def _matern52(squared: Array) -> Array:
    distance = _root(squared)
    return (1 + distance + squared * (1 / 3)) * jnp.exp(-distance)


_matern32.defjvps(lambda change, _, squared: -0.5 * jnp.exp(-_root(squared)) * change)

_matern52.defjvps(lambda change, _, squared: (-1 / 6) * _matern32(squared) * change)


class Layered(Kernel):
    """A smooth trend plus rough detail, of variance one in all, on lengthscales in a fixed ratio.

    It spans RBF to Matérn-5/2 continuously, so one fit and one compilation stand for a choice among kernels.
    """

    lengthscale: Array | None = setting()
    roughness: Array = setting(1.0)  # the detail's variance over the trend's
    fineness: Array = setting(1.0)  # the trend's lengthscales over the detail's

    def __call__(self, a: Array, b: Array) -> Array:
        scale = or_one(self.lengthscale)
        squared = squared_distances(a / scale, b / scale)
        trend = 1 / (1 + self.roughness)
        detail = _matern52(5 * self.fineness**2 * squared)
        return trend * jnp.exp(-0.5 * squared) + (trend * self.roughness) * detail

    def diagonal(self, x: Array) -> Array:
        return jnp.ones(len(x))

    def describe(self) -> str:
        return "rbf + matern52"

    def bases(self, key: Key, dims: int, size: int) -> tuple[Function, ...]:
        scale, trend = jnp.asarray(or_one(self.lengthscale)), 1 / (1 + self.roughness)
        parts = RBF(scale, trend) + Matern52(scale / self.fineness, trend * self.roughness)
        return parts.bases(key, dims, size)


class Periodic(Kernel):
    """variance · exp(-2 Σ sin²(π (a - b) / period) / smoothness²), with both settings for each input."""

    period: Array | None = setting()
    smoothness: Array = setting(1.0)
    variance: Array = setting(1.0)

    def _circle(self, x: Array) -> Array:
        angle = 2 * np.pi * x / or_one(self.period)
        return jnp.concatenate([jnp.cos(angle) / self.smoothness, jnp.sin(angle) / self.smoothness], axis=1)

    def __call__(self, a: Array, b: Array) -> Array:
        return self.variance * jnp.exp(-0.5 * squared_distances(self._circle(a), self._circle(b)))

    def bases(self, key: Key, dims: int, size: int) -> tuple[Function, ...]:
        # The Fourier coefficients are Bessel functions: the law of a difference of two Poisson counts.
        harmonic_key, phase_key = jax.random.split(key)
        threefry = jax.random.key(jax.random.bits(harmonic_key, dtype=jnp.uint32))  # all that `poisson` takes
        counts = jax.random.poisson(threefry, 0.5 / self.smoothness**2, (2, size, dims))
        frequencies = (counts[0] - counts[1]) / or_one(self.period)
        return (features.waves(phase_key, frequencies, jnp.full(size, self.variance / size)),)

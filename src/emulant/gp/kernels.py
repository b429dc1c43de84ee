"""Kernels. `+` and `*` compose them; a setting left as None is chosen from the data."""

import dataclasses
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from emulant.core.arrays import Array, Key, as_floats, total
from emulant.core.emulator import Function
from emulant.core.transforms import bend
from emulant.gp import features
from emulant.gp.distance import squared_distances
from emulant.gp.features import Term


def setting(default: float | None = None) -> Any:
    return eqx.field(default=default, converter=as_floats)


class Kernel(eqx.Module):
    """A covariance between points of shape (rows, dims)."""

    @abstractmethod
    def __call__(self, a: Array, b: Array) -> Array:
        """The (len(a), len(b)) covariance of the function. White noise is no part of it."""

    @abstractmethod
    def bases(self, key: Key, dims: int, size: int) -> tuple[Function, ...]:
        """Random bases whose covariances add up to this kernel's: see `emulant.gp.features`."""

    def diagonal(self, x: Array) -> Array:
        return jax.vmap(lambda point: self(point[None], point[None])[0, 0])(x)

    def noise(self, x: Array) -> Array:
        """The variance of the white noise at each point."""
        return jnp.zeros(len(x))

    def sections(self, centres: Array, weights: Array) -> tuple[Term, ...]:
        """The functions Σᵢ weightsᵢ k(centreᵢ, ·), in their cheapest form."""
        return (Term(Partial(_section, self, centres), weights),)

    def describe(self) -> str:
        return type(self).__name__.lower()

    def on(self, *columns: int | str) -> "Kernel":
        """This kernel on some inputs only, by position or, in `emulant.fit`, by name."""
        return Restricted(self, columns)

    def __add__(self, other: "Kernel") -> "Kernel":
        return Sum(self, other)

    def __mul__(self, other: "Kernel") -> "Kernel":
        return Product(self, other)


def _section(kernel: Kernel, centres: Array, x: Array) -> Array:
    return kernel(centres, x)


def _or_one(value: Array | None) -> Array | float:
    return 1.0 if value is None else value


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
        scale = _or_one(self.lengthscale)
        return self.variance * self.profile(squared_distances(a / scale, b / scale))

    def diagonal(self, x: Array) -> Array:
        return jnp.full(len(x), self.variance)

    def bases(self, key: Key, dims: int, size: int) -> tuple[Function, ...]:
        frequency_key, phase_key = jax.random.split(key)
        angular, weights = features.radial_frequencies(frequency_key, size, dims, self.log_spectrum)
        return (
            features.waves(
                phase_key, angular / (2 * np.pi * _or_one(self.lengthscale)), self.variance * weights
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
        scale = _or_one(self.lengthscale)
        squared = squared_distances(a / scale, b / scale)
        trend = 1 / (1 + self.roughness)
        detail = _matern52(5 * self.fineness**2 * squared)
        return trend * jnp.exp(-0.5 * squared) + (trend * self.roughness) * detail

    def diagonal(self, x: Array) -> Array:
        return jnp.ones(len(x))

    def describe(self) -> str:
        return "rbf + matern52"

    def bases(self, key: Key, dims: int, size: int) -> tuple[Function, ...]:
        scale, trend = jnp.asarray(_or_one(self.lengthscale)), 1 / (1 + self.roughness)
        parts = RBF(scale, trend) + Matern52(scale / self.fineness, trend * self.roughness)
        return parts.bases(key, dims, size)


class Periodic(Kernel):
    """variance · exp(-2 Σ sin²(π (a - b) / period) / smoothness²), with both settings for each input."""

    period: Array | None = setting()
    smoothness: Array = setting(1.0)
    variance: Array = setting(1.0)

    def _circle(self, x: Array) -> Array:
        angle = 2 * np.pi * x / _or_one(self.period)
        return jnp.concatenate([jnp.cos(angle) / self.smoothness, jnp.sin(angle) / self.smoothness], axis=1)

    def __call__(self, a: Array, b: Array) -> Array:
        return self.variance * jnp.exp(-0.5 * squared_distances(self._circle(a), self._circle(b)))

    def bases(self, key: Key, dims: int, size: int) -> tuple[Function, ...]:
        # The Fourier coefficients are Bessel functions: the law of a difference of two Poisson counts.
        harmonic_key, phase_key = jax.random.split(key)
        threefry = jax.random.key(jax.random.bits(harmonic_key, dtype=jnp.uint32))  # all that `poisson` takes
        counts = jax.random.poisson(threefry, 0.5 / self.smoothness**2, (2, size, dims))
        frequencies = (counts[0] - counts[1]) / _or_one(self.period)
        return (features.waves(phase_key, frequencies, jnp.full(size, self.variance / size)),)


class Explicit(Kernel):
    """A kernel with a few features of its own."""

    @abstractmethod
    def features(self, x: Array) -> Array:
        """(features, rows)."""

    def __call__(self, a: Array, b: Array) -> Array:
        return self.features(a).T @ self.features(b)

    def diagonal(self, x: Array) -> Array:
        return jnp.sum(self.features(x) ** 2, axis=0)

    def bases(self, key: Key, dims: int, size: int) -> tuple[Function, ...]:
        return (Partial(_features, self),)

    def sections(self, centres: Array, weights: Array) -> tuple[Term, ...]:
        return (Term(Partial(_features, self), self.features(centres) @ weights),)


def _features(kernel: Explicit, x: Array) -> Array:
    return kernel.features(x)


class Linear(Explicit):
    """Σ (a - origin)(b - origin) / lengthscale²."""

    lengthscale: Array | None = setting()
    origin: Array | None = setting()

    def features(self, x: Array) -> Array:
        return ((x if self.origin is None else x - self.origin) / _or_one(self.lengthscale)).T


class Constant(Explicit):
    variance: Array = setting(1.0)

    def features(self, x: Array) -> Array:
        return jnp.full((1, len(x)), jnp.sqrt(self.variance))

    def __call__(self, a: Array, b: Array) -> Array:
        return jnp.full((len(a), len(b)), self.variance)


class White(Kernel):
    """Noise: it belongs to each observation, so even two at the same point do not share it."""

    variance: Array = setting(1.0)

    def __call__(self, a: Array, b: Array) -> Array:
        return jnp.zeros((len(a), len(b)), a.dtype)

    def noise(self, x: Array) -> Array:
        return jnp.full(len(x), self.variance)

    def bases(self, key: Key, dims: int, size: int) -> tuple[Function, ...]:
        return ()


class VaryingNoise(White):
    """White noise whose log variance adds a smooth function of the inputs."""

    kernel: Kernel = eqx.field(default_factory=RBF)
    centres: Array = setting()
    weights: Array = setting()

    def noise(self, x: Array) -> Array:
        return self.variance * jnp.exp(self.weights @ self.kernel(self.centres, x))


class Sum(Kernel):
    left: Kernel
    right: Kernel

    def __call__(self, a: Array, b: Array) -> Array:
        return self.left(a, b) + self.right(a, b)

    def diagonal(self, x: Array) -> Array:
        return self.left.diagonal(x) + self.right.diagonal(x)

    def noise(self, x: Array) -> Array:
        return self.left.noise(x) + self.right.noise(x)

    def bases(self, key: Key, dims: int, size: int) -> tuple[Function, ...]:
        left_key, right_key = jax.random.split(key)
        return self.left.bases(left_key, dims, size) + self.right.bases(right_key, dims, size)

    def sections(self, centres: Array, weights: Array) -> tuple[Term, ...]:
        return self.left.sections(centres, weights) + self.right.sections(centres, weights)

    def describe(self) -> str:
        return f"{self.left.describe()} + {self.right.describe()}"


class Product(Kernel):
    left: Kernel
    right: Kernel

    def __call__(self, a: Array, b: Array) -> Array:
        return self.left(a, b) * self.right(a, b)

    def diagonal(self, x: Array) -> Array:
        return self.left.diagonal(x) * self.right.diagonal(x)

    def noise(self, x: Array) -> Array:
        right_noise = self.right.noise(x)
        return (
            self.left.noise(x) * (self.right.diagonal(x) + right_noise) + self.left.diagonal(x) * right_noise
        )

    def bases(self, key: Key, dims: int, size: int) -> tuple[Function, ...]:
        left_key, right_key, pair_key = jax.random.split(key, 3)
        return tuple(
            features.product(pair_key, left, right, dims, size)
            for left in self.left.bases(left_key, dims, size)
            for right in self.right.bases(right_key, dims, size)
        )

    def describe(self) -> str:
        parts = (self.left, self.right)
        return " * ".join(
            f"({part.describe()})" if isinstance(part, Sum) else part.describe() for part in parts
        )


class Levels(Kernel):
    """Several fidelities, each a weighted sum of the same independent parts. The last column is the level."""

    parts: tuple[Kernel, ...] = eqx.field(converter=tuple)
    loadings: Array = setting()  # (parts, levels)
    noises: Array = setting()  # a variance for each level

    def _indicators(self, x: Array) -> Array:
        return (jnp.abs(x[:, -1] - np.arange(len(self.noises))[:, None]) < 0.5).astype(x.dtype)

    def __call__(self, a: Array, b: Array) -> Array:
        weights = zip(
            self.parts, self.loadings @ self._indicators(a), self.loadings @ self._indicators(b), strict=True
        )
        return total(left[:, None] * part(a[:, :-1], b[:, :-1]) * right for part, left, right in weights)

    def diagonal(self, x: Array) -> Array:
        weights = zip(self.parts, self.loadings @ self._indicators(x), strict=True)
        return total(weight**2 * part.diagonal(x[:, :-1]) for part, weight in weights)

    def noise(self, x: Array) -> Array:
        return self.noises @ self._indicators(x)

    def bases(self, key: Key, dims: int, size: int) -> tuple[Function, ...]:
        parts = zip(self.parts, self.loadings, jax.random.split(key, len(self.parts)), strict=True)
        return tuple(
            Partial(_loaded, self, loading, basis)
            for part, loading, key in parts
            for basis in part.bases(key, dims - 1, size)
        )


def _loaded(kernel: Levels, loading: Array, basis: Function, x: Array) -> Array:
    return basis(x[:, :-1]) * (loading @ kernel._indicators(x))


class Mapped(Kernel):
    """A kernel on a function of the inputs."""

    kernel: Kernel

    @abstractmethod
    def map(self, x: Array) -> Array: ...

    def wrap(self, kernel: Kernel) -> Self:
        return dataclasses.replace(self, kernel=kernel)

    def __call__(self, a: Array, b: Array) -> Array:
        return self.kernel(self.map(a), self.map(b))

    def diagonal(self, x: Array) -> Array:
        return self.kernel.diagonal(self.map(x))

    def noise(self, x: Array) -> Array:
        return self.kernel.noise(self.map(x))

    def bases(self, key: Key, dims: int, size: int) -> tuple[Function, ...]:
        mapped_dims = jax.eval_shape(self.map, jnp.zeros((1, dims))).shape[1]
        return tuple(Partial(_mapped, self, basis) for basis in self.kernel.bases(key, mapped_dims, size))


def _mapped(kernel: Mapped, basis: Function, x: Array) -> Array:
    return basis(kernel.map(x))


class Restricted(Mapped):
    columns: tuple[int | str, ...] = eqx.field(static=True, converter=tuple)

    def map(self, x: Array) -> Array:
        return x[:, np.array(self.columns)]

    def describe(self) -> str:
        return f"{self.kernel.describe()} on {list(self.columns)}"


class OnFeatures(Mapped):
    """A kernel on function(parameters, x), such as a neural network's last layer."""

    function: Callable[[Any, Array], Array] = eqx.field(static=True)
    parameters: Any

    def map(self, x: Array) -> Array:
        return self.function(self.parameters, x)


class Sheared(Mapped):
    """Mixes each input with the others, for ridges and valleys that do not follow the axes."""

    shear: Array = setting()  # the entries off the diagonal, by rows

    def map(self, x: Array) -> Array:
        dims = x.shape[1]
        entries = jnp.column_stack([jnp.ones(dims - 1), self.shear.reshape(dims - 1, dims)])
        return x @ jnp.append(entries, 1).reshape(dims, dims)

    def describe(self) -> str:
        return f"{self.kernel.describe()}, on mixed inputs"


class Bent(Mapped):
    """Bends each input in [0, 1], for outputs that change quickly at one end of a range."""

    strength: Array = setting(0.0)

    def map(self, x: Array) -> Array:
        return _bend(x, self.strength)

    def describe(self) -> str:
        return f"{self.kernel.describe()}, on warped inputs"


@jax.custom_jvp
def _bend(x: Array, strength: Array) -> Array:
    return bend(x, strength)


# Each input has its own strength, so both Jacobians are diagonal. Forward mode finds them in one fused
# pass, which compiles several times faster than the same derivative in reverse.
_bend.defjvps(
    lambda change, _, x, strength: (
        change * jax.jvp(lambda x: bend(x, strength), (x,), (jnp.ones_like(x),))[1]
    ),
    lambda change, _, x, strength: (
        change * jax.jvp(Partial(bend, x), (strength,), (jnp.ones_like(strength),))[1]
    ),
)

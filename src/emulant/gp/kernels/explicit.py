"""Kernels with a few features of their own, and noise."""

from abc import abstractmethod

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from emulant.core.arrays import Array, Key
from emulant.core.emulator import Function
from emulant.gp.features import Term
from emulant.gp.kernels.base import Kernel, or_one, setting
from emulant.gp.kernels.stationary import RBF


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
        return ((x if self.origin is None else x - self.origin) / or_one(self.lengthscale)).T


class Quadratic(Kernel):
    """A quadratic trend: the linear kernel, plus the square of one that has scales and columns of its own.

    Sums and products of kernels give the same, but take several times as long to compile.
    """

    lengthscale: Array | None = setting()
    origin: Array | None = setting()
    radius: Array = setting(1.0)  # the lengthscales of the squared part
    linear_only: tuple[int, ...] = eqx.field(static=True, default=(), converter=tuple)

    def _parts(self, dims: int) -> tuple[Linear, Linear]:
        radius = jnp.where(np.isin(np.arange(dims), self.linear_only), 1e30, self.radius)
        return Linear(self.lengthscale, self.origin), Linear(radius, self.origin)

    def __call__(self, a: Array, b: Array) -> Array:
        line, root = self._parts(a.shape[1])
        return line(a, b) + root(a, b) ** 2

    def diagonal(self, x: Array) -> Array:
        line, root = self._parts(x.shape[1])
        return line.diagonal(x) + root.diagonal(x) ** 2

    def bases(self, key: Key, dims: int, size: int) -> tuple[Function, ...]:
        line, root = self._parts(dims)
        return (line + root * root).bases(key, dims, size)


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

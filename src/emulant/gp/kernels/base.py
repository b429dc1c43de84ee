"""What a kernel is, and the ways to join and restrict kernels."""

import dataclasses
from abc import abstractmethod
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from emulant.core.arrays import Array, Key, as_floats
from emulant.core.emulator import Function
from emulant.gp import features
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


def or_one(value: Array | None) -> Array | float:
    return 1.0 if value is None else value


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

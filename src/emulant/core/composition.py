"""Emulators made of other emulators."""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from scipy.linalg import hadamard

from emulant.core.arrays import Array, Key, bucket, namespace, total
from emulant.core.emulator import DEFAULT_FEATURES, Emulator, Function, GaussianEmulator, Moments, Stacked
from emulant.core.transforms import quadrature


def _normal_points(dims: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights with a standard normal's first three moments, and in one dimension many more."""
    if dims == 1:
        nodes, weights = map(np.array, quadrature(9))
        return nodes[:, None], weights
    signs = hadamard(bucket(dims, 2))[:, :dims]
    return np.vstack([signs, -signs]) * 1.0, np.full(2 * len(signs), 0.5 / len(signs))


class Composed(Emulator):
    """outer(x @ mixing + inner(x) @ loading + offset): a deep GP, or one fidelity built on another."""

    inner: Emulator
    outer: Emulator
    mixing: Array
    loading: Array
    offset: Array

    def predict(self, x: Array) -> Moments:
        mean, variance, _ = (jnp.reshape(part, (len(x), -1)) for part in self.inner.predict(x))
        nodes, weights = _normal_points(len(self.loading))
        points = x @ self.mixing + (mean + nodes[:, None] * jnp.sqrt(variance)) @ self.loading + self.offset
        outer = self.outer.predict(points.reshape(-1, len(self.offset)))
        means, variances, noises = (jnp.reshape(part, (len(nodes), -1)) for part in outer)
        centre = weights @ means
        return Moments(centre, weights @ (variances + (means - centre) ** 2), weights @ noises)

    def draw(self, key: Key, count: int = 1, features: int = DEFAULT_FEATURES) -> Function:
        inner_key, outer_key = jax.random.split(key)
        functions = self.inner.draw(inner_key, count, features), self.outer.draw(outer_key, count, features)
        return Partial(_composed, *functions, self.mixing, self.loading, self.offset)

    def with_outputs_scaled(self, factor: float) -> Self:
        outer: Any = self.outer
        return type(self)(
            self.inner, outer.with_outputs_scaled(factor), self.mixing, self.loading, self.offset
        )


def _composed(
    inner: Function, outer: Function, mixing: Array, loading: Array, offset: Array, x: Array
) -> Array:
    return outer(x @ mixing + inner(x).reshape(-1, len(loading)) @ loading + offset)


class Combination(Emulator):
    """A weighted sum of independent emulators. Its noise is the sum of theirs, weighted, and its own."""

    parts: tuple[Emulator, ...] = eqx.field(converter=tuple)
    weights: Array  # the first axis runs over the parts
    noise: Array

    def predict(self, x: Array) -> Moments:
        pairs = [(weight, part.predict(x)) for weight, part in zip(self.weights, self.parts, strict=True)]
        return Moments(
            total(weight * moments.mean for weight, moments in pairs),
            total(weight**2 * moments.variance for weight, moments in pairs),
            total(weight**2 * moments.noise for weight, moments in pairs) + self.noise,
        )

    def draw(self, key: Key, count: int = 1, features: int = DEFAULT_FEATURES) -> Function:
        keyed = zip(self.parts, jax.random.split(key, len(self.parts)), strict=True)
        return Partial(_weighted, tuple(part.draw(key, count, features) for part, key in keyed), self.weights)

    def mean_function(self) -> Function:
        return Partial(_weighted, tuple(part.mean_function() for part in self.parts), self.weights)


def _weighted(functions: tuple[Function, ...], weights: Array, x: Array) -> Array:
    return total(weight * function(x) for weight, function in zip(weights, functions, strict=True))


class Together(Emulator):
    """Several outputs from independent emulators; with loadings, centre + parts @ loadings."""

    parts: tuple[Emulator, ...] = eqx.field(converter=tuple)
    loadings: Array | None = None
    centre: Array | float = 0.0

    def predict(self, x: Array) -> Moments:
        mean, variance, noise = jax.tree.map(
            lambda *parts: jnp.stack(parts, 1), *(part.predict(x) for part in self.parts)
        )
        if self.loadings is None:
            return Moments(mean, variance, noise)
        return Moments(
            self.centre + mean @ self.loadings, variance @ self.loadings**2, noise @ self.loadings**2
        )

    def draw(self, key: Key, count: int = 1, features: int = DEFAULT_FEATURES) -> Function:
        keyed = zip(self.parts, jax.random.split(key, len(self.parts)), strict=True)
        functions = tuple(part.draw(key, count, features) for part, key in keyed)
        return Partial(_side_by_side, functions, self.loadings, self.centre)


def _side_by_side(functions: tuple[Function, ...], loadings: Array | None, centre: Array, x: Array) -> Array:
    values = jnp.stack([function(x) for function in functions], 1)
    return values if loadings is None else centre + values @ loadings


class Mixture(Emulator):
    """Emulators that are equally likely, such as GPs under sampled settings. `gains` scale their values."""

    members: Stacked
    gains: Array

    def predict(self, x: Array) -> Moments:
        means, variances, noises = self.members.predict(x)
        means, squares = means * self.gains, self.gains**2 / len(self.gains)
        return Moments(means.mean(axis=1), variances @ squares + means.var(axis=1), noises @ squares)

    def draw(self, key: Key, count: int = 1, features: int = DEFAULT_FEATURES) -> Function:
        member_key, key = jax.random.split(key)
        size = len(self.gains)
        chosen = (jax.random.randint(member_key, (), 0, size) + np.arange(count)) % size
        weights = (chosen[:, None] == np.arange(size)) * self.gains
        return Partial(_chosen, self.members.draw(key, count, features), weights)


def _chosen(functions: Function, weights: Array, x: Array) -> Array:
    return jnp.sum(functions(x) * weights, axis=1)


class Corrected(Combination):
    """A multiple of a cheap source's emulator, plus one of what it misses. Only the second has the noise."""

    def predict(self, x: Array) -> Moments:
        return super().predict(x)._replace(noise=self.parts[1].predict(x).noise)

    @classmethod
    def of(cls, cheap: Emulator, slope: np.ndarray, correction: Emulator) -> Self:
        return cls((cheap, correction), np.array([slope, np.ones_like(slope)]), np.zeros(()))


def trusted_slope(cheap: np.ndarray, real: np.ndarray) -> np.ndarray:
    """Of real values on a cheap source's, for each column: one, until the data shows otherwise."""
    cheap, gap = cheap - cheap.mean(axis=0), real - cheap - (real - cheap).mean(axis=0)
    return 1 + np.sum(cheap * gap, axis=0) / (np.sum(cheap**2, axis=0) + 4 * gap.var(axis=0) + 1e-300)


class AtLevel(GaussianEmulator):
    """One fidelity of a joint emulator, whose last input is the level."""

    joint: GaussianEmulator
    level: Array

    def at(self, level: float) -> Self:
        return type(self)(self.joint, np.asarray(float(level)))

    def predict(self, x: Array) -> Moments:
        return self.joint.predict(with_level(x, self.level))

    def covariance(self, a: Array, b: Array) -> Array:
        return self.joint.covariance(with_level(a, self.level), with_level(b, self.level))

    def condition(self, x: Array, y: Array) -> Self:
        return type(self)(self.joint.condition(with_level(x, self.level), y), self.level)

    def draw(self, key: Key, count: int = 1, features: int = DEFAULT_FEATURES) -> Function:
        return Partial(_at_level, self.joint.draw(key, count, features), self.level)


def with_level(x: Array, level: Array) -> Array:
    xp = namespace(x, level)
    return xp.column_stack([x, xp.broadcast_to(level, len(x))])


def _at_level(function: Function, level: Array, x: Array) -> Array:
    return function(with_level(x, level))

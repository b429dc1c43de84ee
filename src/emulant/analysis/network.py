"""Emulators and known functions that feed each other. Doubt passes through by composing whole draws."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from emulant.core.arrays import Array, Key
from emulant.core.emulator import DEFAULT_FEATURES, Emulator, Function, Moments

DRAWS, _FEATURES = 128, 384


class Known(Emulator):
    """A function of one row, which leaves no doubt."""

    function: Function = eqx.field(static=True)

    def __call__(self, x: Array) -> Array:
        return jax.vmap(self.function)(x)

    def predict(self, x: Array) -> Moments:
        values = self(x)
        return Moments(values, jnp.zeros_like(values), jnp.zeros_like(values))

    def draw(self, key: Key, count: int = 1, features: int = DEFAULT_FEATURES) -> Function:
        return self


class Wiring(eqx.Module):
    """The signals that a stage reads, and those that become `keep` times themselves plus its values."""

    sources: tuple[int, ...] = eqx.field(static=True)
    targets: tuple[int, ...] = eqx.field(static=True)
    keep: Array


class Stage(NamedTuple):
    emulator: Emulator  # with an axis of outputs
    wiring: Wiring


class Flow(eqx.Module):
    """Functions in the places of the stages."""

    functions: tuple[Function, ...]
    wirings: tuple[Wiring, ...]
    count: int = eqx.field(static=True)

    def signals(self, x: Array) -> Array:
        """The inputs, then every output."""
        columns = dict(enumerate(x.T))
        for function, wiring in zip(self.functions, self.wirings, strict=True):
            values = function(
                jnp.stack(jnp.broadcast_arrays(*(columns[source] for source in wiring.sources)), 1)
            )
            for target, value in zip(wiring.targets, values.T, strict=True):
                columns[target] = wiring.keep * columns.get(target, 0) + value
        ordered = jnp.broadcast_arrays(jnp.zeros(self.count), *(columns[index] for index in sorted(columns)))
        return jnp.stack(ordered[1:], 1)

    def __call__(self, x: Array) -> Array:
        return self.signals(x)[:, x.shape[1] :]


def _towards(mean: Function, drawn: Function, share: Array, x: Array) -> Array:
    return (1 - share) * mean(x) + share * drawn(x)


class Network(Emulator):
    """Its stages are in order. A stage's noise is in its measurement, and so is not passed on."""

    stages: tuple[Stage, ...]

    def _flow(self, functions: list[Function], count: int) -> Flow:
        return Flow(tuple(functions), tuple(stage.wiring for stage in self.stages), count)

    def draw(self, key: Key, count: int = 1, features: int = DEFAULT_FEATURES) -> Flow:
        keyed = zip(self.stages, jax.random.split(key, len(self.stages)), strict=True)
        return self._flow([stage.emulator.draw(key, count, features) for stage, key in keyed], count)

    def partly_drawn(self, shares: Array) -> Flow:
        """With each stage drawn where its share is one, and at its mean where it is zero."""
        parts = zip(
            self.stages, self.draw(jax.random.key(0), DRAWS, _FEATURES).functions, shares, strict=True
        )
        return self._flow(
            [Partial(_towards, stage.emulator.mean_function(), *rest) for stage, *rest in parts], DRAWS
        )

    def signal_moments(self, x: Array) -> Moments:
        flow = self.draw(jax.random.key(0), DRAWS, _FEATURES)
        signals = jax.lax.map(lambda row: flow.signals(jnp.tile(row, (DRAWS, 1))), x)
        mean, noise = signals.mean(axis=1), jnp.zeros(signals[:, 0].shape)
        for emulator, wiring in self.stages:
            noise = noise.at[:, np.array(wiring.targets)].set(
                emulator.predict(mean[:, np.array(wiring.sources)]).noise
            )
        return Moments(mean, signals.var(axis=1, ddof=1), noise)

    def predict(self, x: Array) -> Moments:
        return Moments(*(part[:, x.shape[1] :] for part in self.signal_moments(x)))


class OneOutput(Emulator):
    joint: Emulator
    index: Array

    def predict(self, x: Array) -> Moments:
        return Moments(*(jnp.take(part, self.index, axis=1) for part in self.joint.predict(x)))

    def draw(self, key: Key, count: int = 1, features: int = DEFAULT_FEATURES) -> Function:
        return Partial(_column, self.joint.draw(key, count, features), self.index)


def _column(function: Function, index: Array, x: Array) -> Array:
    return jnp.take(function(x), index, axis=1)


def most_telling(candidates: np.ndarray, outputs: np.ndarray, count: int) -> list[int]:
    """Points whose values, (points, draws, columns), would explain most of the draws of `outputs`."""
    candidates, outputs = (part - part.mean(axis=1, keepdims=True) for part in (candidates, outputs))
    floor, chosen = 1e-6 * np.square(candidates).sum(axis=1).mean(axis=0) + 1e-300, list[int]()
    for _ in range(count):
        units = candidates / np.sqrt(np.square(candidates).sum(axis=1, keepdims=True) + floor)
        gains = np.square(np.einsum("pdc,qd->pcq", units, outputs, optimize=True)).sum(axis=(1, 2))
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        known = np.linalg.qr(units[chosen[-1]])[0]
        candidates, outputs = candidates - known @ (known.T @ candidates), outputs - outputs @ known @ known.T
    return chosen

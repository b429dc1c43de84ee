"""What an analysis evaluates: an emulator or a plain function, over a space."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from emulant.core.arrays import Array, map_rows, namespace
from emulant.core.compiling import compiled, for_chunks
from emulant.core.emulator import Emulator, Function
from emulant.space.designs import shares
from emulant.space.space import Space

DRAWS, _FEATURES = 64, 512


class Frame(NamedTuple):
    """From a space's unit columns to an emulator's inputs."""

    origin: Array
    span: Array
    logged: Array
    placement: Array  # (unit columns, inputs), of zeros and ones

    def __call__(self, unit: Array) -> Array:
        xp, scaled = namespace(unit, self.origin), self.origin + self.span * unit
        return xp.where(self.logged, xp.exp(scaled * self.logged), scaled) @ self.placement


def _mean(emulator: Emulator, x: Array) -> Array:
    return emulator.predict(x).mean


@compiled
def _draw(emulator: Emulator, seed: Array) -> Function:
    return emulator.draw(jax.random.key(seed), DRAWS, _FEATURES)


def _through_all(functions: Function, x: Array) -> Array:
    return jax.lax.map(lambda row: functions(row[None]), x, batch_size=16)


@dataclasses.dataclass
class Subject:
    """Rows are the space's numbers, and values have a last axis of outputs."""

    space: Space
    outputs: tuple[str, ...]
    source: Emulator | Callable[[np.ndarray], np.ndarray]
    frame: Frame
    seed: int

    @functools.cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def shares(self, count: int, copies: int = 1) -> np.ndarray:
        """(copies, count, variables): a scrambled Sobol sample of quantiles."""
        return np.array(
            np.split(shares("sobol", count, copies * len(self.space.parts), self.rng), copies, axis=1)
        )

    def inputs(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.frame(self.space.encode(rows)))

    def _over(self, function: Callable[[np.ndarray], Array], rows: np.ndarray) -> np.ndarray:
        flat = self.inputs(rows.reshape(-1, rows.shape[-1]))
        values = np.asarray(map_rows(function, flat, 256, 256, threads=True))
        return values.reshape(*rows.shape[:-1], *values.shape[1:])

    def mean(self, rows: np.ndarray) -> np.ndarray:
        if isinstance(self.source, Emulator):
            return self._over(for_chunks(_mean, self.source), rows)
        return self.source(rows.reshape(-1, rows.shape[-1])).reshape(*rows.shape[:-1], -1)

    def departures(self, rows: np.ndarray) -> np.ndarray:
        """Of whole drawn functions from the mean, on a new first axis. A plain function has one, of zeros."""
        if not isinstance(self.source, Emulator):
            return np.zeros((1, *rows.shape[:-1], len(self.outputs)))
        drawn = self._over(for_chunks(_through_all, _draw(self.source, np.asarray(self.seed))), rows)
        departures = np.moveaxis(drawn, -2, 0) - self.mean(rows)
        # Centred, so that the luck of a few draws does not shift an interval.
        return departures - departures.mean(axis=0)

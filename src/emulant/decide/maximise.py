"""The allowed, untried row with the highest score."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from emulant.core.arrays import Array, map_rows
from emulant.core.compiling import hot
from emulant.core.emulator import Function, Moments, Predictor, predicted
from emulant.decide.ascent import ascend
from emulant.decide.regions import Basin, outside
from emulant.space.designs import fresh_sample
from emulant.space.space import Space, unseen

_CHUNK, _STARTS = 256, 8
_SHUNNED = -1e300
_ROUNDS = np.geomspace(0.15, 2e-4, 7)  # the sizes of random moves, where slopes cannot be followed to the end


@hot
def _scores(score: Function, x: Array) -> Array:
    return score(x)


class Region(NamedTuple):
    centres: np.ndarray  # good points, whose surroundings are searched closely
    low: np.ndarray | float = 0.0
    high: np.ndarray | float = 1.0
    avoided: Sequence[Basin] = ()

    def ranked(self, x: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.where(outside(self.avoided, x), values, _SHUNNED) if self.avoided else values


@dataclasses.dataclass
class Maximiser:
    space: Space
    seen: np.ndarray
    rng: np.random.Generator
    traced: bool  # whether JAX can compile and differentiate the models and the score

    def _map(self, compiled: Callable[..., Any], function: Any, x: np.ndarray, chunk: int = _CHUNK) -> Any:
        apply = compiled if self.traced else compiled.__wrapped__  # type: ignore[attr-defined]
        return map_rows(lambda rows: apply(function, rows), x, chunk, chunk)

    def predict(self, predictor: Predictor, x: np.ndarray) -> Moments:
        return self._map(predicted, predictor, x, _CHUNK // 4)

    def sample(self, count: int) -> np.ndarray:
        """Allowed points all over the space."""
        rows = fresh_sample(self.space, count, self.seen[:0], self.rng)
        return self.space.encode(rows[self.rng.permutation(len(rows))[:count]])

    def best(self, score: Function, region: Region) -> tuple[np.ndarray, float]:
        space = self.space

        def scored(x: np.ndarray) -> np.ndarray:
            return (
                region.ranked(x, np.fmax(self._map(_scores, score, x), _SHUNNED)) if len(x) else np.zeros(0)
            )

        if space.listing is not None:
            rows = fresh_sample(space, 0, self.seen, self.rng)
            return _highest(rows, scored(space.encode(rows)))
        x = self._candidates(region)
        if space.is_box and self.traced:
            ends, values = self._climb(score, x, scored(x), region)
            rows = space.decode(ends)
            if (new := unseen(rows, self.seen) & (region.ranked(ends, values) > _SHUNNED)).any():
                return _highest(rows[new], values[new])
        rows = self._allowed(x)
        rows = (
            rows if len(rows) >= _STARTS else np.vstack([rows, fresh_sample(space, 32, self.seen, self.rng)])
        )
        values = scored(space.encode(rows))
        for size in ([0] if self.traced and space.ordered.any() else []) + list(_ROUNDS):
            if size:
                x = self._moved(space.encode(rows[np.argsort(-values)[:4]]), np.full(_CHUNK, size), region)
            else:
                x = self._climb(score, space.encode(rows), values, region)[0]
            more = self._allowed(x)
            rows, values = np.vstack([rows, more]), np.append(values, scored(space.encode(more)))
        return _highest(rows, values)

    def _allowed(self, x: np.ndarray) -> np.ndarray:
        rows = self.space.repair(self.space.decode(x), self.rng)
        rows = rows[unseen(rows, self.seen)]
        return rows[self.space.allows(rows)]

    def _candidates(self, region: Region) -> np.ndarray:
        """Half lie anywhere in the region, and half near its centres, at all scales."""
        count = _CHUNK * (1 if self.space.width <= 4 else 2)
        anywhere = region.low + (region.high - region.low) * self.rng.random((count, self.space.width))
        return np.vstack([anywhere, self._moved(region.centres, np.geomspace(0.3, 3e-4, count), region)])

    def _moved(self, parents: np.ndarray, sizes: np.ndarray, region: Region) -> np.ndarray:
        space, shape = self.space, (len(sizes), self.space.width)
        x = parents[self.rng.integers(len(parents), size=len(sizes))]
        moves = (self.rng.random(shape) - 0.5) * (3 * sizes[:, None])
        if shape[1] > 8:  # in many dimensions, a move along all of them is never for the better
            moves *= self.rng.random(shape) < 8 / shape[1]
        if not space.is_box:
            # A small move would be rounded away, so discrete inputs now and then make a whole one.
            jumps = (self.rng.random((len(sizes), len(space.parts))) < 1 / (1 + len(space.parts)))[
                :, space.owners
            ]
            steps = np.where(space.ordered, 2 / (space.counts[space.owners] - 1).clip(1), 10)
            moves += jumps * steps * self.rng.uniform(-1, 1, shape)
        return np.where(space.ordered, (x + moves).clip(region.low, region.high), x + moves)

    def _climb(
        self, score: Function, x: np.ndarray, values: np.ndarray, region: Region
    ) -> tuple[np.ndarray, np.ndarray]:
        """From the best of each stretch of the candidates, so that the starts differ in kind."""
        stretches = np.resize(np.arange(len(x)), (_STARTS, -(-len(x) // _STARTS)))
        starts = x[stretches[np.arange(_STARTS), values[stretches].argmax(axis=1)]]
        distance = np.sqrt(np.square(starts[:, None] - region.centres).sum(axis=2).min(axis=1))
        low, high = (np.where(self.space.ordered, end, starts) for end in (region.low, region.high))
        steps = np.asarray(min(14 + x.shape[1], 40))
        ends, scores = ascend(score, starts, np.clip(0.3 * distance, 1e-4, 0.05), low, high, steps)
        return np.asarray(ends), np.asarray(scores)


def _highest(rows: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, float]:
    return rows[values.argmax()], float(values.max())

"""The one loop's step: from the trials so far to the next row."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from emulant.core.linalg import blas_threads
from emulant.decide.acquisitions import Rule
from emulant.decide.history import History, Target
from emulant.decide.learning import Criterion, most_informative
from emulant.decide.levels import designed_at_level, place_in_design, with_best_level
from emulant.decide.maximise import Maximiser
from emulant.decide.memory import Memory
from emulant.decide.noise import noise_probe
from emulant.decide.optimising import towards_front, towards_minimum
from emulant.decide.situation import Models, Situation
from emulant.space.designs import Method, next_in_design, shares
from emulant.space.space import Space

MODEL_ROWS = 1024
_LEAST_RESULTS = 3


def initial_size(space: Space) -> int:
    return int(np.clip(2 * np.sum(space.counts > 1) + 2, 5, 10))


@dataclasses.dataclass(frozen=True)
class Search:
    """With one fidelity nothing depends on the budget, so a study can be stopped and extended at will."""

    targets: Sequence[Target]
    models: Models
    rule: Rule | Criterion
    design: Method
    initial: int
    noisy: bool | None
    traced: bool
    seed: int

    def situation(self, space: Space, history: History, memory: Memory) -> Situation:
        rng = np.random.default_rng([self.seed, len(history.numbers)])
        maximiser = Maximiser(space, history.numbers, rng, self.traced)
        return Situation(
            self._thinned(history.screened(self.targets)), self.targets, self.models, maximiser, memory
        )

    def _thinned(self, history: History) -> History:
        """A long study's models see its best, its newest and an even sample of the rest."""
        rows = len(history.numbers)
        if rows <= MODEL_ROWS:
            return history
        priority = np.random.default_rng(self.seed).random(rows) + history.waiting
        priority[-MODEL_ROWS // 8 :] = 2
        for target, column in zip(self.targets, history.outputs.T, strict=True):
            ranked = np.where(history.meets(self.targets), target.sign * column, np.inf)
            priority[np.argsort(ranked)[: abs(target.sign) * MODEL_ROWS // 8]] = 2
        return history.take(np.sort(np.argsort(-priority)[:MODEL_ROWS]))

    def has_model(self, situation: Situation) -> bool:
        needed = [
            index
            for index, target in enumerate(self.targets)
            if target.sign or target.limited or not situation.objectives
        ]
        return all(np.sum(~np.isnan(situation.values(output))) >= _LEAST_RESULTS for output in needed)

    def next_row(self, space: Space, history: History, memory: Memory, closing: bool) -> np.ndarray:
        """When the budget is `closing`, what cheap fidelities found is checked at the highest."""
        situation, (place, level) = (
            self.situation(space, history, memory),
            place_in_design(space, len(history.numbers), self.initial),
        )
        if place >= self.initial and self.has_model(situation):
            with blas_threads(0):
                single = space.fidelity is None or closing
                return self._modelled(situation) if single else with_best_level(situation, self._modelled)
        size = self.initial if place < self.initial else 1 << place.bit_length()
        wanted = space.spread(
            _design_shares(self.design, size, len(space.parts), self.seed)[place : place + 1]
        )[0]
        if space.fidelity is None:
            return next_in_design(space, wanted, history.numbers, situation.maximiser.rng)
        return designed_at_level(space, wanted, level, history.numbers, situation.maximiser.rng)

    def _modelled(self, situation: Situation) -> np.ndarray:
        if isinstance(self.rule, str):
            return most_informative(situation, self.rule)
        if len(situation.objectives) > 1:
            return towards_front(situation)
        in_doubt = self.noisy is None and len(situation.x) >= 2 * self.initial and situation.levels is None
        probe = noise_probe(situation) if in_doubt else None
        return towards_minimum(situation, self.rule, self.initial) if probe is None else probe


@functools.lru_cache(maxsize=4)
def _design_shares(method: Method, count: int, dims: int, seed: int) -> np.ndarray:
    return shares(method, count, dims, np.random.default_rng(seed))

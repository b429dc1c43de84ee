"""The one loop's step: from the trials so far to the next row."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from emulant.core.linalg import blas_threads
from emulant.decide.acquisitions import Rule
from emulant.decide.history import History, Target
from emulant.decide.learning import Criterion, most_informative
from emulant.decide.maximise import Maximiser
from emulant.decide.noise import noise_probe
from emulant.decide.optimising import towards_front, towards_minimum
from emulant.decide.situation import Memory, Models, Situation
from emulant.space.designs import Method, next_in_design, shares
from emulant.space.space import Space

MODEL_ROWS = 1024
_LEAST_RESULTS = 3


def initial_size(space: Space) -> int:
    return int(np.clip(2 * np.sum(space.counts > 1) + 2, 5, 10))


@dataclasses.dataclass(frozen=True)
class Search:
    """Nothing here depends on the budget, so a study can be stopped and extended at any point."""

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

    def has_model(self, history: History) -> bool:
        needed = [bool(target.sign or target.limited) for target in self.targets]
        counts = np.sum(~np.isnan(history.outputs), axis=0)
        return bool(
            np.all(
                (counts[needed] if any(target.sign for target in self.targets) else counts) >= _LEAST_RESULTS
            )
        )

    def next_row(self, space: Space, history: History, memory: Memory) -> np.ndarray:
        situation, step = self.situation(space, history, memory), len(history.numbers)
        rng = situation.maximiser.rng
        if step < self.initial or not self.has_model(situation.history):
            size = self.initial if step < self.initial else 1 << step.bit_length()
            wanted = _design_shares(self.design, size, len(space.parts), self.seed)[step : step + 1]
            return next_in_design(space, space.spread(wanted)[0], history.numbers, rng)
        with blas_threads(0):
            if isinstance(self.rule, str):
                return most_informative(situation, self.rule)
            if len(situation.objectives) > 1:
                return towards_front(situation)
            if (
                self.noisy is None
                and step >= 2 * self.initial
                and (probe := noise_probe(situation)) is not None
            ):
                return probe
            return towards_minimum(situation, self.rule, self.initial)


@functools.lru_cache(maxsize=4)
def _design_shares(method: Method, count: int, dims: int, seed: int) -> np.ndarray:
    return shares(method, count, dims, np.random.default_rng(seed))

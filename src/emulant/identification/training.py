"""Training each kind of model on one record: first on short segments, where optima are broad, then whole."""

from typing import NamedTuple

import numpy as np

from emulant.core.arrays import workers
from emulant.identification.arx import ARX, find_delays, realisation, usual_lags
from emulant.identification.candidates import (
    Recipe,
    linear_start,
    normalised,
    prior_about,
    random_dynamics,
    with_basis,
)
from emulant.identification.records import Record
from emulant.identification.shooting import Prior, Shooting, Trained

_RANDOM_STARTS, _RANDOM_ORDERS = 2, 8


def misfit(fit: Trained) -> float:
    return float(np.log(np.nanmean(fit.residuals**2, axis=0) + 1e-10).mean())


class Candidate(NamedTuple):
    fit: Trained
    prior: Prior
    whiten: bool = False

    def trained(self, shooting: Shooting, steps: int, doubt: float = 1.0) -> "Candidate":
        return self._replace(fit=shooting.train(self.fit, self.prior, steps, doubt=doubt, whiten=self.whiten))

    @property
    def misfit(self) -> float:
        return misfit(self.fit)


class Trainer:
    """`filled` is the record with its missing outputs interpolated, but not its held-out ones."""

    def __init__(self, record: Record, filled: Record) -> None:
        self._record, outputs = record, filled.outputs
        self._response = ARX.fit(filled, usual_lags(record)).impulse_response(201)
        # Two lags, so that white noise on the sensors cancels.
        near, far = (np.nanmean((outputs[lag:] - outputs[:-lag]) ** 2) for lag in (1, 2))
        self._pace = float(np.sqrt(np.clip(max((far - near) / 3, near / 4), 1e-4, 1)))
        self.whole, self._short = Shooting(record), Shooting(record, int(np.clip(8 / self._pace, 16, 64)))

    def linear(self, order: int, rng: np.random.Generator) -> Trained:
        """The best of several starts: a reduced ARX model, and random dynamics."""
        record = self._record
        starts = [realisation(self._response, order)]
        starts += [
            random_dynamics(rng, order, record.inputs.shape[1], self._pace)
            for _ in range(_RANDOM_STARTS * (order <= _RANDOM_ORDERS))
        ]
        fits = (linear_start(self.whole, *start) for start in starts)
        candidates = (Candidate(fit, prior_about(fit, Recipe("linear", order))) for fit in fits)
        trained = (
            candidate.trained(self._short, 12, doubt=0).trained(self.whole, 25, doubt=0)
            for candidate in candidates
        )
        return normalised(min(trained, key=lambda candidate: candidate.misfit).fit)

    def following(
        self, recipe: Recipe, linear: Trained, rng: np.random.Generator, steps: int = 50
    ) -> Candidate:
        """From a linear model of the recipe's order."""
        plain = Candidate(linear, prior_about(linear, Recipe("linear", recipe.order)), recipe.whiten)
        plain = plain.trained(self.whole, 20)
        if recipe.structure == "linear":
            return plain

        def attempt() -> Candidate:
            fit = with_basis(plain.fit, recipe.structure, rng)
            return Candidate(fit, prior_about(fit, recipe), recipe.whiten).trained(
                self._short, 20, doubt=0.25
            )

        attempts = [
            attempt() for _ in range(3 if recipe.structure == "sensor" else 1)
        ]  # cheap, and often stuck
        return min(attempts, key=lambda candidate: candidate.misfit).trained(self.whole, steps)


def choose_delays(record: Record, rng: np.random.Generator) -> np.ndarray:
    """Regression may take a slow lag for a delay, so quick fits try shorter ones as well."""
    found = find_delays(record.filled())
    if found.max() <= 2:
        return found
    recipe, seed = Recipe("state", record.outputs.shape[1] + 2, 0.3), rng.integers(2**31)

    def misfits(delays: np.ndarray) -> np.ndarray:
        trainer, rng = (
            Trainer(record.delayed(delays), record.filled().delayed(delays)),
            np.random.default_rng(seed),
        )
        linear = trainer.linear(recipe.order, rng)
        curved = min(trainer.following(recipe, linear, rng, steps=15).misfit for _ in range(2))
        return np.array([misfit(trainer.linear(recipe.order - 1, rng)), curved])

    options = [np.minimum(found, 1), (found + 1) // 2, found]
    scores, best = list(workers().map(misfits, options)), 0
    for longer in (1, 2):
        # States can stand in for a delay that is too short, but nothing can undo one that is too long.
        best = (
            longer
            if scores[longer][0] < scores[best][0] - 0.1 and scores[longer].sum() < scores[best].sum() - 0.1
            else best
        )
    return options[best]

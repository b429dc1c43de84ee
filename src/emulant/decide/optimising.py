"""The next run when there is a goal."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from emulant.core.emulator import Surrogate
from emulant.decide.acquisitions import Outlook, Rule, expected_improvement, hypervolume_improvement
from emulant.decide.history import usual_spread
from emulant.decide.maximise import Region
from emulant.decide.pareto import undominated
from emulant.decide.regions import Basin, outside, trust_radius
from emulant.decide.situation import Situation

_TRUSTED_DIMS = 15
_MOST_BASINS = 8
_BOLDNESS = (0.3, 1.1, 0.6)  # in turn, so that the best so far is refined whenever the study stops
_ROUND = 5  # once a basin is searched out, one run in this many still goes to the main model
# Expected gains, as shares of the usual spread.
_SETTLED, _POLISHED, _LEAP = 3e-3, 1e-6, 0.03


def towards_front(situation: Situation) -> np.ndarray:
    predictors = tuple(situation.believed(output).latent for output in situation.objectives)
    means = np.column_stack(
        [situation.maximiser.predict(predictor, situation.x).mean for predictor in predictors]
    )
    rows = np.flatnonzero(situation.contenders) if situation.contenders.any() else np.arange(len(means))
    utility = hypervolume_improvement(predictors, means, situation.contenders)
    return situation.choose(utility, Region(situation.x[rows[undominated(means[rows])]]))[0]


class Descent:
    """For one objective."""

    def __init__(self, situation: Situation, rule: Rule, initial: int, avoided: Sequence[Basin] = ()) -> None:
        self._situation, self._rule, self._initial, self._avoided = situation, rule, initial, avoided
        self._surrogate: Surrogate = situation.believed(situation.objectives[0])
        self._values = situation.values(situation.objectives[0])
        self._means = self._mean_at(situation.x)
        self._ranked = np.where(situation.contenders, self._means, np.inf)
        self._spread = usual_spread(self._values[~np.isnan(self._values)])

    def _mean_at(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(self._situation.maximiser.predict(self._surrogate.latent, x).mean)

    def _improve_on(self, best: float, region: Region, boldness: float = 1.0) -> tuple[np.ndarray, float]:
        """The row, and the gain expected of it as a share of the usual spread."""
        maximiser, predictor = self._situation.maximiser, self._surrogate.latent
        outlook = Outlook(
            predictor,
            np.asarray(best),
            np.asarray(boldness),
            lambda: maximiser.predict(predictor, maximiser.sample(512)),
            maximiser.rng,
        )
        row, score = self._situation.choose(self._rule(outlook), region)
        # In latent units: under a long tail, gains that matter are tiny beside the first runs' spread.
        return row, float(np.exp(min(score, 5)) / usual_spread(self._means[~np.isnan(self._values)]))

    def next_row(self) -> np.ndarray:
        situation, step = self._situation, len(self._situation.maximiser.seen)
        if not situation.contenders.any():  # then anything feasible is a gain
            centres = situation.x[np.argsort(self._means)[:8]]
            return self._improve_on(self._means.max() + 3 * self._means.std(), Region(centres))[0]
        best, region = self._ranked.min(), self._region()
        if self._rule is not expected_improvement:
            return self._improve_on(best, region)[0]
        if situation.maximiser.space.pool is not None and self._is_rough():
            # No model can single out the best candidate, so run those most likely to be among the best.
            return self._improve_on(np.quantile(self._ranked[situation.contenders], 0.3), region, 0.6)[0]
        gains = situation.memory.setdefault("gains", [])
        if not is_settled(gains):
            row, gain = self._improve_on(best, region, _BOLDNESS[step % 3])
            gains[:] = [*gains[-1:], gain] if step % 3 else gains
            return row
        if not self._mark_basin(situation.memory.setdefault("basins", [])) and step % _ROUND:
            situation.memory["basins"] = []  # a ripple's better neighbours lie close by
            return self._improve_on(best, region)[0]
        if step % (_ROUND if gains[-1] > _POLISHED else 2 * _ROUND) == 0:
            row, gains[-1] = self._improve_on(best, region, _BOLDNESS[0])
            return row
        output = self._surrogate.output
        target = output.to_latent(output.to_physical(np.asarray(best)) - _LEAP * self._spread)
        return self._improve_on(float(target), region, 1.5)[0]

    def _is_rough(self) -> bool:
        errors = self._surrogate.errors
        return errors is not None and bool(np.sqrt(np.mean(errors**2)) > 0.25 * np.std(self._means))

    def _region(self) -> Region:
        situation, space = self._situation, self._situation.maximiser.space
        leaders, dims = situation.x[np.argsort(self._ranked)[:3]], int(np.sum(space.counts > 1))
        if dims <= _TRUSTED_DIMS:
            return Region(leaders[[0, 0, 0, *range(len(leaders))]], avoided=self._avoided)
        observed = np.where(situation.contenders & situation.history.done, self._values, np.inf)
        radius = trust_radius(observed[~situation.history.waiting], self._initial, dims)
        radii = np.where(space.ordered, np.maximum(radius, 1.5 / space.counts[space.owners]), 1)
        low, high = (leaders[0] - radii).clip(0, 1), (leaders[0] + radii).clip(0, 1)
        return Region(leaders[:1], low, high, self._avoided)

    def _mark_basin(self, basins: list[Basin]) -> bool:
        centre = self._situation.x[self._ranked.argmin()]
        physical = self._surrogate.output.to_physical
        basin = Basin.around(centre, lambda x: physical(self._mean_at(x)), self._spread)
        if basin and (not basins or outside(basins, centre[None])[0]):
            basins.append(basin)
        return basin is not None

    def as_rival(self, basins: list[Basin], lead: float) -> np.ndarray:
        """A step of a descent that knows nothing of the `basins` searched out, whose best value is `lead`."""
        row, gain = self._improve_on(self._ranked.min(), self._region(), 0.55)
        behind = (self._surrogate.output.to_physical(self._ranked.min()) - lead) / self._spread
        if behind < 0:
            self._situation.memory["won"] = True
        elif gain < _SETTLED * np.clip(behind, 0.3, 1):
            self._mark_basin(basins)
        return row


def is_settled(gains: list[float]) -> bool:
    return len(gains) >= 2 and max(gains) < _SETTLED


def towards_minimum(situation: Situation, rule: Rule, initial: int) -> np.ndarray:
    """Once a basin is searched out, most runs go to a descent that starts afresh outside it.

    A model that has learned one basin well takes the whole space to be like it, and would find no other.
    """
    memory, step = situation.memory, len(situation.maximiser.seen)
    basins, output = memory.get("basins", []), situation.objectives[0]
    if (
        situation.levels is None
        and 0 < len(basins) < _MOST_BASINS
        and is_settled(memory["gains"])
        and step % _ROUND
    ):
        history = situation.history.take(outside(basins, situation.x))
        apart = dataclasses.replace(situation, history=history, memory=memory.setdefault("rival", {}))
        if np.sum(history.meets(situation.targets) & apart.inside) >= 4:
            lead = np.nanmin(np.where(situation.contenders, situation.values(output), np.inf))
            row = Descent(apart, rule, initial, basins).as_rival(basins, lead)
            if memory["rival"].pop("won", False):
                memory["gains"] = []
            return row
    return Descent(situation, rule, initial).next_row()

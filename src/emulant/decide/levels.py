"""Which fidelity a trial is run at."""

import contextlib
from collections.abc import Callable
from typing import cast

import jax.numpy as jnp
import numpy as np

from emulant.core.arrays import Array
from emulant.core.compiling import serial
from emulant.core.composition import AtLevel, with_level
from emulant.decide.optimising import is_settled
from emulant.decide.situation import Situation
from emulant.space.designs import Exhausted, next_in_design
from emulant.space.space import Space, unseen
from emulant.space.variables import Fidelity

_NESTED = 3  # points of the first design that are run at every level
_LEAST_SHARE = 0.2
_LONGEST_STREAK, _STREAK_COST = 80, 5.0
_UNKNOWN_RATIO = 10.0


def _count(space: Space) -> int:
    return 1 if space.fidelity is None else len(cast(Fidelity, space.parts[space.fidelity]).options)


def place_in_design(space: Space, step: int, initial: int) -> tuple[int, int]:
    """Which point of the design a trial is, and its level. Past its end, the highest still lacks results."""
    count, nested = _count(space), min(_NESTED, initial)
    if step < nested * count:
        return step // count, count - 1 - step % count
    place = step - nested * (count - 1)
    return place, 0 if place < initial else count - 1


def _moved(space: Space, rows: np.ndarray, level: int) -> np.ndarray:
    return np.where(np.arange(rows.shape[-1]) == space.fidelity, level, rows)


def designed_at_level(
    space: Space, wanted: np.ndarray, level: int, seen: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A cheap run goes first to where there is a costly one, which shows how the two compare."""
    top = _count(space) - 1
    there = _moved(space, seen[seen[:, space.fidelity] == level], top)
    unmatched = seen[space.allows(seen) & unseen(seen, there)]
    return _moved(space, unmatched[0] if len(unmatched) else next_in_design(space, wanted, there, rng), level)


@serial
def _shares(emulator: AtLevel, x: Array, levels: Array) -> Array:
    """Of the highest level's variance at x, the share that a run at each level would remove."""
    points = with_level(jnp.tile(x, (len(levels), 1)), levels)
    _, variance, noise = emulator.joint.predict(points)
    return emulator.joint.covariance(points[-1:], points)[0] ** 2 / ((variance + noise) * variance[-1])


def _costs(situation: Situation) -> np.ndarray:
    """Each level's, as stated or as measured so far, over the highest's."""
    space, costs = situation.maximiser.space, situation.history.costs
    known = [costs[(situation.levels == level) & (costs > 0)] for level in range(_count(space))]
    usual = _UNKNOWN_RATIO ** np.arange(1.0 - len(known), 1)
    if not all(map(len, known)):
        return usual
    # A few costs that differ widely say little about their mean.
    trust = 1 / (1 + 2 * np.var(np.log(known[-1])) / len(known[-1]))
    return (np.array([part.mean() for part in known]) / known[-1].mean()) ** trust * usual ** (1 - trust)


def _best_level(situation: Situation, row: np.ndarray, costs: np.ndarray) -> tuple[np.ndarray, float]:
    """The row at the level that teaches most about the highest one for its cost, and the share it teaches."""
    space, levels = situation.maximiser.space, np.arange(len(costs), dtype=float)
    outputs = [
        index for index, target in enumerate(situation.targets) if target.sign or not situation.objectives
    ]
    shares = np.mean(
        [_shares(situation.believed(output).latent, space.encode(row[None]), levels) for output in outputs],
        axis=0,
    )
    rows = np.array([_moved(space, row, level) for level in range(len(costs))])
    # However cheap, a run must teach a fair share, or a source that misleads would never be given up.
    useful = ((shares >= _LEAST_SHARE) & unseen(rows, situation.maximiser.seen)) | space.at_top(rows)
    best = np.where(useful, shares / costs, -1).argmax()
    return rows[best], float(shares[best])


def with_best_level(situation: Situation, choose: Callable[[Situation], np.ndarray]) -> np.ndarray:
    """Screen new points cheaply for as long as that pays, and then check the best lead.

    The more the cheap runs explain, the more of them may come between two costly ones.
    """
    space, costs, levels = situation.maximiser.space, _costs(situation), np.asarray(situation.levels, int)
    since = levels[np.flatnonzero(levels == len(costs) - 1)[-1] + 1 :]
    memory = situation.memory.setdefault("screening", {})
    settled = space.listing is None and is_settled(memory.get("gains", []))
    if not settled and len(since) < _LONGEST_STREAK:
        with contextlib.suppress(Exhausted):
            row, share = _best_level(situation, choose(situation.screening(memory)), costs)
            if not space.at_top(row[None])[0] and costs[since].sum() < _STREAK_COST * share**2:
                return row
    row = choose(situation)
    return _best_level(situation, row, costs)[0] if len(since) < _LONGEST_STREAK else row

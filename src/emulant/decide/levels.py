"""Which fidelity a trial is run at."""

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
_LONGEST_STREAK, _STREAK_COST = 24, 2.0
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
    if not all(map(len, known)):
        return _UNKNOWN_RATIO ** np.arange(1.0 - len(known), 1)
    return np.array([part.mean() for part in known]) / known[-1].mean()


def cheap_run(situation: Situation, choose: Callable[[Situation], np.ndarray]) -> np.ndarray | None:
    """The most promising new point, at the level that teaches most about the highest one for its cost.

    None when a costly run is due. However cheap, a run must teach a fair share, and between costly runs the
    cheap ones may cost only as much as two. So a misleading source wastes little.
    """
    space, costs, levels = situation.maximiser.space, _costs(situation), np.asarray(situation.levels, int)
    top, memory = len(costs) - 1, situation.memory.setdefault("screening", {})
    since = levels[np.flatnonzero(levels == top)[-1] + 1 :]
    affordable = (costs + costs[since].sum() <= _STREAK_COST)[:top]
    if (
        len(since) >= _LONGEST_STREAK
        or not affordable.any()
        or (len(since) and is_settled(memory.get("gains", [])))
    ):
        return None
    try:
        row = choose(situation.screening(memory))
    except Exhausted:
        return None
    outputs = [
        index for index, target in enumerate(situation.targets) if target.sign or not situation.objectives
    ]
    x, every = space.encode(row[None]), np.arange(top + 1.0)
    shares = np.mean([_shares(situation.believed(output).latent, x, every) for output in outputs], axis=0)
    worth = np.where(np.append(affordable & (shares[:top] >= _LEAST_SHARE), True), shares / costs, -1)
    return None if worth.argmax() == top else _moved(space, row, int(worth.argmax()))

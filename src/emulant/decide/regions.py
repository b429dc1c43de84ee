"""Where to look: a trust region in many dimensions, and other basins once one has been searched out."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from emulant.core.arrays import Array


def trust_radius(values: np.ndarray, start: int, dims: int) -> float:
    """Replays the runs after the first `start`: a streak of gains doubles it, and one of none halves it."""
    widest, narrowest, patience = 0.4, 0.004, max(4, dims // 6)
    radius, streak = widest, 0
    records = np.minimum.accumulate(values)
    for gained in (records[1:] < records[:-1])[max(start - 1, 0) :]:
        streak = max(streak, 0) + 1 if gained else min(streak, 0) - 1
        if streak in (3, -patience):
            radius, streak = min(radius * (2 if gained else 0.5), widest), 0
        radius = widest if radius < narrowest else radius
    return radius


class Basin(NamedTuple):
    """An ellipsoid about a minimum, out to where a parabola would be well above an arbitrary run."""

    centre: list[float]
    steepness: list[float]

    @classmethod
    def around(cls, centre: np.ndarray, height: Callable[[np.ndarray], Array], spread: float) -> Self | None:
        """`height` predicts the objective. None for a ripple in a wider bowl: it is far steeper close by."""
        wide, close = (_curvatures(centre, height, step) for step in (0.15, 0.01))
        ripple = close.sum() > 3 * wide.sum()
        return None if ripple else cls(centre.tolist(), (wide / (2.8 * spread)).tolist())


def _curvatures(centre: np.ndarray, height: Callable[[np.ndarray], Array], step: float) -> np.ndarray:
    """Along each axis that has room on both sides; on a bound, the slope stands in only for long steps."""
    points = (centre + step * np.vstack([0 * centre, np.eye(len(centre)), -np.eye(len(centre))])).clip(0, 1)
    heights, squares = height(points), np.square(points[1:] - centre).sum(axis=1).reshape(2, -1)
    rises = (heights[1:] - heights[0]).reshape(2, -1).sum(axis=0).clip(0)
    return rises / squares.sum(axis=0) * ((squares.min(axis=0) > 0) | (step > 0.1))


def outside(basins: Sequence[Basin], x: np.ndarray) -> np.ndarray:
    return np.all([np.square(x - centre) @ steepness > 1 for centre, steepness in basins], axis=0)

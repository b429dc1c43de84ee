"""What a study wants, and what it has seen."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from emulant.space.space import Space

_FIRST_ROWS = 10  # spread over the space, so they show an output's usual size
# Gaps in size, in decades, beyond which a result is not of a kind with the rest.
_BLOWN_UP, _PENALTY = 12, 3
_GAP_PER_REACH = 4  # a gap proves nothing among results that themselves reach over many decades
_ABSURD, _UNSQUARABLE = 1e15, 1e150
_WITNESSES = 3  # ordinary results that it takes to call one value a penalty
NUDGE = 1e-5  # of an input's range: a step too small to change any smooth output


class Target(NamedTuple):
    name: str
    sign: int = 0  # 1 to minimise, -1 to maximise, 0 for neither
    low: float = -np.inf
    high: float = np.inf
    accuracy: float | None = None  # the error wanted: see `decide.learning.expected_errors`
    integrated: bool = False  # whether only its average over the inputs is wanted

    @property
    def limited(self) -> bool:
        return self.low > -np.inf or self.high < np.inf


class History(NamedTuple):
    """A row for each trial, oldest first."""

    numbers: np.ndarray
    outputs: np.ndarray  # NaN where there is no value
    costs: np.ndarray
    waiting: np.ndarray
    failed: np.ndarray
    adjusted: np.ndarray  # asked for, but then run at inputs a little different

    @property
    def done(self) -> np.ndarray:
        return ~np.isnan(self.outputs).all(axis=1)

    def inside(self, space: Space) -> np.ndarray:
        """A balance or an oven may put a run just past a bound or a sum, and it still counts."""
        least, most = space.bounds
        near = np.abs(self.numbers - self.numbers.clip(least, most)) <= 0.05 * (most - least)
        exact = space.allows(self.numbers) & ~space.between_levels(self.numbers).any(axis=1)
        return exact | (self.adjusted & near.all(axis=1))

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(*(part[rows] for part in self))

    def screened(self, targets: Sequence[Target]) -> Self:
        """With blown-up results counted as failures: no smooth model can hold them beside the rest."""
        wild = np.zeros(len(self.outputs), bool)
        for target, column in zip(targets, self.outputs.T, strict=True):
            wild |= _wild(column, target.sign)
        return self._replace(outputs=np.where(wild[:, None], np.nan, self.outputs), failed=self.failed | wild)

    def meets(self, targets: Sequence[Target]) -> np.ndarray:
        """Whether each trial has every goal's value, and is within every limit."""
        met = self.done
        for target, column in zip(targets, self.outputs.T, strict=True):
            if target.sign or target.limited:
                met = met & (column >= target.low) & (column <= target.high)
        return met


def _gaps(sizes: np.ndarray, least: float) -> Iterator[tuple[float, np.ndarray]]:
    """Each size that is far above all the smaller ones, with those smaller ones among the first rows.

    This is Dixon's test on the logarithms: a gap is weighed against the spread of what lies below it.
    """
    ordered, first = np.sort(sizes[sizes > 0]), sizes[:_FIRST_ROWS]
    widths = np.diff(np.log10(ordered))
    for place in np.flatnonzero(widths > least):
        below = first[(first > 0) & (first <= ordered[place])]
        reach = np.log10(ordered[place]) - np.median(np.log10(below)) if len(below) else 0
        if widths[place] > _GAP_PER_REACH * reach:
            yield ordered[place + 1], below


def _wild(column: np.ndarray, sign: int) -> np.ndarray:
    sizes = np.abs(column[~np.isnan(column)])
    blown_up = (size for size, _ in _gaps(sizes, _BLOWN_UP) if size >= _ABSURD)
    wild = np.abs(column) >= min(next(blown_up, np.inf), _UNSQUARABLE)
    values = sign * column[~np.isnan(column) & ~wild]
    if sign and len(values) >= 6:  # a far worse value is no loss, so less proof is needed
        wild |= sign * column - values.min() >= _penalty(values - values.min())
    return wild


def _penalty(shortfalls: np.ndarray) -> float:
    """The shortfall from which results are a simulator's way of saying "no": one large value, or a few."""
    first = shortfalls[:_FIRST_ROWS]
    for size, below in _gaps(shortfalls, _PENALTY):
        kinds = {f"{shortfall:.3g}" for shortfall in first[first >= size]}
        if len(below) >= _WITNESSES * max(len(kinds), 1):
            return size
    return np.inf


def repeats_disagree(x: np.ndarray, values: np.ndarray) -> bool | None:
    """From runs at nearly the same point. None if there are no such runs."""
    x, values = x[~np.isnan(values)], values[~np.isnan(values)]
    order = np.argsort(
        x @ np.sqrt(np.arange(2, 2 + x.shape[1]) + np.pi)
    )  # such runs are neighbours on any line
    twins = np.abs(np.diff(x[order], axis=0)).max(axis=1) < 2 * NUDGE
    if not twins.any():
        return None
    return bool(np.abs(np.diff(values[order]))[twins].max() > 100 * NUDGE * usual_spread(values))


def usual_spread(values: np.ndarray) -> float:
    """How far an arbitrary run lies above the best."""
    return float(np.median(values[:_FIRST_ROWS]) - values.min() or np.ptp(values) or 1.0)

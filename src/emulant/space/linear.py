"""Linear constraints, which can be met exactly by moving a point, even after rounding."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from emulant.space.variables import Real, Variable

Gaps = Callable[[np.ndarray], list[tuple[np.ndarray, tuple[int, ...]]]]
_SWEEPS = 40


class LinearLimits(NamedTuple):
    """low ≤ numbers @ slopes.T ≤ high."""

    slopes: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def found_in(cls, gaps: Gaps, samples: np.ndarray) -> Self:
        """Those comparisons that a plane fits exactly on a sample of the space."""
        centre, span = samples.mean(axis=0), np.ptp(samples, axis=0)
        span = np.where(span > 0, span, np.inf)
        design = np.column_stack([(samples - centre) / span, np.ones(len(samples))])
        found = []
        for gap, signs in gaps(samples):
            if np.ndim(gap) == 0 or not np.isfinite(gap).all() or signs == (-1, 1):
                continue
            plane, size = np.linalg.lstsq(design, gap)[0], np.ptp(gap)
            if size and np.abs(design @ plane - gap).max() < 1e-9 * size:
                # The fit's last digits are rounding, which would leave points just off an equality.
                slopes = np.array([float(f"{slope:.13g}") for slope in plane[:-1] / span])
                slopes *= np.abs(plane[:-1]) > 1e-12 * size
                level, margin = np.mean(samples @ slopes - gap), 0 if 0 in signs else 1e-9 * size
                low, high = (side * np.inf if side in signs else level - side * margin for side in (-1, 1))
                found.append((slopes, low, high))
        slopes, lows, highs = (np.array([limit[part] for limit in found], float) for part in range(3))
        return cls(slopes.reshape(-1, samples.shape[1]), lows, highs)

    def excess(self, sums: np.ndarray) -> np.ndarray:
        return sums - sums.clip(self.low, self.high)

    def reachable(self, partial: np.ndarray, least: np.ndarray, most: np.ndarray) -> np.ndarray:
        """Whether rows that give only the first variables can be completed within their bounds."""
        done = partial.shape[1]
        ends = np.array([least[done:] * self.slopes[:, done:], most[done:] * self.slopes[:, done:]])
        sums = partial @ self.slopes[:, :done].T
        slack = 1e-9 * np.abs(self.slopes) @ np.maximum(np.abs(least), np.abs(most))
        lowest, highest = sums + ends.min(axis=0).sum(axis=1), sums + ends.max(axis=0).sum(axis=1)
        return ((lowest <= self.high + slack) & (highest >= self.low - slack)).all(axis=1)

    def repair(
        self,
        numbers: np.ndarray,
        variables: Sequence[Variable],
        bounds: tuple[np.ndarray, np.ndarray],
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Move rows onto the limits, round them, and mend what rounding broke. A few may still fail."""
        if not len(self.slopes):
            return numbers
        movable = np.array([isinstance(variable, Real) and variable.count > 1 for variable in variables])
        steps = movable * np.array([getattr(variable, "step", None) or 0.0 for variable in variables])
        numbers = self._slide(numbers, movable, *bounds)

        def rounded(rows: np.ndarray) -> np.ndarray:
            return np.column_stack([part.nearest(row) for part, row in zip(variables, rows.T, strict=True)])

        if not steps.any():
            return rounded(numbers)
        numbers = self._slide(rounded(numbers), movable & (steps == 0), *bounds)
        return rounded(self._step(numbers, steps, *bounds, rng))

    def _slide(
        self, numbers: np.ndarray, free: np.ndarray, least: np.ndarray, most: np.ndarray
    ) -> np.ndarray:
        """Each variable moves in proportion to its room, so one move meets one limit and stays in bounds."""
        for _ in range(_SWEEPS if len(self.slopes) > 1 else 1):
            before = numbers
            for slopes, low, high in zip(*self, strict=True):
                sums = numbers @ slopes
                wanted = (sums.clip(low, high) - sums)[:, None]
                room = np.where(wanted * slopes > 0, most - numbers, least - numbers) * (free & (slopes != 0))
                reach = room @ slopes[:, None]
                numbers = numbers + room * (wanted / np.where(reach == 0, np.inf, reach)).clip(0, 1)
            if np.array_equal(before, numbers):
                break
        equal = self.low == self.high
        if equal.sum() > 1:  # turns converge slowly on several equalities, so finish them together
            room = np.minimum(most - numbers, numbers - least).clip(0) * free
            moves = room[:, :, None] * np.linalg.pinv(self.slopes[equal] * room[:, None, :])
            numbers = numbers - np.einsum("nve,ne->nv", moves, self.excess(numbers @ self.slopes.T)[:, equal])
        # Without its last digits, a row that the limits determine is the same row every time.
        digits = 14 - np.ceil(np.log10(np.maximum(np.maximum(np.abs(least), np.abs(most)), 1e-100))).astype(
            int
        )
        moved = [
            column.round(places) if moves else column
            for column, places, moves in zip(numbers.T, digits, free & self.slopes.any(axis=0), strict=True)
        ]
        return np.column_stack(moved).clip(least, most)

    def _step(
        self,
        numbers: np.ndarray,
        steps: np.ndarray,
        least: np.ndarray,
        most: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Take the single step that most reduces each row's excess, until none does."""
        moves = np.vstack([np.diag(steps)[steps > 0], -np.diag(steps)[steps > 0]])
        sizes = np.abs(self.slopes) @ (most - least)
        numbers, active = numbers.copy(), np.arange(len(numbers))
        for _ in range(len(moves)):
            sums = numbers[active] @ self.slopes.T
            now = np.abs(self.excess(sums)) @ (1 / sizes)
            after = np.abs(self.excess(sums[:, None] + moves @ self.slopes.T)) @ (1 / sizes)
            room = np.hstack(
                [(most - numbers[active])[:, steps > 0], (numbers[active] - least)[:, steps > 0]]
            )
            after[room < 0.999 * np.abs(moves).sum(axis=1)] = np.inf
            chosen = (after + 1e-12 * rng.random(after.shape)).argmin(axis=1)
            gains = after[np.arange(len(active)), chosen] < now - 1e-12
            active = active[gains]
            if not len(active):
                break
            numbers[active] += moves[chosen[gains]]
        return numbers

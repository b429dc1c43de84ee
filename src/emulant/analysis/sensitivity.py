"""Which inputs drive an output. `groups` has a row of flags over the variables for each group."""

import numpy as np

from emulant.analysis.estimates import REPLICATES, Estimate, Sample
from emulant.analysis.subject import Subject
from emulant.space.variables import Choice

_CURVE_POINTS = 21


def _indices(values: np.ndarray, count: int) -> np.ndarray:
    """First-order, total, then pairs; from values at A, B, A with each of B's groups, and the reverse."""
    values = values - values[:2].mean(axis=(0, 1))  # so that an offset changes nothing
    (a, b), mixed, reverse = values[:2], values[2 : 2 + count], values[2 + count :]
    variance = values[:2].var(axis=(0, 1))
    first, total = np.mean(b * (mixed - a), axis=1), np.mean((mixed - a) ** 2, axis=1) / 2
    if not len(reverse):
        return np.array([first, total]) / np.where(variance > 0, variance, np.inf)
    first = (first + np.mean(a * (reverse - b), axis=1)) / 2
    total = (total + np.mean((reverse - b) ** 2, axis=1) / 2) / 2
    # In this form the other groups' effects cancel point by point, rather than on average.
    pairs = np.einsum("inp,jnp->ijp", mixed - a, reverse - b) / len(a)
    pairs = (pairs + pairs.swapaxes(0, 1)) / 2 * (1 - np.eye(count))[:, :, None]
    return np.array([first, total, *pairs]) / np.where(variance > 0, variance, np.inf)


def sobol(subject: Subject, groups: np.ndarray, samples: int, pairs: bool) -> Estimate:
    """Saltelli's and Jansen's estimators."""

    def design() -> np.ndarray:
        a, b = map(subject.space.quantile, subject.shares(samples // REPLICATES, 2))
        return np.array(
            [a, b, *np.where(groups[:, None], b, a), *(np.where(groups[:, None], a, b) if pairs else ())]
        )

    estimate = Sample.of(subject, design).estimate(lambda values: _indices(values, len(groups)))
    return Estimate(*(part.clip(0, 1) for part in estimate))


def screening(subject: Subject, groups: np.ndarray, samples: int) -> Estimate:
    """Morris's mean absolute change, and the changes' sd, when each group moves by half its distribution."""

    def design() -> np.ndarray:
        base = subject.shares(samples // REPLICATES)[0]
        moved = np.where(groups[:, None], (base + 0.5) % 1, base)
        # Each pair is ordered so that the group's first variable rises.
        rises = (base[:, groups.argmax(axis=1)] < 0.5).T[:, :, None]
        ends = np.array([np.where(rises, base, moved), np.where(rises, moved, base)])
        return subject.space.quantile(ends.reshape(-1, base.shape[1])).reshape(ends.shape)

    def statistic(values: np.ndarray) -> np.ndarray:
        changes = values[1] - values[0]
        return np.array([np.abs(changes).mean(axis=1), changes.std(axis=1)])

    return Estimate(*(part.clip(0) for part in Sample.of(subject, design).estimate(statistic)))


def main_effect(subject: Subject, index: int, samples: int) -> tuple[np.ndarray, Estimate]:
    """Values of one variable, and the outputs at each, averaged over the others."""
    part = subject.space.parts[index]
    listed = isinstance(part, Choice) or part.count <= _CURVE_POINTS
    grid = part.levels() if listed else part.decode(np.linspace(0, 1, _CURVE_POINTS)[:, None])

    def design() -> np.ndarray:
        rows = subject.space.quantile(subject.shares(samples // REPLICATES)[0])
        return np.where(np.arange(rows.shape[1]) == index, grid[:, None, None], rows)

    return grid, Sample.of(subject, design).estimate(lambda values: values.mean(axis=1))

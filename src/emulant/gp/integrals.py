"""A GP's average over independent uniform and Gaussian inputs, in closed form where its kernel has one."""

from typing import NamedTuple

import numpy as np
from scipy.special import erf

from emulant.gp.exact import ExactGP
from emulant.gp.kernels import RBF, Constant, Kernel, Sum, White
from emulant.gp.sparse import SparseGP


class Measure(NamedTuple):
    """For each input: centre ± reach if it is uniform, and otherwise a mean and an sd."""

    centre: np.ndarray
    reach: np.ndarray
    uniform: np.ndarray


def _rbf(scale: np.ndarray, measure: Measure, x: np.ndarray) -> tuple[np.ndarray, float]:
    offset, reach = (x - measure.centre) / scale, measure.reach / scale
    uniform = measure.uniform & (
        reach > 1e-4
    )  # a narrower box is a Gaussian of its variance, and cancels less
    half, variance = np.where(uniform, reach, 1), reach**2 / np.where(measure.uniform, 3, 1)
    box = np.sqrt(np.pi / 8) / half * (erf((half - offset) / np.sqrt(2)) + erf((half + offset) / np.sqrt(2)))
    box_twice = np.sqrt(np.pi / 2) / half * erf(np.sqrt(2) * half) + np.expm1(-2 * half**2) / (2 * half**2)
    bell = np.exp(-(offset**2) / (2 + 2 * variance)) / np.sqrt(1 + variance)
    once, twice = np.where(uniform, box, bell), np.where(uniform, box_twice, (1 + 2 * variance) ** -0.5)
    return once.prod(axis=1), float(twice.prod())


def _averages(kernel: Kernel, measure: Measure, x: np.ndarray) -> np.ndarray | None:
    """E k(xᵢ, ·) for each row, and then E k(·, ·)."""
    match kernel:
        case Sum(left=left, right=right):
            first, second = _averages(left, measure, x), _averages(right, measure, x)
            return None if first is None or second is None else first + second
        case RBF(lengthscale=scale, variance=variance):
            return np.asarray(variance) * np.append(
                *_rbf(np.asarray(1.0 if scale is None else scale), measure, x)
            )
        case Constant(variance=variance):
            return np.full(len(x) + 1, variance)
        case White():
            return np.zeros(len(x) + 1)
    return None


def average_of(gp: object, measure: Measure) -> tuple[float, float] | None:
    """Its mean and variance."""
    if not isinstance(gp, ExactGP | SparseGP):
        return None
    averages = _averages(gp.kernel, measure, np.asarray(gp.x if isinstance(gp, ExactGP) else gp.inducing))
    if averages is None:
        return None
    once, twice = averages[:-1], averages[-1]
    variance = twice - np.sum((gp.whitener @ once) ** 2)
    variance += np.sum((gp.spread @ once) ** 2) if isinstance(gp, SparseGP) else 0
    return float(gp.weights @ once), float(max(variance, 0))

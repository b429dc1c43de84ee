"""The next run when the aim is a good emulator: everywhere, on average, or near a limit."""

from typing import Literal, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from scipy.spatial.distance import cdist
from scipy.special import ndtr

from emulant.core.arrays import Array, pad_rows, total
from emulant.core.compiling import serial
from emulant.core.emulator import Function, GaussianEmulator, Predictor, Surrogate
from emulant.decide.maximise import Region
from emulant.decide.situation import Situation
from emulant.space.designs import shares

Criterion: TypeAlias = Literal["variance", "ivr", "weighted-ivr"]
CRITERIA = ("variance", "ivr", "weighted-ivr")
_REFERENCE, _MANY = 256, 8192


def _variance(predictor: Predictor, weight: Array, x: Array) -> Array:
    return weight * predictor.predict(x).variance


def _reduction(emulator: GaussianEmulator, reference: Array, weights: Array, x: Array) -> Array:
    """How far a run at x would lower the weighted variance at the reference points."""
    _, variance, noise = emulator.predict(x)
    return weights @ emulator.covariance(reference, x) ** 2 / (variance + noise)


def _average_reduction(emulator: GaussianEmulator, reference: Array, weights: Array, x: Array) -> Array:
    """How far it would lower the variance of the weighted sum of the values there."""
    _, variance, noise = emulator.predict(x)
    return (weights @ emulator.covariance(reference, x)) ** 2 / (variance + noise)


def _log_sum(parts: tuple[Function, ...], x: Array) -> Array:
    return jnp.log(total(part(x) for part in parts) + 1e-300)


def _nearest_errors(situation: Situation, output: int, points: np.ndarray) -> np.ndarray:
    """At each point, the squared held-out error of the run nearest to it."""
    errors = situation.fitted(output).errors
    if errors is None:
        return np.zeros(len(points))
    return errors[cdist(points, situation.x[~np.isnan(situation.values(output))]).argmin(axis=1)] ** 2


def _gain(surrogate: Surrogate) -> float:
    return float(np.ptp(surrogate.output.to_physical(np.array([-0.5, 0.5]))))


def _in_use(situation: Situation, count: int) -> np.ndarray:
    """Allowed points from the inputs' distributions."""
    space = situation.maximiser.space
    rows = space.quantile(shares("sobol", count, len(space.parts), situation.maximiser.rng))
    if space.constraints or space.pool is not None:
        rows = rows[space.allows(rows) & (space.pool is None)]
    return space.encode(rows) if len(rows) >= count // 4 else situation.maximiser.sample(count)


def _doubts(situation: Situation, output: int, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The chance that each point is on the other side of a limit than predicted, and the variance there."""
    mean, variance, _ = situation.maximiser.predict(situation.believed(output).latent, points)
    distance = np.abs(np.subtract.outer(situation.latent_limits(output), mean)).min(axis=0)
    return ndtr(-distance / np.sqrt(variance)), np.asarray(variance)


@serial
def _average_variance(emulator: GaussianEmulator, points: Array) -> Array:
    return emulator.covariance(points, points).mean()


def expected_errors(situation: Situation) -> dict[str, float]:
    """An integral's sd; near a limit, the share of inputs on the wrong side; and otherwise the RMSE.

    The RMSE is the larger of the model's own view and the held-out one.
    """
    errors = {}
    for output, target in enumerate(situation.targets):
        if np.sum(~np.isnan(situation.values(output))) < 10 + 4 * situation.x.shape[1]:
            continue  # so few runs may all have missed what matters
        surrogate = situation.fitted(output)
        if target.limited:
            errors[target.name] = float(_doubts(situation, output, _in_use(situation, _MANY))[0].mean())
        elif target.integrated and isinstance(surrogate.latent, GaussianEmulator):
            variance = _average_variance(surrogate.latent, _in_use(situation, _MANY // 4))
            errors[target.name] = _gain(surrogate) * float(np.sqrt(np.abs(variance)))
        else:
            points = situation.maximiser.sample(4 * _REFERENCE)
            _, variance, noise = situation.maximiser.predict(surrogate.latent, points)
            held_out = np.mean(_nearest_errors(situation, output, points) - noise)
            errors[target.name] = _gain(surrogate) * float(np.sqrt(max(variance.mean(), held_out)))
    return errors


def _reference(situation: Situation, output: int, criterion: Criterion) -> tuple[np.ndarray, np.ndarray]:
    """Where the output's variance matters, and how much."""
    target = situation.targets[output]
    if target.integrated:
        points = _in_use(situation, 4 * _REFERENCE)
        return points, np.ones(len(points))
    if target.limited:
        points = _in_use(situation, _MANY)
        doubts, variance = _doubts(situation, output, points)
        chosen = np.argsort(-doubts)[:_REFERENCE]
        return points[chosen], (doubts[chosen] + 1e-12) / variance[chosen]
    points = situation.maximiser.sample(_REFERENCE)
    errors = _nearest_errors(situation, output, points)
    # The floor keeps quiet regions from being forgotten.
    return points, (
        0.1 + errors / errors.mean() if criterion == "weighted-ivr" and errors.any() else 0 * errors + 1
    )


def most_informative(situation: Situation, criterion: Criterion) -> np.ndarray:
    parts, centres = [], []
    for output, target in enumerate(situation.targets):
        surrogate, (points, weights) = situation.believed(output), _reference(situation, output, criterion)
        centres.append(points)
        # Outputs count in proportion to what is wanted of them, or else to their own spread.
        wanted = target.accuracy or 0.01 * np.nanstd(situation.values(output)) or 1.0
        scale = 1.0 if target.limited else (_gain(surrogate) / wanted) ** 2
        if criterion == "variance" or not isinstance(surrogate.latent, GaussianEmulator):
            parts.append(Partial(_variance, surrogate.latent, np.asarray(scale)))
            continue
        size = _REFERENCE * (4 if target.integrated else 1)
        weights = np.append(weights / len(weights), np.zeros(size - len(weights))) * scale ** (
            0.5 if target.integrated else 1
        )
        parts.append(
            Partial(
                _average_reduction if target.integrated else _reduction,
                surrogate.latent,
                pad_rows(points, size),
                weights,
            )
        )
    return situation.choose(Partial(_log_sum, tuple(parts)), Region(np.vstack(centres)))[0]

"""The next run when the aim is a good emulator everywhere."""

from typing import Literal, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from scipy.spatial.distance import cdist

from emulant.core.arrays import Array, pad_rows, total
from emulant.core.emulator import Function, GaussianEmulator, Predictor, Surrogate
from emulant.decide.maximise import Region
from emulant.decide.situation import Situation

Criterion: TypeAlias = Literal["variance", "ivr", "weighted-ivr"]
CRITERIA = ("variance", "ivr", "weighted-ivr")
_REFERENCE = 256


def _variance(predictor: Predictor, weight: Array, x: Array) -> Array:
    return weight * predictor.predict(x).variance


def _reduction(emulator: GaussianEmulator, reference: Array, weights: Array, x: Array) -> Array:
    """How far a run at x would lower the weighted variance at the reference points."""
    _, variance, noise = emulator.predict(x)
    return weights @ emulator.covariance(reference, x) ** 2 / (variance + noise)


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


def expected_errors(situation: Situation) -> dict[str, float]:
    """Each output's RMSE over the space: the larger of the model's own view and the held-out one."""
    points, errors = situation.maximiser.sample(4 * _REFERENCE), {}
    for output, target in enumerate(situation.targets):
        if np.sum(~np.isnan(situation.values(output))) < 10 + 4 * situation.x.shape[1]:
            continue  # so few runs may all have missed what matters
        surrogate = situation.fitted(output)
        _, variance, noise = situation.maximiser.predict(surrogate.latent, points)
        held_out = np.mean(_nearest_errors(situation, output, points) - noise)
        errors[target.name] = _gain(surrogate) * float(np.sqrt(max(variance.mean(), held_out)))
    return errors


def most_informative(situation: Situation, criterion: Criterion) -> np.ndarray:
    points = situation.maximiser.sample(_REFERENCE)
    present, reference = np.arange(_REFERENCE) < len(points), pad_rows(points, _REFERENCE)
    parts = []
    for output, target in enumerate(situation.targets):
        surrogate = situation.believed(output)
        # Outputs count in proportion to what is wanted of them, or else to their own spread.
        weight = (
            _gain(surrogate) / (target.accuracy or 0.01 * np.nanstd(situation.values(output)) or 1.0)
        ) ** 2
        if criterion == "variance" or not isinstance(surrogate.latent, GaussianEmulator):
            parts.append(Partial(_variance, surrogate.latent, np.asarray(weight)))
            continue
        weights = np.ones(_REFERENCE)
        if criterion == "weighted-ivr" and (errors := _nearest_errors(situation, output, reference)).any():
            weights = 0.1 + errors / errors.mean()  # the floor keeps quiet regions from being forgotten
        parts.append(Partial(_reduction, surrogate.latent, reference, weight * weights * present))
    return situation.choose(Partial(_log_sum, tuple(parts)), Region(points))[0]

"""What is added to an acquisition's logarithm: limits, the risk of failure, cost, and trials under way."""

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from emulant.core.arrays import Array, bucket, pad_rows, total
from emulant.core.emulator import Function, Predictor
from emulant.core.normal import log_cdf

_BARRIER = 1e3


def summed(terms: list[Function]) -> Function:
    return Partial(_summed, tuple(terms))


def _summed(terms: tuple[Function, ...], x: Array) -> Array:
    return total(term(x) for term in terms)


def within(predictor: Predictor, low: float, high: float) -> Function:
    """The log chance that the function lies between latent limits."""
    return Partial(_log_within, predictor, np.clip([low, high], -1e6, 1e6))


def _log_within(predictor: Predictor, ends: Array, x: Array) -> Array:
    mean, variance, _ = predictor.predict(x)
    middle, half, sd = (ends[0] + ends[1]) / 2, (ends[1] - ends[0]) / 2, jnp.sqrt(variance)
    # By symmetry the nearer limit can be taken as the upper one, where the difference does not cancel.
    room = jnp.where(mean > middle, ends[1] - mean, mean - ends[0])
    upper, lower = log_cdf(room / sd), log_cdf((room - 2 * half) / sd)
    return upper + jnp.log(-jnp.expm1(jnp.minimum(lower - upper, -1e-12)))


def succeeding(classifier: Predictor, least: float) -> Function:
    """The log chance of success, with a barrier where it is under `least` sds.

    Nothing is ever learned of the objective where runs fail, so its promise there outweighs any chance.
    """
    return Partial(_log_success, classifier, np.asarray(least))


def _log_success(classifier: Predictor, least: Array, x: Array) -> Array:
    mean, variance, noise = classifier.predict(x)
    z = mean / jnp.sqrt(variance + noise)
    return log_cdf(z) - _BARRIER * jnp.minimum(z - least, 0) ** 2 * jnp.exp(jnp.minimum(least - z, 20))


def per_cost(log_cost: Predictor, gain: float) -> Function:
    """`gain` turns the model's latent units into those of the cost's logarithm."""
    return Partial(_less_mean, log_cost, np.asarray(gain))


def _less_mean(predictor: Predictor, gain: Array, x: Array) -> Array:
    return -gain * predictor.predict(x).mean


def apart_from(points: np.ndarray, radius: float) -> Function:
    """Believing a noisy or nearly known result barely changes a model, and would not spread a batch."""
    size = bucket(len(points), 16)
    return Partial(
        _log_apart, pad_rows(points, size), (np.arange(size) < len(points)) * 1.0, np.asarray(radius)
    )


def _log_apart(points: Array, present: Array, radius: Array, x: Array) -> Array:
    squared = jnp.sum((x - points[:, None]) ** 2, axis=2) / radius**2
    return 4 * present @ jnp.log(-jnp.expm1(-squared - 1e-12))

"""What a run at x is worth for the objective, as a logarithm, which keeps its slope far into the tails.

Each rule takes an `Outlook` and returns a function of rows that is a pytree, so it is compiled only once.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from jax.tree_util import Partial
from scipy import special

from emulant.core.arrays import Array, bucket, pad_rows, total
from emulant.core.emulator import Emulator, Function, Moments, Predictor
from emulant.core.normal import log_cdf, log_pdf, log_shortfall
from emulant.decide.pareto import open_boxes, undominated
from emulant.errors import EmulantError

_FLOOR = -1e4  # stands for minus infinity, in latent units
_MINIMA = 16


class Outlook(NamedTuple):
    predictor: Predictor
    best: Array  # the latent value to beat
    boldness: Array  # multiplies the sd: small values refine, and large ones explore
    sample: Callable[[], Moments]  # predictions all over the space
    rng: np.random.Generator


Rule: TypeAlias = Callable[[Outlook], Function]


def expected_improvement(outlook: Outlook) -> Function:
    return Partial(_log_improvement, *outlook[:3])


def _log_improvement(predictor: Predictor, best: Array, boldness: Array, x: Array) -> Array:
    mean, variance, noise = predictor.predict(x)
    sd = boldness * jnp.sqrt(variance)
    # Where noise outweighs the doubt, one more run teaches little: 1 - √(noise / (variance + noise)).
    observed = variance + noise
    return log_shortfall((best - mean) / sd) + jnp.log(
        sd * variance / (observed + jnp.sqrt(observed * noise))
    )


def probability_of_improvement(outlook: Outlook) -> Function:
    # With no margin the best run would be one an instant away from the best so far.
    margin = 0.01 * np.std(outlook.sample().mean) * outlook.rng.random() ** 2
    return Partial(_log_probability, outlook.predictor, np.asarray(outlook.best - margin))


def _log_probability(predictor: Predictor, best: Array, x: Array) -> Array:
    mean, variance, _ = predictor.predict(x)
    return log_cdf((best - mean) / jnp.sqrt(variance))


def _log_gain(gain: Array) -> Array:
    """The logarithm of a gain's positive part, smoothed so that losses still have an order."""
    root = jnp.sqrt(gain**2 + 1e-14) + jnp.abs(gain)
    return jnp.where(gain > 0, jnp.log(root), np.log(1e-14) - jnp.log(root))


def confidence_bound(outlook: Outlook) -> Function:
    return Partial(_log_bound, *outlook[:3])


def _log_bound(predictor: Predictor, best: Array, boldness: Array, x: Array) -> Array:
    mean, variance, _ = predictor.predict(x)
    return _log_gain(best - mean + 2 * boldness * jnp.sqrt(variance))


def thompson(outlook: Outlook) -> Function:
    if not isinstance(outlook.predictor, Emulator):
        raise EmulantError("Thompson sampling needs a model that has `draw`. Use another acquisition.")
    drawn = outlook.predictor.draw(jax.random.key(outlook.rng.integers(2**31)))
    return Partial(_log_drawn, drawn, outlook.best)


def _log_drawn(drawn: Function, best: Array, x: Array) -> Array:
    return _log_gain(best - drawn(x))


def max_value_entropy(outlook: Outlook) -> Function:
    """The minimum's quantiles come from taking a sample's predictions as independent (Wang and Jegelka)."""
    mean, variance, _ = outlook.sample()
    sd = np.sqrt(variance)
    lowest = min(np.min(mean - 6 * sd), outlook.best - 1e-6)
    levels = outlook.best - np.geomspace(1e-7, outlook.best - lowest, 64)
    above = np.exp(special.log_ndtr((mean - levels[:, None]) / sd).sum(axis=1))
    minima = np.interp((np.arange(_MINIMA) + 0.5) / _MINIMA, above, levels)
    return Partial(_log_information, outlook.predictor, minima)


def _log_information(predictor: Predictor, minima: Array, x: Array) -> Array:
    mean, variance, noise = predictor.predict(x)
    z = jnp.maximum((mean - minima[:, None]) / jnp.sqrt(variance), -5)
    near, far = jnp.minimum(z, 5), jnp.maximum(z, 5)
    exact = jnp.log(near * jnp.exp(log_pdf(near) - log_cdf(near)) / 2 - log_cdf(near))
    information = jnp.where(z < 5, exact, log_pdf(far) + jnp.log(far / 2 + 1 / far))
    return logsumexp(information, axis=0) + jnp.log(variance / (variance + noise))


def own_rule(function: Callable[[Array, Array, Array], Array]) -> Rule:
    """From the user's function of the mean, the sd and the best value."""
    return lambda outlook: Partial(_log_own, Partial(function), outlook.predictor, outlook.best)


def _log_own(function: Callable[..., Array], predictor: Predictor, best: Array, x: Array) -> Array:
    mean, variance, _ = predictor.predict(x)
    return _log_gain(jnp.reshape(function(mean, jnp.sqrt(variance), best), mean.shape))


def hypervolume_improvement(
    predictors: tuple[Predictor, ...], values: np.ndarray, feasible: np.ndarray
) -> Function:
    """Expected growth of the dominated volume, in closed form, given the latent `values` of the runs."""
    front = values[feasible][undominated(values[feasible])]
    # The reference lies a little behind the front, and behind most runs while the front is still short.
    behind = np.vstack([front, np.quantile(values, 0.8, axis=0)]) if len(front) else values
    reference = behind.max(axis=0) + 0.3 * np.ptp(behind, axis=0) + 1e-6
    lows, highs = open_boxes(front, reference, _FLOOR)
    size = bucket(len(lows), 32)
    present = np.where(np.arange(size) < len(lows), 0.0, -np.inf)
    return Partial(_log_volume, predictors, pad_rows(lows, size).T, pad_rows(highs, size).T, present)


def _log_volume(
    predictors: tuple[Predictor, ...], lows: Array, highs: Array, present: Array, x: Array
) -> Array:
    def log_side(predictor: Predictor, low: Array, high: Array) -> Array:
        mean, variance, _ = predictor.predict(x)
        sd = jnp.sqrt(variance)
        lower, upper = (log_shortfall((end[:, None] - mean) / sd) for end in (low, high))
        return jnp.log(sd) + upper + jnp.log(-jnp.expm1(jnp.minimum(lower - upper, -1e-12)))

    return logsumexp(present[:, None] + total(map(log_side, predictors, lows, highs)), axis=0)


RULES: dict[str, Rule] = {
    "ei": expected_improvement,
    "pi": probability_of_improvement,
    "ucb": confidence_bound,
    "mes": max_value_entropy,
    "thompson": thompson,
}

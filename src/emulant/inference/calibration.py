"""A simulator's parameters from measurements (Kennedy and O'Hagan), with its emulator held as fitted.

Each measurement is the emulator's value, plus a GP discrepancy over the conditions, plus noise.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax.scipy.special import ndtr
from numpyro import distributions

from emulant.analysis.quadrature import is_gaussian, linearised_covariance
from emulant.core.arrays import Array, total
from emulant.core.transforms import Transformed
from emulant.gp.free import gaussian_terms
from emulant.gp.kernels import Matern52
from emulant.inference.running import CHAINS, Inferred, sample

_SCORES = np.linspace(-5, 5, 401)
# The logarithms of each output's discrepancy and noise, over its scale, and of the discrepancy's lengthscale.
_CENTRES, _WIDTHS = np.log([0.15, 0.05, 0.6]), np.array([0.5, 1.5, 0.5])


def tabulated(quantile: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """A prior's quantiles along normal scores, through which NUTS can differentiate."""
    return quantile(np.asarray(ndtr(_SCORES)))


class Measured(NamedTuple):
    emulator: Transformed
    rows: np.ndarray  # of the measurements that have this output
    values: np.ndarray
    scale: float
    noise_sd: float | None


class Problem(NamedTuple):
    outputs: tuple[Measured, ...]
    x: np.ndarray  # the emulator's inputs, with zeros for the parameters
    placement: np.ndarray  # (parameters, inputs)
    quantiles: np.ndarray
    conditions: np.ndarray  # in the unit cube
    discrepancy: bool

    def parameters(self, scores: Array) -> Array:
        return jax.vmap(jnp.interp, (0, None, 0))(scores, _SCORES, self.quantiles)

    def sds(self, nuisance: Array) -> Array:
        """(outputs, 2): of the discrepancy and of the noise."""
        sizes = jnp.exp(_CENTRES + _WIDTHS * nuisance)[:, :2] * np.array(
            [[output.scale] for output in self.outputs]
        )
        stated = np.array([np.nan if output.noise_sd is None else output.noise_sd for output in self.outputs])
        return jnp.stack(
            [sizes[:, 0] * self.discrepancy, jnp.where(np.isnan(stated), sizes[:, 1], np.nan_to_num(stated))],
            1,
        )

    def log_likelihood(self, scores: Array, nuisance: Array) -> Array:
        x = self.x + self.parameters(scores) @ self.placement
        lengthscales = jnp.exp(_CENTRES[2] + _WIDTHS[2] * nuisance[:, 2]) * np.sqrt(self.conditions.shape[1])

        def term(output: Measured, sds: Array, lengthscale: Array) -> Array:
            points, conditions, identity = (
                x[output.rows],
                self.conditions[output.rows],
                jnp.eye(len(output.rows)),
            )
            mean, variance, noise = output.emulator.predict(points)
            if is_gaussian(output.emulator):
                doubt = linearised_covariance(output.emulator, points, points) + 1e-4 * variance * identity
            else:  # nearby errors mostly agree, and taking them as independent would overstate the data
                doubt = jnp.sqrt(variance[:, None] * variance) * (1 + identity) / 2
            covariance = (
                doubt
                + Matern52(lengthscale, sds[0] ** 2)(conditions, conditions)
                + (sds[1] ** 2 + noise) * identity
            )
            energy, log_root = gaussian_terms(
                covariance / output.scale**2 + 1e-9 * identity, (output.values - mean) / output.scale
            )
            return -energy / 2 - log_root

        return total(map(term, self.outputs, self.sds(nuisance), lengthscales))


def _starts(problem: Problem, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Likely draws from the prior, so that chains neither start in a poor local optimum nor all in one."""
    scores, nuisance = (
        rng.standard_normal((1024, len(problem.placement))),
        np.zeros((len(problem.outputs), 3)),
    )
    likelihoods = jax.jit(
        lambda scores: jax.lax.map(lambda row: problem.log_likelihood(row, nuisance), scores)
    )(scores)
    best = np.argsort(-np.nan_to_num(likelihoods, nan=-np.inf) - rng.gumbel(size=len(scores)))[:CHAINS]
    return {"scores": scores[best], "nuisance": np.tile(nuisance, (CHAINS, 1, 1))}


def calibrated(problem: Problem, draws: int, seed: int) -> Inferred:
    def program() -> None:
        scores = numpyro.sample("scores", distributions.Normal().expand([len(problem.placement)]))
        nuisance = numpyro.sample("nuisance", distributions.Normal().expand([len(problem.outputs), 3]))
        numpyro.deterministic("parameters", problem.parameters(scores))
        numpyro.deterministic("sds", problem.sds(nuisance))
        numpyro.factor("measurements", problem.log_likelihood(scores, nuisance))

    return sample(program, {}, draws, seed, _starts(problem, np.random.default_rng(seed)))

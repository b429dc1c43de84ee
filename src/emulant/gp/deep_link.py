"""A curved link trained together with the lower level's values at its runs (after Cutajar et al.).

Those values are mean + root @ ε. The approximate posterior of ε is a diagonal Gaussian, and the link's own
function is integrated out exactly for each sample.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from emulant.core.arrays import Array
from emulant.core.compiling import serial
from emulant.core.linalg import cholesky
from emulant.gp.free import bound, evidence_loss, freed, straying
from emulant.gp.hyperparameters import Hyperparameters
from emulant.gp.links import Link

MAX_ROWS = 200
_STEPS, _SAMPLES = 300, 2


class _Parameters(NamedTuple):
    settings: Hyperparameters  # freed
    shift: Array
    log_sd: Array


def _loss(
    parameters: _Parameters, start: Hyperparameters, z: Array, y: Array, root: Array, normals: Array
) -> Array:
    def evidence(normal: Array) -> Array:
        moved = jnp.asarray(z).at[:, -2].add(root @ (parameters.shift + jnp.exp(parameters.log_sd) * normal))
        return evidence_loss(bound(parameters.settings), moved, y - y.mean(), jnp.ones(len(y)))

    divergence = jnp.sum(parameters.shift**2 + jnp.exp(2 * parameters.log_sd) - 2 * parameters.log_sd - 1) / 2
    return jax.vmap(evidence)(normals).mean() + divergence + straying(parameters.settings, start)


@serial
def _train(
    first: _Parameters, start: Hyperparameters, z: Array, y: Array, root: Array, normals: Array
) -> tuple[_Parameters, Array]:
    adam = optax.apply_if_finite(optax.adam(optax.cosine_decay_schedule(0.08, _STEPS)), _STEPS)

    def step(state: tuple, normals: Array) -> tuple[tuple, Array]:
        loss, gradient = jax.value_and_grad(_loss)(state[0], start, z, y, root, normals)
        change, memory = adam.update(gradient, state[1])
        return (optax.apply_updates(state[0], change), memory), loss

    (last, _), losses = jax.lax.scan(step, (first, adam.init(first)), normals)
    return last, jnp.nanmean(losses[-_STEPS // 5 :])


def deepened(link: Link, covariance: np.ndarray, rng: np.random.Generator) -> tuple[Link, np.ndarray]:
    """From a curved link and the lower level's covariance at its runs. Also gives its values there."""
    rows, z = len(covariance), link.data.x * np.append(np.ones(link.data.x.shape[1] - 1), 0)
    root = cholesky(covariance / link.spread**2 + 1e-10 * np.eye(rows))
    settings, defaults = link.optimum.hyperparameters, link.optimum.defaults
    first = _Parameters(
        freed(settings._replace(noise=np.maximum(settings.noise, 1e-4))), np.zeros(rows), np.full(rows, -1.0)
    )
    normals = rng.standard_normal((_STEPS, _SAMPLES, rows))
    last, loss = jax.device_get(_train(first, freed(defaults), z, link.data.y, root, normals))
    z[:, -2] += root @ last.shift
    data, settings = dataclasses.replace(link.data, x=z), jax.device_get(bound(last.settings))
    optimum = link.optimum._replace(hyperparameters=settings, evaluation=data.evidence(rows)(settings))
    deep = link._replace(
        form="deep", data=data, optimum=optimum, loss=link.loss - link.optimum.loss + float(loss)
    )
    return deep, link.centre + link.spread * z[:, -2]

"""Regressing one global policy on the actions of many local controllers."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

from emulant.control.policies import Trainable
from emulant.core.arrays import Array
from emulant.core.compiling import serial

_STEPS, _ROWS = 150, 128
_PACE = 0.2  # the most that one step of Adam moves the actions, as a share of the correction
_LEAST_SLOPE = 0.25
_IMITATION_ROUNDS = 10
_ADAM = optax.scale_by_adam(b2=0.99)


class Lessons(NamedTuple):
    """A row for each state. Actions are on the scale where their bounds are ±1."""

    states: Array
    corrections: Array  # the local controller's action, less the policy's
    precisions: Array  # the local controller's


def _drives(policy: Trainable, law: Any, states: Array) -> Array:
    drive = eqx.tree_at(lambda policy: policy.law, policy, law).drive
    return jax.vmap(drive, in_axes=1, out_axes=1)(states.T).T


def _sensitivity(policy: Trainable, states: Array, signs: Any) -> Array:
    """How far the drive moves when each parameter moves by one, as in a step of Adam."""
    moving, fixed = eqx.partition(policy.law, eqx.is_inexact_array)
    _, change = jax.jvp(lambda law: _drives(policy, eqx.combine(law, fixed), states), (moving,), (signs,))
    return jnp.sqrt(jnp.mean(change**2))


@serial
def _regress(policy: Trainable, lessons: Lessons, rows: Array, signs: Any) -> Any:
    # The fit is made before the squash, so that it can bring back an action that has saturated.
    drives = _drives(policy, policy.law, lessons.states)
    slopes = jnp.maximum(jax.jvp(policy.squash, (drives,), (jnp.ones_like(drives),))[1], _LEAST_SLOPE)
    moves = (lessons.corrections / slopes).astype(drives.dtype)
    weights = (lessons.precisions * slopes[:, None] * slopes[..., None]).astype(drives.dtype)
    size = jnp.sqrt(jnp.mean(moves**2)) + 1e-20
    # The rate follows the size of the lesson, so neither the law's units nor the KL budget need a setting.
    peak = _PACE * size / (_sensitivity(policy, lessons.states[rows[0]], signs) + 1e-20)
    moving, fixed = eqx.partition(policy.law, eqx.is_inexact_array)

    def loss(law: Any, rows: Array) -> Array:
        errors = _drives(policy, eqx.combine(law, fixed), lessons.states[rows]) - drives[rows] - moves[rows]
        return jnp.sum(errors[:, None] * weights[rows] * errors[..., None]) / size

    def update(fit: tuple[Any, Any], now: tuple[Array, Array]) -> tuple[tuple[Any, Any], None]:
        (law, adam), (rows, rate) = fit, now
        direction, adam = _ADAM.update(jax.grad(loss)(law, rows), adam)
        law = jax.tree.map(lambda leaf, step: leaf - rate.astype(leaf.dtype) * step, law, direction)
        return (law, adam), None

    rates = peak * np.minimum(np.arange(1, _STEPS + 1) / 10, np.linspace(1, 0, _STEPS))
    return jax.lax.scan(update, (moving, _ADAM.init(moving)), (rows, rates))[0][0]


def distil(policy: Trainable, lessons: Lessons, rng: np.random.Generator) -> Trainable:
    """Least squares on the corrected actions, weighted by the precisions, from the policy as it is."""
    signs = jax.tree.map(
        lambda leaf: rng.choice([-1, 1], leaf.shape).astype(leaf.dtype),
        eqx.filter(policy.law, eqx.is_inexact_array),
    )
    rows = rng.integers(len(lessons.states), size=(_STEPS, _ROWS))
    law = eqx.combine(jax.device_get(_regress(policy, lessons, rows, signs)), policy.law)
    return eqx.tree_at(lambda policy: policy.law, policy, law)


@serial
def _shortfall(policy: Trainable, states: Array, actions: Array) -> Array:
    return policy.actuator.to_unit(states, actions) - policy.squash(_drives(policy, policy.law, states))


def imitate(
    policy: Trainable, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator
) -> Trainable:
    """Regress on recorded actions."""
    alike = np.tile(np.eye(actions.shape[1]), (len(states), 1, 1))
    for _ in range(_IMITATION_ROUNDS):
        policy = distil(policy, Lessons(states, _shortfall(policy, states, actions), alike), rng)
    return policy

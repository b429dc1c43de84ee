"""Several projected BFGS ascents at once, inside one compiled loop."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from emulant.core.arrays import Array
from emulant.core.compiling import serial
from emulant.core.emulator import Function


class _Climber(NamedTuple):
    x: Array
    value: Array
    slope: Array
    inverse: Array  # of minus the Hessian, as estimated
    reach: Array  # the longest step to try
    curved: Array  # whether `inverse` has met any curvature


def _proposal(climber: _Climber, low: Array, high: Array) -> Array:
    blocked = jnp.where(climber.slope > 0, climber.x >= high, climber.x <= low)
    step = jnp.where(blocked, 0, jnp.sum(climber.inverse * jnp.where(blocked, 0, climber.slope), axis=1))
    ratio = climber.reach / (jnp.linalg.norm(step) + 1e-100)
    return jnp.clip(climber.x + step * jnp.where(climber.curved, jnp.minimum(ratio, 1), ratio), low, high)


def _update(climber: _Climber, x: Array, value: Array, slope: Array) -> _Climber:
    """One evaluation a step: a worse point is not taken, but it shortens the reach and shows curvature."""
    step = jnp.asarray(x - climber.x)
    change = jnp.where(step == 0, 0, climber.slope - slope)
    curvature, better = jnp.sum(step * change), (value > climber.value) & jnp.isfinite(slope).all()
    usable = (curvature > 1e-14) & (value > climber.value - 3)
    inverse = climber.inverse * jnp.where(climber.curved, 1, curvature / jnp.sum(change**2))
    mapped = jnp.sum(inverse * change, axis=1) / curvature
    inverse += jnp.outer(step, step * (1 + jnp.sum(change * mapped)) / curvature - mapped) - jnp.outer(
        mapped, step
    )
    length = jnp.linalg.norm(step)
    return _Climber(
        jnp.where(better, x, climber.x),
        jnp.where(better, value, climber.value),
        jnp.where(better, slope, climber.slope),
        jnp.where(usable, inverse, climber.inverse),
        jnp.where(better, jnp.maximum(climber.reach, 2.5 * length), length / 3),
        climber.curved | usable,
    )


@serial
def ascend(
    score: Function, starts: Array, reach: Array, low: Array, high: Array, steps: Array
) -> tuple[Array, Array]:
    """Each start has bounds of its own. Returns the ends and their scores."""

    def step(index: Array, climbers: _Climber) -> _Climber:
        x = jax.vmap(_proposal)(climbers, low, high)
        value, pull_back = jax.vjp(score, x)
        updated = jax.vmap(_update)(climbers, x, value, pull_back(jnp.ones_like(value))[0])
        return updated._replace(reach=jnp.where(index == 0, reach, updated.reach))

    count, dims = starts.shape
    # With no slope the first step stays put, so the score is traced and compiled only once.
    identities = jnp.broadcast_to(jnp.eye(dims), (count, dims, dims))
    first = _Climber(starts, jnp.full(count, -jnp.inf), 0 * starts, identities, reach, jnp.zeros(count, bool))
    return jax.lax.fori_loop(0, steps, step, first)[:2]

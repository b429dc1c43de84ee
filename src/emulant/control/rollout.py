"""The one simulation loop: particles through drawn plants, under a policy."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from emulant.control.policies import Policy
from emulant.core.arrays import Array
from emulant.dynamics.interface import Step


class Paths(NamedTuple):
    states: Array  # (steps + 1, particles, state size)
    actions: Array  # (steps, particles, action size)


class Steering(NamedTuple):
    """Replaces each action by share · action + added. Both are shaped like `Paths.actions`."""

    share: Array
    added: Array


def rollout(
    step: Step,
    policy: Policy,
    starts: Array,
    noise: Array,
    time: Array | int = 0,
    steering: Steering | None = None,
) -> Paths:
    """`noise` is (steps, particles, state size)."""

    def advance(carry: tuple[Array, Any], now: tuple) -> tuple[tuple[Array, Any], tuple[Array, Array]]:
        (states, memories), (time, noise, steering) = carry, now
        actions, memories = act_all(policy, memories, states, time)
        actions = actions if steering is None else steering.share * actions + steering.added
        states = step(states, actions, time, noise)
        return (states, memories), (states, actions)

    memories = jax.tree.map(
        lambda leaf: jnp.broadcast_to(leaf, (len(starts), *leaf.shape)), policy.initial_memory()
    )
    _, (states, actions) = jax.lax.scan(
        advance, (starts, memories), (time + jnp.arange(len(noise)), noise, steering)
    )
    return Paths(jnp.concatenate([starts[None], states]), actions)


def act_all(policy: Policy, memories: Any, states: Array, time: Array | int) -> tuple[Array, Any]:
    """One action for each row of `states`. Particles run along the last axis inside, as the CPU's vectors do."""
    actions, memories = jax.vmap(policy.act, in_axes=(0, 1, None), out_axes=(1, 0))(memories, states.T, time)
    return actions.T, memories

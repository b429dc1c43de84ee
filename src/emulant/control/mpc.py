"""Model-predictive control: at each step, search for better next actions on plants drawn from the posterior.

A plan is a set of offsets to a feedback law, which also finishes the horizon. An open-loop plan could not
hold an unstable plant, nor allow for the corrections that later measurements will make.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from emulant.control.designer import Designer
from emulant.control.objective import Objective
from emulant.control.pilco import Pilco
from emulant.control.policies import Policy, Trainable
from emulant.control.rollout import rollout
from emulant.control.simulation import FEATURES, Problem
from emulant.core.arrays import Array
from emulant.core.compiling import serial
from emulant.core.emulator import in_single_precision
from emulant.dynamics.interface import Dynamics, Step

_PLANTS, _PLANS, _PROPOSAL_SETS = 4, 16, 32


@serial
def _draw(dynamics: Dynamics, seed: Array) -> Step:
    keys = jax.random.split(jax.random.key(seed), _PLANTS)
    return in_single_precision(eqx.filter_vmap(lambda key: dynamics.draw(key, 1, FEATURES))(keys))


def _proposals(rng: np.random.Generator, horizon: int, actions: int) -> np.ndarray:
    """(sets, plans, horizon, actions) changes to a plan: pulses of every size, most of them starting now."""
    shape, reach = (_PROPOSAL_SETS, _PLANS, 1, 1), 2 + horizon // 3
    elapsed = np.arange(horizon)[:, None] - rng.integers(reach, size=shape) * (rng.random(shape) < 0.4)
    sizes = np.exp(rng.uniform(-2.5, 1.5, shape)) * rng.standard_normal((*shape[:3], actions))
    pulses = sizes * ((elapsed >= 0) & (elapsed < rng.integers(1, reach, shape)))
    pulses[:, :2] = 0  # the law alone and the last plan are always candidates
    return pulses


class Planner(Policy):
    """Its memory is the plan: (horizon, action size) offsets, on the scale where actions span [-1, 1]."""

    law: Trainable
    dynamics: Dynamics
    objective: Objective
    horizon: int = eqx.field(static=True)
    length: int = eqx.field(static=True)  # of an episode, at whose end any terminal cost falls
    seed: Array
    plants: Step = eqx.field(repr=False)
    noise: Array = eqx.field(repr=False)
    proposals: Array = eqx.field(repr=False)

    def __init__(
        self, law: Trainable, dynamics: Dynamics, objective: Objective, horizon: int, length: int, seed: Array
    ) -> None:
        self.law, self.dynamics, self.objective = law, dynamics, objective
        self.horizon, self.length, self.seed = horizon, length, seed
        rng = np.random.default_rng(int(seed))
        self.plants = _draw(dynamics, seed)
        self.noise = rng.standard_normal((_PLANTS, horizon, 1, dynamics.state_size))
        self.proposals = _proposals(rng, horizon, dynamics.action_size)

    @property
    def stand_in(self) -> Policy:
        return self.law

    def initial_memory(self) -> Array:
        return np.zeros(self.proposals.shape[2:])

    def _offset(self, states: Array, actions: Array, offsets: Array) -> Array:
        low, high = self.law.actuator.bounds(states)
        return jnp.clip(actions + offsets * (high - low) / 2, low, high)

    def _costs(self, plant: Step, noise: Array, state: Array, plans: Array, time: Array) -> Array:
        starts, noise = jnp.tile(state, (_PLANS, 1)), jnp.tile(noise, (1, _PLANS, 1))
        paths = rollout(
            plant, in_single_precision(self.law), starts, noise, time, self._offset, plans.swapaxes(0, 1)
        )
        outcome = self.objective(paths)
        if self.objective.terminal_cost is None:
            return outcome.guided.sum(axis=0)
        left = jnp.clip(self.length - time, 1, self.horizon)
        final = outcome.survival[left - 1] * self.objective.at_end(paths.states[left])
        return (jnp.arange(self.horizon) < left) @ outcome.guided + final

    def act(self, memory: Any, state: Array, time: Array) -> tuple[Array, Any]:
        warm = (np.arange(_PLANS) % 4 != 0)[:, None, None]
        plans = jnp.clip(warm * memory + jnp.asarray(self.proposals)[time % _PROPOSAL_SETS], -2, 2)
        costs = eqx.filter_vmap(lambda plant, noise: self._costs(plant, noise, state, plans, time))(
            self.plants, self.noise
        )
        # A plan must beat the law by more than the plants disagree about it.
        gains = costs[:, :1] - costs
        plan = plans[jnp.argmax(jnp.nan_to_num(gains.mean(axis=0) - gains.std(axis=0), nan=-jnp.inf))]
        action = self._offset(state, self.law.act((), state, time)[0], plan[0])
        return action, jnp.concatenate([plan[1:], jnp.zeros_like(plan[:1])])


@dataclasses.dataclass
class Predictive(Designer):
    search: Pilco

    def __call__(
        self, problem: Problem, rng: np.random.Generator, final: bool, advance: Callable[[float], None]
    ) -> Planner:
        law = self.search(problem, rng, final, advance)
        return Planner(
            law,
            problem.dynamics,
            problem.objective,
            problem.horizon,
            problem.length,
            np.asarray(rng.integers(2**31)),
        )

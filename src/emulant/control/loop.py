"""An identified plant and its observer as one system, on which a feedback law can be searched for."""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.scipy.special import ndtr, ndtri

from emulant.control.limits import Actuator
from emulant.control.regulator import Memory, Observer
from emulant.core.arrays import Array, Key
from emulant.core.emulator import DEFAULT_FEATURES
from emulant.dynamics.interface import Dynamics, Gaussian, Step
from emulant.identification.members import Member


class Plant(NamedTuple):
    """What no controller sees."""

    member: Array  # which model of the mixture this is
    state: Array
    disturbance: Array
    gain: Array  # errors that the models do not span: on each input's effect,
    load: Array  # and a steady push beside it


class Situation(NamedTuple):
    """Laid end to end, these are a state. The law reads its start, and a rate limit its end."""

    features: Array
    outputs: Array  # without sensor noise, in physical units
    references: Array
    measured: Array
    memory: Memory
    plant: Plant
    action: Array  # the last one


class Loop(Dynamics):
    members: Member
    observer: Observer
    actuator: Actuator
    ranges: Array  # (2, references and then measured inputs), within which they step at random
    stepping: Array  # the chance of that, a step

    def situation(
        self, memory: Memory, plant: Plant, outputs: Array, signals: Array, action: Array
    ) -> Situation:
        references, measured = jnp.split(signals, [len(memory.trim)])
        features = self.observer.features(memory, measured, references)
        return Situation(features, outputs, references, measured, memory, plant, action)

    def _example(self) -> Situation:
        outputs, inputs = self.observer.outputs.low, self.observer.inputs.low
        plant = Plant(jnp.zeros(()), self.members.anchors[0, 0], outputs, inputs, inputs)
        return self.situation(self.observer.start(outputs), plant, outputs, self.ranges[0], self.actuator.low)

    @property
    def unravel(self) -> Callable[..., Situation]:
        return ravel_pytree(self._example())[1]

    @property
    def shapes(self) -> Situation:
        return eqx.filter_eval_shape(Loop._example, self)

    @property
    def state_size(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self.shapes))

    @property
    def action_size(self) -> int:
        return len(self.actuator.low)

    def advance(self, state: Array, action: Array, noise: Array) -> Array:
        now, observer = self.unravel(state), self.observer
        sizes = np.cumsum([len(now.outputs), len(now.outputs), 1, self.ranges.shape[1]])
        white, renewal, toss, levels, _ = jnp.split(noise, sizes)
        member = jax.tree.map(lambda leaf: jnp.asarray(leaf)[now.plant.member.astype(int)], self.members)
        memory = observer.send(now.memory, action, now.measured)
        hidden, outputs = member.model(
            now.plant.state, now.plant.gain * observer.arriving(memory.queue) + now.plant.load
        )
        disturbance = (
            member.persistence * now.plant.disturbance
            + jnp.sqrt(member.disturbance * (1 - member.persistence**2)) * renewal
        )
        outputs = observer.outputs.low + observer.outputs.span * (outputs + disturbance)
        (low, high), steps = self.ranges, toss < ndtri(self.stepping)
        signals = jnp.where(
            steps, low + (high - low) * ndtr(levels), jnp.concatenate([now.references, now.measured])
        )
        sensed = outputs + observer.outputs.span * jnp.sqrt(member.noise) * white
        saturated = observer.saturated(memory, self.actuator.low, self.actuator.high)
        memory = observer.sense(memory, sensed, signals[: len(now.references)], saturated)
        plant = now.plant._replace(state=hidden, disturbance=disturbance)
        after = ravel_pytree(self.situation(memory, plant, outputs, signals, action))[0]
        # A law that could profit from the next step of reference would wait for it off target.
        return jnp.where(steps, jax.lax.stop_gradient(after), after)

    def __call__(self, states: Array, actions: Array, time: Array, noise: Array) -> Array:
        return jax.vmap(self.advance)(states, actions, noise.astype(float))

    def moments(self, state: Array, action: Array, time: Array | int = 0) -> Gaussian:
        quiet = jnp.zeros(len(state))
        root = jax.jacfwd(self.advance, 2)(state, action, quiet)
        return Gaussian(self.advance(state, action, quiet), root @ root.T)

    def draw(self, key: Key, count: int = 1, features: int = DEFAULT_FEATURES) -> Step:
        """Each particle's state says which plant it is."""
        return self

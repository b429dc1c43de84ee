"""The interface that every kind of dynamics meets, and the one record of a trajectory."""

from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import multivariate_normal

from emulant.core.arrays import Array, Key
from emulant.core.emulator import DEFAULT_FEATURES

# (states, actions, time, standard normal noise shaped like the states) -> next states.
# It is a pytree, and takes a row for each particle.
Step: TypeAlias = Callable[[Array, Array, Array, Array], Array]


class Gaussian(NamedTuple):
    mean: Array
    covariance: Array


class Dynamics(eqx.Module):
    @property
    @abstractmethod
    def state_size(self) -> int: ...

    @property
    @abstractmethod
    def action_size(self) -> int: ...

    @property
    def steps(self) -> int | None:
        """How many steps it covers, if it varies with time."""
        return None

    def log_density(self, state: Array, action: Array, next_state: Array, time: Array | int = 0) -> Array:
        return jnp.asarray(multivariate_normal.logpdf(next_state, *self.moments(state, action, time)))

    @abstractmethod
    def moments(self, state: Array, action: Array, time: Array | int = 0) -> Gaussian:
        """The next state, for one state and action."""

    @abstractmethod
    def draw(self, key: Key, count: int = 1, features: int = DEFAULT_FEATURES) -> Step:
        """`count` possible plants, each consistent with the data, for `count` particles to follow."""


class Trajectory(NamedTuple):
    observations: np.ndarray  # (steps + 1, observation size)
    actions: np.ndarray  # (steps, action size)
    rewards: np.ndarray  # (steps,)
    terminated: bool = False  # the plant ended the episode: it failed, or reached its goal
    truncated: bool = False  # the plant's own time ran out

    def first(self, steps: int) -> "Trajectory":
        """As it would have been if cut off after so many steps."""
        if steps >= len(self.rewards):
            return self
        return Trajectory(self.observations[: steps + 1], self.actions[:steps], self.rewards[:steps])

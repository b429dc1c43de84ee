"""The policy that users call and save."""

from typing import Any, NamedTuple

import numpy as np

from emulant.api.plotting import Plottable
from emulant.api.saving import Saveable
from emulant.control.learning import Trial
from emulant.control.limits import Actuator
from emulant.control.plant import Plant
from emulant.control.policies import Policy
from emulant.control.runner import Runner
from emulant.dynamics.coordinates import Coordinates


class Story(NamedTuple):
    """How a controller was learned, for its report."""

    trials: tuple[Trial, ...]
    verdict: Any
    plant: str  # its Gymnasium name, if it has one


class Controller(Runner, Saveable, Plottable):
    """Call `reset()` at the start of each episode, then `controller(observation)` for each action."""

    def __init__(
        self, policy: Policy, coordinates: Coordinates, actuator: Actuator, story: Story | None = None
    ) -> None:
        super().__init__(policy, coordinates, actuator)
        self.story = story

    def evaluate(self, env: Any, episodes: int = 20, *, seed: int = 0) -> np.ndarray:
        """The environment's return on each of some whole episodes, reset with seeds from `seed` up."""
        plant = Plant(env, (self.actuator.low, self.actuator.high))
        returns = []
        for episode in range(episodes):
            self.reset()
            returns.append(plant.run(self, None, seed + episode).rewards.sum())
        self.reset()
        return np.array(returns)

    def __repr__(self) -> str:
        sizes = f"{self.coordinates.size} observations to {self.coordinates.action_size} actions"
        return f"Controller({type(self.policy).__name__}, {sizes}, history {self.coordinates.history})"

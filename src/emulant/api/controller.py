"""The policy that users call and save."""

from typing import Any

import numpy as np

from emulant.api.saving import Saveable
from emulant.control.plant import Plant
from emulant.control.runner import Runner


class Controller(Runner, Saveable):
    """Call `reset()` at the start of each episode, then `controller(observation)` for each action."""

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

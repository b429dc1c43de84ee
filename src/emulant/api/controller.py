"""The policy that users call and save."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from emulant.api.checks import check_count
from emulant.api.plotting import Plottable
from emulant.api.saving import Saveable
from emulant.control.learning import Trial
from emulant.control.limits import Actuator, TrialLimits
from emulant.control.plant import MAX_STEPS, Plant
from emulant.control.policies import Policy
from emulant.control.runner import Runner
from emulant.dynamics.coordinates import Coordinates
from emulant.dynamics.interface import Trajectory
from emulant.errors import EmulantWarning


class Story(NamedTuple):
    """How a controller was learned, for its report."""

    trials: tuple[Trial, ...]
    verdict: Any
    plant: str  # its Gymnasium name, if it has one
    limits: TrialLimits | None = None


class Controller(Runner, Saveable, Plottable):
    """Call `reset()` at the start of each episode, then `controller(observation)` for each action."""

    def __init__(
        self, policy: Policy, coordinates: Coordinates, actuator: Actuator, story: Story | None = None
    ) -> None:
        super().__init__(policy, coordinates, actuator)
        self.story = story

    def evaluate(
        self, env: Any, episodes: int = 20, *, steps: int | None = None, seed: int = 0
    ) -> np.ndarray:
        """The environment's return on each of some whole episodes, reset with seeds from `seed` up.

        Args:
            steps: Where to cut each episode off, for a plant that never ends one itself.
        """
        check_count("episodes", episodes, least=0)
        actuator = self.actuator
        plant = Plant(env, (actuator.low, actuator.high), actuator.rate, actuator.rest)
        return np.array([path.rewards.sum() for path in scoring_episodes(self, plant, episodes, steps, seed)])

    def __repr__(self) -> str:
        sizes = f"{self.coordinates.size} observations to {self.coordinates.action_size} actions"
        return f"Controller({type(self.policy).__name__}, {sizes}, history {self.coordinates.history})"


def scoring_episodes(
    runner: Runner, plant: Plant, count: int, steps: int | None, seed: int
) -> list[Trajectory]:
    if steps is not None:
        check_count("steps", steps)
    episodes = []
    for episode in range(count):
        runner.reset()
        episodes.append(path := plant.run(runner, steps or MAX_STEPS, seed + episode))
        if steps is None and not (path.terminated or path.truncated):
            warnings.warn(
                f"The plant did not end its episode, so the first {MAX_STEPS:,} steps are scored. For fewer,"
                " give evaluate(steps=...) or --evaluate-steps.",
                EmulantWarning,
                stacklevel=3,
            )
    runner.reset()
    return episodes

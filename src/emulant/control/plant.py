"""The real plant: the one loop that collects from it, through `reset`, `step` and its spaces alone."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from emulant.control.limits import Actuator
from emulant.dynamics.interface import Trajectory
from emulant.errors import EmulantError

# Where a trial stops if neither the user nor the plant sets a length.
LONGEST_TRIAL = 2000
MAX_CHANNELS = 200


class PlantError(EmulantError):
    """The plant failed in mid-trial. `partial` holds the sound steps before that."""

    def __init__(self, message: str, partial: Trajectory | None = None) -> None:
        super().__init__(message)
        self.partial = partial


class Plant:
    """An environment, seen as flat float64 vectors."""

    def __init__(
        self, environment: Any, action_bounds: tuple[Any, Any] = (-np.inf, np.inf), rate: Any = None
    ) -> None:
        self.environment = environment
        self.action_count(environment)
        low, high = (
            np.ravel(bound).astype(float)
            for bound in (environment.action_space.low, environment.action_space.high)
        )
        self.actuator = Actuator(np.maximum(low, action_bounds[0]), np.minimum(high, action_bounds[1]), rate)
        if np.abs([self.actuator.low, self.actuator.high]).max() > 1e30:
            raise EmulantError(
                "The actions are unbounded, so there is no safe size to try. "
                "Give the action Box the actuator's finite limits, or set action_limits."
            )
        if np.any(self.actuator.low > self.actuator.high):
            raise EmulantError(
                f"action_limits leave no room inside the plant's own, {low} to {high}. Widen them."
            )
        space = environment.observation_space
        self.observation_low, self.observation_high = (
            np.ravel(bound).astype(float) for bound in (space.low, space.high)
        )

    @staticmethod
    def action_count(environment: Any) -> int:
        """How many actions it takes, once its spaces are found fit to use."""
        for role in ("observation", "action"):
            space = getattr(environment, f"{role}_space", None)
            if not isinstance(space, Box) or (
                role == "action" and not np.issubdtype(space.dtype, np.floating)
            ):
                raise EmulantError(
                    f"The {role} space is {space}, but must be a continuous gymnasium.spaces.Box. "
                    f"Use a continuous version of the plant, or wrap it to map a Box onto its {role}s."
                )
            if not 0 < space.low.size <= MAX_CHANNELS:
                raise EmulantError(
                    f"The {role} has {space.low.size:,} values; the limit is {MAX_CHANNELS}. Use measured"
                    " states, not images."
                )
        return environment.action_space.low.size

    def reset(self, seed: int) -> np.ndarray:
        observation = np.array(self.environment.reset(seed=seed)[0], float).ravel()
        if observation.shape != self.observation_low.shape or not np.isfinite(observation).all():
            raise PlantError(
                f"reset() gave the observation {observation}, which is not {len(self.observation_low)} finite"
                " numbers. Check the plant."
            )
        return observation

    def run(self, act: Callable[[np.ndarray], np.ndarray], steps: int | None, seed: int) -> Trajectory:
        space = self.environment.action_space
        observations = [self.reset(seed)]
        actions: list[np.ndarray] = []
        rewards: list[float] = []
        terminated = truncated = False

        def so_far() -> Trajectory:
            done = np.reshape(actions, (len(rewards), len(self.actuator.low)))
            return Trajectory(
                np.array(observations), done, np.array(rewards), bool(terminated), bool(truncated)
            )

        while len(rewards) < (steps or LONGEST_TRIAL) and not (terminated or truncated):
            action = np.clip(
                act(observations[-1]).reshape(space.shape).astype(space.dtype), space.low, space.high
            )
            observation, reward, terminated, truncated, _ = self.environment.step(action.copy())
            observation, reward = np.array(observation, float).ravel(), np.asarray(reward, float).item()
            if not np.isfinite([*observation, reward]).all():
                terminated = truncated = False
                raise PlantError(
                    f"At step {len(rewards) + 1} the plant returned NaN or infinity (observation"
                    f" {observation}, reward {reward}). Check the plant, or narrow its action bounds.",
                    so_far(),
                )
            observations.append(observation)
            actions.append(action.astype(float).ravel())
            rewards.append(reward)
        return so_far()

    def sample_starts(self, rng: np.random.Generator, count: int = 128) -> np.ndarray:
        """From extra resets. A plant that always starts alike is reset only three times."""
        starts: list[np.ndarray] = []
        while len(starts) < count and not (len(starts) == 3 and not np.ptp(starts, axis=0).any()):
            starts.append(self.reset(int(rng.integers(2**31))))
        return np.array(starts)

    def exploration(self, rng: np.random.Generator) -> Callable[[np.ndarray], np.ndarray]:
        """Random actions with a pink spectrum: white noise averages out before a plant can respond."""
        actuator, last = self.actuator, self.actuator.idle
        memory = np.exp(-1 / np.array([[0.5], [3.0], [15.0]]))
        levels = rng.standard_normal((len(memory), len(last)))

        def act(observation: np.ndarray) -> np.ndarray:
            levels[:] = memory * levels + np.sqrt(1 - memory**2) * rng.standard_normal(levels.shape)
            wanted = (
                actuator.low + (actuator.high - actuator.low) * (1 + np.tanh(0.6 * levels.sum(axis=0))) / 2
            )
            last[:] = actuator.clip(last, wanted)
            return last.copy()

        return act

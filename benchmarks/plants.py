"""Each control task of the benchmarks: its plant, the options it is learned with, and its score."""

from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box

import emulant
from emulant.problems.arm import Arm
from emulant.problems.cart_pole import CartPoleSwingUp


def pendulum_cost(observation: Any, action: Any) -> Any:
    speed = observation[2] if len(observation) == 3 else 0.0
    return jnp.arctan2(observation[1], observation[0]) ** 2 + 0.1 * speed**2 + 0.001 * action[0] ** 2


class Impaired(gymnasium.Wrapper):
    """The pendulum without its velocity, with sensor noise of 0.01, and with a step of delay."""

    def __init__(self) -> None:
        super().__init__(gymnasium.make("Pendulum-v1"))
        self.observation_space = Box(-np.inf, np.inf, (2,), np.float64)

    def _sensed(self, observation: np.ndarray) -> np.ndarray:
        return observation[:2] + 0.01 * self.np_random.standard_normal(2)

    def reset(self, **options: Any) -> tuple[np.ndarray, dict]:
        observation, info = self.env.reset(**options)
        self.waiting = np.zeros(1, np.float32)
        return self._sensed(observation), info

    def step(self, action: np.ndarray) -> tuple:
        late, self.waiting = self.waiting, action
        observation, *rest = self.env.step(late)
        return self._sensed(observation), *rest


class Hanging(gymnasium.Wrapper):
    """The pendulum, always started near the bottom."""

    def __init__(self) -> None:
        super().__init__(gymnasium.make("Pendulum-v1"))

    def reset(self, **options: Any) -> tuple[np.ndarray, dict]:
        self.env.reset(**options)
        self.unwrapped.state = angle, speed = np.array([np.pi, 0]) + self.np_random.normal(0, 0.1, 2)
        return np.array([np.cos(angle), np.sin(angle), speed]), {}


def resting_angle(policy: emulant.Controller, env: gymnasium.Env) -> float:
    """The pendulum's furthest from upright, in degrees, over the last second of ten episodes."""
    angles = []
    for seed in range(10):
        observation = env.reset(seed=seed)[0]
        policy.reset()
        for step in range(200):
            observation = env.step(policy(observation))[0]
            if step >= 180:
                angles.append(np.arctan2(observation[1], observation[0]))
    return float(np.degrees(np.abs(angles).max()))


def mean_return(episodes: int) -> Callable[[emulant.Controller, gymnasium.Env], float]:
    return lambda policy, env: policy.evaluate(env, episodes, seed=0).mean()


def swing_up_successes(policy: emulant.Controller, env: gymnasium.Env, episodes: int = 20) -> float:
    """The share of episodes whose true state stays within 0.1 m and 10° of upright for the last second."""
    successes = 0
    for seed in range(episodes):
        observation, states = env.reset(seed=seed)[0], []
        policy.reset()
        for _ in range(60):
            observation = env.step(policy(observation))[0]
            states.append(env.unwrapped.state)
        position, _, angle, _ = np.transpose(states[-21:])
        successes += bool(np.all(np.abs(position) < 0.1) and np.all(np.cos(angle) < -np.cos(np.radians(10))))
    return successes / episodes


class Task(NamedTuple):
    make: Callable[[], gymnasium.Env]
    options: dict[str, Any]
    score: Callable[[emulant.Controller, gymnasium.Env], float]


def _named(name: str) -> Callable[[], gymnasium.Env]:
    return lambda: gymnasium.make(name)


_SHORT = {"trials": 3, "steps": 100, "cost": pendulum_cost}
_SWING_UP = {"cost": CartPoleSwingUp.cost, "angles": [2]}
TASKS = {
    "pendulum": Task(_named("Pendulum-v1"), _SHORT, mean_return(100)),
    "pendulum-learned": Task(_named("Pendulum-v1"), {"trials": 5, "steps": 100}, mean_return(100)),
    "pendulum-bare": Task(_named("Pendulum-v1"), {}, mean_return(100)),
    "pendulum-hanging": Task(Hanging, {"trials": 5, "steps": 100}, mean_return(100)),
    "pendulum-mpc": Task(_named("Pendulum-v1"), _SHORT | {"method": "mpc"}, mean_return(100)),
    "pendulum-impaired": Task(Impaired, {"trials": 8, "cost": pendulum_cost}, mean_return(100)),
    "inverted-pendulum": Task(_named("InvertedPendulum-v5"), {"trials": 4}, mean_return(10)),
    "levitation": Task(_named("emulant/Levitation-v0"), {"trials": 3}, mean_return(50)),
    "cart-pole": Task(_named("emulant/CartPoleSwingUp-v0"), _SWING_UP, swing_up_successes),
    "arm": Task(_named("emulant/Arm-v0"), {"cost": Arm.cost}, mean_return(50)),
    "mountain-car": Task(_named("MountainCarContinuous-v0"), {}, mean_return(20)),
}

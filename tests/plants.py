"""Small plants with known answers."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box

A, B = np.array([[1.0, 0.1], [0.0, 0.95]]), np.array([[0.005], [0.1]])


def cost(observation, action):
    return observation[0] ** 2 + 0.1 * observation[1] ** 2 + 0.05 * action[0] ** 2


class Mass(gymnasium.Env):
    """A damped mass: linear, so the Riccati equation gives the best controller."""

    def __init__(self, units=(1.0, 1.0), length=30, fail_at=None):
        self.units, self.length, self.fail_at = np.array(units), length, fail_at
        self.observation_space = Box(-np.inf, np.inf, (2,), np.float64)
        self.action_space = Box(-3.0, 3.0, (1,), np.float64)
        self.actions = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.time = np.array([self.np_random.uniform(-1, 1), 0.0]), 0
        return self.state * self.units, {}

    def step(self, action):
        self.actions.append(float(action[0]))
        reward = -cost(self.state, action)
        self.state, self.time = A @ self.state + B @ action, self.time + 1
        observation = self.state * self.units * (np.nan if len(self.actions) == self.fail_at else 1)
        return observation, reward, False, self.time >= self.length, {}


def failing_mass():
    print("opening the rig")
    return Mass(fail_at=12)


class Cliff(Mass):
    """A hilltop. Falling off ends the episode, and with it the cost: a careless learner would jump."""

    def step(self, action):
        self.state[1] += 0.2 * self.state[0]
        observation, reward, _, truncated, info = super().step(action)
        return observation, reward - 5, bool(abs(self.state[0]) > 1.1), truncated, info


class Goal(Mass):
    """Every step costs one until the mass passes a line."""

    def step(self, action):
        observation, _, _, truncated, info = super().step(action)
        return observation, -1.0, bool(abs(self.state[0]) > 1.1), truncated, info


class LatePosition(Mass):
    """Shows no velocity, and acts a step late."""

    def __init__(self):
        super().__init__(length=80)
        self.observation_space = Box(-np.inf, np.inf, (1,), np.float64)

    def reset(self, **options):
        self.waiting = np.zeros(1)
        return super().reset(**options)[0][:1], {}

    def step(self, action):
        late, self.waiting = self.waiting, action
        observation, *rest = super().step(late)
        return observation[:1], *rest

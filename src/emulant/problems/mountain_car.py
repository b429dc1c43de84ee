"""Gymnasium's continuous mountain car as plain functions, with a linear controller to tune."""

from typing import Any

import numpy as np

STEP_SPACE = {"position": (-1.2, 0.6), "velocity": (-0.07, 0.07), "force": (-1.0, 1.0)}
CONTROLLER_SPACE = {"a": (-1.2, 1.0), "b": (-1 / 0.07, 1 / 0.07), "c": (-1.0, 1.0)}
START, FLAG, STEPS = -0.58912799, 0.45, 500
BEST_KNOWN = 23.2


def acceleration(
    position: Any, velocity: Any, force: Any, power: float = 0.0015, gravity: float = 0.0025
) -> Any:
    """The one-step simulator: the change of velocity, before the speed limit and the wall."""
    return power * force - gravity * np.cos(3 * position)


def misleading(position: Any, velocity: Any, force: Any) -> Any:
    """The classic cheap simulator, which has little to do with the true one."""
    return 0.002 * force - 0.004 * np.cos(3.3 * position - 0.3) ** 2 - 0.001


def rough(position: Any, velocity: Any, force: Any) -> Any:
    """A cheap simulator whose force and gravity are 20% off."""
    return acceleration(position, velocity, force, 1.2 * 0.0015, 0.8 * 0.0025)


def control(gains: Any, position: Any, velocity: Any, xp: Any = np) -> Any:
    return xp.clip(gains[0] * position + gains[1] * velocity + gains[2], -1, 1)


def advance(position: Any, velocity: Any, change: Any, xp: Any = np) -> tuple[Any, Any]:
    """What is known of the car without any simulator: its kinematics, its speed limit and the wall."""
    velocity = xp.clip(velocity + change, *STEP_SPACE["velocity"])
    position = xp.clip(position + velocity, *STEP_SPACE["position"])
    return position, xp.where((position <= STEP_SPACE["position"][0]) & (velocity < 0), 0, velocity)


def episode(gains: Any, accelerate: Any = acceleration) -> tuple[float, np.ndarray]:
    """The cost, steps + 0.1 Σu² - 100 at the flag, and the (position, velocity) at each step."""
    path, cost = [(START, 0.0)], 0.0
    while len(path) <= STEPS and path[-1][0] < FLAG:
        force = control(gains, *path[-1])
        cost += 1 + 0.1 * force**2
        path.append(advance(*path[-1], accelerate(*path[-1], force)))
    return float(cost - 100 * (path[-1][0] >= FLAG)), np.array(path)

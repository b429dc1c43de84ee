"""The cart-pole swing-up, as set in the MC-PILCO paper (Amadio et al. 2022)."""

from typing import Any

import numpy as np

from emulant.problems.plant import ContinuousPlant

_CART_MASS, _POLE_MASS, _LENGTH, _FRICTION, _GRAVITY = 0.5, 0.5, 0.5, 0.1, 9.81


class CartPoleSwingUp(ContinuousPlant):
    """Observes position, velocity, angle and spin, with noise. The angle is zero hanging down."""

    interval = 0.05
    sensor_sd = 0.01

    def __init__(self) -> None:
        super().__init__(4, [-10.0], [10.0])

    def start(self) -> np.ndarray:
        return 0.01 * self.np_random.standard_normal(4)

    def rates(self, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        _, velocity, angle, spin = state
        cos, sin = np.cos(angle), np.sin(angle)
        push = action[0] - _FRICTION * velocity + _POLE_MASS * _LENGTH / 2 * spin**2 * sin
        acceleration = (push + 0.75 * _POLE_MASS * _GRAVITY * sin * cos) / (
            _CART_MASS + _POLE_MASS * (1 - 0.75 * cos**2)
        )
        return np.array(
            [velocity, acceleration, spin, -1.5 * (acceleration * cos + _GRAVITY * sin) / _LENGTH]
        )

    @staticmethod
    def cost(observation: Any, action: Any) -> Any:
        xp = observation.__array_namespace__()
        return 1 - xp.exp(-(((abs(observation[2]) - np.pi) / 3) ** 2) - observation[0] ** 2)

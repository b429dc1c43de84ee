"""A steel ball held under an electromagnet: unstable, and with states a thousandfold apart in scale."""

from typing import Any

import numpy as np

from emulant.problems.plant import ContinuousPlant

_TARGET_GAP, _STOPS = 0.010, (0.004, 0.018)  # metres
_HOLDING_CURRENT = 800.0  # milliamps, at the target gap
_OHMS, _HENRIES, _GRAVITY, _CORE_OFFSET = 10.0, 0.05, 9.81, 0.02


class Levitation(ContinuousPlant):
    """Observes the gap (m), its rate (m/s) and the coil's current (mA). The action is the coil's voltage.

    The episode ends when the ball touches the magnet or the floor. A step near the target earns about one.
    """

    interval = 0.005

    def __init__(self) -> None:
        super().__init__(3, [0.0], [16.0])

    def start(self) -> np.ndarray:
        return np.array([_TARGET_GAP + self.np_random.uniform(-0.003, 0.003), 0.0, _HOLDING_CURRENT])

    def rates(self, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        gap, speed, current = state
        pull = (current / _HOLDING_CURRENT * (_TARGET_GAP + _CORE_OFFSET) / (gap + _CORE_OFFSET)) ** 2
        return np.array([speed, _GRAVITY * (1 - pull), (1000 * action[0] - _OHMS * current) / _HENRIES])

    @staticmethod
    def cost(observation: Any, action: Any) -> Any:
        return ((observation[0] - _TARGET_GAP) / 0.006) ** 2 - 1

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        observation, reward, _, truncated, info = super().step(action)
        return observation, reward, not _STOPS[0] < self.state[0] < _STOPS[1], truncated, info

"""A planar arm of three joints that reaches for a target."""

from typing import Any

import numpy as np

from emulant.problems.plant import ContinuousPlant

_LENGTHS = np.array([0.4, 0.35, 0.25])
_MASSES = np.array([0.5, 0.4, 0.3])  # at the end of each link
_ROTOR_INERTIA, _DAMPING = 0.05, 0.4


def hand(angles: Any) -> Any:
    """The position of the last link's end, in metres."""
    xp = angles.__array_namespace__()
    headings = xp.cumsum(angles)
    return xp.stack([xp.cos(headings) @ _LENGTHS, xp.sin(headings) @ _LENGTHS])


class Arm(ContinuousPlant):
    """Observes three joint angles, their speeds, and the target's x and y. It lies flat."""

    interval = 0.05

    def __init__(self) -> None:
        super().__init__(8, [-1.0] * 3, [1.0] * 3)

    def start(self) -> np.ndarray:
        rest = np.array([0.0, 0.8, 0.8])
        angles, reaching = rest + self.np_random.uniform(-1, 1, (2, 3)) * [[0.2], [0.7]]
        return np.concatenate([angles, np.zeros(3), hand(reaching)])

    def rates(self, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        speeds, summing = state[3:6], np.tri(3)
        headings, turning = summing @ state[:3], summing @ speeds
        # In headings, links i and j are coupled through all the mass beyond both.
        beyond = np.cumsum(_MASSES[::-1])[::-1]
        coupling = np.minimum.outer(beyond, beyond) * np.outer(_LENGTHS, _LENGTHS)
        between = np.subtract.outer(headings, headings)
        inertia = summing.T @ (coupling * np.cos(between)) @ summing + _ROTOR_INERTIA * np.eye(3)
        torques = action - _DAMPING * speeds - summing.T @ (coupling * np.sin(between)) @ turning**2
        return np.concatenate([speeds, np.linalg.solve(inertia, torques), np.zeros(2)])

    @staticmethod
    def cost(observation: Any, action: Any) -> Any:
        miss = hand(observation[:3]) - observation[6:]
        return (miss @ miss + 1e-4) ** 0.5 + 0.01 * action @ action

"""Standard test functions in their physical units. Needs only NumPy and SciPy, so the peers can import it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.stats import qmc


class Simulator(NamedTuple):
    function: Callable[[np.ndarray], np.ndarray]
    bounds: list[tuple[float, float]]
    noise_sd: float = 0.0

    def runs(self, rows: int, seed: int, test_rows: int = 10_000) -> tuple[np.ndarray, ...]:
        """A Latin hypercube with its outputs, then random test points with theirs."""
        low, high = np.transpose(self.bounds)
        rng = np.random.default_rng(seed)
        x = qmc.scale(qmc.LatinHypercube(len(low), rng=rng).random(rows), low, high)
        test = rng.uniform(low, high, (test_rows, len(low)))
        y, truth = (
            self.function(part) + self.noise_sd * rng.standard_normal(len(part)) for part in (x, test)
        )
        return x, y, test, truth


def borehole(x: np.ndarray) -> np.ndarray:
    radius, reach, upper_flow, upper_head, lower_flow, lower_head, length, conductivity = x.T
    log_ratio = np.log(reach / radius)
    resistance = (
        1 + 2 * length * upper_flow / (log_ratio * radius**2 * conductivity) + upper_flow / lower_flow
    )
    return 2 * np.pi * upper_flow * (upper_head - lower_head) / (log_ratio * resistance)


def hartmann(x: np.ndarray) -> np.ndarray:
    # fmt: off
    sharpness = np.array([[10, 3, 17, 3.5, 1.7, 8], [0.05, 10, 17, 0.1, 8, 14],
                          [3, 3.5, 1.7, 10, 17, 8], [17, 8, 0.05, 10, 0.1, 14]])
    centres = 1e-4 * np.array([[1312, 1696, 5569, 124, 8283, 5886], [2329, 4135, 8307, 3736, 1004, 9991],
                               [2348, 1451, 3522, 2883, 3047, 6650], [4047, 8828, 8732, 5743, 1091, 381]])
    # fmt: on
    return -np.exp(-(sharpness * (x[:, None] - centres) ** 2).sum(axis=2)) @ [1, 1.2, 3, 3.2]


SIMULATORS = {
    "borehole": Simulator(
        borehole,
        [
            (0.05, 0.15),
            (100, 50_000),
            (63_070, 115_600),
            (990, 1110),
            (63.1, 116),
            (700, 820),
            (1120, 1680),
            (9855, 12_045),
        ],
    ),
    "hartmann": Simulator(hartmann, [(0, 1)] * 6, 0.05),
}

"""A simulated rig: a heated, stirred tank. The rest of the example sees only the logs that it writes.

A valve with a curved response feeds steam down a pipe to a jacket, which warms the tank, which loses heat
faster when hot. The thermometer is noisy, and the room's temperature drifts.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

INTERVAL = 2.0  # seconds
DELAY = 3  # steps
ROOM = 20.0
SENSOR_SD = 0.15


def advance(state: Any, valve: Any, room: Any = ROOM) -> tuple[Any, Any]:
    """The jacket's and the tank's temperatures a step later, for the opening that has come down the pipe."""
    jacket, tank = state
    opening = valve / 100
    steam = 9 * opening * (0.4 + 0.6 * opening)
    flow, loss = 0.2 * (jacket - tank), 0.03 * (tank - room) * (1 + (tank - room) / 100)
    return jacket + steam - flow, tank + 0.35 * flow - loss


class Rig:
    def __init__(self, seed: int = 0) -> None:
        self.rng = np.random.default_rng(seed)
        self.state, self.pipe, self.room = (ROOM, ROOM), [0.0] * DELAY, ROOM

    def read(self) -> float:
        return self.state[1] + SENSOR_SD * self.rng.standard_normal()

    def step(self, valve: float) -> None:
        self.pipe.append(float(np.clip(valve, 0, 100)))
        self.room += 0.01 * (ROOM - self.room) + 0.1 * self.rng.standard_normal()
        self.state = advance(self.state, self.pipe.pop(0), self.room)

    def record(self, choose: Callable[[int, float], float], steps: int) -> pd.DataFrame:
        """A log. Each row has a reading, and the valve that `choose(step, reading)` then set."""
        rows = []
        for step in range(steps):
            reading = self.read()
            valve = choose(step, reading)
            rows.append({"seconds": step * INTERVAL, "valve": valve, "temperature": reading})
            self.step(valve)
        return pd.DataFrame(rows)

    def play(self, valves: Any, settling: int = 100) -> pd.DataFrame:
        for _ in range(settling):
            self.step(valves[0])
        return self.record(lambda step, _: valves[step], len(valves))

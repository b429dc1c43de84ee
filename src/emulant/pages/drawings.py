"""Plants that can be drawn from their observations, so an animation runs no plant and needs no display."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from emulant.pages.charts import BLUE, GREY, ORANGE, PALETTE, Chart, Frame, Trace, axes, line, thinned

_FRAMES = 150


class Drawing(NamedTuple):
    body: Callable[[np.ndarray], tuple[list[float], list[float]]]  # the joints, from an observation
    ground: tuple[np.ndarray, np.ndarray]
    across: tuple[float, float]
    up: tuple[float, float]


def _cart_pole(position: float, lean: float, length: float) -> tuple[list[float], list[float]]:
    return [position, position + length * np.sin(lean)], [0, length * np.cos(lean)]


def _hill(position: np.ndarray) -> np.ndarray:
    return 0.3 * np.sin(3 * position)


_RAIL, _ROAD = (np.array([-9.0, 9.0]), np.zeros(2)), np.linspace(-1.2, 0.6, 60)
DRAWINGS = {
    "Pendulum": Drawing(
        lambda seen: ([0, -seen[1]], [0, seen[0]]), (np.zeros(1), np.zeros(1)), (-1.2, 1.2), (-1.2, 1.2)
    ),
    "CartPoleSwingUp": Drawing(
        lambda seen: _cart_pole(seen[0], np.pi - seen[2], 0.5), _RAIL, (-1.5, 1.5), (-0.7, 0.7)
    ),
    "InvertedPendulum": Drawing(
        lambda seen: _cart_pole(seen[0], seen[1], 0.6), _RAIL, (-1.2, 1.2), (-0.2, 0.8)
    ),
    "MountainCarContinuous": Drawing(
        lambda seen: ([seen[0]], [_hill(seen[0]) + 0.04]), (_ROAD, _hill(_ROAD)), (-1.25, 0.65), (-0.4, 0.45)
    ),
}


def animation(title: str, caption: str, drawing: Drawing, episodes: Mapping[str, np.ndarray]) -> Chart:
    """Several episodes at once. One that ends early stays where it ended."""
    colours = (ORANGE, BLUE)[-len(episodes) :] if len(episodes) <= 2 else PALETTE * 2

    def bodies(step: int) -> list[Trace]:
        return [
            line(*drawing.body(seen[min(step, len(seen) - 1)]), name, colour, width=6)
            | {
                "mode": "lines+markers",
                "marker": {"size": 15},
            }
            for (name, seen), colour in zip(episodes.items(), colours, strict=False)
        ]

    frames = [Frame(str(step), bodies(step)) for step in thinned(max(map(len, episodes.values())), _FRAMES)]
    across = {"range": drawing.across, "visible": False, "constrain": "domain"}
    layout = axes("", "", across, {"range": drawing.up, "visible": False, "scaleanchor": "x"})
    return Chart(
        title,
        caption,
        [*frames[0].traces, line(*drawing.ground, colour=GREY)],
        layout,
        {"step": frames},
        playing=True,
    )

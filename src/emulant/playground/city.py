"""The taxi city in motion, and what the other lessons on it share."""

import numpy as np

from emulant.pages.charts import BLUE, GREY, ORANGE, Chart, Frame, axes, dots
from emulant.playground.lesson import Lesson, Slider, Values, View
from emulant.problems import taxis

FLEETS = np.arange(1.0, 101)

FLEET = Slider("taxis", "Taxis", 1, 100, 1, 30)

PROFIT = "profit (£ an hour)"

_FACTS = {
    "profit": "Profit (£ an hour)",
    "journeys": "Journeys an hour",
    "missed_customers": "Missed an hour",
    "pick_up_time": "Pick-up time (min)",
    "profit_per_journey": "Profit a journey (£)",
}


def profit_of(fleet: float, seed: int, hours: float = 4.0) -> float:
    return taxis.simulate(taxis=fleet, hours=hours, seed=seed).outputs["profit"]


def fleet_axes() -> dict:
    return axes("taxis", PROFIT, {"range": [0, 101]}, {"range": [-500, 700]}, hovermode=False, dragmode=False)


class Simulation(Lesson):
    title = "Simulation"
    text = (
        "Customers call at random, and the nearest free taxi fetches them, unless the fare or the wait puts"
        " them off. Taxis cost money and crowd the roads. Move the sliders. Can you find the most profitable"
        " fleet? Another day gives another answer: that is noise."
    )

    def controls(self) -> list[Slider]:
        return [
            FLEET,
            Slider("grid", "City size (blocks)", 5, 20, 1, 10),
            Slider("demand", "Demand (calls an hour)", 20, 200, 5, 100),
            Slider("base_fare", "Base fare (£)", 0, 10, 0.25, 3),
            Slider("price_per_km", "Price (£ a km)", 0.2, 4, 0.1, 1.5),
            Slider("surge_cap", "Surge cap (× fare)", 1, 3, 0.1, 1.5),
            Slider("seed", "Day", 1, 30, 1, 1),
        ]

    def view(self, values: Values) -> View:
        shift, minutes = taxis.simulate(**values), np.arange(10, 40, 0.5)

        def frame(minute: float, places: np.ndarray, phases: np.ndarray, customers: np.ndarray) -> Frame:
            groups = places[phases == 0], places[phases > 0], customers[phases == 1]
            return Frame(
                f"{minute:.0f}",
                [
                    style | dict(zip("xy", group.T.round(2).tolist(), strict=True))
                    for style, group in zip(_MARKS, groups, strict=True)
                ],
            )

        frames = list(map(frame, minutes, *shift.scene(minutes)))
        roads = {
            "range": [-0.6, values["grid"] + 0.6],
            "dtick": 1,
            "showticklabels": False,
            "gridwidth": 3,
            "constrain": "domain",
        }
        layout = axes("", "", roads, roads | {"scaleanchor": "x"})
        chart = Chart(
            "The city",
            "Half an hour of a four-hour shift.",
            frames[0].traces,
            layout,
            {"minute": frames},
            playing=True,
            wide=True,
        )
        return View("", [chart], [(label, f"{shift.outputs[name]:.1f}") for name, label in _FACTS.items()])


_MARKS = (
    dots([], [], "free taxi", GREY, size=10, symbol="square-open"),
    dots([], [], "busy taxi", BLUE, size=10, symbol="square"),
    dots([], [], "waiting customer", ORANGE, size=11, symbol="triangle-up"),
)

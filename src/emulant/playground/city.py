"""Lessons on the taxi city: simulation, emulation, optimisation, sensitivity and fidelities."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import pandas as pd
from scipy import optimize

import emulant
from emulant.errors import EmulantError
from emulant.pages.analyses import sensitivity_chart
from emulant.pages.charts import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    RED,
    Chart,
    Frame,
    Trace,
    axes,
    band,
    dots,
    line,
)
from emulant.pages.models import held_out_charts
from emulant.pages.studies import best_so_far
from emulant.playground.lesson import Lesson, Progress, Slider, Values, View
from emulant.problems import taxis

_FLEETS, _MOST_RUNS = np.arange(1.0, 101), 60
_FLEET = Slider("taxis", "Taxis", 1, 100, 1, 30)
_PROFIT = "profit (£ an hour)"
_FACTS = {
    "profit": "Profit (£ an hour)",
    "journeys": "Journeys an hour",
    "missed_customers": "Missed an hour",
    "pick_up_time": "Pick-up time (min)",
    "profit_per_journey": "Profit a journey (£)",
}


def _profit(fleet: float, seed: int, hours: float = 4.0) -> float:
    return taxis.simulate(taxis=fleet, hours=hours, seed=seed).outputs["profit"]


def _fleet_axes() -> dict:
    return axes(
        "taxis", _PROFIT, {"range": [0, 101]}, {"range": [-500, 700]}, hovermode=False, dragmode=False
    )


class Simulation(Lesson):
    title = "Simulation"
    text = (
        "Customers call at random, and the nearest free taxi fetches them, unless the fare or the wait puts"
        " them off. Taxis cost money and crowd the roads. Move the sliders. Can you find the most profitable"
        " fleet? Another day gives another answer: that is noise."
    )

    def controls(self) -> list[Slider]:
        return [
            _FLEET,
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


@dataclasses.dataclass
class _ByHand(Lesson):
    runs: tuple[tuple[float, float], ...] = ()
    clicked = "taxis"

    def run(self, values: Values, progress: Progress) -> None:
        if len(self.runs) >= _MOST_RUNS:
            raise EmulantError(f"That makes {_MOST_RUNS} runs. Start again to go on.")
        self.runs += ((values["taxis"], _profit(values["taxis"], len(self.runs))),)

    def clear(self, values: Values, progress: Progress) -> None:
        self.runs = ()

    def _traces(self, values: Values) -> list[Trace]:
        x, y = np.reshape(self.runs, (-1, 2)).T
        return [
            dots(x, y, "run", INK, size=9),
            line([values["taxis"]] * 2, [-1e3, 1e3], "next run", GREY, dash="dot"),
        ]


class Emulation(_ByHand):
    title = "Emulation"
    text = (
        "Suppose that each shift took a day to simulate. An emulator guesses between the runs, and says how"
        " sure it is. Click the chart to add runs, and watch the band shrink. Then change how smooth and how"
        " noisy it takes the city to be, or let the data decide."
    )
    buttons: ClassVar[Mapping[str, str]] = {
        "run": "Run this fleet",
        "fit": "Fit the settings",
        "clear": "Start again",
    }

    def controls(self) -> list[Slider]:
        return [
            _FLEET,
            Slider("lengthscale", "Lengthscale (taxis)", 2, 100, 1, 20),
            Slider("spread", "Signal sd (£ an hour)", 20, 1000, 1, 250),
            Slider("noise", "Noise sd (£ an hour)", 1, 150, 1, 20),
        ]

    def fit(self, values: Values, progress: Progress) -> Values:
        if len(self.runs) < 3:
            raise EmulantError("Make at least three runs first.")
        sliders = self.controls()[1:]

        def settings(logs: np.ndarray) -> dict[str, float]:
            return {slider.name: round(value) for slider, value in zip(sliders, np.exp(logs), strict=True)}

        bounds = np.log([(slider.low, slider.high) for slider in sliders])
        return settings(
            optimize.direct(
                lambda logs: -self._gp(settings(logs)).log_evidence(), list(map(tuple, bounds)), maxfun=300
            ).x
        )

    def _gp(self, values: Values) -> "emulant.ExactGP":
        x, y = np.transpose(self.runs)
        kernel = emulant.kernels.RBF(values["lengthscale"], values["spread"] ** 2)
        return emulant.ExactGP(kernel, x[:, None], y, values["noise"] ** 2)

    def view(self, values: Values) -> View:
        mean, variance = 0 * _FLEETS, values["spread"] ** 2 + 0 * _FLEETS
        if self.runs:
            mean, variance, _ = map(np.asarray, self._gp(values).predict(_FLEETS[:, None]))
        reach = 1.96 * np.sqrt(variance)
        traces = [
            band(_FLEETS, mean - reach, mean + reach),
            line(_FLEETS, mean, "emulator"),
            *self._traces(values),
        ]
        facts = [("Runs", str(len(self.runs))), ("Typical doubt (£ an hour)", f"± {reach.mean():.0f}")]
        return View(
            "",
            [
                Chart(
                    "Profit against the fleet",
                    "The band is for the average shift.",
                    traces,
                    _fleet_axes(),
                    wide=True,
                )
            ],
            facts,
        )


@dataclasses.dataclass
class Optimisation(_ByHand):
    rival: tuple[tuple[float, float], ...] = ()
    title = "Optimisation"
    text = (
        "Find the most profitable fleet in as few runs as you can. Then race expected improvement, which gets"
        " as many runs, and picks each where the emulator is hopeful or unsure."
    )
    buttons: ClassVar[Mapping[str, str]] = {
        "run": "Run this fleet",
        "race": "Race the acquisition",
        "clear": "Start again",
    }

    def controls(self) -> list[Slider]:
        return [_FLEET]

    def clear(self, values: Values, progress: Progress) -> None:
        self.runs = self.rival = ()

    def race(self, values: Values, progress: Progress) -> None:
        if len(self.runs) < 4:
            raise EmulantError("Make at least four runs of your own first.")
        study = emulant.Study(
            space={"taxis": emulant.Integer(1, 100)}, outputs={"profit": {"goal": "maximize"}}, initial=3
        )
        self.rival = ()
        for step in range(len(self.runs)):
            progress(step / len(self.runs), f"Choosing run {step + 1}")
            row = study.ask()
            fleet = float(row["taxis"][0])
            self.rival += ((fleet, _profit(fleet, step)),)
            study.tell(row.assign(profit=self.rival[-1][1]))

    def view(self, values: Values) -> View:
        players = [
            (name, np.transpose(runs), colour)
            for name, runs, colour in (("you", self.runs, INK), ("the acquisition", self.rival, ORANGE))
            if runs
        ]
        traces = [
            *self._traces(values),
            *(dots(x, y, name, colour, symbol="diamond", size=10) for name, (x, y), colour in players[1:]),
        ]
        races = [
            best_so_far(np.arange(1, len(y) + 1), y, -1, name, colour) for name, (_, y), colour in players
        ]
        charts = [
            Chart("Runs so far", "Click to run a fleet.", traces, _fleet_axes()),
            Chart("Best so far", "", races, axes("run", _PROFIT, {"dtick": 1})),
        ]
        return View(
            "",
            charts,
            [
                (f"Best by {name}", f"£{y.max():.0f} with {x[y.argmax()]:.0f} taxis")
                for name, (x, y), _ in players
            ],
        )


@dataclasses.dataclass
class _OnRequest(Lesson):
    shown: View = dataclasses.field(default_factory=View)

    def view(self, values: Values) -> View:
        return self.shown


class Sensitivity(_OnRequest):
    title = "Sensitivity"
    text = (
        "Which of the six settings decides the profit? Asking the simulator would take tens of thousands of"
        " shifts. An emulator needs a few dozen, and its intervals show what more would buy."
    )
    buttons: ClassVar[Mapping[str, str]] = {"explain": "Run and explain"}

    def controls(self) -> list[Slider]:
        return [Slider("runs", "Shifts to simulate", 20, 200, 10, 60)]

    def explain(self, values: Values, progress: Progress) -> None:
        design, profits = emulant.design(taxis.SPACE, values["runs"]), list[float]()
        for seed, row in enumerate(design.to_numpy()):
            progress(0.5 * seed / len(design), "Simulating")
            profits.append(taxis.simulate(*row, seed=seed).outputs["profit"])
        progress(0.5, "Fitting the emulator")
        model = emulant.fit(
            design.rename(columns=lambda name: name.replace("_", " ")),
            pd.Series(profits, name="profit"),
            kernel="matern52",
            verbose=False,
        )
        progress(0.8, "Sharing out the variance")
        table = emulant.sobol_indices(model, samples=4096).table
        leader = table.nlargest(1, "total_order").iloc[0]
        verdict = (
            f"From {len(design)} shifts: {leader['input']} takes part in {leader['total_order']:.0%} of the"
            " variance."
        )
        self.shown = View(
            verdict, [sensitivity_chart(table, "profit"), held_out_charts(model.verdict["profit"])[0]]
        )


@functools.cache
def _long_run() -> tuple[np.ndarray, np.ndarray]:
    return _FLEETS[::3], np.array([_profit(fleet, 999, 24) for fleet in _FLEETS[::3]])


class Fidelities(_OnRequest):
    title = "Fidelities"
    text = (
        "A two-hour shift in a smaller city is quick to simulate, but biased and noisy. A whole day in the"
        " real one is costly. Many cheap runs give the shape, and a few costly ones put it right."
    )
    buttons: ClassVar[Mapping[str, str]] = {"compare": "Run and compare"}

    def controls(self) -> list[Slider]:
        return [Slider("cheap", "Cheap runs", 10, 80, 5, 50), Slider("costly", "Costly runs", 3, 10, 1, 3)]

    def compare(self, values: Values, progress: Progress) -> None:
        progress(0, "Simulating")
        cheap, costly, (fleets, truth) = (
            np.linspace(1, 100, values["cheap"]).round(),
            np.linspace(5, 95, values["costly"]).round(),
            _long_run(),
        )
        low = [
            taxis.simulate(8, fleet, hours=2, seed=seed).outputs["profit"] for seed, fleet in enumerate(cheap)
        ]
        high = [_profit(fleet, seed, 24) for seed, fleet in enumerate(costly)]
        progress(0.4, "Fitting the costly runs alone")
        alone = emulant.fit(costly, high, verbose=False)
        progress(0.6, "Fitting both together")
        both = emulant.fit(
            np.append(cheap, costly),
            [*low, *high],
            fidelity=np.repeat([0, 1], [len(low), len(high)]),
            verbose=False,
        )
        shared = [
            line(fleets, truth, "a day at every fleet", GREEN, dash="dash"),
            dots(costly, high, "costly run", RED, size=11, symbol="diamond"),
        ]
        charts, facts = [], []
        for title, model, more in (
            ("Costly runs alone", alone, []),
            ("With the cheap runs", both, [dots(cheap, low, "cheap run", GREY, size=5)]),
        ):
            found = model.predict(_FLEETS)
            charts.append(
                Chart(
                    title,
                    "",
                    [
                        band(_FLEETS, found.low, found.high),
                        line(_FLEETS, found.mean, "emulator"),
                        *more,
                        *shared,
                    ],
                    _fleet_axes(),
                )
            )
            facts.append((f"{title}: error (£ an hour)", f"{model.validate(fleets, truth).rmse:.0f}"))
        self.shown = View("", charts, facts)

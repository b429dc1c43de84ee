"""Sensitivities, distributions, integrals, optima and posteriors."""

import itertools

import numpy as np
import pandas as pd

from emulant.api.integration import Integral
from emulant.api.matching import Match
from emulant.api.optimum import Optimum
from emulant.api.programs import Draws
from emulant.api.propagation import Distribution
from emulant.api.sensitivity import SobolIndices
from emulant.api.study_result import described
from emulant.pages.charts import (
    BLUE,
    GREY,
    ORANGE,
    Chart,
    Page,
    Section,
    Trace,
    axes,
    band,
    bars,
    dots,
    histogram,
    line,
    short,
    thinned,
    whiskers,
)

_MOST = 12


def sensitivity_chart(rows: pd.DataFrame, output: str) -> Chart:
    rows = rows.nlargest(_MOST, "total_order")
    traces = [
        bars(
            rows["input"],
            100 * rows[order],
            name,
            colour,
            error_x=whiskers(100 * rows[order], 100 * rows[f"{order}_low"], 100 * rows[f"{order}_high"]),
        )
        for order, name, colour in (
            ("first_order", "alone", BLUE),
            ("total_order", "with its interactions", ORANGE),
        )
    ]
    ticks = {"tickvals": list(range(len(rows))), "ticktext": [short(name, 18) for name in rows["input"]]}
    layout = axes("share of the variance (%)", "", up={"type": "category", "autorange": "reversed", **ticks})
    return Chart(
        f"What drives {output}",
        "With the inputs varied independently. The lines are 95% intervals.",
        traces,
        layout,
    )


def sensitivity_page(indices: SobolIndices) -> Page:
    groups = list(indices.table.groupby("output", sort=False))[:_MOST]
    leader = groups[0][1].nlargest(1, "total_order").iloc[0]
    verdict = (
        f"{leader['input']} matters most to {leader['output']}: it takes part in {leader['total_order']:.0%}"
        " of its variance."
    )
    charts = [sensitivity_chart(rows, str(output)) for output, rows in groups]
    return Page(
        "Sensitivity",
        verdict,
        [Section("Inputs", charts), Section("Pairs", table=indices.pairs.nlargest(_MOST, "share"))],
    )


def _histograms(samples: pd.DataFrame) -> list[Chart]:
    return [
        Chart(str(name), "", [histogram(column)], axes(str(name), "share of the draws", bargap=0.05))
        for name, column in samples.iloc[:, :_MOST].items()
    ]


def distribution_page(distribution: Distribution) -> Page:
    first = distribution.samples.iloc[:, 0]
    verdict = (
        f"Nine times in ten, {first.name} lies between {first.quantile(0.05):.4g} and"
        f" {first.quantile(0.95):.4g}."
    )
    return Page(
        "How the outputs vary",
        verdict,
        [Section("Distributions", _histograms(distribution.samples), distribution.summary())],
    )


def integral_page(integral: Integral) -> Page:
    scores, charts = np.linspace(-4, 4, 101), []
    parts = list(zip(integral.model.outputs, np.ravel(integral.mean), np.ravel(integral.sd), strict=True))[
        :_MOST
    ]
    for name, mean, sd in parts:
        x, height = mean + sd * scores, np.exp(-(scores**2) / 2)
        traces = [band(x[26:75], 0 * x[26:75], height[26:75]), line(x, height)]
        charts.append(Chart(name, "", traces, axes(f"average of {name}", "relative density")))
    verdict = "The average of {} is {:.6g}, give or take {:.2g}.".format(*parts[0])
    return Page("An integral", verdict, [Section("What it may be", charts)])


def optimum_page(optimum: Optimum) -> Page:
    verdict = (
        f"The model expects most of {described(optimum.x)}."
        if optimum.feasible
        else "No inputs were found that meet the limits."
    )
    notes = ["This lies outside the data, so check it with a run."] * optimum.extrapolating
    return Page(
        "An optimum",
        verdict,
        [Section("The outputs there", table=optimum.outputs.reset_index(names="output"))],
        notes,
    )


def _pair_charts(kept: pd.DataFrame, name: str, dropped: pd.DataFrame | None = None) -> list[Chart]:
    def points(table: pd.DataFrame, x: str, y: str, name: str, colour: str) -> Trace:
        shown = table.iloc[thinned(len(table), 1000)]
        return dots(shown[x], shown[y], name, colour, size=4, opacity=0.5)

    groups = [*([] if dropped is None else [(dropped, "ruled out", GREY)]), (kept, name, BLUE)]
    return [
        Chart(
            f"{x} and {y}",
            "",
            [points(table, x, y, label, colour) for table, label, colour in groups],
            axes(x, y),
        )
        for x, y in itertools.combinations(kept.columns[:4], 2)
    ]


def draws_page(draws: Draws) -> Page:
    verdict = (
        "The inference converged."
        if draws.converged
        else "The inference did not converge, so treat these values with care."
    )
    table, summary = (
        draws.table,
        draws.summary().reset_index(names="unknown").rename(columns={"low": "5%", "high": "95%"}),
    )
    charts = _histograms(table) + _pair_charts(table, "draw") if len(table) > 1 else []
    return Page("A posterior", verdict, [Section("The unknowns", charts, summary)], draws.inferred.problems)


def match_page(match: Match) -> Page:
    charts = _histograms(match.plausible) if match.share else []
    charts += _pair_charts(match.plausible, "plausible", match.samples.drop(match.plausible.index))
    return Page("History matching", str(match).partition("\n")[0], [Section("What is left", charts)])

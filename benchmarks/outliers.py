"""The default fit with one mistyped output, and on clean tables with real jumps, peaks and tails.

It needs the uqtestfuns package.
"""

import argparse
import warnings
from collections.abc import Callable

import numpy as np
import uqtestfuns
from scipy import stats

import emulant

Sample = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # runs, their outputs, test points, theirs

TYPO_FUNCTIONS = [
    "Alemazkoor2D",
    "Borehole",
    "Cheng2D",
    "Dette8D",
    "Forrester1D",
    "Franke3",
    "LimNonPoly",
    "OTLCircuit",
    "Piston",
    "WingWeight",
]
CLEAN_FUNCTIONS = [
    "Alemazkoor2D",
    "Cheng2D",
    "DampedOscillator",
    "Dette8D",
    "DetteExp",
    "Franke1",
    "Franke4",
    "Friedman10D",
    "GramacySine",
    "LinkletterSine",
    "McLainS2",
    "OTLCircuit",
    "RobotArm",
    "Sulfur",
    "Welch20D",
]
ROWS, FACTORS = (20, 50, 100), (-1, 10, 1000)


def friction(x: np.ndarray) -> np.ndarray:
    """Darcy's factor, from Reynolds numbers of 500 to 50,000 that are spread evenly."""
    reynolds, roughness = 500 + 49_500 * x[:, 0], 0.01 * x[:, 1]
    return np.where(
        reynolds < 2300, 64 / reynolds, 0.25 / np.log10(roughness / 3.7 + 5.74 / reynolds**0.9) ** 2
    )


FEATURES: dict[str, tuple[int, Callable[[np.ndarray], np.ndarray]]] = {
    "friction": (2, friction),
    "step": (2, lambda x: x[:, 0] * x[:, 1] + 4 * (x.sum(axis=1) > 1.5)),
    "resonance": (1, lambda x: 1 / np.hypot(1 - (2 * x[:, 0]) ** 2, 0.1 * x[:, 0])),
    "peak": (2, lambda x: x.sum(axis=1) + 5 * np.exp(-np.sum((x - 0.6) ** 2, axis=1) / 0.01)),
    "yield": (3, lambda x: np.maximum(x.sum(axis=1) - 2, 0) ** 2),
}


def sample(name: str, rows: int | None, seed: int) -> Sample:
    """By default, ten rows an input and at least 30."""
    if name in FEATURES:
        (dims, function), marginals = FEATURES[name], None
    else:
        function = uqtestfuns.create(name)
        dims, marginals = function.input_dimension, function.prob_input.marginals
    x, test = (
        stats.qmc.LatinHypercube(dims, rng=seed).random(rows or max(30, 10 * dims)),
        np.random.default_rng(seed).random((2000, dims)),
    )
    if marginals is not None:
        x, test = (
            np.column_stack([part.icdf(column) for part, column in zip(marginals, unit.T, strict=True)])
            for unit in (x, test)
        )
    return x, function(x), test, function(test)


def fitted(x: np.ndarray, y: np.ndarray, test: np.ndarray, truth: np.ndarray) -> tuple[float, emulant.Model]:
    model = emulant.fit(x, y, verbose=False)
    return float(np.sqrt(np.mean((model.predict(test).mean - truth) ** 2))), model


def typos(seeds: range) -> None:
    """Each seed takes one of the sizes in turn, and every factor."""
    cases = []  # the error's size in sds, whether its row was named, and the test error over a clean fit's
    for name in TYPO_FUNCTIONS:
        for seed in seeds:
            x, y, test, truth = sample(name, ROWS[seed % len(ROWS)], seed)
            row = int(np.random.default_rng(seed).integers(len(y)))
            clean, _ = fitted(np.delete(x, row, axis=0), np.delete(y, row), test, truth)
            for factor in FACTORS:
                error, model = fitted(x, np.where(np.arange(len(y)) == row, factor * y, y), test, truth)
                cases.append(
                    (abs((factor - 1) * y[row]) / y.std(), row in model.verdict.outliers, error / clean)
                )
        sizes, named, ratios = np.transpose(cases[-len(FACTORS) * len(seeds) :])
        print(
            f"{name}: {np.sum((sizes > 1) & (named > 0) & (ratios <= 2))} of {np.sum(sizes > 1)}", flush=True
        )
    sizes, named, ratios = np.transpose(cases)
    for least in (0, 1, 3):
        handled = ((named > 0) & (ratios <= 2))[sizes > least]
        print(
            f"Errors of over {least} sd: {handled.mean():.1%} of {len(handled)} are named, with at most twice"
            " the error"
        )


def clean(seeds: range, names: list[str], rows: int | None) -> None:
    for name in names:
        ratios, dropped, trusted = [], 0, []
        for seed in seeds:
            x, y, test, truth = sample(name, rows, seed)
            error, model = fitted(x, y, test, truth)
            ratios.append(error / np.sqrt(np.mean((y.mean() - truth) ** 2)))
            dropped += bool(model.verdict.outputs[0].left_out)
            trusted += [ratios[-1]] if model.verdict.trusted else []
        print(
            f"{name}: error over the average's, median {np.median(ratios):.3g} and worst {max(ratios):.3g};"
            f" {len(trusted)} trusted, the worst at {max(trusted, default=np.nan):.3g};"
            f" {dropped} left a row out",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="+", choices=["typos", "clean", "features"])
    parser.add_argument("--seeds", type=int, nargs=2, default=[1000, 1010], metavar=("FIRST", "END"))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", emulant.EmulantWarning)
    chosen = range(*arguments.seeds)
    if "typos" in arguments.jobs:
        typos(chosen)
    if "clean" in arguments.jobs:
        clean(chosen, CLEAN_FUNCTIONS, None)
    if "features" in arguments.jobs:
        clean(chosen, list(FEATURES), 80)

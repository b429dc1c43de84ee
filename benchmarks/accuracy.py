"""The default fit on Borehole in physical units, and on real tables with their standard splits."""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from simulators import SIMULATORS

import emulant


def report(name: str, cases: list[tuple[np.ndarray, ...]], kind: str) -> None:
    rows = []
    for x, y, test, truth in cases:
        start = time.perf_counter()
        model = emulant.fit(x, y, model=kind, verbose=False)
        seconds, prediction, verdict = (
            time.perf_counter() - start,
            model.predict(test),
            model.validate(test, truth),
        )
        likelihood = (
            -np.mean(np.log(2 * np.pi * prediction.sd**2) + ((truth - prediction.mean) / prediction.sd) ** 2)
            / 2
        )
        rows.append((verdict.rmse, verdict.relative_rmse, likelihood, verdict.coverage, seconds))
    rmse, relative, likelihood, coverage, seconds = np.transpose(rows)
    print(
        f"{name}: mean RMSE {rmse.mean():.3g}, log-likelihood {likelihood.mean():.3g}; RMSE/sd median"
        f" {np.median(relative):.2g}, worst {relative.max():.2g}; coverage {coverage.mean():.1%}"
        f" ({coverage.min():.1%} to {coverage.max():.1%}); median fit {np.median(seconds):.2g} s",
        flush=True,
    )


def splits(folder: Path, name: str, count: int) -> list[tuple[np.ndarray, ...]]:
    table, listed = pd.read_csv(folder / f"{name}.csv").to_numpy(), pd.read_csv(folder / f"{name}_splits.csv")
    tests = [np.isin(np.arange(len(table)), listed.test_row[listed.split == split]) for split in range(count)]
    return [(table[~test, :-1], table[~test, -1], table[test, :-1], table[test, -1]) for test in tests]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with NAME.csv and NAME_splits.csv for each table")
    parser.add_argument("--tables", nargs="+", default=["energy", "concrete"])
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--model", default="auto")
    parser.add_argument("--borehole", type=int, nargs="*", default=[100, 500], metavar="ROWS")
    arguments = parser.parse_args()
    for size in arguments.borehole:
        report(
            f"borehole n={size}",
            [SIMULATORS["borehole"].runs(size, seed) for seed in range(1000, 1010)],
            arguments.model,
        )
    for name in arguments.tables if arguments.data else ():
        report(name, splits(arguments.data, name, arguments.splits), arguments.model)

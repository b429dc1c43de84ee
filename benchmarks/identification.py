"""Free-run error of the default identification beside linear ARX, on simulated logs and on real ones."""

import argparse
import time
from pathlib import Path

import logged_plants
import numpy as np
import pandas as pd

import emulant

WARMUPS = {"cascaded_tanks": 50, "ced_low": 10, "ced_high": 10, "actuator": 10, "tclab": 10, "silverbox": 50}


def frame(inputs: np.ndarray, outputs: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(inputs).add_prefix("u").join(pd.DataFrame(outputs).add_prefix("y"))


def score(
    name: str, train: pd.DataFrame, test: pd.DataFrame, warmup: int, seed: int
) -> list[tuple[float, ...]]:
    """For each output: its error over ARX's, its coverage, its median sd over its error, and its rows."""
    columns = [column for column in train if column != "time_s"]
    inputs = [column for column in columns if column[0] in "uq"]
    start = time.perf_counter()
    plant = emulant.identify(
        train, inputs, [column for column in columns if column not in inputs], seed=seed, verbose=False
    )
    seconds, sds, rows = (
        time.perf_counter() - start,
        plant.simulate(test, warmup).sd.iloc[warmup:].median(),
        [],
    )
    for output in plant.validate(test, warmup).outputs:
        rows.append(
            (output.rmse / output.arx_rmse, output.coverage, sds[output.name] / output.rmse, output.rows)
        )
        print(
            f"{name} {output.name}, seed {seed}: RMSE {output.rmse:.3g} (held out"
            f" {plant.verdict[output.name].rmse:.3g}), ARX {output.arx_rmse:.3g}, coverage"
            f" {output.coverage:.0%}, sd/RMSE {rows[-1][2]:.1f}, {seconds:.0f} s",
            flush=True,
        )
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, help="a folder of NAME_train.csv and NAME_test.csv; without it, simulated logs"
    )
    parser.add_argument("--logs", nargs="+", default=list(WARMUPS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1000])
    arguments = parser.parse_args()
    rows = []
    for seed in arguments.seeds:
        for name in arguments.logs if arguments.data else ():
            train, test = (pd.read_csv(arguments.data / f"{name}_{part}.csv") for part in ("train", "test"))
            rows += score(name, train, test, WARMUPS[name], seed)
        for plant in () if arguments.data else logged_plants.ROWS:
            rows += score(
                plant.__name__, *(frame(*log) for log in logged_plants.records(plant, seed)), 20, seed
            )
    ratios, coverages, widths, counts = np.transpose(rows)
    print(
        f"{np.sum(ratios <= 1.05)} of {len(ratios)} at most 5% worse than ARX (worst {ratios.max():.2f}x);"
        f" mean coverage {coverages.mean():.1%}, over all rows {np.average(coverages, weights=counts):.1%};"
        f" sd/RMSE median {np.median(widths):.2f}, largest {widths.max():.2f}"
    )

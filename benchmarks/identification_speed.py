"""Identifying a long log, and ten times as much; and a free run beside stepping GPy's `predict`."""

import json
import resource
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from harness import in_process, parser, warm_time


def own(folder: str, copies: str) -> dict[str, float]:
    """Cold. Each copy of the log has a little noise of its own."""
    import emulant

    train, test = (pd.read_csv(Path(folder) / f"silverbox_{part}.csv") for part in ("train", "test"))
    rng = np.random.default_rng(0)
    logs = [train + (copy > 0) * rng.normal(0, 1e-5, train.shape) for copy in range(int(copies))]
    start = time.perf_counter()
    plant = emulant.identify(logs, "u", "y", verbose=False)
    return {
        "fit": time.perf_counter() - start,
        "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3,
        "step": warm_time(lambda: plant.simulate(test))[0] / len(test),
        "error": plant.validate(test).rmse,
    }


def gpy(folder: str) -> dict[str, float]:
    """GPy's fit of 2,000 Borehole points, and a step of a GP-NARX model with only 500 rows and 10 lags."""
    import GPy
    from gp_speed import measure

    windows = np.lib.stride_tricks.sliding_window_view(
        pd.read_csv(Path(folder) / "silverbox_train.csv")[:505], 6, 0
    )
    x = windows[:, :, :-1].reshape(500, -1)
    model = GPy.models.GPRegression(x, windows[:, 1, -1:], GPy.kern.RBF(10))
    return {
        "step": warm_time(lambda: model.predict(x[:1]))[0],
        "fit": measure("GPy", "borehole", 2000, 1000)["fit"],
    }


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--data", help="a folder with silverbox_train.csv and silverbox_test.csv")
    arguments = options.parse_args()
    if arguments.worker:
        print(json.dumps(globals()[arguments.worker[0]](*arguments.worker[1:])))
        sys.exit()
    runs = {copies: in_process(sys.executable, __file__, "own", arguments.data, copies) for copies in (1, 10)}
    for copies, run in runs.items():
        print(
            f"{copies} x the log: fit {run['fit']:.0f} s, {run['megabytes']:.0f} MB, RMSE {run['error']:.3g},"
            f" {1e6 * run['step']:.2f} µs a step",
            flush=True,
        )
    if arguments.peers:
        peer = in_process(arguments.peers, __file__, "gpy", arguments.data)
        print(
            f"GPy fits 2,000 Borehole points in {peer['fit']:.0f} s: the log takes"
            f" {runs[1]['fit'] / peer['fit']:.2f} times that"
        )
        print(f"GPy's step takes {1e6 * peer['step']:.0f} µs: {peer['step'] / runs[1]['step']:.0f}x")

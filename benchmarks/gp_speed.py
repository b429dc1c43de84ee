"""Warm fit and prediction with a Matérn-5/2 kernel, beside each peer at its best thread count.

The peers are handed inputs in the unit cube and standardised outputs; emulant gets physical units.
"""

import json
import os
import sys
import warnings
from collections.abc import Callable

import numpy as np
from harness import in_process, parser, warm_time
from simulators import SIMULATORS

Predict = Callable[[np.ndarray], tuple]


def fit_emulant(x: np.ndarray, y: np.ndarray) -> Predict:
    import emulant

    model = emulant.fit(x, y, kernel="matern52", verbose=False)
    return lambda test: (model.predict(test).mean,)


def fit_gpy(x: np.ndarray, y: np.ndarray) -> Predict:
    import GPy

    model = GPy.models.GPRegression(x, y[:, None], GPy.kern.Matern52(x.shape[1], ARD=True))
    model.optimize()
    return model.predict


def fit_sklearn(x: np.ndarray, y: np.ndarray, optimizer: str | None = "fmin_l_bfgs_b") -> Predict:
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    kernel = kernels.ConstantKernel() * kernels.Matern(
        np.full(x.shape[1], 0.5), (0.05, 1e4), nu=2.5
    ) + kernels.WhiteKernel(0.1, (1e-10, 10))
    model = GaussianProcessRegressor(kernel, optimizer=optimizer).fit(x, y)
    return lambda test: model.predict(test, return_std=True)


def fit_smt(x: np.ndarray, y: np.ndarray) -> Predict:
    from smt.surrogate_models import KRG

    model = KRG(corr="matern52", print_global=False)
    model.set_training_values(x, y)
    model.train()
    return lambda test: (model.predict_values(test), model.predict_variances(test))


def fit_egobox(x: np.ndarray, y: np.ndarray) -> Predict:
    import egobox

    model = egobox.Gpx.builder(corr_spec=egobox.CorrelationSpec.MATERN52).fit(x, y)
    return lambda test: (model.predict(test), model.predict_var(test))


# Each tool's fit, and the most rows it is run on by default: beyond that it takes minutes, far behind GPy.
# Unfitted scikit-learn is there for its speed of prediction.
TOOLS = {
    "emulant": (fit_emulant, np.inf),
    "GPy": (fit_gpy, np.inf),
    "scikit-learn": (fit_sklearn, 500),
    "unfitted": (lambda x, y: fit_sklearn(x, y, None), np.inf),
    "SMT": (fit_smt, 100),
    "egobox": (fit_egobox, 100),
}


def measure(tool: str, simulator: str, rows: int, seed: int) -> dict[str, float]:
    x, y, test, truth = SIMULATORS[simulator].runs(rows, seed)
    if tool != "emulant":
        low, high = np.transpose(SIMULATORS[simulator].bounds)
        x, test, y, truth = (
            (x - low) / (high - low),
            (test - low) / (high - low),
            (y - y.mean()) / y.std(),
            (truth - y.mean()) / y.std(),
        )
    fit_time, predict = warm_time(lambda: TOOLS[tool][0](x, y), 0.5)
    predict_time, (mean, *_) = warm_time(lambda: predict(test), 0.3)
    return {
        "fit": fit_time,
        "predict": predict_time,
        "error": float(np.sqrt(np.mean((np.ravel(mean) - truth) ** 2)) / truth.std()),
    }


def compare(simulator: str, rows: int, seed: int, peers: str | None, everyone: bool) -> None:
    own = in_process(sys.executable, __file__, seed, rows, simulator, "emulant")["emulant"]
    line = (
        f"{simulator} n={rows}: fit {own['fit']:.3g} s, predict {own['predict']:.3g} s, error"
        f" {own['error']:.3g}"
    )
    if peers:
        tools = [
            tool for tool, (_, most) in TOOLS.items() if tool != "emulant" and (everyone or rows <= most)
        ]
        counts = {os.cpu_count()} | ({1} if everyone or rows <= 500 else set())
        runs = [in_process(peers, __file__, seed, rows, simulator, *tools, threads=count) for count in counts]
        for job in ("fit", "predict"):
            time, tool = min(
                (run[tool][job], tool)
                for run in runs
                for tool in tools
                if job == "predict" or tool != "unfitted"
            )
            line += f"\n    {job}: {time / own[job]:.1f}x faster than {tool} ({time:.3g} s)"
        line += "\n    errors: " + ", ".join(
            f"{tool} {runs[0][tool]['error']:.3g}" for tool in tools if tool != "unfitted"
        )
    print(line, flush=True)


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--rows", type=int, nargs="+", default=[100, 500, 2000])
    options.add_argument("--seed", type=int, default=1000)
    options.add_argument(
        "--everyone", action="store_true", help="run every peer at every size and thread count"
    )
    arguments = options.parse_args()
    if arguments.worker:
        warnings.simplefilter("ignore")
        seed, rows, simulator, *tools = arguments.worker
        print(json.dumps({tool: measure(tool, simulator, int(rows), int(seed)) for tool in tools}))
    else:
        for rows in arguments.rows:
            for simulator in SIMULATORS:
                compare(simulator, rows, arguments.seed, arguments.peers, arguments.everyone)

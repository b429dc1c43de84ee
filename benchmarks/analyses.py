"""Sobol indices, integrals, calibration and linked emulators, each against a known truth."""

import json
import sys
import time
import warnings
from typing import Any

import numpy as np
from harness import in_process, parser
from scipy import stats

_SHARES = np.array([[0.313905, 0.442411, 0.0], [0.557589, 0.442411, 0.243684]])
_CUBE = [(-np.pi, np.pi)] * 3


def ishigami(x: np.ndarray) -> np.ndarray:
    return np.sin(x[:, 0]) * (1 + 0.1 * x[:, 2] ** 4) + 7 * np.sin(x[:, 1]) ** 2


def ours(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    import emulant

    found = emulant.sobol_indices(emulant.fit(x, y, verbose=False), _CUBE)
    return np.array(
        [
            [getattr(found, f"{order}_order{end}") for order in ("first", "total")]
            for end in ("", "_low", "_high")
        ]
    )


def emukit(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """With an RBF kernel, and the 100,000 points that its indices need to be accurate to 0.01."""
    import GPy
    from emukit.core import ContinuousParameter, ParameterSpace
    from emukit.model_wrappers import GPyModelWrapper
    from emukit.sensitivity.monte_carlo import MonteCarloSensitivity

    gp = GPy.models.GPRegression(x, y[:, None], GPy.kern.RBF(3, ARD=True))
    gp.optimize()
    space = ParameterSpace(
        [ContinuousParameter(name, *ends) for name, ends in zip("abc", _CUBE, strict=True)]
    )
    effects = MonteCarloSensitivity(GPyModelWrapper(gp), space).compute_effects(
        num_monte_carlo_points=100_000
    )
    return np.array([[[np.ravel(part[name])[0] for name in "abc"] for part in effects[:2]]] * 3)


def sobol(method: str, rows: int, first: int, end: int) -> str:
    results, times = [], []
    for seed in range(first, end):
        x = stats.qmc.scale(stats.qmc.LatinHypercube(3, rng=seed).random(rows), *np.transpose(_CUBE))
        start = time.perf_counter()
        results.append({"emulant": ours, "emukit": emukit}[method](x, ishigami(x)))
        times.append(time.perf_counter() - start)
    value, low, high = np.swapaxes(results, 0, 1)
    errors = np.abs(value - _SHARES)
    line = (
        f"{method}, {rows} runs: largest error {np.median(errors.max(axis=2), axis=0).round(4)},"
        f" {np.median(times):.2f} s"
    )
    held, width = (
        np.mean((low <= _SHARES) & (high >= _SHARES)),
        np.mean(high - low) / np.sqrt(np.mean(errors**2)),
    )
    return line + f"; intervals hold {held:.0%} and are {width:.1f} RMS errors wide" * (method == "emulant")


def integrals(seeds: range) -> None:
    """Genz's oscillatory and Gaussian families with random settings, and one under a Gaussian measure."""
    import emulant

    for dims in (1, 2, 3, 4):
        ratios, covered = [], []
        for seed in seeds:
            rng = np.random.default_rng([seed, dims])
            rate, centre = rng.uniform(1, 3, dims), rng.random(dims)
            waves = np.prod((np.exp(1j * rate) - 1) / (1j * rate)).real
            bell = np.prod(
                np.sqrt(np.pi)
                / rate
                * np.diff(stats.norm.cdf(np.sqrt(2) * rate * [-centre, 1 - centre]), axis=0)
            )
            cases = [
                (lambda x, rate=rate: np.cos(x @ rate), stats.uniform(), waves),
                (
                    lambda x, rate=rate, centre=centre: np.exp(-np.square(x - centre) @ rate**2),
                    stats.uniform(),
                    bell,
                ),
                (lambda x, rate=rate: np.cos(x @ rate), stats.norm(0, 0.25), np.exp(-rate @ rate / 32)),
            ]
            for f, measure, truth in cases:
                space = [(0, 1) if measure.dist.name == "uniform" else measure] * dims
                found = emulant.integrate(f, space, seed=seed)
                plain = [
                    f(measure.ppf(stats.qmc.Sobol(dims, rng=rng).random(64))).mean() - truth
                    for _ in range(20)
                ]
                ratios.append(abs(found.mean - truth) / np.median(np.abs(plain)))
                covered.append(abs(found.mean - truth) <= 2 * found.sd)
        by_family = ", ".join(f"{ratio:.2g}" for ratio in np.median(np.reshape(ratios, (-1, 3)), axis=0))
        print(
            f"{dims} inputs: error over Sobol's {by_family}; within 2 sd {np.mean(covered):.0%}", flush=True
        )


def calibrations(first: int) -> None:
    """Forty problems from two simulators, with noise; every other one has a discrepancy too."""
    import emulant

    simulators = (
        lambda t, a, b: (1 + a) * np.exp(-3 * b * t),
        lambda t, a, b: a * t + np.sin((2 + 3 * b) * t),
    )
    held, widths, converged = [], [], []
    for seed in range(first, first + 40):
        rng, simulator = np.random.default_rng(seed), simulators[seed // 2 % 2]
        runs = emulant.design(dict.fromkeys("tab", (0, 1)), 30, seed=seed)
        model = emulant.fit(runs, simulator(**runs).rename("y"), kernel="rbf", verbose=False)
        truth, t = rng.random(2), np.linspace(0, 1, 12)
        bias = seed % 2 * 0.08 * np.sin(rng.uniform(2, 6) * t + rng.uniform(0, 7))
        found = emulant.calibrate(
            model, {"t": t, "y": simulator(t, *truth) + bias + 0.02 * rng.normal(size=12)}, seed=seed
        )
        low, high = found.interval().to_numpy().T
        held.append((low <= truth) & (truth <= high))
        widths.append(high - low)
        converged.append(found.converged)
    print(
        f"90% intervals hold {np.mean(held):.0%} of parameters, and both in {np.all(held, axis=1).mean():.0%}"
        f" of problems; median width {np.median(widths):.2f} of the prior's range; {sum(converged)} converged"
    )


def chain(seeds: range) -> None:
    import emulant

    def one(seed: int) -> Any:
        def run(table: Any) -> Any:
            table = table.assign(u=np.sin(3 * table["x"]) + table["z"] ** 2)
            table = table.assign(v=np.cos(4 * table["u"]))
            return table.assign(y=table["v"] ** 2 + np.exp(table["v"]) * table["w"])

        runs, test = (
            run(emulant.design(dict.fromkeys("xzw", (0, 1)), rows, seed=seed + rows)) for rows in (20, 500)
        )
        links = {"u": ["x", "z"], "v": ["u"], "y": ["v", "w"]}
        system = emulant.System(
            [emulant.fit(runs[inputs], runs[name], verbose=False) for name, inputs in links.items()]
        )
        linked, whole = (
            system.validate(test, test)["y"],
            emulant.fit(runs[list("xzw")], runs["y"], verbose=False),
        )
        return linked.rmse / whole.validate(test, test["y"]).rmse, linked.coverage

    ratios, coverages = np.transpose(list(map(one, seeds)))
    print(
        f"linked over end-to-end error: median {np.median(ratios):.3f}, worst {ratios.max():.3f}; coverage"
        f" {coverages.mean():.1%}"
    )


def main() -> None:
    options = parser(__doc__)
    options.add_argument("jobs", nargs="*", help="any of sobol, integrals, calibration, chain")
    options.add_argument("--seeds", type=int, nargs=2, default=(1000, 1010), metavar=("FIRST", "END"))
    arguments = options.parse_args()
    warnings.simplefilter("ignore")
    if arguments.worker:
        print(json.dumps(sobol(arguments.worker[0], *map(int, arguments.worker[1:]))))
    for rows in (100, 200) if "sobol" in arguments.jobs else ():
        for method, python in (("emulant", sys.executable), ("emukit", arguments.peers))[
            : 1 + bool(arguments.peers)
        ]:
            print(in_process(python, __file__, method, rows, *arguments.seeds), flush=True)
    if "integrals" in arguments.jobs:
        integrals(range(*arguments.seeds))
    if "chain" in arguments.jobs:
        chain(range(*arguments.seeds))
    if "calibration" in arguments.jobs:
        calibrations(arguments.seeds[0])


if __name__ == "__main__":
    main()

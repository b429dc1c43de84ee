"""Emulators and studies with two fidelities."""

import json
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from harness import in_process, parser, warm_time

_TEST = np.linspace(0, 1, 1000)


def forrester(seed: int) -> tuple[np.ndarray, ...]:
    """Cheap inputs and outputs, costly ones, and the truth on the test points."""

    def high(x: np.ndarray) -> np.ndarray:
        return (6 * x - 2) ** 2 * np.sin(12 * x - 4)

    x = np.random.default_rng(seed).random(12)
    return x, high(x) / 2 + 10 * (x - 0.5) + 5, x[:6], high(x[:6]), high(_TEST)


def sine(seed: int) -> tuple[np.ndarray, ...]:
    def high(x: np.ndarray) -> np.ndarray:
        return (x - np.sqrt(2)) * np.sin(8 * np.pi * x) ** 2

    x = np.linspace(0, 1, 50)
    costly = x[np.random.default_rng(seed).permutation(50)[:14]]
    return x, np.sin(8 * np.pi * x), costly, high(costly), high(_TEST)


def ours(problem: str, cheap: np.ndarray, low: np.ndarray, costly: np.ndarray, high: np.ndarray) -> Any:
    import emulant

    levels = np.repeat([0, 1], [len(cheap), len(costly)])
    model = emulant.fit(np.append(cheap, costly), np.append(low, high), fidelity=levels, verbose=False)
    return lambda: ((prediction := model.predict(_TEST)).mean, prediction.sd)


def emukit(problem: str, cheap: np.ndarray, low: np.ndarray, costly: np.ndarray, high: np.ndarray) -> Any:
    """The specialist for each problem, set up as its tutorial does: RBF kernels, no noise, five restarts."""
    import GPy
    from emukit.multi_fidelity.convert_lists_to_array import convert_xy_lists_to_arrays
    from emukit.multi_fidelity.kernels import LinearMultiFidelityKernel
    from emukit.multi_fidelity.models import GPyLinearMultiFidelityModel
    from emukit.multi_fidelity.models import non_linear_multi_fidelity_model as curved

    x, y = convert_xy_lists_to_arrays([cheap[:, None], costly[:, None]], [low[:, None], high[:, None]])
    test = np.column_stack([_TEST, np.ones_like(_TEST)])
    if problem == "forrester":
        model = GPyLinearMultiFidelityModel(
            x, y, LinearMultiFidelityKernel([GPy.kern.RBF(1), GPy.kern.RBF(1)]), 2
        )
        for part in model.mixed_noise.likelihoods_list:
            part.fix(0)
        model.optimize_restarts(5, verbose=False, robust=True)
        extra = {"Y_metadata": {"output_index": np.ones((len(test), 1), int)}}
    else:
        kernels = curved.make_non_linear_kernels(GPy.kern.RBF, 2, 1)
        model, extra = curved.NonLinearMultiFidelityModel(x, y, 2, kernels, optimization_restarts=5), {}
        for part in model.models:
            part.Gaussian_noise.variance.fix(0)
        model.optimize()
    return lambda: ((moments := model.predict(test, **extra))[0][:, 0], np.sqrt(moments[1][:, 0].clip(0)))


def toy(fitter: str, problem: str, first: int, end: int) -> list[float]:
    """The median RMSE, the pooled coverage and the median time of a warm fit."""
    rows = []
    for seed in range(first, end):
        *data, truth = {"forrester": forrester, "sine": sine}[problem](seed)
        seconds, predict = warm_time(
            lambda data=data: {"emulant": ours, "emukit": emukit}[fitter](problem, *data), 0
        )
        mean, sd = predict()
        rows.append(
            (np.sqrt(np.mean((mean - truth) ** 2)), np.mean(np.abs(mean - truth) <= 1.96 * sd), seconds)
        )
    error, coverage, seconds = np.transpose(rows)
    return [np.median(error), coverage.mean(), np.median(seconds)]


def matter_power(data: Path) -> None:
    import emulant

    train, test = (emulant.read_table(data / f"matter_power_{part}.csv") for part in ("train", "test"))
    outputs = [name for name in train if name.startswith("log10")]
    model = emulant.fit(train.drop(columns=outputs), train[outputs], fidelity="fidelity", verbose=False)
    errors = np.abs(10 ** (model.predict(test).mean - test[outputs]) - 1).mean()
    coverage = model.validate(test, test[outputs]).coverage.mean()
    print(
        f"matter_power: {errors.max():.2%} at the worst k, {errors.mean():.2%} on average; coverage"
        f" {coverage:.1%}"
    )


def cof_hours(data: Path, seed: int) -> float:
    """From three materials at both levels, until the best has been run at the high one."""
    import pandas as pd

    import emulant

    table = pd.read_csv(data / "cof_xe_kr.csv")
    inputs = list(table.columns[:-4])
    runs = pd.concat(
        table[inputs].assign(
            level=level, selectivity=table[f"selectivity_{level}"], minutes=table[f"minutes_{level}"]
        )
        for level in ("low", "high")
    )
    space = {name: (table[name].min(), table[name].max()) for name in inputs}
    study = emulant.Study(
        space=space | {"level": emulant.Fidelity(["low", "high"])},
        pool=table[inputs],
        outputs={"selectivity": {"goal": "maximize"}, "minutes": {}},
        cost="minutes",
        seed=seed,
    )
    made, minutes = runs.loc[np.random.default_rng(seed).permutation(len(table))[:3]], 0.0
    while True:
        study.tell(made)
        minutes += made["minutes"].sum()
        if (made.query("level == 'high'")["selectivity"] == table["selectivity_high"].max()).any():
            return minutes / 60
        made = study.ask().merge(runs).nlargest(1, "selectivity")


def main() -> None:
    options = parser(__doc__)
    options.add_argument("jobs", nargs="*", choices=["toys", "matter", "cof", []])
    options.add_argument("--data", type=Path, help="the folder that holds matter_power and cof_xe_kr")
    options.add_argument("--seeds", type=int, nargs=2, default=(1000, 1010), metavar=("FIRST", "END"))
    arguments = options.parse_args()
    warnings.simplefilter("ignore")
    if arguments.worker:
        print(json.dumps(toy(*arguments.worker[:2], *map(int, arguments.worker[2:]))))
    for problem in ("forrester", "sine") if "toys" in arguments.jobs else ():
        for fitter, python in (("emulant", sys.executable), ("emukit", arguments.peers))[
            : 1 + bool(arguments.peers)
        ]:
            error, coverage, seconds = in_process(
                python, __file__, fitter, problem, *arguments.seeds, threads=1
            )
            print(
                f"{problem} {fitter}: RMSE {error:.3g}, coverage {coverage:.1%}, fit {seconds:.3f} s",
                flush=True,
            )
    if "matter" in arguments.jobs:
        matter_power(arguments.data)
    if "cof" in arguments.jobs:
        hours = [cof_hours(arguments.data, seed) for seed in range(*arguments.seeds)]
        print(
            f"cof_xe_kr: mean {np.mean(hours):.1f} h, median {np.median(hours):.1f}, worst {max(hours):.1f}"
        )


if __name__ == "__main__":
    main()

"""What if advertising is cut to nothing? Emulate each component, validate, explain, and optimise."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

import emulant
from emulant.problems import supply_chain as chain

SPACE = {"price": (16, 30), "advertising": (0, 1500), "trucks": (1, 5), "stock": (100, 900)}
_SIGNALS = SPACE | {"orders": (50, 1200), "delay": (2, 6)}
_SIMULATORS: dict[str, tuple[Callable[..., dict[str, float]], tuple[str, ...], int]] = {
    "demand": (chain.demand, ("price", "advertising"), 20),
    "transport": (chain.transport, ("orders", "trucks"), 60),
    "warehouse": (chain.warehouse, ("orders", "delay", "stock"), 50),
}


def simulate(settings: dict[Any, Any], rng: np.random.Generator) -> dict[str, float]:
    """The true chain, end to end."""
    signals = dict(settings)
    for simulator, inputs, _ in _SIMULATORS.values():
        signals |= simulator(*(signals[name] for name in inputs), rng)
    return signals | {"profit": chain.profit(*(signals[name] for name in (*SPACE, "orders", "served")))}


def _emulated(name: str, rng: np.random.Generator, seed: int) -> "emulant.Model":
    simulator, inputs, runs = _SIMULATORS[name]
    design = emulant.design({signal: _SIGNALS[signal] for signal in inputs}, runs, seed=seed)
    results = pd.DataFrame([simulator(*row, rng) for row in design.to_numpy()])
    return emulant.fit(design, results, kernel="matern52", seed=seed, verbose=False)


@dataclasses.dataclass(frozen=True, repr=False)
class SupplyChain:
    system: "emulant.System"
    check: Any
    indices: Any
    ignorance: pd.DataFrame
    plans: pd.DataFrame

    @property
    def answer(self) -> str:
        return (
            f"Without advertising, the best plan earns about {-np.diff(self.plans['predicted'])[0]:.0f} a"
            " week less."
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "validation": self.check.to_dict()["outputs"]["profit"],
            "indices": self.indices.total_order["profit"].to_dict(),
            "ignorance": self.ignorance["share"].to_dict(),
            "plans": self.plans.to_dict("index"),
        }

    def __repr__(self) -> str:
        drivers = self.indices.total_order["profit"].sort_values(ascending=False)
        return "\n\n".join(
            [
                f"1. Emulate\n{self.system}",
                f"2. Validate, on fresh runs of the whole chain\n{self.check['profit'].describe('row')}",
                "3. Explain\nShares of profit's variance, with interactions: "
                + ", ".join(f"{name} {share:.0%}" for name, share in drivers.items())
                + f".\nMore runs would help most in {self.ignorance.index[0]}.",
                f"4. Optimise, serving at least 90% of orders\n{self.plans.round(1).to_string()}",
                self.answer,
            ]
        )


def run(seed: int, announce: Callable[[str], None]) -> SupplyChain:
    rng = np.random.default_rng(seed)
    announce("Emulating each component.")
    system = emulant.System(
        {name: _emulated(name, rng, seed) for name in _SIMULATORS} | {"profit": chain.profit}
    )
    announce("Validating and explaining the whole.")
    runs = pd.DataFrame(
        [simulate(row, rng) for row in emulant.design(SPACE, 40, seed=seed + 1).to_dict("records")]
    )
    check, indices = (
        system.validate(runs, runs),
        emulant.sobol_indices(system, SPACE, samples=1024, seed=seed),
    )
    announce("Optimising.")
    plans = {}
    for name, space in (("best", SPACE), ("no advertising", SPACE | {"advertising": 0.0})):
        best = system.optimize(space, maximize="profit", limits={"served": (0.9, None)}, seed=seed)
        profit = best.outputs.loc["profit"]
        plans[name] = best.x | {
            "predicted": profit["mean"],
            "sd": profit["sd"],
            "true": simulate(best.x, rng)["profit"],
        }
    return SupplyChain(
        system, check, indices, system.ignorance(SPACE, "profit", seed=seed), pd.DataFrame(plans).T
    )

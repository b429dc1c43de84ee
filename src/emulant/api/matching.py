"""`emulant.history_match`: rule out the parameters that could not have given the measurements."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from emulant.api.checks import check_count
from emulant.api.measurements import Measurements
from emulant.api.plotting import Plottable
from emulant.space.designs import shares

_USUAL_TOLERANCE = 0.1  # of an output's spread
_PREDICTIONS = 500_000


@dataclasses.dataclass(frozen=True, repr=False)
class Match(Plottable):
    samples: pd.DataFrame  # from the priors
    implausibility: np.ndarray  # of each: its worst miss, in sds
    cut: float
    tolerance: dict[str, float]

    @property
    def plausible(self) -> pd.DataFrame:
        return self.samples[self.implausibility <= self.cut]

    @property
    def share(self) -> float:
        return len(self.plausible) / len(self.samples)

    def next_runs(self, n: int) -> pd.DataFrame:
        """Parameters for the next wave of runs. The sample is Sobol's, so its first rows are spread out."""
        check_count("n", n)
        return self.samples.iloc[np.argsort(np.maximum(self.implausibility, self.cut), kind="stable")[:n]]

    def __repr__(self) -> str:
        allowed = ", ".join(f"{sd:.3g} in {name}" for name, sd in self.tolerance.items())
        lines = [f"{self.share:.1%} of the space is not ruled out, allowing an sd of {allowed}."]
        if not self.share:
            return f"{lines[0]}\nWiden the ranges or the tolerance, or doubt the simulator."
        return "\n".join(
            lines
            + [
                f"  {name}: {column.min():.5g} to {column.max():.5g}"
                for name, column in self.plausible.items()
            ]
        )


def history_match(
    model: Any,
    measurements: Any,
    parameters: Any = None,
    *,
    tolerance: Any = None,
    samples: int = 8192,
    seed: int = 0,
) -> Match:
    """The first three arguments are those of `calibrate`.

    Args:
        tolerance: The sd of measurement noise and discrepancy together, or a dict of them by output. By
            default, a tenth of the output's spread. The emulator's own variance is added.
    """
    check_count("samples", samples, most=10_000_000)
    data = Measurements.of(model, measurements, parameters)
    stated = zip(data.by_output("tolerance", tolerance), data.scales(), strict=True)
    sds = np.array([_USUAL_TOLERANCE * scale if sd is None else sd for sd, scale in stated])
    rows = data.space.quantile(shares("sobol", samples, len(data.space.parts), np.random.default_rng(seed)))
    values = np.column_stack(list(data.values.values()))

    def worst(part: np.ndarray) -> np.ndarray:
        fields = data.at(part)
        return np.nanmax(np.abs(values - fields[..., 0]) / np.hypot(fields[..., 1], sds), axis=(1, 2))

    misses = np.concatenate(
        list(map(worst, np.array_split(rows, min(samples, 1 + samples * values.size // _PREDICTIONS))))
    )
    # Among many measurements, one would pass three sds by chance alone.
    cut = max(3.0, float(-ndtri(0.005 / np.sum(~np.isnan(values)))))
    return Match(
        pd.DataFrame(rows, columns=list(data.space.variables)),
        misses,
        cut,
        dict(zip(data.values, sds.tolist(), strict=True)),
    )

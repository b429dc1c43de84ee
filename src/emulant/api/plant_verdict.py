"""How far to trust an identified plant, from free runs over rows that its models had not seen."""

import dataclasses
from typing import Any, Self

import numpy as np

from emulant.api.verdict import ACCURATE, INTERVAL_WIDTH, Verdict, accuracy_reasons, grade

_LEAST_COVERAGE = 0.8  # a run's errors last for many rows, so its coverage varies far more than a table's
_WORSE_THAN_ARX = 2.0


@dataclasses.dataclass(frozen=True)
class RunVerdict:
    name: str
    method: str  # how rows were held out
    rows: int
    rmse: float
    relative_rmse: float  # over the output's sd
    arx_rmse: float
    persistence_rmse: float  # of holding the last value of the warm-up
    coverage: float  # the share of rows inside their 95% interval

    @classmethod
    def of(cls, name: str, method: str, truth: np.ndarray, sd: np.ndarray, *runs: np.ndarray) -> Self:
        """`runs` are those of the model, of ARX and of persistence."""
        seen = ~np.isnan(truth)
        errors = (np.array(runs) - truth)[:, seen]
        rmse, arx, persistence = np.sqrt(np.mean(errors**2, axis=1)).tolist()
        spread = truth[seen].std()
        coverage = float(np.mean(np.abs(errors[0]) <= INTERVAL_WIDTH * sd[seen]))
        return cls(
            name,
            method,
            int(seen.sum()),
            rmse,
            float(rmse / spread) if spread > 1e-12 * np.abs(truth[seen]).max() else 1.0,
            arx,
            persistence,
            coverage,
        )

    @property
    def judgement(self) -> str:
        return (
            "the intervals are too narrow" if self.coverage < _LEAST_COVERAGE else grade(self.relative_rmse)
        )

    @property
    def reasons(self) -> list[str]:
        reasons = accuracy_reasons(
            self.name, self.relative_rmse, self.coverage, self.coverage >= _LEAST_COVERAGE
        )
        if self.rmse > _WORSE_THAN_ARX * self.arx_rmse and self.relative_rmse >= ACCURATE:
            reasons.append(
                f"The free-run error in {self.name} is {self.rmse:.3g}, and a plain linear model's is"
                f" {self.arx_rmse:.3g}."
            )
        return reasons

    def describe(self, row_word: str) -> str:
        return (
            f"{self.name}: {self.judgement}\n  free-run error   {self.rmse:.3g} RMSE,"
            f" {100 * self.relative_rmse:.3g}% of the output's sd ({self.method}, {self.rows:,} rows)\n "
            f" beside it        linear ARX {self.arx_rmse:.3g}; persistence {self.persistence_rmse:.3g}\n "
            f" 95% intervals    cover {self.coverage:.1%}"
        )


@dataclasses.dataclass(frozen=True, repr=False)
class PlantVerdict(Verdict[RunVerdict]):
    model: str = ""  # the mixture and the delays, in words
    unidentified: tuple[str, ...] = ()  # inputs whose effect the logs cannot tell

    @property
    def reasons(self) -> tuple[str, ...]:  # type: ignore[override]
        unknown = (f"The logs cannot identify the effect of {name}." for name in self.unidentified)
        return (*super().reasons, *unknown)

    @property
    def arx_rmse(self) -> Any:
        return self._figure("arx_rmse")

    @property
    def persistence_rmse(self) -> Any:
        return self._figure("persistence_rmse")

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"model": self.model, "unidentified": list(self.unidentified)}

    def _details(self) -> str:
        warning = f"WEAK EXCITATION of {', '.join(self.unidentified)}: see the notes\n" * bool(
            self.unidentified
        )
        return f"model: {self.model}\n{warning}{super()._details()}"

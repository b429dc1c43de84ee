"""How far to trust a model, from its errors on rows that it had not seen."""

import dataclasses
import sys
import warnings
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np
import pandas as pd
from scipy.special import ndtri

from emulant.api.plotting import Plottable
from emulant.core.emulator import Moments
from emulant.core.transforms import Chance, OutputMap
from emulant.errors import EmulantWarning

INTERVAL_WIDTH = float(ndtri(0.975))
_LISTED_ROWS, _LISTED_OUTPUTS = 8, 19


def grade(relative_rmse: float) -> str:
    grades = ((0.1, "accurate"), (0.4, "good"), (0.85, "rough"))
    return next((word for limit, word in grades if relative_rmse < limit), "little better than the average")


@dataclasses.dataclass(frozen=True)
class OutputVerdict:
    name: str
    model: str  # the kernel and transform, in words
    method: str  # how rows were held out
    rows: int
    rmse: float
    relative_rmse: float  # over the output's sd: 1 is no better than its mean
    coverage: float  # the share of rows inside their 95% interval
    noise_sd: float
    outliers: tuple[int | str, ...]  # labels of the rows that the model cannot explain, worst first
    # For charts, a sample of the rows: observed, mean, sd, and how many sds apart. None in older files.
    points: np.ndarray | None = dataclasses.field(default=None, compare=False, repr=False)

    @classmethod
    def of(
        cls,
        name: str,
        model: str,
        method: str,
        output: OutputMap | Chance,
        latent: Moments,
        y: np.ndarray,
        labels: pd.Index,
        kept: int = 1000,
    ) -> "OutputVerdict":
        """`latent` predicts the values `y`, from which any prior mean has been taken."""
        physical = output.moments(latent)
        scores = output.surprise(y, latent)
        # Of tables that the model describes rightly, one in a hundred has a row this far out.
        far = np.flatnonzero(scores > ndtri(1 - 0.005 / len(y)))
        outliers = tuple(
            int(label) if isinstance(label, int | np.integer) else str(label)
            for label in labels[far[np.argsort(-scores[far])]]
        )
        rmse = float(np.sqrt(np.mean((physical.mean - y) ** 2)))
        relative = rmse / y.std() if y.std() > 1e-12 * np.abs(y).max() else 1.0
        return cls(
            name,
            model,
            method,
            len(y),
            rmse,
            float(relative),
            float(np.mean(scores <= INTERVAL_WIDTH)),
            float(np.sqrt(np.mean(physical.noise))),
            outliers,
            np.column_stack([y, physical.mean, np.sqrt(physical.variance + physical.noise), scores])[
                :: -(-len(y) // kept)
            ],
        )

    @property
    def judgement(self) -> str:
        if self.rows < 8:
            return "too few rows to judge"
        # Three binomial sds, so that a small table is not blamed for its luck.
        if self.coverage < min(0.9, 0.95 - 3 * np.sqrt(0.95 * 0.05 / self.rows)):
            return "the intervals are too narrow"
        return grade(self.relative_rmse)

    def describe(self, row_word: str) -> str:
        listed = ", ".join(map(str, self.outliers[:_LISTED_ROWS])) or "none"
        more = f" and {len(self.outliers) - _LISTED_ROWS} more" * (len(self.outliers) > _LISTED_ROWS)
        return (
            f"{self.name}: {self.judgement}\n"
            f"  model            {self.model}; noise sd {self.noise_sd:.3g}\n"
            f"  held-out error   {self.rmse:.3g} RMSE, {100 * self.relative_rmse:.3g}% of the output's sd"
            f" ({self.method}, {self.rows:,} rows)\n"
            f"  95% intervals    cover {self.coverage:.1%}\n"
            f"  {'outlying ' + row_word + 's':<17}{listed}{more}"
        )


class _Part(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def name(self) -> str: ...
    @property
    def judgement(self) -> str: ...
    def describe(self, row_word: str) -> str: ...


Part = TypeVar("Part", bound=_Part)


@dataclasses.dataclass(frozen=True)
class Verdict(Generic[Part]):
    """Index it by an output's name. Its own figures are one output's, or an array of them all."""

    outputs: tuple[Part, ...]
    notes: tuple[str, ...] = ()
    row_word: str = "row"

    def __getitem__(self, name: str) -> Part:
        return {output.name: output for output in self.outputs}[name]

    def _figure(self, name: str) -> Any:
        values = [getattr(output, name) for output in self.outputs]
        return values[0] if len(values) == 1 else np.array(values)

    @property
    def rmse(self) -> Any:
        return self._figure("rmse")

    @property
    def relative_rmse(self) -> Any:
        return self._figure("relative_rmse")

    @property
    def coverage(self) -> Any:
        return self._figure("coverage")

    def announce(self, verbose: bool) -> None:
        """Print it, or else only warn of its notes."""
        if verbose:
            print(self, file=sys.stderr)
        for note in () if verbose else self.notes:
            warnings.warn(note, EmulantWarning, stacklevel=3)

    def to_dict(self) -> dict[str, Any]:
        outputs = {
            output.name: (
                {name: value for name, value in vars(output).items() if name != "points"}
                | {"judgement": output.judgement}
            )
            for output in self.outputs
        }
        return {"outputs": outputs, "notes": list(self.notes)}

    def __repr__(self) -> str:
        shown, heading = self.outputs, []
        if len(shown) > _LISTED_OUTPUTS:
            ranked = np.argsort(self.relative_rmse)
            shown = tuple(shown[ranked[place]] for place in (0, len(ranked) // 2, -1))
            heading = [f"The best, the middling and the worst of {len(ranked):,} outputs:"]
        return "\n".join(
            [
                *heading,
                *(output.describe(self.row_word) for output in shown),
                *(f"note: {note}" for note in self.notes),
            ]
        )


class TableVerdict(Verdict[OutputVerdict], Plottable):
    @property
    def outliers(self) -> tuple[int | str, ...]:
        return tuple(dict.fromkeys(row for output in self.outputs for row in output.outliers))

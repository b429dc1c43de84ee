"""How far to trust a model, from its errors on rows that it had not seen."""

import dataclasses
import sys
import warnings
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np
import pandas as pd
from scipy.special import ndtri

from emulant.api.plotting import Plottable
from emulant.api.trust import Trust
from emulant.core.emulator import Moments
from emulant.core.transforms import Chance, OutputMap
from emulant.errors import EmulantWarning

INTERVAL_WIDTH = float(ndtri(0.975))
_LISTED_ROWS, _LISTED_OUTPUTS, _LISTED_REASONS = 8, 19, 5
_FEWEST_ROWS = 8
_CONSTANT = 1.0  # the relative error that is recorded for an output that never moves
ACCURATE = 0.1  # an error, as a share of the output's sd
_USELESS_ERROR = 0.85  # the model explains under 30% of its variance


def grade(relative_rmse: float) -> str:
    grades = ((ACCURATE, "accurate"), (0.4, "good"), (_USELESS_ERROR, "rough"))
    return next((word for limit, word in grades if relative_rmse < limit), "little better than the average")


def row_labels(labels: pd.Index) -> tuple[int | str, ...]:
    return tuple(int(label) if isinstance(label, int | np.integer) else str(label) for label in labels)


def accuracy_reasons(name: str, relative_rmse: float, coverage: float, covers: bool) -> list[str]:
    """Why not to trust one output of a model or a plant."""
    reasons = []
    if not relative_rmse < _USELESS_ERROR:
        reasons.append(
            f"The held-out error in {name} is {relative_rmse:.0%} of its sd: little or no better than its"
            " average."
        )
    if not covers:
        reasons.append(f"The 95% intervals of {name} hold only {coverage:.0%} of held-out values.")
    return reasons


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
    left_out: tuple[int | str, ...] = ()  # those of the outliers that are gross errors, and were not fitted
    unexplained: tuple[int | str, ...] = ()  # those that may be either errors or real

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
        outliers = row_labels(labels[far[np.argsort(-scores[far])]])
        rmse = float(np.sqrt(np.mean((physical.mean - y) ** 2)))
        relative = rmse / y.std() if y.std() > 1e-12 * np.abs(y).max() else _CONSTANT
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
    def _covers(self) -> bool:
        # Three binomial sds, so that a small table is not blamed for its luck.
        return bool(self.coverage >= min(0.9, 0.95 - 3 * np.sqrt(0.95 * 0.05 / self.rows)))

    @property
    def judgement(self) -> str:
        if self.rows < _FEWEST_ROWS:
            return "too few rows to judge"
        return grade(self.relative_rmse) if self._covers else "the intervals are too narrow"

    @property
    def reasons(self) -> list[str]:
        if self.rows < _FEWEST_ROWS:
            return [
                f"{self.name} was checked on too few rows to judge: {self.rows}, where {_FEWEST_ROWS} are"
                " needed."
            ]
        reasons = accuracy_reasons(self.name, self.relative_rmse, self.coverage, self._covers)
        if self.unexplained:
            reasons.append(
                f"The other rows cannot explain the outlier in {self.name}"
                f" ({', '.join(map(str, self.unexplained))}), which may be an error or a real feature."
                " Correct it, or if it is real give outliers='keep' (--outliers keep)."
            )
        return reasons

    def describe(self, row_word: str) -> str:
        shown = (
            f"{row} (left out)" if row in self.left_out else str(row) for row in self.outliers[:_LISTED_ROWS]
        )
        listed = ", ".join(shown) or "none"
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
    @property
    def relative_rmse(self) -> float: ...
    @property
    def coverage(self) -> float: ...
    @property
    def reasons(self) -> list[str]: ...
    def describe(self, row_word: str) -> str: ...


Part = TypeVar("Part", bound=_Part)


@dataclasses.dataclass(frozen=True)
class Verdict(Trust, Generic[Part]):
    """Index it by an output's name. Its own figures are one output's, or an array of them all."""

    outputs: tuple[Part, ...]
    notes: tuple[str, ...] = ()
    row_word: str = "row"

    def __getitem__(self, name: str) -> Part:
        return {output.name: output for output in self.outputs}[name]

    @property
    def reasons(self) -> tuple[str, ...]:  # type: ignore[override]
        # A constant is its own average. That is no fault beside outputs that move, as at the end of a curve.
        moving = [
            output for output in self.outputs if output.relative_rmse != _CONSTANT or output.coverage < 1
        ]
        reasons = [reason for output in moving or self.outputs for reason in output.reasons]
        if len(reasons) > _LISTED_REASONS + 1:
            doubted = sum(bool(output.reasons) for output in moving)
            reasons[_LISTED_REASONS:] = [
                f"In all, {doubted:,} of the {len(self.outputs):,} outputs are in doubt."
            ]
        return tuple(reasons)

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
        return super().to_dict() | {"outputs": outputs, "notes": list(self.notes)}

    def __repr__(self) -> str:
        return f"{self.answer}\n{self._details()}"

    def _details(self) -> str:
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

"""Where a study stands: its best trial or its front, and whether to go on."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from emulant.api.plan import Plan
from emulant.api.plotting import Plottable
from emulant.decide.history import History, Target, repeats_disagree, usual_spread
from emulant.decide.pareto import undominated
from emulant.space.space import unseen

if TYPE_CHECKING:
    from emulant.decide.situation import Situation

_SLIGHT = 1e-3  # of the usual spread
_SHOWN_ROWS = 12


@dataclasses.dataclass(frozen=True, repr=False)
class StudyResult(Plottable):
    """`x` and `fun` are None unless there is one goal and a trial within every limit."""

    x: Any  # as the function takes it: an array, or a dict by name
    fun: float | None
    trials: pd.DataFrame
    front: pd.DataFrame  # the best feasible trial, or with several goals those that no other beats
    feasible: pd.DataFrame  # the trials inside the space and within every limit
    targets: tuple[Target, ...]
    stop: bool  # whether more trials are unlikely to pay
    advice: str
    notes: tuple[str, ...] = ()
    errors: dict[str, float] = dataclasses.field(
        default_factory=dict
    )  # with no goal: each output's expected error

    @property
    def counts(self) -> dict[str, int]:
        return {
            state: int((self.trials["state"] == state).sum())
            for state in ("done", "failed", "running", "pending")
        }

    def to_dict(self) -> dict[str, Any]:
        front = self.front.drop(columns="state").to_dict("records")
        return {
            "trials": len(self.trials),
            **self.counts,
            "best": None if self.fun is None else front[0],
            "front": front,
            **{name: getattr(self, name) for name in ("errors", "stop", "advice", "notes")},
        }

    def __repr__(self) -> str:
        counts = ", ".join(
            f"{count} {state}" for state, count in self.counts.items() if count or state == "done"
        )
        lines, front = [f"{len(self.trials)} trials: {counts}"], self.front.drop(columns="state")
        if self.fun is not None:
            lines.append(f"best: {described(front.to_dict('records')[0])}")
        elif len(front):
            lines.append(
                f"Pareto front, {len(front)} trials:\n{front.to_string(index=False, max_rows=_SHOWN_ROWS)}"
            )
        lines += [f"{name}: an error of about {error:.3g}" for name, error in self.errors.items()]
        return "\n".join([*lines, self.advice, *(f"note: {note}" for note in self.notes)])


def described(values: dict[Any, Any]) -> str:
    return ", ".join(
        f"{name} = {value:.6g}" if isinstance(value, float) else f"{name} = {value}"
        for name, value in values.items()
    )


@dataclasses.dataclass
class Review:
    plan: Plan
    table: pd.DataFrame
    recorded: History
    gains: list[float]  # expected of the last few suggestions
    situation: Callable[[], "Situation | None"]  # fits models, so it is called only where they are needed

    def result(self) -> StudyResult:
        history = self.recorded.screened(self.plan.targets)
        notes = [
            f"Trial {number}'s result is out of all proportion to the rest, so the search treats it as a"
            " failure."
            for number in self.table["trial"][history.failed & ~self.recorded.failed][:_SHOWN_ROWS]
        ]
        notes += self._step_notes(history)
        signs = np.array([target.sign for target in self.plan.targets])
        at_top = self.plan.space.at_top(history.numbers)[:, None]
        values = np.where(at_top, history.outputs * signs, np.nan)[:, signs != 0]
        feasible = np.flatnonzero(history.meets(self.plan.targets) & history.inside(self.plan.space))
        rows, x, fun, errors = feasible[:0], None, None, {}
        if not self.plan.objectives:
            errors = accuracy_of(self.situation())
            stop, advice = self._design_advice(errors)
        elif not len(feasible):
            stop, advice = (
                False,
                "No trial is feasible yet: none has a result inside the space and within every limit.",
            )
        else:
            rows, (stop, advice) = (
                feasible[undominated(values[feasible])],
                self._advice(history, values, feasible),
            )
        if len(rows) and len(self.plan.objectives) == 1:
            rated = self._best_under_noise(history, values[:, 0], feasible, notes)
            rows = rows if rated is None else np.array([rated])
            x = self.plan.space.argument(self.plan.space.values(history.numbers[rows[0]]))
            fun = float(history.outputs[rows[0], signs != 0][0])
            outside = np.where(history.meets(self.plan.targets) & at_top[:, 0], values[:, 0], np.inf)
            if outside.min() < values[feasible].min():
                number = self.table["trial"].iloc[outside.argmin()]
                notes.append(f"Trial {number} did better, but lies outside the bounds, steps or constraints.")
        tables = self.table, self.table.iloc[rows], self.table.iloc[feasible]
        return StudyResult(x, fun, *tables, self.plan.targets, stop, advice, tuple(notes), errors)

    def _step_notes(self, history: History) -> list[str]:
        space = self.plan.space
        clipped = history.numbers.clip(*space.bounds)
        counts = space.between_levels(clipped[history.done & ~history.adjusted]).sum(axis=0)
        return [
            f"{name!r} now takes steps that skip its value in {count} of the trials. These are learned from,"
            " but cannot be the best: go on with new trials, or allow those values again."
            for name, count in zip(space.variables, counts, strict=True)
            if count and self.plan.objectives
        ]

    def _best_under_noise(
        self, history: History, values: np.ndarray, feasible: np.ndarray, notes: list[str]
    ) -> int | None:
        noisy, x = self.plan.settings.noisy, self.plan.space.encode(history.numbers)
        situation = self.situation() if (repeats_disagree(x, values) if noisy is None else noisy) else None
        if situation is None:
            return None
        predictor, scale, _ = situation.fitted(situation.objectives[0])
        means = scale.to_physical(situation.maximiser.predict(predictor, x[feasible]).mean)
        notes.append(
            "The results are noisy, so the best trial is the one that the model rates best, rather than the"
            f" luckiest. It expects {means.min() * self.plan.objectives[0].sign:.6g} there."
        )
        return int(feasible[means.argmin()])

    def _advice(self, history: History, values: np.ndarray, feasible: np.ndarray) -> tuple[bool, str]:
        listing = self.plan.space.listing
        if listing is not None and not unseen(listing, history.numbers[~history.waiting]).any():
            return True, "Stop: the space is exhausted."
        patience, ended = (
            10 + 2 * int(np.sum(self.plan.space.counts > 1)),
            np.flatnonzero(~history.waiting & self.plan.space.at_top(history.numbers)),
        )
        earlier = values[feasible[feasible <= ended[-patience - 1]]] if len(ended) > patience else values[:0]
        margin = _SLIGHT * np.array([usual_spread(column[~np.isnan(column)]) for column in values.T])
        matched = [
            (earlier <= row + margin).all(axis=1).any()
            for row in values[feasible][undominated(values[feasible])]
        ]
        if len(ended) <= patience:
            return False, f"Go on: it takes {patience + 1} trials to judge whether more would pay."
        if not all(matched):
            return False, f"Go on: there was a gain within the last {patience} trials."
        if min(self.gains, default=0) > _SLIGHT:
            return (
                False,
                f"Go on if you can: {patience} trials brought no gain, but the model still expects one.",
            )
        return True, f"You can stop: the last {patience} trials gained under 0.1% of the usual spread."

    def _design_advice(self, errors: dict[str, float]) -> tuple[bool, str]:
        if is_accurate(self.plan, errors):
            return True, "You can stop: the emulator has the accuracy that was asked for."
        if any(target.accuracy for target in self.plan.targets):
            return False, "Go on: the emulator is not yet known to have the accuracy that was asked for."
        return (
            False,
            "With no goal, trials go where they teach most. Give an output an `accuracy` to stop at.",
        )


def accuracy_of(situation: "Situation | None") -> dict[str, float]:
    if situation is None:
        return {}
    from emulant.decide.learning import expected_errors

    return expected_errors(situation)


def is_accurate(plan: Plan, errors: dict[str, float]) -> bool:
    met = [errors.get(target.name, np.inf) <= target.accuracy for target in plan.targets if target.accuracy]
    return bool(met) and all(met)

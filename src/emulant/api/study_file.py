"""A study's settings, from its file or from keywords, checked and resolved."""

import dataclasses
import os
import re
import shlex
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import pydantic
from pydantic import Field

from emulant.api.columns import as_table, find_column, holds_labels, numbers, where
from emulant.decide.history import Target
from emulant.errors import EmulantError, EmulantWarning
from emulant.files.settings import Settings, read_settings
from emulant.files.tables import match_column, read_table, read_text
from emulant.space.designs import Method
from emulant.space.space import Space
from emulant.space.variables import Choice, Fidelity, Integer, Real, Variable, as_variable
from emulant.trials.jobs import Simulator, placeholders
from emulant.trials.results import Reader
from emulant.trials.supervisor import OUTPUT

RESERVED = ("trial", "state")
MAX_OUTPUTS = 100
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "fish")
_TEMPLATE_BYTES = 100_000_000
Label = pydantic.StrictBool | pydantic.StrictInt | pydantic.StrictFloat | str


class InputSettings(Settings):
    low: float | None = None
    high: float | None = None
    log: bool = False
    step: float | None = None
    integer: bool = False
    choices: list[Label] | None = None
    weights: list[float] | None = None
    fidelities: list[Label] | None = None
    costs: list[float] | None = None
    fixed: Label | None = None
    earlier: Label | None = None  # in trials from before it was an input
    mean: float | None = None
    sd: float | None = Field(None, gt=0)

    def variable(self) -> Variable:
        given = self.model_fields_set - {"earlier"}
        if given == {"fixed"}:
            return as_variable(self.fixed)
        if self.fidelities is not None and given <= {"fidelities", "costs"}:
            return Fidelity(self.fidelities, self.costs)
        if self.choices is not None and given <= {"choices", "weights", "fixed"}:
            return Choice(self.choices, self.weights, self.fixed)
        if given & {"choices", "weights", "fidelities", "costs"} or len(given & {"mean", "sd"}) == 1:
            raise EmulantError(
                "Give only one of choices, fidelities and a range; and give mean and sd together."
            )
        if given - {"log"} == {"mean", "sd"}:
            return Real.following(self._distribution(), self.log)
        if self.low is None or self.high is None:
            raise EmulantError("Give low and high, or choices, or mean and sd, or only fixed.")
        step = 1 if self.integer and self.step is None else self.step
        kind: Any = Integer if self.integer else Real
        return kind(self.low, self.high, self.log, step, self.fixed, self._distribution())

    def _distribution(self) -> Any:
        if self.mean is None or self.sd is None:
            return None
        from scipy import stats  # slow to import

        if not self.log:
            return stats.norm(self.mean, self.sd)
        if self.mean <= 0:
            raise EmulantError(f"A log scale needs a mean above zero, not {self.mean}.")
        ratio = 1 + (self.sd / self.mean) ** 2
        return stats.lognorm(np.sqrt(np.log(ratio)), scale=self.mean / np.sqrt(ratio))


class OutputSettings(Settings):
    goal: Literal["minimize", "maximize", "minimise", "maximise", "integrate"] | None = None
    min: float = -np.inf
    max: float = np.inf
    accuracy: float | None = Field(None, gt=0)
    pattern: re.Pattern[str] | None = None

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.min >= self.max:
            raise ValueError(f"min ({self.min}) must be below max ({self.max})")
        if self.pattern is not None and self.pattern.groups != 1:
            raise ValueError("The pattern needs exactly one (group), around the number")
        return self

    def target(self, name: str) -> Target:
        sign = 0 if self.goal in (None, "integrate") else 1 if str(self.goal).startswith("min") else -1
        return Target(name, sign, self.min, self.max, self.accuracy, self.goal == "integrate")


class SimulatorSettings(Settings):
    command: list[Label] = Field(min_length=1)
    timeout: float | None = Field(None, gt=0, le=1e8)
    templates: dict[str, str] = Field(default_factory=dict)
    results: str = OUTPUT

    @pydantic.field_validator("command", mode="before")
    @classmethod
    def _listed(cls, command: Any) -> Any:
        if isinstance(command, str):
            raise ValueError(f"No shell is used, so give a list of arguments, such as {command.split()}")
        return command

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        for name in (*self.templates, self.results):
            if Path(name).is_absolute() or ".." in Path(name).parts or not Path(name).name:
                raise ValueError(
                    f"{name!r} must name a file inside the trial's folder, which no other trial shares"
                )
        return self


class StudySettings(Settings):
    seed: int = Field(0, ge=0)
    inputs: dict[str, InputSettings] = Field(default_factory=dict)
    outputs: dict[str, OutputSettings] = Field(min_length=1, max_length=MAX_OUTPUTS)
    simulator: SimulatorSettings | None = None
    constraints: Any = ()
    pool: Any = None
    model: Any = "auto"
    acquisition: Any = None
    design: Method = "sobol"
    initial: int | None = Field(None, ge=1, le=100_000)
    cost: str | None = None
    noisy: bool | None = None


class _SpaceSettings(StudySettings):
    outputs: dict[str, OutputSettings] = Field(default_factory=dict)


def read_space(file: Path) -> Space:
    """From a study's file, or one with only its [inputs]."""
    return _space(read_settings(file, _SpaceSettings), None, file.parent)


@dataclasses.dataclass(frozen=True)
class Plan:
    settings: StudySettings
    space: Space
    targets: tuple[Target, ...]
    folder: Path  # that relative paths start from

    @classmethod
    def read(cls, file: Path | None, space: Any, overrides: Mapping[str, Any]) -> Self:
        settings = read_settings(file or {}, StudySettings, **overrides)
        folder = (file.parent if file else Path()).absolute()
        targets = tuple(output.target(name) for name, output in settings.outputs.items())
        try:
            plan = cls(settings, _space(settings, space, folder), targets, folder)
            plan._check()
        except EmulantError as error:
            raise EmulantError(f"{file}: {error}" if file else str(error)) from error.__cause__
        return plan

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(self.settings.outputs)

    @property
    def objectives(self) -> list[Target]:
        return [target for target in self.targets if target.sign]

    def _check(self) -> None:
        names = [*self.space.variables, *self.outputs]
        for position, name in enumerate(names):
            if name in names[:position] or match_column(name, RESERVED):
                raise EmulantError(f"The name {name!r} clashes with another column of the trials. Rename it.")
        if len(self.objectives) > 3:
            raise EmulantError("At most three outputs can have a goal. Give the others a min or a max.")
        if self.objectives and any(target.accuracy or target.integrated for target in self.targets):
            raise EmulantError(
                "A study either optimises, or learns an emulator or an integral. Remove one of the aims."
            )
        if self.settings.cost not in (None, "seconds", *self.outputs):
            raise EmulantError(f"cost must be 'seconds' or an output's name, not {self.settings.cost!r}.")

    def simulator(self, trials_folder: Path) -> Simulator:
        given = self.settings.simulator
        if given is None:
            raise EmulantError("The study has no [simulator] with a command. Add one, or use ask and tell.")
        if os.name != "posix":
            raise EmulantError("Commands are run on Linux and macOS only. Use WSL, or a Python function.")
        command = tuple(map(str, given.command))
        self._check_shell(command)
        patterns = {
            name: output.pattern.pattern for name, output in self.settings.outputs.items() if output.pattern
        }
        templates = {name: self._template(source) for name, source in given.templates.items()}
        reader = Reader(self.outputs, patterns, given.results)
        return Simulator(command, templates, given.timeout, reader, self.folder, trials_folder)

    def _template(self, source: str) -> str:
        try:
            return read_text(self.folder / source, _TEMPLATE_BYTES)
        except EmulantError as error:
            raise EmulantError(f"The template {self.folder / source}: {error}") from error.__cause__

    def _check_shell(self, command: tuple[str, ...]) -> None:
        """A script given to a shell is code, so a choice that is written into it must be a plain word."""
        for position, argument in enumerate(command[:-1]):
            shell = any(Path(earlier).name in _SHELLS for earlier in command[:position])
            for name in (
                placeholders(command[position + 1]) if shell and re.fullmatch(r"-\w*c", argument) else ()
            ):
                for option in map(str, getattr(self.space.variables.get(name), "options", ())):
                    if shlex.quote(option) != option:
                        raise EmulantError(
                            f'The choice {option!r} would be run by the shell. Write "$1" in the script, and'
                            f' add the arguments "sh", "{{{name}}}" after it.'
                        )


def _space(settings: StudySettings, given: Any, folder: Path) -> Space:
    pool = settings.pool
    if isinstance(pool, str | Path):
        pool = read_table(
            folder / pool, missing={""}, text=[name for name, part in settings.inputs.items() if part.choices]
        )
    table, named = (None, True) if pool is None else as_table(pool, "The pool", "x")
    if given is None:
        given = {name: _named(name, part) for name, part in settings.inputs.items()}
        if table is not None and not given:
            skipped = {match_column(name, list(table.columns)) for name in settings.outputs}
            given = {name: _spanning(table[name]) for name in table.columns if name not in skipped}
    if not isinstance(settings.constraints, str | list | tuple) and not callable(settings.constraints):
        raise EmulantError('constraints must be a list, such as ["a + b <= 1"].')
    space = Space.of(given, settings.constraints)
    if table is None:
        return space
    for name in filter(None, (match_column(output, list(table.columns)) for output in settings.outputs)):
        if 0 < table[name].count() < len(table):
            message = (
                f"The pool's values of {name!r} are not results until they are told: tell the pool as a"
                " table."
            )
            warnings.warn(message, EmulantWarning, stacklevel=5)
    if not named and table.shape[1] == len(space.variables):
        table = table.set_axis(list(space.variables), axis=1)
    return dataclasses.replace(space, pool=input_numbers(table, space))


def _named(name: str, part: InputSettings) -> Variable:
    try:
        return part.variable()
    except EmulantError as error:
        raise EmulantError(f"inputs.{name}: {error}") from None


def _spanning(cells: pd.Series) -> Variable:
    if cells.empty:
        raise EmulantError("The pool has no rows. List the candidates under its header.")
    if holds_labels(cells):
        if len(cells) >= 10 and cells.is_unique:
            raise EmulantError(
                f"The pool's column {cells.name!r} has a different label on every row, so it can predict"
                " nothing. Remove it, or list the inputs under [inputs]."
            )
        return Choice(cells.dropna().unique())
    values = numbers(cells)
    return (Integer if cells.dtype.kind in "iu" else Real)(float(values.min()), float(values.max()))


def input_column(cells: pd.Series, part: Variable) -> np.ndarray:
    values = cells.to_numpy(object) if isinstance(part, Choice) else numbers(cells)
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    found = np.empty(len(distinct))
    for code, value in enumerate(distinct):
        try:
            found[code] = part.number(value)
        except EmulantError as error:
            raise EmulantError(f"In {where(cells, int(np.argmax(codes == code)))}: {error}") from None
    return found[codes]


def input_numbers(table: pd.DataFrame, space: Space) -> np.ndarray:
    """An input that is held fixed may be left out."""
    return np.column_stack(
        [
            (
                np.full(len(table), part.held)
                if part.held is not None and match_column(name, list(table.columns)) is None
                else input_column(table[find_column(name, table)], part)
            )
            for name, part in space.variables.items()
        ]
    )

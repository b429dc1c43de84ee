"""A task file: what an identified plant is to do, by column name."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, TypeVar

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from emulant.api.logs import Channels
from emulant.api.task import MAX_HORIZON
from emulant.errors import EmulantError, EmulantWarning
from emulant.files.settings import Settings, read_settings
from emulant.files.tables import match_column
from emulant.identification.ensemble import Ensemble
from emulant.identification.experiment import Envelope


class _Bounded(Settings):
    min: float | None = None
    max: float | None = None

    def bounds(self, low: float = -np.inf, high: float = np.inf) -> tuple[float, float]:
        return low if self.min is None else self.min, high if self.max is None else self.max

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if np.diff(self.bounds()) < 0:
            raise ValueError("min is above max. Swap them")
        return self


class InputTask(_Bounded):
    rate: PositiveFloat | None = None
    move_weight: NonNegativeFloat = 0.02
    idle: float = 0.0
    measured: bool = False


class OutputTask(_Bounded):
    setpoint: float | None = None
    range: tuple[float, float] | None = None
    weight: PositiveFloat = 1.0

    @property
    def references(self) -> tuple[float, float] | None:
        return self.range if self.setpoint is None else (self.setpoint, self.setpoint)

    @model_validator(mode="after")
    def _reachable(self) -> Self:
        if self.setpoint is not None and self.range is not None:
            raise ValueError("it has both a setpoint and a range of references. Give one")
        low, high = self.bounds()
        if low == high or (self.references and not low <= self.references[0] <= self.references[1] <= high):
            raise ValueError(
                "references must run from low to high, between a min and a higher max. Correct them"
            )
        return self


class _TaskFile(Settings):
    inputs: dict[str, InputTask] = Field(default_factory=dict)
    outputs: dict[str, OutputTask] = Field(default_factory=dict)
    probability: float = Field(0.95, ge=0.5, lt=1)
    policy: Literal["network", "rbf", "linear"] = "network"
    horizon: int | None = Field(None, ge=5, le=MAX_HORIZON)


Entry = TypeVar("Entry", InputTask, OutputTask)


def _in_order(entries: dict[str, Entry], names: tuple[str, ...], default: Entry, role: str) -> list[Entry]:
    found: dict[str, Entry] = {}
    for name, entry in entries.items():
        column = match_column(name, names)
        if column is None or column in found:
            fault = (
                f"has no {role} {name!r}"
                if column is None
                else f"has one {role} {column!r}, which the task lists twice"
            )
            raise EmulantError(
                f"The plant {fault}. Under [{role}s], name each of {', '.join(map(repr, names))} at most"
                " once."
            )
        found[column] = entry
    return [found.get(name, default) for name in names]


class PlantTask(NamedTuple):
    """With an entry for each of the plant's columns, in its order."""

    inputs: list[InputTask]
    outputs: list[OutputTask]
    envelope: Envelope
    settings: _TaskFile

    @classmethod
    def read(cls, source: str | Path | Mapping[str, Any], channels: Channels, ensemble: Ensemble) -> Self:
        settings = read_settings(source, _TaskFile)
        inputs = _in_order(settings.inputs, channels.inputs, InputTask(), "input")
        outputs = _in_order(settings.outputs, channels.outputs, OutputTask(), "output")
        bounds = np.transpose(
            [entry.bounds(*logged) for entry, logged in zip(inputs, ensemble.inputs.range.T, strict=True)]
        )
        for name, (low, high) in zip(channels.inputs, bounds.T, strict=True):
            if low > high:
                raise EmulantError(
                    f"{name!r} would run from {low:.4g} to {high:.4g}, with one end taken from the logs. Give"
                    " both min and max."
                )
        rates = np.array([entry.rate or np.inf for entry in inputs])
        return cls(
            inputs,
            outputs,
            Envelope(bounds, rates, np.transpose([entry.bounds() for entry in outputs])),
            settings,
        )

    def warn_of_references(self, channels: Channels, ensemble: Ensemble) -> None:
        for name, entry, (low, high) in zip(
            channels.outputs, self.outputs, ensemble.outputs.range.T, strict=True
        ):
            if entry.references and not low <= entry.references[0] <= entry.references[1] <= high:
                message = (
                    f"The references for {name!r} leave its logged range, {low:.4g} to {high:.4g}, so the"
                    " design rests on extrapolation there."
                )
                warnings.warn(message, EmulantWarning, stacklevel=3)

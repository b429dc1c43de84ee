"""From a model, a system, a study or a function, and a space, to what an analysis evaluates."""

import dataclasses
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from emulant.analysis.subject import Frame, Subject
from emulant.api.checks import check_count
from emulant.api.columns import Column
from emulant.api.model import Model
from emulant.api.study import Study
from emulant.api.study_space import read_space
from emulant.errors import EmulantError, EmulantWarning
from emulant.files.tables import match_column
from emulant.space.space import Space, call_with
from emulant.space.variables import Choice, Fidelity, Variable
from emulant.trials.results import as_outputs


def resolved(given: Any, space: Any) -> tuple[Any, Space | None]:
    """A study stands for its emulator and its space; a file for its [inputs]."""
    if isinstance(given, Study):
        model = given.emulator(verbose=False)
        for column in model.schema.inputs if space is None else ():
            if column.categories and len(column.categories) < given.space.variables[column.name].count:
                raise EmulantError(
                    f"Some choices of {column.name!r} have no result yet. Run them, or give a space without"
                    " them."
                )
        given, space = model, given.space if space is None else space
    if space is None:
        return given, None
    space = read_space(Path(space)) if isinstance(space, str | Path) else Space.of(space)
    variables = {name: part for name, part in space.variables.items() if not isinstance(part, Fidelity)}
    return given, dataclasses.replace(space, variables=variables)


def over_inputs(model: Model, space: Space | None) -> Space:
    """Named after the model's inputs. Those that a dict leaves out keep their data's range."""
    if space is None:
        space = Space.of(model.ranges) if model.ranges else None
        space = space and dataclasses.replace(space, named=model.schema.named_inputs)
    given = {} if space is None else dict(space.variables)
    found = [match_column(name, model.inputs) for name in given]
    if space is not None and (not space.named or (None in found and not model.schema.named_inputs)):
        if len(given) != len(model.inputs):
            raise EmulantError(
                f"The space has {len(given)} inputs, but the model has {', '.join(model.inputs)}."
            )
        return (
            dataclasses.replace(space, variables=dict(zip(model.inputs, given.values(), strict=True)))
            if not space.named
            else space
        )
    if None in found:
        raise EmulantError(
            f"{list(given)[found.index(None)]!r} is not one of the model's inputs, {', '.join(model.inputs)}."
        )
    variables = dict(zip(map(str, found), given.values(), strict=True))
    for name in model.inputs:
        if name not in variables and name not in model.ranges:
            raise EmulantError(f"No data shows what range {name!r} has. Give it in the space.")
    variables |= {name: model.ranges[name] for name in model.inputs if name not in variables}
    return Space(variables) if space is None else dataclasses.replace(space, variables=variables)


def _placement(column: Column, part: Variable) -> np.ndarray:
    if column.categories is None and not isinstance(part, Choice):
        return np.ones((1, 1))
    options = (
        part.options if isinstance(part, Choice) else [part.value(part.low)] if part.count == 1 else None
    )
    if options is None:
        raise EmulantError(f"The model takes {column.name!r} as categories. Give it as an emulant.Choice.")
    parsed = column.parse(pd.Series(options, name=column.name, dtype=object))
    return parsed[:, None] if column.categories is None else np.eye(column.width)[parsed]


def frame_of(model: Model, space: Space) -> Frame:
    matched = all(name in space.variables for name in model.inputs)
    placement = np.zeros((space.width, sum(column.width for column in model.schema.inputs)))
    origin, span, logged = np.zeros(space.width), np.ones(space.width), np.zeros(space.width, bool)
    for index, column in enumerate(model.schema.inputs):
        place = list(space.variables).index(column.name) if matched else index
        part, units = space.parts[place], np.flatnonzero(space.owners == place)
        placement[np.ix_(units, np.array(model.schema.positions(index)))] = _placement(column, part)
        if not isinstance(part, Choice):
            (origin[units], span[units]), logged[units] = (
                (part.scale() if column.categories is None else (1, 0)),
                part.log,
            )
    return Frame(origin, span, logged, placement)


def _row_by_row(
    function: Callable[..., Any], space: Space
) -> tuple[tuple[str, ...], Callable[[np.ndarray], np.ndarray]]:
    def call(row: np.ndarray) -> Any:
        return call_with(function, space.argument(space.values(row)))

    example = call(space.quantile(np.full((1, len(space.parts)), 0.5))[0])
    count = np.size(example)
    names = (
        tuple(map(str, example))
        if isinstance(example, Mapping)
        else ("y",)
        if count == 1
        else tuple(f"y{index}" for index in range(count))
    )

    def evaluate(rows: np.ndarray) -> np.ndarray:
        try:
            return np.array([list(as_outputs(call(row), names).values()) for row in rows])
        except EmulantError as error:
            raise EmulantError(f"The function must have a value all over the space, but {error}.") from None

    return names, evaluate


def subject_of(given: Any, space: Any, seed: int, *, constrained: bool = False) -> Subject:
    check_count("seed", seed, least=0)
    given, space = resolved(given, space)
    if isinstance(given, Model):
        space = over_inputs(given, space)
        subject = Subject(space, given.schema.outputs, given.joint, frame_of(given, space), seed)
    elif callable(given) and space is not None:
        identity = Frame(np.zeros(()), np.ones(()), np.zeros((), bool), np.eye(space.width))
        subject = Subject(space, *_row_by_row(given, space), identity, seed)
    else:
        raise EmulantError(
            f"Give a model, a system or a study; or a function and its space. Not {given!r:.80}."
        )
    if not constrained and (space.constraints or space.pool is not None):
        raise EmulantError(
            "This analysis needs independent inputs. Give a space with no constraints and no pool."
        )
    if isinstance(given, Model) and not constrained:
        _warn_if_outside(given, subject)
    return subject


def _warn_if_outside(model: Model, subject: Subject) -> None:
    x = subject.inputs(
        subject.space.quantile(np.random.default_rng(0).random((256, len(subject.space.parts))))
    )
    share = np.mean(model.fields(model.schema.contract(x))[:, :, -1].any(axis=1))
    if share > 0.25:
        message = f"{share:.0%} of the space lies outside the model's data, where its answers are guesses."
        warnings.warn(message, EmulantWarning, stacklevel=4)


def labelled(subject: Subject, values: np.ndarray, names: list[str] | None = None) -> Any:
    """The last axis is the outputs, and is dropped if there is one. `names` label the first."""
    single = len(subject.outputs) == 1
    if values.ndim == 1:
        return (
            float(values[0])
            if single
            else pd.Series(values, subject.outputs)
            if subject.space.named
            else values
        )
    if not subject.space.named:
        return values[..., 0] if single else values
    return (
        pd.Series(values[:, 0], names, name=subject.outputs[0])
        if single
        else pd.DataFrame(values, names, subject.outputs)
    )

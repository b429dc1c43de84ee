"""From users' logs to recordings on an even clock."""

import dataclasses
import warnings
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.ndimage import median_filter

from emulant.api.clocks import check_step, in_steps, is_stamped, on_grid, times, usual_interval
from emulant.api.columns import as_table, find_column, numbers, unit_notes, where
from emulant.errors import EmulantError, EmulantWarning
from emulant.files.names import match_columns
from emulant.identification.records import Record

MAX_CHANNELS = 12
MAX_ROWS = 10_000_000
_SHORTEST = 8  # rows of a recording
_LONGEST_BRIDGE = 4.5  # steps


class Log(NamedTuple):
    inputs: np.ndarray
    outputs: np.ndarray
    clock: np.ndarray | None


@dataclasses.dataclass(frozen=True)
class Channels:
    """The columns of a plant's logs."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    time: str | None = None
    interval: float | None = None  # of a step, in the time column's units; seconds if those are dates
    stamped: bool | None = None  # whether they are, if that is known

    @property
    def names(self) -> list[str]:
        return [*self.inputs, *self.outputs, *([self.time] if self.time else [])]

    def columns(self, table: pd.DataFrame) -> dict[str, str]:
        """The table's column for each name that it has."""
        found = match_columns(self.names, list(table.columns))
        return {name: column for name, column in found.items() if column is not None}

    @classmethod
    def named(cls, table: pd.DataFrame, inputs: Any, outputs: Any, time: str | None) -> Self:
        """As the table spells them."""
        groups = [
            tuple(find_column(str(name), table) for name in ([] if names is None else np.atleast_1d(names)))
            for names in (inputs, outputs, time)
        ]
        if not all(0 < len(group) <= MAX_CHANNELS for group in groups[:2]):
            raise EmulantError(
                f"Name 1 to {MAX_CHANNELS} inputs and 1 to {MAX_CHANNELS} outputs, from"
                f" {', '.join(map(repr, table.columns))}."
            )
        names = [name for group in groups for name in group]
        for name in {name for name in names if names.count(name) > 1}:
            raise EmulantError(f"{name!r} is named twice. Give it once: as an input, an output or the time.")
        return cls(groups[0], groups[1], groups[2][0] if groups[2] else None)


def _cells(table: pd.DataFrame, channels: Channels, name: str) -> pd.Series:
    """All the channels are matched together, so that the time `t` is never read from the output `T`."""
    found = channels.columns(table)
    return table[found.get(name) or find_column(name, table.drop(columns=list(found.values())))]


def _values(table: pd.DataFrame, channels: Channels, names: tuple[str, ...], gaps: bool) -> np.ndarray:
    return np.column_stack([numbers(_cells(table, channels, name), gaps=gaps) for name in names])


def read_outputs(table: pd.DataFrame, channels: Channels) -> np.ndarray:
    return _values(table, channels, channels.outputs, gaps=True)


def column_notes(tables: list[pd.DataFrame], channels: Channels) -> list[str]:
    """On the columns that go unread, and those whose cells carry a unit."""
    notes, unused = [], []
    for table in tables:
        used = list(channels.columns(table).values())
        notes += unit_notes(table[used])
        unused += [repr(name) for name in table.columns if name not in used]
    if unused:
        notes.append(f"Columns that are not used: {', '.join(dict.fromkeys(unused))}.")
    return list(dict.fromkeys(notes))


def log_tables(logs: Any) -> list[pd.DataFrame]:
    listed = list(logs) if isinstance(logs, list | tuple) else [logs]
    if not listed or not all(isinstance(log, pd.DataFrame | dict) for log in listed):
        raise EmulantError("Give a DataFrame, or a list of them. `emulant.read_table` reads one from a file.")
    tables = [as_table(log, "The log", "")[0] for log in listed]
    # A named index may be the clock.
    tables = [
        (
            table
            if table.index.name in (None, "line", *table.columns)
            else table.assign(**{str(table.index.name): table.index})
        )
        for table in tables
    ]
    if sum(map(len, tables)) > MAX_ROWS:
        raise EmulantError(
            f"The logs are over the limit of {MAX_ROWS:,} rows. Keep a part, or average neighbouring rows."
        )
    return tables


def _parsed(table: pd.DataFrame, channels: Channels, number: int | None) -> Log:
    try:
        inputs, outputs = (
            _values(table, channels, names, gaps=True) for names in (channels.inputs, channels.outputs)
        )
        filled = ~np.isnan(np.hstack([inputs, outputs])).all(axis=1)
        if not filled.any():
            raise EmulantError("The log has no values. Give one with rows.")
        if channels.time is None:
            return Log(inputs, outputs, None)
        log = Log(inputs[filled], outputs[filled], times(_cells(table, channels, channels.time)[filled]))
    except EmulantError as error:
        raise EmulantError(f"{'' if number is None else f'Log {number}: '}{error}") from error.__cause__
    assert log.clock is not None
    newest_first = len(log.clock) > 1 and np.mean(np.diff(log.clock) < 0) > 0.7
    return Log(log.inputs[::-1], log.outputs[::-1], log.clock[::-1]) if newest_first else log


def _spikes(outputs: np.ndarray) -> np.ndarray:
    """Glitches and placeholders such as -999, of one or two rows. One would outweigh the whole log."""
    found = np.zeros(outputs.shape, bool)
    for column, flags in zip(outputs.T, found.T, strict=True):
        seen = np.flatnonzero(~np.isnan(column))
        if len(seen) >= 20:
            values, usual = column[seen], median_filter(column[seen], 5, mode="mirror")
            jumps = np.abs(values - usual)
            flags[seen] = (
                jumps > max(0.5 * np.ptp(usual), 8 * np.quantile(jumps, 0.9)) if np.ptp(usual) else False
            )
    return found


def _recordings(
    log: Log, interval: float | None, counts: dict[str, int]
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Cut at gaps. A short one is stepped over if the inputs are slow enough to be taken as held."""
    steps, even = (
        (np.ones(len(log.inputs) - 1), True)
        if log.clock is None or interval is None
        else in_steps(log.clock, interval)
    )
    positions, known = np.append(0, np.cumsum(steps)), ~np.isnan(log.inputs).any(axis=1)
    spikes = _spikes(log.outputs)
    counts["spikes"] += int(spikes.sum())
    counts["empty"] += int(np.sum(~known))
    counts["unmeasured"] += int(np.isnan(log.outputs[known]).any(axis=1).sum())
    counts["repeated"] += int(np.sum(steps == 0))
    counts["uneven"] += not even
    kept = known & np.append(True, steps != 0)
    positions, inputs, outputs = (
        positions[kept],
        log.inputs[kept],
        np.where(spikes, np.nan, log.outputs)[kept],
    )
    if len(positions) < 2:
        return []
    steps = np.diff(positions)
    slow = np.all(np.diff(inputs, axis=0).var(axis=0) <= 0.5 * inputs.var(axis=0))
    longest = (_LONGEST_BRIDGE if slow else 1.5) if even else _LONGEST_BRIDGE * max(1, np.median(steps))
    cuts = (steps < 0) | (steps > longest)
    counts["gaps"] += int(cuts.sum())
    counts["bridged"] += int(np.sum(~cuts & (steps > 1))) * even
    parts = zip(
        *(np.split(array, 1 + np.flatnonzero(cuts)) for array in (positions, inputs, outputs)), strict=True
    )
    return [on_grid(_checked_span(positions - positions[0]), *values) for positions, *values in parts]


def _checked_span(positions: np.ndarray) -> np.ndarray:
    if positions[-1] > MAX_ROWS:
        raise EmulantError(
            f"The times span over {MAX_ROWS:,} of the model's steps. Check their units, or cut the table at"
            " its gaps."
        )
    return positions


def _timed(channels: Channels, tables: list[pd.DataFrame], logs: list[Log]) -> Channels:
    """With the step of the logs, which must all be in one unit of time."""
    clocks = [
        (_cells(table, channels, str(channels.time)), log.clock)
        for table, log in zip(tables, logs, strict=True)
        if log.clock is not None and len(log.clock) > 1
    ]
    if not clocks:
        return channels
    found = usual_interval([clock for _, clock in clocks], str(channels.time))
    if channels.interval is None:
        longest = max(clocks, key=lambda pair: len(pair[1]))[0]
        channels = dataclasses.replace(channels, interval=found, stamped=is_stamped(longest))
    for cells, clock in clocks:
        check_step(cells, clock, channels.interval or found, channels.stamped)
    return channels


def read_logs(tables: list[pd.DataFrame], channels: Channels) -> tuple[Channels, Record, list[str]]:
    """The channels with their interval, the recordings in physical units, and notes on what was done."""
    logs = [
        _parsed(table, channels, number if len(tables) > 1 else None)
        for number, table in enumerate(tables, 1)
    ]
    channels = _timed(channels, tables, logs)
    counts = dict.fromkeys(
        ["empty", "unmeasured", "spikes", "repeated", "uneven", "gaps", "bridged", "short"], 0
    )
    parts = [part for log in logs for part in _recordings(log, channels.interval, counts)]
    counts["short"] = sum(len(inputs) for inputs, _ in parts if len(inputs) < _SHORTEST)
    parts = [part for part in parts if len(part[0]) >= _SHORTEST]
    if not parts:
        raise EmulantError(
            f"The logs have no stretch of {_SHORTEST} rows with every input and no gap. Fill the gaps, or"
            " record for longer."
        )
    words = {
        "empty": "Rows with an empty input, left out",
        "unmeasured": "Rows with an empty output, stepped over",
        "spikes": "Lone readings far from both their neighbours and the rest, stepped over",
        "repeated": "Rows that repeat a time stamp, left out",
        "uneven": f"Logs with uneven sampling, resampled to steps of {channels.interval or 1:.4g}",
        "gaps": "Gaps, each of which begins a new recording",
        "bridged": "Gaps of up to three steps, stepped over with the inputs held",
        "short": f"Rows in stretches shorter than {_SHORTEST}, left out",
    }
    notes = [f"{words[kind]}: {count:,}." for kind, count in counts.items() if count]
    return channels, Record.joined([Record(*part, np.zeros(1, int)) for part in parts]), notes


def read_run(table: pd.DataFrame, channels: Channels, warmup: int) -> tuple[Record, np.ndarray]:
    """One recording for a free run, with outputs from the warm-up alone, and each row's step in it."""
    inputs = _values(table, channels, channels.inputs, gaps=False)
    outputs = np.full((len(table), len(channels.outputs)), np.nan)
    if warmup:
        outputs[:warmup] = read_outputs(table.iloc[:warmup], channels)
    positions = _positions(table, channels)
    return Record(*on_grid(positions, inputs, outputs), np.zeros(1, int)), positions


def _positions(table: pd.DataFrame, channels: Channels) -> np.ndarray:
    found, interval = channels.columns(table), channels.interval
    if channels.time not in found or interval is None:
        unused = [repr(name) for name in table.columns if name not in found.values()]
        if unused and interval:
            _warn(
                f"The table has no time {channels.time!r}, so its rows are taken to be {interval:.4g} apart,"
                f" whatever {' or '.join(unused)} may say."
            )
        return np.arange(len(table), dtype=float)
    cells = table[found[channels.time]]
    clock = times(cells)
    steps, even = in_steps(clock, interval)
    if np.any(steps < 0):
        raise EmulantError(
            f"In {where(cells, 1 + int(np.argmax(steps < 0)))}: time runs backwards. Sort the table, or"
            " simulate each recording apart."
        )
    check_step(cells, clock, interval, channels.stamped)
    if not even:
        _warn(
            f"The table steps by about {np.median(np.diff(clock)):.4g}, and is resampled to the plant's step"
            f" of {interval:.4g}."
        )
    return _checked_span(np.append(0, np.cumsum(steps)))


def _warn(message: str) -> None:
    warnings.warn(message, EmulantWarning, stacklevel=6)

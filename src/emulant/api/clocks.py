"""From a log's time stamps to the steps of a model."""

import re
import warnings

import numpy as np
import pandas as pd

from emulant.api.columns import numbers, where
from emulant.api.quantities import quantities
from emulant.errors import EmulantError

_JITTER = 0.4  # of a step
_MOST_RESAMPLING = 10  # times; units of time are at least 24 times apart
_TIME_OF_DAY = r"(\d+ days?,? )?\d+:\d\d:\d\d(\.\d+)?"
_SAMPLE_ROWS = 1000
_DAY = 86400.0


def is_stamped(cells: pd.Series) -> bool:
    """Whether the column holds dates, times of day or durations, whose unit is known, or bare numbers."""
    if cells.dtype.kind != "O":
        return cells.dtype.kind not in "fiu"
    sample = cells.iloc[:_SAMPLE_ROWS]
    return not (pd.to_numeric(sample, errors="coerce").notna().mean() > 0.5 or quantities(sample))


def times(cells: pd.Series) -> np.ndarray:
    """Numbers as they are; dates, times of day and durations as seconds from the first."""
    if not is_stamped(cells):
        if cells.dtype.kind in "iu" and not cells.hasnans:
            cells = cells.astype("int64") - int(cells.iloc[0])  # nanoseconds since 1970 do not fit in a float
        return numbers(cells)
    readings = [cells] if cells.dtype.kind in "mM" else _readings(cells.astype(str).str.strip())
    fewest = min(int(stamps.isna().sum()) for stamps in readings)
    readings = [stamps for stamps in readings if stamps.isna().sum() == fewest]
    if fewest:
        position = int(readings[0].isna().to_numpy().argmax())
        raise EmulantError(
            f"In {where(cells, position)}: {str(cells.iloc[position])!r} is not a time like the others."
            " Give numbers, or dates such as 2026-03-01 14:30:05."
        )
    options = [(stamps - stamps.iloc[0]).dt.total_seconds().to_numpy() for stamps in readings]
    if cells.dtype.kind == "O" and readings[0].dtype.kind == "m":
        return options[0] + _DAY * np.cumsum(np.diff(options[0], prepend=0) < -_DAY / 2)  # past midnight
    # Read the wrong way round, a log that passes midnight jumps by a month.
    return min(options, key=lambda values: np.abs(np.diff(values)).sum())


def _readings(texts: pd.Series) -> list[pd.Series]:
    texts = texts.str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
    texts = texts.str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True)
    if re.fullmatch(_TIME_OF_DAY, str(texts.iloc[0])):
        return [pd.to_timedelta(texts, errors="coerce")]
    with warnings.catch_warnings(action="ignore"):  # pandas warns of each order that does not fit
        options: list[dict] = [{"format": "ISO8601"}, {"dayfirst": True}, {"dayfirst": False}]
        return [pd.to_datetime(texts, errors="coerce", utc=True, **option) for option in options]


def usual_interval(clocks: list[np.ndarray], name: str) -> float:
    changes = np.concatenate([np.diff(clock) for clock in clocks])
    if not np.mean(changes > 0) >= 0.7:
        raise EmulantError(
            f"The time {name!r} rises on only {np.mean(changes > 0):.0%} of rows. Sort the log by time, or"
            " log finer stamps. If the rows are evenly spaced, leave the time out."
        )
    median = np.quantile(changes[changes > 0], 0.5, method="lower")
    return float(changes[np.abs(changes / median - 1) < 2 * _JITTER].mean())


def check_step(cells: pd.Series, clock: np.ndarray, interval: float, stamped: bool | None) -> None:
    """Refuse a clock that may be in other units than the plant's, whose step is `interval`.

    Between two clocks of stamps, another step can only be another rate. Between stamps and numbers, it is
    only the same step that shows the numbers to be seconds.
    """
    rises, here = np.diff(clock)[np.diff(clock) > 0], is_stamped(cells)
    if not len(rises) or (here and stamped):
        return
    step = float(np.quantile(rises, 0.5, method="lower"))
    allowed = _MOST_RESAMPLING if stamped in (None, here) else 1 + 2 * _JITTER
    if not interval / allowed < step < interval * allowed:
        raise EmulantError(
            f"The time {cells.name!r} steps by {step:.4g}{' s' if here else ''}, but the plant's step is"
            f" {interval:.4g}{' s' if stamped else ''}. Give the time in the form and the units of the"
            " plant's logs, with a row for each step."
        )


def in_steps(clock: np.ndarray, interval: float) -> tuple[np.ndarray, bool]:
    """The steps from each row to the next, and whether sampling is even. If so, most of them are one."""
    steps = np.diff(clock) / interval
    even = not len(steps) or np.mean(np.abs(steps - 1) <= _JITTER) >= 0.8
    if even and len(steps) > 20:
        even = abs(steps[np.abs(steps - 1) < 2 * _JITTER].mean() - 1) < 0.02 + 2 * _JITTER / np.sqrt(
            len(steps)
        )
    return (np.where(steps > 0, np.maximum(np.floor(steps + 0.3), 1), steps) if even else steps), bool(even)


def on_grid(positions: np.ndarray, inputs: np.ndarray, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A row for each whole step. An input holds until its next row; an output far from any row is NaN."""
    grid = np.arange(int(np.ceil(positions[-1] - 1e-6)) + 1)
    if len(grid) == len(positions) and np.array_equal(grid, positions):
        return inputs, outputs
    edges = np.append(positions, grid[-1] + 2)
    areas = np.vstack([0 * inputs[:1], np.cumsum((inputs - inputs[0]) * np.diff(edges)[:, None], axis=0)])
    held = inputs[0] + np.transpose(
        [np.diff(np.interp(np.append(grid, len(grid)), edges, area)) for area in areas.T]
    )
    near = np.isin(grid, np.concatenate([np.floor(positions), np.ceil(positions)]))
    between = np.transpose([np.interp(grid, positions, column) for column in outputs.T])
    return held, np.where(near[:, None], between, np.nan)

"""The next experiment: among bounded signals, the one that would tell most about the models' parameters."""

from typing import NamedTuple

import jax
import numpy as np

from emulant.core.linalg import blas_threads
from emulant.identification.candidates import Recipe, prior_about, with_basis
from emulant.identification.ensemble import Ensemble
from emulant.identification.records import Record
from emulant.identification.shooting import Shooting

_ROUNDS, _FRESH_ROUNDS = 160, 40
_LONGEST = 2048  # steps designed at once
_LOG_ROWS = 20_000


class Envelope(NamedTuple):
    """In physical units."""

    inputs: np.ndarray  # (2, inputs)
    rates: np.ndarray
    outputs: np.ndarray  # (2, outputs)


class _Information:
    """The log determinant of the leading model's posterior precision, were a signal added to the log."""

    def __init__(self, ensemble: Ensemble, log: Record, rng: np.random.Generator) -> None:
        self._ensemble, member = ensemble, ensemble.leader
        self._start = member.anchors.mean(axis=0)
        log = ensemble.standardised(log.take(np.arange(max(0, len(log) - _LOG_ROWS), len(log)))).delayed(
            ensemble.delays
        )
        shooting = Shooting(log)
        fit = shooting.run(member.model, np.tile(self._start, (len(log), 1)))
        if not member.model.weights[:, member.model.directions.shape[1] :].any():
            # A plant that has looked linear so far may not be: give the design curves to ask about.
            width = member.model.directions.shape[1]
            bare = jax.tree.map(lambda part: part[:, :width], member.model)
            fit = with_basis(fit._replace(model=bare._replace(directions=bare.directions[:0])), "state", rng)
            self._start = fit.states.mean(axis=0)
        self._model, self._prior = fit.model, prior_about(fit, Recipe("earlier", len(self._start), 0.3))
        self._known = shooting.information(fit, self._prior, ensemble.misfit)

    def __call__(self, signal: np.ndarray) -> float:
        record = self._ensemble.standardised(
            Record(signal, np.zeros((len(signal), len(self._ensemble.misfit))), np.zeros(1, int))
        )
        shooting = Shooting(record.delayed(self._ensemble.delays))
        fit = shooting.run(self._model, np.tile(self._start, (len(signal), 1)))
        precision = self._known + shooting.information(fit, self._prior, self._ensemble.misfit)
        return float(np.linalg.slogdet(precision + np.eye(len(precision)))[1])


def _staircase(rng: np.random.Generator, steps: int, inputs: int, memory: float) -> np.ndarray:
    """Levels in [-1, 1], often at the ends, each held for 0.1 to 3 times the plant's memory."""
    columns = []
    for _ in range(inputs):
        holds = np.ceil(min(memory, steps / 8) * 10 ** rng.uniform(rng.uniform(-1, 0), 0.5, steps)).astype(
            int
        )
        levels = rng.uniform(-1.3, 1.3, steps).clip(-1, 1)
        columns.append(levels[np.searchsorted(np.cumsum(holds), np.arange(steps), side="right")])
    return np.column_stack(columns)


def _slewed(signal: np.ndarray, first: np.ndarray, rates: np.ndarray) -> np.ndarray:
    if np.isinf(rates).all():
        return signal
    signal, last = signal.copy(), first
    for row in signal:
        last = row[:] = row.clip(last - rates, last + rates)
    return signal


def predicted(ensemble: Ensemble, signal: np.ndarray, held: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and sd of the outputs, for a plant that had settled at the inputs `held`."""
    lead = int(min(5 * ensemble.memory + ensemble.delays.max(), 4096))
    inputs = np.vstack([np.tile(held, (lead, 1)), signal])
    run = ensemble.free_run(
        Record(inputs, np.full((len(inputs), len(ensemble.misfit)), np.nan), np.zeros(1, int)), 0
    )
    return run.mean[lead:], np.sqrt(run.variance + run.noise)[lead:]


def design_signal(
    ensemble: Ensemble, log: Record, steps: int, envelope: Envelope, rng: np.random.Generator
) -> np.ndarray | None:
    """(steps, inputs), starting from a level that may be held beforehand. None if no signal is safe."""
    low, high = envelope.inputs

    def safe(signal: np.ndarray) -> bool:
        if np.isinf(envelope.outputs).all():
            return True
        mean, sd = predicted(ensemble, signal, signal[0])
        return bool(
            np.all((mean - 2.5 * sd >= envelope.outputs[0]) & (mean + 2.5 * sd <= envelope.outputs[1]))
        )

    levels = [np.clip(ensemble.inputs.scaling.low, low, high), *rng.uniform(low, high, (40, len(low)))]
    rest = next((level for level in levels if safe(level[None])), None)
    if rest is None:
        return None
    signal = rest[None]
    with blas_threads(0):
        information = _Information(ensemble, log, rng)
        while (size := min(steps - len(signal), _LONGEST)) > 0:
            best, score, reach = np.tile(signal[-1], (size, 1)), -np.inf, 1.0
            for attempt in range(_ROUNDS):
                # Whole signals at first, and then a stretch at a time of the best so far.
                length = size if attempt < _FRESH_ROUNDS else 1 + int(size * rng.uniform(0.05, 0.3))
                start, stairs = (
                    rng.integers(size - min(length, size) + 1),
                    _staircase(rng, size, len(low), float(ensemble.memory)),
                )
                trial = best.copy()
                trial[start : start + length] = (
                    rest + reach * ((low + high) / 2 + (high - low) / 2 * stairs - rest)
                )[:length]
                trial = _slewed(trial.clip(low, high), signal[-1], envelope.rates)
                allowed = safe(np.vstack([signal[-_LONGEST:], trial]))
                reach = min(1.0, reach * (1.2 if allowed else 0.9))
                if allowed and (value := information(trial)) > score:
                    best, score = trial, value
            signal = np.vstack([signal, best])
    return signal

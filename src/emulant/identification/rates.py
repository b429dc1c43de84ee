"""Logs sampled far faster than their plant moves: searched at a coarser step, and brought back."""

import numpy as np

from emulant.dynamics.statespace import StateSpace
from emulant.identification.records import Record
from emulant.identification.shooting import Shooting, Trained, correlation_time

_ENOUGH_ROWS = 4096
_STEPS_TO_FORGET = 15


def coarsened(record: Record, stride: int) -> Record:
    """Inputs averaged over each coarse step, and outputs around its start."""
    if stride == 1:
        return record

    def means(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
        seen = ~np.isnan(values)
        with np.errstate(invalid="ignore"):
            return np.add.reduceat(np.where(seen, values, 0), edges) / np.add.reduceat(seen, edges)

    ages, firsts = record.ages, np.flatnonzero(record.ages % stride == 0)
    around = firsts - np.minimum(ages[firsts], stride // 2)
    return Record(
        means(record.inputs, firsts), means(record.outputs, around), np.flatnonzero(ages[firsts] == 0)
    )


def choose_stride(record: Record) -> int:
    """As coarse as leaves enough rows: in all, in each recording, and within each output's memory."""
    most = min(len(record) // _ENOUGH_ROWS, int(np.median(np.diff(record.starts, append=len(record)))) // 200)
    if most < 2:
        return 1
    time = most * correlation_time(coarsened(record, most).outputs).min()
    return (
        int(np.clip(time // _STEPS_TO_FORGET, 1, most))
        if time > 4 * most
        else choose_stride(record.take(np.arange(len(record) // 2)))
    )


def restepped(model: StateSpace, order: int, ratio: float) -> StateSpace:
    """The same poles in time, and the same steady states, at a step `ratio` times as long."""
    weights = np.array(model.weights)
    poles, vectors = np.linalg.eig(weights[:order, :order])
    poles = poles.astype(complex)
    moved = np.where(poles.imag == 0, np.abs(poles), poles) ** ratio
    still = np.abs(1 - poles) < 1e-9
    shares = np.where(still, ratio, (1 - moved) / (1 - poles + still))
    identity = np.eye(order, weights.shape[1])
    weights[:order] = identity + ((vectors * shares) @ np.linalg.pinv(vectors)).real @ (
        weights[:order] - identity
    )
    return StateSpace(model.directions, weights).stabilised(order)


def refined(fit: Trained, stride: int, shooting: Shooting) -> Trained:
    """At the record's own step."""
    states = fit.states[np.cumsum(shooting.record.ages % stride == 0) - 1]
    return shooting.run(restepped(fit.model, states.shape[1], 1 / stride), states)

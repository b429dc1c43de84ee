"""`emulant.optimize`: the best inputs according to an emulator, found by its gradient, with no new runs."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.tree_util import Partial
from scipy.special import ndtri

from emulant.analysis.subject import Frame
from emulant.api.model import Model
from emulant.api.plotting import Plottable
from emulant.api.study_result import described
from emulant.api.subjects import resolved, subject_of
from emulant.core.arrays import Array
from emulant.core.emulator import Emulator
from emulant.decide.maximise import Maximiser, Region
from emulant.errors import EmulantError

_PENALTY = 1e4


@dataclasses.dataclass(frozen=True, repr=False)
class Optimum(Plottable):
    x: dict[str, Any]
    outputs: pd.DataFrame  # each one's mean, sd, low and high there
    feasible: bool
    extrapolating: bool

    def __repr__(self) -> str:
        notes = ["No inputs were found that meet the limits."] * (not self.feasible)
        notes += ["This lies outside the data, so check it with a run."] * self.extrapolating
        return "\n".join([described(self.x), self.outputs.to_string(float_format="{:.5g}".format), *notes])


def _score(
    emulator: Emulator, frame: Frame, weights: Array, limits: Array, scales: Array, margin: Array, unit: Array
) -> Array:
    mean, variance, _ = emulator.predict(frame(unit))
    reach = margin * jnp.sqrt(variance + (1e-9 * scales) ** 2)
    # The penalty starts just inside each limit, since its optimum lies just beyond where it starts.
    excess = jnp.maximum(jnp.maximum(limits[0] - mean, mean - limits[1]) + reach + 1e-3 * scales, 0) / scales
    return mean / scales @ weights - _PENALTY * jnp.sum(excess**2, axis=1)


def optimize(
    model: Any,
    space: Any = None,
    *,
    minimize: str | None = None,
    maximize: str | None = None,
    limits: Mapping[str, tuple[float | None, float | None]] | None = None,
    probability: float = 0.9,
    seed: int = 0,
) -> Optimum:
    """The inputs with the best expected value of one output.

    Args:
        model: A model, a system or a study.
        space: Where to look. A lone value holds an input. By default, the ranges of the data.
        limits: {output: (low, high)}, with None for no bound. Each must hold with this `probability`.
    """
    model, space = resolved(model, space)
    goals = [(name, sign) for name, sign in ((minimize, -1), (maximize, 1)) if name is not None]
    if (
        not isinstance(model, Model)
        or len(goals) != 1
        or not {goals[0][0], *(limits or ())} <= set(model.outputs)
    ):
        raise EmulantError("Give a model, either minimize= or maximize=, and only the names of its outputs.")
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in (limits or {}).values()):
        raise EmulantError(f"Give each limit as (low, high), with None for no bound, not as in {limits}.")
    if not 0 < probability < 1:
        raise EmulantError(f"probability must lie between 0 and 1, not {probability}.")
    subject = subject_of(model, space, seed, constrained=True)
    maximiser = Maximiser(subject.space, np.empty((0, len(subject.space.parts))), subject.rng, True)
    points = maximiser.sample(256)
    scales = subject.mean(subject.space.decode(points)).std(axis=0) + 1e-100
    pairs = [(limits or {}).get(name, (None, None)) for name in model.outputs]
    ends = np.array(
        [[-1e100 if low is None else low, 1e100 if high is None else high] for low, high in pairs]
    ).T
    weights, margin = goals[0][1] * (np.array(model.outputs) == goals[0][0]), np.asarray(ndtri(probability))
    score = Partial(_score, model.joint, subject.frame, weights * 1.0, ends, scales, margin)
    row = maximiser.best(score, Region(points))[0]
    row = maximiser.best(score, Region(subject.space.encode(row[None])))[0]
    fields = model.fields(model.schema.contract(subject.inputs(row[None])))[0]
    mean, reach = fields[:, 0], margin * fields[:, 4]
    outputs = pd.DataFrame(fields[:, :4], model.outputs, ["mean", "sd", "low", "high"])
    feasible = np.all((mean - reach >= ends[0]) & (mean + reach <= ends[1]))
    return Optimum(subject.space.values(row), outputs, bool(feasible), bool(fields[:, 5].any()))

"""GPs for many outputs, in one structure of fixed size, refitted quickly as data grows.

Simulations evaluate them millions of times, in float32, and must not be compiled again for each trial.
"""

import functools
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from emulant.core.arrays import map_rows, pad_rows, workers
from emulant.core.emulator import Emulator, Stacked, predicted
from emulant.core.linalg import blas_threads
from emulant.core.transforms import Scaling, Transformed, plain_scaling
from emulant.errors import EmulantError
from emulant.gp.evidence import ExactEvidence
from emulant.gp.family import CANDIDATE_ROWS, Refit, refit
from emulant.gp.fitting import UnitData
from emulant.gp.kernels import Kernel, Matern52, Quadratic
from emulant.gp.optimise import Optimum, climb
from emulant.gp.sparse import SparseGP, greedy_inducing

# Float32 draws are sound while the noise sd is at least a thousandth of the signal's.
NOISE_FLOOR = 1e-6
_SETTINGS_ROWS = 256
# The noise on the worst reward, in sds of the kernel. Those come out small, so it is a few % of the range.
_WORST_REWARD_SD = 0.3


OwnFit = Callable[[np.ndarray, np.ndarray], Emulator]


class StackedFit(NamedTuple):
    emulator: Stacked
    noise_sd: np.ndarray
    held_out_sd: np.ndarray  # each output's typical leave-one-out error
    optima: tuple[Optimum, ...]


def fit_stacked(
    x: np.ndarray, y: np.ndarray, kernel: Kernel, previous: StackedFit | None = None, *, kind: str = "sparse"
) -> StackedFit:
    """`previous` gives a second start for each output."""
    spread_first = _farthest_first(x, _SETTINGS_ROWS)

    def fit_output(
        column: np.ndarray, start: Optimum | None
    ) -> tuple[Optimum, Transformed, tuple[float, float]]:
        data = UnitData.of(x[spread_first], column[spread_first])
        optimum = _settle(data, kernel, start)
        fitted = refit(kind, data, optimum, _inducing_count(x), NOISE_FLOOR / 10)
        return optimum, fitted.emulator, _errors(data, fitted)

    starts = [None] * y.shape[1] if previous is None else previous.optima
    with blas_threads(0):  # the limit is process-wide, so it is set and lifted outside the threads
        optima, members, errors = zip(*workers().map(fit_output, y.T, starts), strict=True)
    noise_sd, held_out_sd = np.transpose(errors)
    return StackedFit(Stacked(members), noise_sd, held_out_sd, optima)


def fit_reward(
    x: np.ndarray,
    y: np.ndarray,
    previous: StackedFit | None = None,
    *,
    rewards: np.ndarray,
    circular: Collection[int],
) -> StackedFit:
    """A model of `y`, the rewards or a correction to them, that is most exact where they are highest.

    A controller rests at the model's peak, so the peak must be in the right place. A kink or a cliff among
    the poor rewards would shorten a stationary kernel's lengthscales everywhere, so each row's noise grows
    with its shortfall from the best. The trend is a quadratic form, as most costs are near their optimum.
    In the `circular` inputs, cosines and sines, it is linear, as a squared chord is.
    """
    spread_first = _farthest_first(x, _SETTINGS_ROWS)
    data = UnitData.of(x[spread_first], y[spread_first, 0])
    shortfall = (rewards.max() - rewards[spread_first]) / Scaling.of(rewards).span
    row_noise = (_WORST_REWARD_SD * shortfall**2) ** 2
    kernel, most = Matern52() + Quadratic(linear_only=tuple(circular)), _inducing_count(x)
    with blas_threads(0):
        optimum = _settle(
            data, kernel, None if previous is None else previous.optima[0], row_noise[:_SETTINGS_ROWS]
        )
        output, unit = data.output_map(optimum), optimum.evaluation.kernel_variance
        noise = optimum.noise + unit * row_noise
        points = greedy_inducing(optimum.kernel, data.x[:CANDIDATE_ROWS], most, 0.1 * noise[:CANDIDATE_ROWS])
        prior = SparseGP(optimum.kernel, pad_rows(points, most), optimum.noise, NOISE_FLOOR / 10 * unit)
        emulator = Transformed(prior.condition(data.x, output.from_unit(data.y), noise), data.inputs, output)
    noise_sd = np.array([output.unit * np.sqrt(optimum.noise)])
    return StackedFit(Stacked([emulator]), noise_sd, noise_sd, (optimum,))


def _inducing_count(x: np.ndarray) -> int:
    return 64 if x.shape[1] <= 4 else 128


def fit_own(fit: OwnFit, x: np.ndarray, y: np.ndarray, previous: StackedFit | None = None) -> StackedFit:
    """The user's model has no held-out errors, so its noise stands in for them."""
    inputs, members = Scaling.of(x), []
    for column in y.T:
        output = plain_scaling(column)
        latent = fit(np.asarray(inputs(x)), np.asarray(output.to_latent(column)))
        if not isinstance(latent, Emulator):
            raise EmulantError(
                f"model(x, y) must return an emulator, such as infer(...).emulator(), not {latent!r:.80}."
            )
        members.append(Transformed(latent, inputs, output))
    stacked = Stacked(members)
    noise_sd = np.sqrt(np.mean(map_rows(functools.partial(predicted, stacked), x, 256, 256).noise, axis=0))
    return StackedFit(stacked, noise_sd, noise_sd, ())


def _farthest_first(x: np.ndarray, count: int) -> np.ndarray:
    """An order of the rows whose first `count` are spread out. A settled plant repeats itself for pages."""
    unit = (x - x.min(axis=0)) / np.maximum(np.ptp(x, axis=0), 1e-300)
    distance = np.full(len(x), np.inf)
    chosen = []
    for _ in range(min(count, len(x))):
        chosen.append(int(distance.argmax()))
        distance = np.minimum(distance, ((unit - unit[chosen[-1]]) ** 2).sum(axis=1))
        distance[chosen[-1]] = -1
    return np.concatenate([chosen, np.flatnonzero(distance >= 0)]).astype(int)


def _settle(
    data: UnitData, kernel: Kernel, previous: Optimum | None, row_noise: np.ndarray | None = None
) -> Optimum:
    evidence = ExactEvidence(data.x[:_SETTINGS_ROWS], data.y[:_SETTINGS_ROWS], _SETTINGS_ROWS, row_noise)
    defaults = data.defaults(kernel, warp=False)
    starts = [None] if previous is None else [None, previous.hyperparameters]
    optima = [climb(evidence, defaults, start, noise_floor=NOISE_FLOOR, tolerance=0.5) for start in starts]
    return min(optima, key=lambda optimum: optimum.loss)


def _errors(data: UnitData, fitted: Refit) -> tuple[float, float]:
    held_out, latent = fitted.held_out, data.latent_values(fitted.start)
    gain = float(fitted.start.output.unit)
    # A median, since a few impacts would decide a mean; of the livelier rows, since rest is easy to predict.
    moves = np.abs(latent - np.median(latent))
    typical = np.median(np.abs(held_out.mean - latent)[moves >= np.median(moves)]) / ndtri(0.75)
    return gain * np.sqrt(np.mean(held_out.noise)), gain * typical

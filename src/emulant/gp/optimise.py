"""Climbing the evidence from one start."""

import contextlib
from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np
from scipy.optimize import Bounds, minimize

from emulant.core.linalg import blas_threads
from emulant.core.stopping import CHECKPOINT
from emulant.gp.evidence import LEVEL_VARIANCE, Evaluation
from emulant.gp.hyperparameters import Hyperparameters, Packing, prior_penalty
from emulant.gp.kernels import Constant, Kernel


class Evidence(Protocol):
    rows: int

    def __call__(self, hyperparameters: Hyperparameters) -> Evaluation: ...


class Optimum(NamedTuple):
    hyperparameters: Hyperparameters
    defaults: Hyperparameters  # the centre of their prior
    loss: float  # minus the log of evidence times prior
    evaluation: Evaluation

    @property
    def kernel(self) -> Kernel:
        """The whole kernel that the evidence was found for: the fitted one, plus an unknown level."""
        return self.hyperparameters.kernel + Constant(
            np.asarray(LEVEL_VARIANCE * self.evaluation.kernel_variance)
        )

    @property
    def noise(self) -> float:
        """In that kernel's units."""
        return float(self.hyperparameters.noise) * self.evaluation.kernel_variance


def climb(
    evidence: Evidence,
    defaults: Hyperparameters,
    start: Hyperparameters | None = None,
    *,
    noise_floor: float = 0.0,
    tolerance: float = 0.1,
    max_steps: int = 200,
    priors: Mapping[str, float] | None = None,
) -> Optimum:
    """L-BFGS-B, until four evaluations in a row gain less than `tolerance` nats between them.

    `priors` gives other widths to the priors of some settings, by name.
    """
    packing = Packing(defaults)
    centre, widths, reaches = packing.pack(defaults), packing.widths, packing.reaches
    for name, width in (priors or {}).items():
        widths[packing.names == name] = width
    low, high = centre - reaches, centre + reaches
    # Below about rows × eps, rounding in K outweighs the noise and the evidence is itself noise.
    low[packing.names == "noise"] = np.log(max(noise_floor, max(evidence.rows, 100) * np.finfo(float).eps))
    high[packing.names == "noise"] = np.log(1e3)
    # The noise has tens of e-folds to cross, and the rest a few: stretch its axis to match.
    stretch = np.where(packing.names == "noise", 3.0, 1.0)
    records: list[tuple[float, np.ndarray, Evaluation]] = []

    def objective(position: np.ndarray) -> tuple[float, np.ndarray]:
        CHECKPOINT.get()()
        vector = position * stretch
        evaluation = evidence(packing.unpack(vector))
        penalty, slope = prior_penalty(vector - centre, widths)
        loss = evaluation.loss + penalty
        records.append((loss, vector, evaluation) if not records or loss < records[-1][0] else records[-1])
        if len(records) > 6 and records[-5][0] - records[-1][0] < tolerance:
            raise StopIteration
        # The first step is as long as the gradient, which per row is of a sensible size.
        return (
            loss / evidence.rows,
            (packing.pack_gradient(vector, evaluation.gradient) + slope) * stretch / evidence.rows,
        )

    first = np.clip(centre if start is None else packing.pack(start), low, high)
    bounds = Bounds(low / stretch, high / stretch)
    options = {"maxfun": max_steps, "maxcor": 30, "ftol": 0, "gtol": 1e-7}
    with blas_threads(evidence.rows), contextlib.suppress(StopIteration):
        minimize(objective, first / stretch, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    loss, vector, evaluation = records[-1]
    return Optimum(packing.unpack(vector), defaults, loss, evaluation)

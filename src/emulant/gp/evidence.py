"""The exact GP's evidence and its gradient, by the fastest route on a CPU.

A compiled function builds K; LAPACK factorises and inverts it in place; a second compiled function
pulls ½(K⁻¹ - ααᵀ) back through the kernel. The output's amplitude is maximised in closed form.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from scipy.linalg import lapack

from emulant.core.arrays import Array, pad_rows
from emulant.core.compiling import compiled, serial
from emulant.core.emulator import Moments
from emulant.core.linalg import cholesky
from emulant.core.transforms import OutputMap, Scaling, bend_inside
from emulant.gp.hyperparameters import Hyperparameters
from emulant.gp.kernels import Kernel

# The prior variance of the function's overall level, relative to the kernel's mean variance.
LEVEL_VARIANCE = 1.0


class Evaluation(NamedTuple):
    loss: float  # minus the log evidence, up to a constant
    gradient: tuple[Any, ...]  # its leaves, end to end, line up with those of the hyperparameters
    centre: float  # of the bent outputs
    amplitude: float  # their sd under a kernel of mean variance one
    kernel_variance: float  # the mean variance that the kernel was divided by
    # Leave-one-out errors of the bent outputs, and their variances. The sparse bound has none.
    residuals: np.ndarray = np.zeros(0)
    variances: np.ndarray = np.zeros(0)


class Targets(NamedTuple):
    """Outputs in [0, 1] after the bend and centring, with derivatives by the bend's strength."""

    values: np.ndarray
    centre: float
    log_slope: float
    values_change: np.ndarray | None = None
    log_slope_change: float = 0.0

    @classmethod
    def of(cls, y: np.ndarray, strength: Array | None) -> "Targets":
        if strength is None:
            return cls(y - y.mean(), y.mean(), 0.0)
        step = 1e-4  # central differences: a compiled derivative would cost more than the whole fit
        bent, slope = bend_inside(y, np.asarray(strength) + np.array([[0.0], [step], [-step]]))
        centre, log_slope = bent.mean(axis=1), np.log(slope).sum(axis=1)
        values = np.asarray(bent) - centre[:, None]
        changes = (values[1] - values[2]) / (2 * step), (log_slope[1] - log_slope[2]) / (2 * step)
        return cls(values[0], float(centre[0]), log_slope[0], *changes)

    def strength_gradient(self, values_gradient: np.ndarray) -> np.ndarray | None:
        if self.values_change is None:
            return None
        return np.asarray(values_gradient @ self.values_change - self.log_slope_change)

    def variance(self, energy: float) -> float:
        """The best amplitude², given yᵀK⁻¹y. Outputs that never moved get one imagined row that did."""
        return (energy + (np.abs(self.values).max() < 1e-12)) / len(self.values)


def mean_variance(kernel: Kernel, x: Array, shares: Array) -> Array:
    return jnp.sum(shares * (kernel.diagonal(x) + kernel.noise(x)))


def _covariance(kernel: Kernel, noise: Array, x: Array, shares: Array) -> tuple[Array, Array]:
    variance = mean_variance(kernel, x, shares)
    gain = 1 / variance
    return gain * kernel(x, x) + LEVEL_VARIANCE + jnp.eye(len(x)) * (noise + gain * kernel.noise(x)), variance


def _pull_back(
    kernel: Kernel, x: Array, shares: Array, triangle: Array, vectors: Array, trace: Array
) -> Array:
    """The gradient by the kernel's settings, as one vector.

    `triangle` is the upper half of K⁻¹, and `vectors` holds α and the diagonal of W = ½(K⁻¹ - ααᵀ).
    `trace` is the product of W with the normalised kernel. All are zero on padding.
    """
    weights, diagonal = vectors
    # K is symmetric, so one triangle counted twice stands for the whole inverse.
    sensitivity = triangle * (1 - jnp.eye(len(x)) / 2) - jnp.outer(weights / 2, weights)

    def parts(kernel: Kernel) -> tuple[Array, Array, Array]:
        return kernel(x, x), kernel.noise(x), mean_variance(kernel, x, shares)

    (_, _, variance), pull_back = jax.vjp(parts, kernel)
    return ravel_pytree(pull_back((sensitivity, diagonal, -trace)))[0] / variance


class ExactEvidence:
    """Minus the log evidence of data in the unit cube, as a function of the hyperparameters.

    The compiled parts are padded to `size` rows, so data of several lengths can share them. `row_noise`
    is variance that each row has beyond the fitted noise, as a share of the kernel's mean variance.
    """

    def __init__(
        self, x: np.ndarray, y: np.ndarray, size: int | None = None, row_noise: np.ndarray | None = None
    ) -> None:
        self.rows, self._y, self._row_noise = len(x), y, row_noise
        size = size or self.rows
        self._inputs = jax.device_put((pad_rows(x, size), (np.arange(size) < self.rows) / self.rows))
        # Waking a second thread takes longer than a small matrix does.
        build: Callable[..., Any] = serial if size < 200 else compiled
        self._covariance, self._pull_back = build(_covariance), build(_pull_back)
        self._padded = _aligned_zeros(size)
        self._work = (self._padded if size == self.rows else np.empty((self.rows, self.rows))).T

    def held_out_error(self, evaluation: Evaluation, strength: Array | None) -> float:
        """The leave-one-out RMSE with the bend undone, so that fits with different bends compare."""
        output = OutputMap(Scaling.identity(), strength, np.zeros(()), np.ones(()))
        predicted = output.moments(
            Moments(
                output.from_unit(self._y) - evaluation.residuals, evaluation.variances, np.zeros(self.rows)
            )
        ).mean
        return float(np.sqrt(np.mean((predicted - self._y) ** 2)))

    def unexplained(self, evaluation: Evaluation, strength: Array | None) -> float:
        return self.held_out_error(evaluation, strength) / (self._y.std() or np.inf)

    def held_out_scores(self, evaluation: Evaluation, strength: Array | None) -> np.ndarray:
        """Each row's leave-one-out log density, up to a constant, with the bend undone."""
        log_slopes = 0.0 if strength is None else np.log(bend_inside(self._y, strength)[1])
        return (
            log_slopes - (evaluation.residuals**2 / evaluation.variances + np.log(evaluation.variances)) / 2
        )

    def __call__(self, hyperparameters: Hyperparameters) -> Evaluation:
        targets = Targets.of(self._y, hyperparameters.output_strength)
        return self._evaluate(hyperparameters, *self._prior(hyperparameters), targets)

    def _prior(self, hyperparameters: Hyperparameters) -> tuple[np.ndarray, float]:
        covariance, kernel_variance = self._covariance(*hyperparameters[:2], *self._inputs)
        return np.asarray(covariance)[: self.rows, : self.rows], float(np.asarray(kernel_variance))

    def _evaluate(
        self,
        hyperparameters: Hyperparameters,
        covariance: np.ndarray,
        kernel_variance: float,
        targets: Targets,
        known_variances: np.ndarray | None = None,
    ) -> Evaluation:
        """Rows with `known_variances` of their own fix the amplitude at one."""
        rows, (kernel, noise, _) = self.rows, hyperparameters
        own = known_variances is not None
        row_noise = known_variances if own else self._row_noise
        if row_noise is not None:
            covariance = covariance + np.diag(row_noise)
        factor = cholesky(covariance, out=self._work)
        solved, ones = lapack.dpotrs(factor, np.array([targets.values, np.ones(rows)]).T, lower=True)[0].T
        energy = targets.values @ solved
        variance = 1.0 if own else targets.variance(energy)
        loss = (energy if own else rows * np.log(variance)) / 2 + np.log(np.diagonal(factor)).sum()

        lapack.dpotri(factor, lower=True, overwrite_c=True)
        if rows < len(self._padded):
            self._padded[:rows, :rows] = factor.T
        precisions = np.diagonal(factor)
        vectors = np.zeros((2, len(self._padded)))
        vectors[:, :rows] = solved / np.sqrt(variance), (precisions - solved**2 / variance) / 2
        by_noise, by_level = vectors[1].sum(), (ones.sum() - solved.sum() ** 2 / variance) / 2
        trace = (rows - energy / variance) / 2 - noise * by_noise - LEVEL_VARIANCE * by_level
        trace -= 0 if row_noise is None else vectors[1, :rows] @ row_noise
        by_kernel = self._pull_back(kernel, *self._inputs, self._padded, vectors, np.asarray(trace))
        return Evaluation(
            loss - targets.log_slope,
            (by_kernel, by_noise, targets.strength_gradient(solved / variance)),
            targets.centre,
            np.sqrt(variance),
            kernel_variance,
            solved / precisions,
            variance / precisions,
        )


def _aligned_zeros(size: int) -> np.ndarray:
    """XLA reads a NumPy array without copying it only if it starts on a 64-byte boundary."""
    memory = np.zeros(size * size + 8)
    start = -memory.ctypes.data % 64 // 8
    return memory[start : start + size * size].reshape(size, size)

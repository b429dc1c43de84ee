"""Choosing the kernel from the evidence: its smoothness, warped inputs, then a second component."""

from collections.abc import Callable

import jax
import numpy as np

from emulant.gp.hyperparameters import Hyperparameters
from emulant.gp.kernels import RBF, Bent, Kernel, Matern12, Matern32, Matern52
from emulant.gp.optimise import Evidence, Optimum, climb

# A richer kernel must gain this much evidence for each setting that it adds. Chance alone gives half.
_NATS_PER_SETTING = 1.0


def settings_count(hyperparameters: Hyperparameters) -> int:
    return sum(np.size(leaf) for leaf in jax.tree.leaves(hyperparameters))


def _best(*candidates: Optimum) -> Optimum:
    return min(candidates, key=lambda fit: fit.loss + _NATS_PER_SETTING * settings_count(fit.hyperparameters))


def choose_kernel(evidence: Evidence, defaults_for: Callable[[Kernel], Hyperparameters]) -> Optimum:
    """`defaults_for` fills in a kernel's settings for the data."""

    def fit(kernel: Kernel, start: Hyperparameters | None = None) -> Optimum:
        return climb(evidence, defaults_for(kernel), start, tolerance=0.2)

    middle = fit(Matern52())
    best = _best(
        middle,
        fit(RBF()),
        fit(RBF(), _with_kernel(middle, RBF(middle.hyperparameters.kernel.lengthscale / 2))),
    )
    if best is middle:
        for rougher in (Matern32(), Matern12()):
            best, previous = _best(best, fit(rougher)), best
            if best is previous:
                break
    family, found = type(best.hyperparameters.kernel), best.hyperparameters.kernel
    dims = np.size(found.lengthscale)
    if evidence.rows < 4 * dims + 8:
        return best  # too few rows to pay for more settings

    bent = fit(Bent(family()), _with_kernel(best, Bent(found, np.zeros(dims))))
    if family is not RBF and _best(best, bent) is bent:
        # What looked rough may be smooth once its inputs are warped.
        bent = _best(
            bent,
            fit(
                Bent(RBF()), _with_kernel(bent, bent.hyperparameters.kernel.wrap(defaults_for(RBF()).kernel))
            ),
        )
    best = _best(best, bent)

    # Two components separate additive effects, or a broad trend from local detail.
    second = Matern52(variance=0.03)
    start = defaults_for(second).kernel
    if best is bent:
        found = bent.hyperparameters.kernel
        pair = Bent(type(found.kernel)() + second)
        return _best(
            best,
            fit(pair),
            fit(pair, _with_kernel(best, found.wrap(found.kernel + Matern52(start.lengthscale, 1e-4)))),
        )
    pair = family() + second
    return _best(best, fit(pair), fit(pair, _with_kernel(best, found + start)))


def _with_kernel(optimum: Optimum, kernel: Kernel) -> Hyperparameters:
    return optimum.hyperparameters._replace(kernel=kernel)

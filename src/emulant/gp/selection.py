"""Choosing the kernel from the evidence: its smoothness, warped or mixed inputs, and a second component."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from emulant.gp.evidence import ExactEvidence
from emulant.gp.hyperparameters import Hyperparameters, shortened
from emulant.gp.kernels import RBF, Bent, Kernel, Matern12, Matern32, Matern52, Sheared
from emulant.gp.optimise import Optimum, climb

# A richer kernel must gain this much evidence for each setting that it adds. Chance alone gives half.
_NATS_PER_SETTING = 1.0
_SHEARED_DIMS = 6


def settings_count(hyperparameters: Any) -> int:
    return sum(np.size(leaf) for leaf in jax.tree.leaves(hyperparameters))


def climb_twice(evidence: ExactEvidence, defaults: Hyperparameters) -> Optimum:
    """From the defaults; and if that takes most of the output for noise, again from shorter lengthscales."""
    first = climb(evidence, defaults)
    if evidence.unexplained(first.evaluation, first.hyperparameters.output_strength) < 0.6:
        return first
    return min(first, climb(evidence, defaults, shortened(defaults, 0.15)), key=lambda fit: fit.loss)


def _kernel(optimum: Optimum) -> Any:
    return optimum.hyperparameters.kernel


class KernelSearch(NamedTuple):
    evidence: ExactEvidence
    defaults_for: Callable[[Kernel], Hyperparameters]  # fills in a kernel's settings for the data

    def best(self) -> Optimum:
        plain = self._smoothness()
        if self.evidence.rows < 4 * np.size(_kernel(plain).lengthscale) + 8:
            return plain  # too few rows to pay for more settings
        best = self._with_second_component(self._with_bent_inputs(plain))
        dims = np.size(_kernel(plain).lengthscale)
        # Only a model whose errors are still of some size has anything to gain from so many more settings.
        unexplained = self.evidence.unexplained(best.evaluation, best.hyperparameters.output_strength)
        if 1 < dims <= _SHEARED_DIMS and self.evidence.rows >= 3 * dims**2 and unexplained > 1e-3:
            start = Sheared(_kernel(plain), np.zeros(dims * (dims - 1)))
            return self._best(best, self._fit(Sheared(type(_kernel(plain))()), plain, start))
        return best

    def _best(self, *candidates: Optimum) -> Optimum:
        # Beside a jump, an interpolant can swing wildly and still have the higher evidence.
        errors = [
            self.evidence.held_out_error(fit.evaluation, fit.hyperparameters.output_strength)
            for fit in candidates
        ]
        sound = [fit for fit, error in zip(candidates, errors, strict=True) if not error > 1.5 * min(errors)]
        return min(sound, key=lambda fit: fit.loss + _NATS_PER_SETTING * settings_count(fit.hyperparameters))

    def _fit(self, kernel: Kernel, near: Optimum | None = None, start: Kernel | None = None) -> Optimum:
        """From the defaults, or from an optimum with its kernel replaced by `start`."""
        first = near.hyperparameters._replace(kernel=start) if near and start else None
        return climb(self.evidence, self.defaults_for(kernel), first, tolerance=0.2)

    def _smoothness(self) -> Optimum:
        previous = self._fit(Matern52())
        best = self._best(
            previous, self._fit(RBF()), self._fit(RBF(), previous, RBF(_kernel(previous).lengthscale / 2))
        )
        for rougher in (Matern32(), Matern12()):
            if best is not previous:
                break
            previous = self._fit(rougher)
            best = self._best(best, previous)
        return best

    def _with_bent_inputs(self, plain: Optimum) -> Optimum:
        found = _kernel(plain)
        bent = self._fit(Bent(type(found)()), plain, Bent(found, np.zeros(np.size(found.lengthscale))))
        if self._best(plain, bent) is plain or isinstance(found, RBF):
            return self._best(plain, bent)
        # What looked rough may be smooth once its inputs are warped.
        return self._best(
            bent, self._fit(Bent(RBF()), bent, _kernel(bent).wrap(self.defaults_for(RBF()).kernel))
        )

    def _with_second_component(self, single: Optimum) -> Optimum:
        """Two components separate additive effects, or a broad trend from local detail."""
        found, second = _kernel(single), Matern52(variance=np.array(0.03))
        if isinstance(found, Bent):
            pair: Kernel = Bent(type(found.kernel)() + second)
            start: Kernel = found.wrap(
                found.kernel + self.defaults_for(Matern52(variance=np.array(1e-4))).kernel
            )
        else:
            pair, start = type(found)() + second, found + self.defaults_for(second).kernel
        return self._best(single, self._fit(pair), self._fit(pair, single, start))

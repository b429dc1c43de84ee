"""Scaling a model's sds to its held-out errors."""

from typing import Any, cast

import numpy as np
from scipy.special import ndtri, stdtrit

from emulant.core.emulator import Moments
from emulant.core.transforms import OutputMap, Transformed

_PRIOR_ROWS = 3  # imagined rows, each one sd out


def calibration(
    held_out: Moments,
    latent: np.ndarray,
    settings: int,
    refitted: bool,
    informative: bool,
    groups: int | None = None,
) -> float:
    """The factor on every sd that makes held-out errors, in sds, have a mean square of one.

    It also allows for `settings` that were fitted to those same rows, and for the error in the factor itself.
    Replicates in fewer `groups` share all but their noise, so they count by Kish's design effect.
    """
    shared = np.mean(held_out.variance / (held_out.variance + held_out.noise))
    rows = len(latent) / (1 + (len(latent) / (groups or len(latent)) - 1) * shared)
    squares = (latent - held_out.mean) ** 2 / (held_out.variance + held_out.noise)
    mean_square = (squares.mean() * rows + _PRIOR_ROWS) / (rows + _PRIOR_ROWS) if informative else 1.0
    # Refits start from the full fit and keep its kernel, so they still flatter all but the noise.
    exposed = shared if refitted else 1.0
    optimism = 1 + 2 * exposed * min(settings / rows, 1)
    return float(np.sqrt(mean_square * optimism) * stdtrit(rows + 1, 0.975) / ndtri(0.975))


def widened(emulator: Transformed, held_out: Moments, factor: float) -> tuple[Transformed, Moments]:
    """With every sd multiplied by the factor: the latent outputs shrink, and the way back grows."""
    latent: Any = emulator.latent
    output = cast(OutputMap, emulator.output)
    output = output._replace(
        amplitude=np.asarray(output.amplitude * factor), widening=np.asarray(output.widening * factor)
    )
    return (
        Transformed(latent.with_outputs_scaled(1 / factor), emulator.inputs, output),
        held_out._replace(mean=held_out.mean / factor),
    )

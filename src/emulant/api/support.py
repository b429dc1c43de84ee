"""Where a model's data lies, to flag predictions that leave it."""

from typing import NamedTuple

import numpy as np

from emulant.core.arrays import Array
from emulant.core.compiling import compiled
from emulant.core.transforms import Scaling


class Support(NamedTuple):
    """The data's range along each input, and along each of its principal axes."""

    scaling: Scaling
    axes: np.ndarray  # (inputs, directions)
    low: np.ndarray
    high: np.ndarray
    doubtful_sd: np.ndarray  # a latent sd above this means a hole in the data

    @classmethod
    def of(cls, x: np.ndarray, y: np.ndarray, held_out_sd: np.ndarray) -> "Support":
        scaling = Scaling.of(x)
        unit = np.asarray(scaling(x))
        centred = unit - unit.mean(axis=0)
        axes = np.hstack([np.eye(x.shape[1]), np.linalg.eigh(centred.T @ centred)[1]])
        projected = unit @ axes
        low, high = projected.min(axis=0), projected.max(axis=0)
        # A sample stops a little short of its region's faces, and a long way short of its corners.
        margins = np.repeat([min(0.05, 5 / len(x)), 1.0], x.shape[1]) * (high - low) + 1e-6
        return cls(
            scaling, axes, low - margins, high + margins, np.asarray(max(0.5 * y.std(), held_out_sd.max()))
        )

    def including(self, x: np.ndarray) -> "Support":
        projected = self.scaling(x) @ self.axes
        low, high = (
            np.vstack([self.low, projected - 1e-6]).min(axis=0),
            np.vstack([self.high, projected + 1e-6]).max(axis=0),
        )
        return self._replace(low=low, high=high)

    @compiled
    def excludes(self, x: Array, latent_sd: Array) -> Array:
        projected = self.axes.T @ self.scaling(x).T
        outside = (projected < self.low[:, None]) | (projected > self.high[:, None])
        return outside.any(axis=0) | (latent_sd > self.doubtful_sd)

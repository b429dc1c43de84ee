"""Hyperparameters as one unconstrained vector, with their starting values and priors.

Inputs are in the unit cube here, so one set of priors serves every table.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from emulant.core.arrays import Array
from emulant.core.transforms import Scaling, varies
from emulant.errors import EmulantError
from emulant.gp import kernels
from emulant.gp.kernels import Kernel


class Hyperparameters(NamedTuple):
    kernel: Kernel
    noise: Array  # as a share of the kernel's mean variance
    output_strength: Array | None  # of the output's bend


class _Prior(NamedTuple):
    """A Student-t about the default, on the log scale if `positive`. The search stays within `reach`."""

    width: float
    reach: float
    positive: bool = True


_PRIORS = {
    "lengthscale": _Prior(1.5, 9.0),
    "variance": _Prior(3.0, 25.0),
    "roughness": _Prior(4.0, 30.0),
    "fineness": _Prior(0.7, 4.0),
    "period": _Prior(0.3, 3.0),
    "noise": _Prior(8.0, 40.0),
    "strength": _Prior(1.0, 12.0, positive=False),
    "output_strength": _Prior(1.5, 14.0, positive=False),
    "shear": _Prior(0.2, 3.0, positive=False),
    "origin": _Prior(0.5, 0.0, positive=False),
    "weights": _Prior(1.0, 10.0, positive=False),
    "centres": _Prior(0.1, 1.0, positive=False),
}
_OTHER = _Prior(1.5, 7.0)


def prior_of(name: str) -> _Prior:
    return _PRIORS.get(name, _OTHER)


class Packing:
    """Lays hyperparameters of one structure out as a vector: the kernel's, the noise, the output's bend."""

    def __init__(self, example: Hyperparameters) -> None:
        leaves, self._structure = jax.tree.flatten_with_path(example)
        self._shapes = [np.shape(leaf) for _, leaf in leaves]
        sizes = [np.size(leaf) for _, leaf in leaves]
        self._slices = [slice(end - size, end) for end, size in zip(np.cumsum(sizes), sizes, strict=True)]
        self.names = np.repeat([path[-1].name for path, _ in leaves], sizes)
        priors = list(map(prior_of, self.names))
        self.widths, self.reaches, self._positive = (np.array(column) for column in zip(*priors, strict=True))

    def pack(self, hyperparameters: Hyperparameters) -> np.ndarray:
        vector = _flat(hyperparameters)
        return np.log(vector, out=vector, where=self._positive)

    def unpack(self, vector: np.ndarray) -> Hyperparameters:
        values = np.where(self._positive, np.exp(vector), vector)
        parts = [values[part].reshape(shape) for part, shape in zip(self._slices, self._shapes, strict=True)]
        return jax.tree.unflatten(self._structure, parts)

    def pack_gradient(self, vector: np.ndarray, gradient: Any) -> np.ndarray:
        return _flat(gradient) * np.where(self._positive, np.exp(vector), 1)


def _flat(tree: Any) -> np.ndarray:
    return np.concatenate([np.asarray(leaf).ravel() for leaf in jax.tree.leaves(tree)])


def shortened(hyperparameters: Hyperparameters, factor: float) -> Hyperparameters:
    return jax.tree.map_with_path(
        lambda path, leaf: leaf * factor if path[-1].name == "lengthscale" else leaf, hyperparameters
    )


def prior_penalty(offsets: np.ndarray, widths: np.ndarray) -> tuple[float, np.ndarray]:
    """Minus the log prior, and its gradient. Heavy tails let the data switch an input off."""
    freedom = 4.0
    spread = freedom * widths**2
    return (freedom + 1) / 2 * np.log1p(offsets**2 / spread).sum(), (freedom + 1) * offsets / (
        spread + offsets**2
    )


def in_unit_cube(kernel: Kernel, scaling: Scaling, x: np.ndarray, y: np.ndarray) -> Kernel:
    """The kernel with every setting filled in for each input, and those given in physical units rescaled.

    `x` is already scaled.
    """
    if isinstance(kernel, kernels.Sum | kernels.Product):
        return type(kernel)(*(in_unit_cube(part, scaling, x, y) for part in (kernel.left, kernel.right)))
    if isinstance(kernel, kernels.Restricted):
        if not all(isinstance(column, int) and 0 <= column < x.shape[1] for column in kernel.columns):
            raise EmulantError(
                f"The kernel acts on {list(kernel.columns)}, but the inputs are 0 to {x.shape[1] - 1}."
            )
        columns = np.array(kernel.columns)
        return kernel.wrap(
            in_unit_cube(
                kernel.kernel, Scaling(scaling.low[columns], scaling.span[columns]), x[:, columns], y
            )
        )
    ones = np.ones(x.shape[1])
    settings: dict[str, Any] = {}
    for field in dataclasses.fields(kernel):
        value = getattr(kernel, field.name)
        _check_setting(field.name, value, len(ones) * (len(ones) - 1 if field.name == "shear" else 1))
        if field.name == "shear" and value is None:
            settings[field.name] = np.zeros(len(ones) * (len(ones) - 1))
        elif isinstance(value, Kernel):
            settings[field.name] = in_unit_cube(value, scaling, x, y)
        elif field.name == "lengthscale":
            # Distances grow with √dims. A lengthscale that did not would see no correlation at all.
            settings[field.name] = (
                ones * 0.5 * np.sqrt(max(varies(x).sum(), 1)) if value is None else value / scaling.span
            )
        elif field.name == "period":
            settings[field.name] = (
                np.array([_strongest_period(column, y) for column in x.T])
                if value is None
                else value / scaling.span
            )
        elif field.name == "origin":
            settings[field.name] = ones * 0.5 if value is None else scaling(value)
        elif field.name in ("smoothness", "strength", "radius"):
            settings[field.name] = ones * value
    return dataclasses.replace(kernel, **settings)


def _check_setting(name: str, value: Any, dims: int) -> None:
    if not isinstance(value, np.ndarray):
        return
    if value.shape not in ((), (1,), (dims,)):
        raise EmulantError(
            f"The kernel's {name} has {value.size} values for {dims} inputs. Give one, or one for each."
        )
    if prior_of(name).positive and not np.all(value > 0):
        raise EmulantError(f"The kernel's {name} must be positive, not {value}.")


def _strongest_period(column: np.ndarray, y: np.ndarray) -> float:
    """The peak of the periodogram. The evidence has too many optima in the period to climb from afar."""
    frequencies = np.arange(1, min(max(len(np.unique(column)) / 2, 2), 250), 0.1)
    trend = np.column_stack([np.ones_like(column), column])
    residual = y - trend @ np.linalg.lstsq(trend, y)[0]
    power = [abs(np.exp(2j * np.pi * frequency * column) @ residual) for frequency in frequencies]
    return float(1 / frequencies[np.argmax(power)])

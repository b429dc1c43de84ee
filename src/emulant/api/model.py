"""A fitted table: predictions by column name, in the user's units."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd

from emulant.api.columns import Schema, check_pairing
from emulant.api.saving import Saveable
from emulant.api.support import Support
from emulant.api.verdict import INTERVAL_WIDTH, OutputVerdict, Verdict
from emulant.core.arrays import Array, bucket, map_rows
from emulant.core.compiling import compiled
from emulant.core.emulator import Function
from emulant.core.transforms import Transformed
from emulant.errors import EmulantError


@dataclasses.dataclass(frozen=True)
class Prediction:
    """Each field is shaped like the `y` that was fitted, but for `extrapolating`: one flag a row."""

    mean: Any
    sd: Any  # of a new observation
    low: Any  # these two bound 95% of new observations
    high: Any
    latent_sd: Any  # of the function, without observation noise
    extrapolating: Any


@compiled
def _mean_gradient(emulator: Transformed, x: Array) -> Array:
    return jax.grad(lambda x: emulator.predict(x).mean.sum())(x)


@compiled
def _evaluate(function: Function, x: Array) -> Array:
    return function(x)


def _chunk_rows(emulator: Transformed) -> int:
    """Enough rows to keep BLAS busy, and few enough that their covariances with the data stay near the cache."""
    return int(np.clip(2**20 // bucket(len(emulator.latent.weights)), 1024, 4096))  # type: ignore[attr-defined]


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Model(Saveable):
    """What `emulant.fit` returns. `emulators` holds one JAX-level emulator for each output."""

    schema: Schema
    emulators: tuple[Transformed, ...]
    supports: tuple[Support, ...]
    verdict: Verdict

    @property
    def inputs(self) -> list[str]:
        return [column.name for column in self.schema.inputs]

    @property
    def outputs(self) -> list[str]:
        return list(self.schema.outputs)

    def _map(self, function: Callable[[int, np.ndarray], Any], parsed: np.ndarray) -> Any:
        """Apply function(output's position, expanded rows) in chunks, and stack the outputs on axis 1."""
        if not len(parsed):
            raise EmulantError("X has no rows. Give at least one.")
        results = [
            map_rows(
                lambda rows, output=output: function(output, self.schema.expand(rows)),
                parsed,
                _chunk_rows(emulator),
            )
            for output, emulator in enumerate(self.emulators)
        ]
        return jax.tree.map(lambda *parts: np.stack(parts, axis=1), *results)

    def _predict_rows(self, output: int, x: np.ndarray) -> tuple[np.ndarray, ...]:
        moments, low, high = jax.device_get(self.emulators[output].predict_interval(x, INTERVAL_WIDTH))
        latent_sd = np.sqrt(moments.variance)
        return (
            moments.mean,
            np.sqrt(moments.variance + moments.noise),
            low,
            high,
            latent_sd,
            self.supports[output].excludes(x, latent_sd),
        )

    def predict(self, X: Any) -> Prediction:
        parsed, index = self.schema.parse(X)
        *fields, outside = self._map(self._predict_rows, parsed)
        flags = outside.any(axis=1)
        flags = pd.Series(flags, index, name="extrapolating") if self.schema.pandas_output else flags
        return Prediction(*(self.schema.label(field, index) for field in fields), flags)

    def annotate(self, table: pd.DataFrame) -> pd.DataFrame:
        """The table, with COL_mean, COL_sd, COL_low and COL_high for each output, and `extrapolating`."""
        parts = ("mean", "sd", "low", "high")
        added = [f"{name}_{part}" for name in self.outputs for part in parts]
        for name in [*added, "extrapolating"]:
            if name in table.columns:
                raise EmulantError(
                    f"The table already has a column {name!r}, which the predictions would overwrite. Rename"
                    " or remove it."
                )
        prediction = self.predict(table)
        values = np.stack(
            [np.reshape(np.asarray(getattr(prediction, part)), (len(table), -1)) for part in parts], axis=2
        )
        columns = pd.DataFrame(values.reshape(len(table), -1), table.index, added)
        return pd.concat([table, columns.assign(extrapolating=np.asarray(prediction.extrapolating))], axis=1)

    def gradient(self, X: Any) -> Any:
        """The slope of the predicted mean along each input: (rows, inputs), or (rows, outputs, inputs).

        A categorical input has none, and gets NaN.
        """
        parsed, index = self.schema.parse(X)
        slopes = self._map(lambda output, x: _mean_gradient(self.emulators[output], x), parsed)
        slopes = slopes[:, :, [self.schema.positions(position)[0] for position in range(len(self.inputs))]]
        slopes[:, :, [column.categories is not None for column in self.schema.inputs]] = np.nan
        if not self.schema.pandas_output:
            return slopes[:, 0] if self.schema.flat_output else slopes
        names = (
            self.inputs
            if self.schema.flat_output
            else pd.MultiIndex.from_product([self.outputs, self.inputs])
        )
        return pd.DataFrame(slopes.reshape(len(index), -1), index, names)

    def draw(self, seed: int = 0) -> Callable[[Any], Any]:
        """One whole function that could have produced the data. Call it on tables, like `predict`."""
        keys = jax.random.split(jax.random.key(seed), len(self.emulators))
        functions = [emulator.draw(key) for emulator, key in zip(self.emulators, keys, strict=True)]
        return functools.partial(self._call_drawn, functions)

    def _call_drawn(self, functions: list[Function], X: Any) -> Any:
        parsed, index = self.schema.parse(X)
        return self.schema.label(self._map(lambda output, x: _evaluate(functions[output], x), parsed), index)

    def _observed(self, X: Any, y: Any) -> list[tuple[np.ndarray, np.ndarray, pd.Index]]:
        """For each output, the rows that have a value for it."""
        check_pairing(X, y)
        parsed, index = self.schema.parse(X)
        x, values = self.schema.expand(parsed), self.schema.parse_outputs(y, len(parsed))
        return [
            (x[rows], column[rows], index[rows])
            for column, rows in zip(values.T, ~np.isnan(values.T), strict=True)
        ]

    def condition(self, X: Any, y: Any) -> "Model":
        """A new model that has also seen these runs. Its settings and its verdict are not refitted."""
        observed = self._observed(X, y)
        emulators = tuple(
            emulator.condition(x, values) if len(x) else emulator
            for emulator, (x, values, _) in zip(self.emulators, observed, strict=True)
        )
        supports = tuple(
            support.including(x) for support, (x, _, _) in zip(self.supports, observed, strict=True)
        )
        return Model(self.schema, emulators, supports, self.verdict)

    def validate(self, X: Any = None, y: Any = None) -> Verdict:
        """Held-out error, interval coverage and outlying rows: of the fitted rows, or of a test set."""
        if X is None and y is None:
            return self.verdict
        verdicts = []
        for fitted, emulator, (x, values, labels) in zip(
            self.verdict.outputs, self.emulators, self._observed(X, y), strict=True
        ):
            if not len(x):
                raise EmulantError(f"The test set has no value of {fitted.name!r}. Give at least one.")
            latent = map_rows(emulator.latent.predict, np.asarray(emulator.inputs(x)), _chunk_rows(emulator))
            residuals = values - np.asarray(emulator.shift(x))
            verdicts.append(
                OutputVerdict.of(
                    fitted.name, fitted.model, "test set", emulator.output, latent, residuals, labels
                )
            )
        return Verdict(tuple(verdicts))

    def __repr__(self) -> str:
        return f"Model of {', '.join(self.outputs)} from {', '.join(self.inputs)}\n{self.verdict}"

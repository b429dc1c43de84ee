"""Checks of arguments that several calls share."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from emulant.errors import EmulantError


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise EmulantError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_count(name: str, value: object, least: int = 1, most: int | None = None) -> None:
    if not isinstance(value, int | np.integer) or value < least or (most is not None and value > most):
        raise EmulantError(
            f"{name} must be a whole number from {least}{'' if most is None else f' to {most:,}'}, not"
            f" {value!r}."
        )


def check_traceable(
    name: str, function: Callable[..., Any], examples: Sequence[np.ndarray], size: int = 1
) -> None:
    """Try a user's function now, rather than after the first costly run."""
    import jax  # which the other checks' callers may not need

    shapes = " and ".join(str(example.shape) for example in examples)
    try:
        found = jax.eval_shape(lambda *arguments: jax.numpy.asarray(function(*arguments)), *examples)
    except Exception as error:
        raise EmulantError(
            f"{name} could not be traced on arrays of shape {shapes}: {type(error).__name__}:"
            f" {str(error).partition(chr(10))[0]} Write it with jax.numpy rather than numpy or math, and with"
            " jnp.where rather than if."
        ) from error
    if found.size != size:
        raise EmulantError(
            f"{name} must give {size} number{'s' * (size > 1)} for arrays of shape {shapes}, but gives shape"
            f" {found.shape}."
        )


def finite_array(name: str, values: Any, width: int | None = None) -> np.ndarray:
    """The values as floats, with `width` entries on the last axis."""
    try:
        array = np.array(values, float, ndmin=1)
    except (TypeError, ValueError) as error:
        raise EmulantError(f"{name} must be a rectangular array of numbers: {error}") from error
    if not array.size or width not in (None, array.shape[-1]):
        raise EmulantError(
            f"{name} has shape {array.shape}, but needs {width or 'some'} values on its last axis, and no"
            " empty axis."
        )
    if not np.isfinite(array).all():
        raise EmulantError(
            f"{name} holds NaN or infinity at {np.argwhere(~np.isfinite(array))[0].tolist()}. Correct or"
            " remove it."
        )
    return array

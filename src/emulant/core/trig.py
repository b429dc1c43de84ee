"""A polynomial cosine. XLA's own is not vectorised on the CPU, and costs twenty times as much."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from emulant.core.arrays import Array


@functools.cache
def _coefficients(bits: int) -> tuple[list[float], list[float]]:
    """cos 2πt, and its derivative over t, as polynomials in t² on |t| ≤ ½, to the precision of the type."""

    def fit(function: Callable[[np.ndarray], np.ndarray]) -> list[float]:
        series = np.polynomial.Chebyshev.interpolate(function, 6 if bits == 32 else 10, domain=[0, 0.25])
        return [float(term.real) for term in series.convert(kind=np.polynomial.Polynomial).coef]

    return (
        fit(lambda square: np.cos(2 * np.pi * np.sqrt(square))),
        fit(lambda square: -4 * np.pi**2 * np.sinc(2 * np.sqrt(square))),
    )


def _horner(coefficients: list[float], x: jax.Array) -> jax.Array:
    return functools.reduce(
        lambda total, term: total * x + term, coefficients[-2::-1], coefficients[-1] * jnp.ones_like(x)
    )


@jax.custom_jvp
def cos_turns(turns: Array) -> jax.Array:
    """cos(2π · turns)."""
    fraction = turns - jnp.round(turns)
    return _horner(_coefficients(jnp.finfo(turns.dtype).bits)[0], fraction * fraction)


@cos_turns.defjvp
def _cos_turns_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[jax.Array, jax.Array]:
    (turns,), (change,) = primals, tangents
    fraction = turns - jnp.round(turns)
    slope = fraction * _horner(_coefficients(jnp.finfo(turns.dtype).bits)[1], fraction * fraction)
    return cos_turns(turns), slope * change

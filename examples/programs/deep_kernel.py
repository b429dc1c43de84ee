"""A GP on a neural network's features, which can place a jump where a stationary kernel cannot."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions

import emulant
from emulant import kernels

rng = np.random.default_rng(0)
FIRST = {
    "slopes": 2 * rng.normal(size=(1, 8)),
    "offsets": rng.normal(size=8),
    "mixing": 0.3 * rng.normal(size=(8, 2)),
}


def network(weights: tuple[jax.Array, ...], x: jax.Array) -> jax.Array:
    slopes, offsets, mixing = weights
    return jnp.tanh(x @ slopes + offsets) @ mixing


def program(x: np.ndarray, y: np.ndarray) -> None:
    weights = tuple(numpyro.param(name, value) for name, value in FIRST.items())
    noise = numpyro.sample("noise", distributions.LogNormal(-4, 2))
    emulant.GP("f", kernels.OnFeatures(kernels.RBF(), network, weights), x, y, noise)


x, test = rng.uniform(-1, 1, 80), np.linspace(-1, 1, 200)
model = emulant.infer(program, x, np.sign(x) + 0.1 * rng.normal(size=80)).model()
print(f"median error {np.median(np.abs(model.predict(test).mean - np.sign(test))):.3f}")

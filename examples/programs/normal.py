"""A Normal's mean and variance, by MAP."""

import numpy as np
import numpyro
from numpyro import distributions

import emulant


def program(y: np.ndarray) -> None:
    mean = numpyro.sample("mean", distributions.Normal(0, 100))
    variance = numpyro.sample("variance", distributions.LogNormal(0, 5))
    numpyro.sample("y", distributions.Normal(mean, variance**0.5), obs=y)


data = np.random.default_rng(0).normal(3, 2, 1000)
found = emulant.infer(program, data).values
print(
    f"mean {found['mean']:.3f} against {data.mean():.3f}; variance {found['variance']:.3f} against"
    f" {data.var():.3f}"
)

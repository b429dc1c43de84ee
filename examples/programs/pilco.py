"""PILCO on dynamics that a program defines. Change `model=` to "exact" or "svgp" for another module."""

import gymnasium
import numpy as np
import numpyro
from numpyro import distributions

import emulant


def program(x: np.ndarray, y: np.ndarray) -> None:
    lengthscale = numpyro.sample("lengthscale", distributions.LogNormal(0, 1).expand([x.shape[1]]))
    variance = numpyro.sample("variance", distributions.LogNormal(1, 1))
    noise = 1e-4 + numpyro.sample("noise", distributions.LogNormal(-6, 2))
    emulant.GP("change", emulant.kernels.RBF(lengthscale, variance), x, y, noise, model="sparse", inducing=40)


def fit(x: np.ndarray, y: np.ndarray) -> object:
    return emulant.infer(program, x, y, steps=500).emulator()


def cost(observation: np.ndarray, action: np.ndarray) -> float:
    return 2 - 2 * observation[0] + 0.05 * observation[2] ** 2 + 0.001 * action[0] ** 2


env = gymnasium.make("Pendulum-v1")
run = emulant.learn_controller(env, trials=3, steps=100, cost=cost, model=fit, history=0)
print(f"mean return {np.mean(run.policy.evaluate(env, 10)):.0f}")

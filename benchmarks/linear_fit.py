"""Time-varying linear dynamics: speed beside a NumPy loop, and likelihood beside one global fit."""

import numpy as np
from harness import warm_time
from scipy.stats import multivariate_normal

import emulant

REGULARIZATION = 1e-6


def loop_fit(states: np.ndarray, actions: np.ndarray, prior: emulant.NormalInverseWishart) -> tuple:
    count, steps, _ = actions.shape
    inputs = states.shape[2] + actions.shape[2]
    ridge, fits = REGULARIZATION * np.eye(inputs), []
    for time in range(steps):
        points = np.hstack([states[:, time], actions[:, time], states[:, time + 1]])
        mean = points.mean(axis=0)
        deviations, apart = points - mean, mean - prior.mean
        pull = count * prior.mean_count / (count + prior.mean_count) * np.outer(apart, apart)
        joint = (prior.scatter + deviations.T @ deviations + pull) / (count + prior.scatter_count)
        joint = (joint + joint.T) / 2
        block = joint[:inputs, :inputs] + ridge
        slope = np.linalg.solve(block, joint[:inputs, inputs:]).T
        fits.append(
            (slope, mean[inputs:] - slope @ mean[:inputs], joint[inputs:, inputs:] - slope @ block @ slope.T)
        )
    return tuple(map(np.array, zip(*fits, strict=True)))


def compare_speed() -> None:
    rng = np.random.default_rng(0)
    states, actions = rng.normal(size=(20, 101, 14)), rng.normal(size=(20, 100, 7))
    prior = emulant.NormalInverseWishart(np.zeros(35), np.eye(35), 1.0, 1.0)
    for _ in range(3):
        ours, fit = warm_time(
            lambda: emulant.fit_linear_dynamics(states, actions, prior=prior, regularization=REGULARIZATION)
        )
        loop, expected = warm_time(lambda: loop_fit(states, actions, prior))
        error = max(
            np.abs(a - b).max() for a, b in zip((fit.F, fit.f, fit.covariance), expected, strict=True)
        )
        print(
            f"emulant {1e3 * ours:.2f} ms, loop {1e3 * loop:.2f} ms: {loop / ours:.1f}×, within {error:.0e}"
        )


def swings(rng: np.random.Generator, count: int, steps: int = 100) -> tuple[np.ndarray, np.ndarray]:
    """A damped pendulum, released near the top, under random torques."""
    states, torques = np.empty((count, steps + 1, 2)), rng.normal(size=(count, steps, 1))
    states[:, 0] = rng.normal([2.5, 0.0], 0.1, (count, 2))
    for time in range(steps):
        angle, speed = states[:, time].T
        speed = speed + 0.05 * (torques[:, time, 0] - 9.81 * np.sin(angle) - 0.1 * speed)
        states[:, time + 1] = np.stack([angle + 0.05 * speed, speed], 1) + rng.normal(0, 0.005, (count, 2))
    return states, torques


def global_score(training: tuple, held_out: tuple) -> float:
    def table(states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        inputs = np.dstack([states[:, :-1], actions, np.ones(actions.shape[:2])])
        return np.concatenate(inputs), np.concatenate(states[:, 1:])

    (x, y), (new_x, new_y) = table(*training), table(*held_out)
    weights = np.linalg.lstsq(x, y)[0]
    return multivariate_normal.logpdf(new_y - new_x @ weights, cov=np.cov((y - x @ weights).T)).mean()


def compare_likelihood() -> None:
    print("Held-out log density of a step, from 5 trajectories\nseed   mixture   no prior   global")
    for seed in range(10):
        rng = np.random.default_rng(seed)
        training, held_out = swings(rng, 5), swings(rng, 50)
        mixture, bare = (
            emulant.fit_linear_dynamics(*training, prior=prior).score(*held_out) for prior in ("gmm", None)
        )
        print(f"{seed:4} {mixture:9.2f} {bare:10.2f} {global_score(training, held_out):8.2f}")


if __name__ == "__main__":
    compare_speed()
    compare_likelihood()

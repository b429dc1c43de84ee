"""Guided policy search on Reacher-v5: how often the fingertip ends within 2 cm of an unseen target."""

import argparse
import time

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

import emulant


def cost(observation: jax.Array, action: jax.Array) -> jax.Array:
    """The last two observations run from the target to the fingertip."""
    return jnp.linalg.norm(observation[8:10]) + 0.1 * jnp.sum(action**2)


def final_distances(env: gymnasium.Env, policy: emulant.Controller, episodes: int = 50) -> np.ndarray:
    distances = []
    for episode in range(episodes):
        (observation, _), over = env.reset(seed=episode), False
        policy.reset()
        while not over:
            observation, _, terminated, truncated, _ = env.step(policy(observation))
            over = terminated or truncated
        distances.append(np.linalg.norm(observation[8:10]))
    return np.array(distances)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--history", type=int, help="past steps to model; by default, found from the data")
    options = parser.parse_args()
    env = gymnasium.make("Reacher-v5")
    for seed in options.seeds:
        wall, processor = time.perf_counter(), time.process_time()
        run = emulant.learn_controller(
            env,
            method="gps",
            cost=cost,
            trials=options.trials,
            history=options.history,
            seed=seed,
            verbose=False,
        )
        wall, processor = time.perf_counter() - wall, time.process_time() - processor
        distances = final_distances(env, run.policy)
        print(
            f"seed {seed}: {np.mean(distances < 0.02):.0%} within 2 cm, median"
            f" {1e3 * np.median(distances):.1f} mm, history {run.policy.coordinates.history}, {wall:.0f} s"
            f" ({processor:.0f} s of CPU)",
            flush=True,
        )


if __name__ == "__main__":
    main()

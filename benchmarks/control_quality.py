"""Learn each task with default settings on several seeds, and score the policies on the real plant."""

import argparse
import time

import numpy as np
from plants import TASKS, resting_angle

import emulant

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", choices=list(TASKS))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--trials", type=int, help="in place of the task's own number")
    parser.add_argument("--model", default="sparse")
    parser.add_argument("--verbose", action="store_true")
    arguments = parser.parse_args()
    for name in arguments.tasks:
        task, scores, times = TASKS[name], [], []
        options = task.options | ({"trials": arguments.trials} if arguments.trials else {})
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
            env, start = task.make(), time.perf_counter()
            run = emulant.learn_controller(
                env, seed=seed, model=arguments.model, verbose=arguments.verbose, **options
            )
            times.append(time.perf_counter() - start)
            scores.append(task.score(run.policy, env))
            rest = (
                f", rests within {resting_angle(run.policy, env):.2f}°" if name.startswith("pendulum") else ""
            )
            print(
                f"{name} seed {seed}: {scores[-1]:.5g} in {times[-1]:.0f} s, history"
                f" {run.policy.coordinates.history}{rest},"
                f" {'trusted' if run.verdict.trusted else 'not trusted'}",
                flush=True,
            )
        print(
            f"{name}: median {np.median(scores):.5g}, worst {min(scores):.5g}; longest run {max(times):.0f} s"
        )

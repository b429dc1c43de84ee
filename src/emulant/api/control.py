"""`emulant.learn_controller`: from a few trials on a plant to a policy."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import gymnasium
import jax
import numpy as np

import emulant.problems  # noqa: F401 - registers the built-in plants
from emulant.api.checks import check_choice, check_count, check_traceable, finite_array
from emulant.api.controller import Controller
from emulant.api.dynamics import DynamicsModel
from emulant.api.kernel_names import parse_kernel
from emulant.api.progress import progress_bar, trial_line
from emulant.api.run import ControlRun
from emulant.control.guided import GuidedSearch
from emulant.control.learning import Learner, Trial
from emulant.control.modelling import Modeller, Task
from emulant.control.objective import Cost, TerminalCost
from emulant.control.pilco import Pilco
from emulant.control.plant import Plant, PlantError
from emulant.control.policies import LAWS
from emulant.errors import EmulantError
from emulant.gp.kernels import Kernel, Matern52
from emulant.gp.stacking import fit_stacked

MAX_STEPS = 100_000
MAX_HISTORY = 20


def make_environment(name: str) -> gymnasium.Env:
    try:
        return gymnasium.make(name)
    except gymnasium.error.DependencyNotInstalled as error:
        raise EmulantError(f"{name} needs another package. {error}") from error
    except (gymnasium.error.Error, ImportError) as error:
        raise EmulantError(
            f"Gymnasium cannot make {name!r}: {error} Check the id against gymnasium.pprint_registry()."
        ) from error


def learn_controller(
    env: Any,
    *,
    trials: int = 5,
    steps: int | None = None,
    method: str = "pilco",
    cost: Cost | None = None,
    terminal_cost: TerminalCost | None = None,
    angles: Sequence[int] = (),
    history: int | None = None,
    policy: Any = "network",
    starts: Any = None,
    horizon: int | None = None,
    kernel: str | Kernel = "linear + rbf",
    model: str = "sparse",
    resume: ControlRun | None = None,
    seed: int = 0,
    verbose: bool = True,
) -> ControlRun:
    """Learn a controller from a few trials. Whatever stops it, the exception's `run` holds the trials so far.

    Args:
        env: A Gymnasium environment with Box spaces, or its id.
        trials: Episodes to run, counting the first, which explores at random.
        steps: The most steps in a trial. By default, the environment's own length.
        method: "pilco", or "gps" for guided policy search.
        cost: cost(observation, action), on the observation before the step, written with jax.numpy.
            Without it, the environment's reward is learned.
        terminal_cost: terminal_cost(observation), charged once at the end of an episode.
        angles: Positions of observations that are angles in radians. Cosine-sine pairs are found by themselves.
        history: Past steps that the model and the policy see. By default, as many as the data calls for.
        policy: "network", "rbf", "linear", or your own callable pytree, from an observation to an action.
        starts: Start observations to design for, as an array or as a function of a NumPy generator that
            gives one. By default they come from extra calls of `reset`.
        horizon: Steps to look ahead. By default, from the plant's pace.
        kernel: The kernel of the dynamics.
        model: "sparse", or "exact", which slows as the data grows.
        resume: An earlier run, whose trials count towards `trials` and are not repeated.
        verbose: Show progress, and a line for each trial, on standard error.
    """
    check_choice("method", method, ("pilco", "gps"))
    check_choice("model", model, ("sparse", "exact"))
    check_count("trials", trials)
    check_count("seed", seed, least=0)
    plant = Plant(make_environment(env) if isinstance(env, str) else env)
    task = _checked(
        Task(cost, terminal_cost, tuple(np.ravel(angles).tolist()), history, None, steps, horizon), plant
    )
    if isinstance(policy, str):
        check_choice("policy", policy, LAWS)
    else:
        task = task._replace(history=history or 0)  # the user's function expects one size of input
        _check_own_policy(policy, plant, task)
    done = [] if resume is None else _resumed(resume, plant)
    rng = np.random.default_rng([seed, len(done)])
    changes = functools.partial(fit_stacked, kernel=parse_kernel(kernel), exact=model == "exact")
    modeller = Modeller(plant, task, changes, functools.partial(fit_stacked, kernel=Matern52()))
    designer = GuidedSearch(policy) if method == "gps" else Pilco(policy)
    learner = Learner(modeller, designer, _starts(starts, plant, rng), rng, done)
    try:
        _learn(learner, trials, verbose)
    except BaseException as error:
        if isinstance(error, PlantError) and error.partial is not None and len(error.partial.rewards):
            learner.trials.append(Trial(error.partial, np.nan))
        error.run = _run_of(learner)  # type: ignore[attr-defined]
        error.add_note(
            f"The {len(learner.trials)} trials so far are kept in this exception's `run`; pass that as"
            " resume=."
        )
        raise
    return _run_of(learner)


def _learn(learner: Learner, trials: int, verbose: bool) -> None:
    with progress_bar(verbose) as progress:
        bar = progress.add_task("learning", total=max(trials, len(learner.trials)))

        def redesign(batch: int) -> None:
            progress.update(bar, completed=len(learner.trials) - batch)
            learner.redesign(
                len(learner.trials) >= trials, lambda share: progress.advance(bar, share * batch)
            )

        if learner.trials:
            redesign(1)
        while (done := len(learner.trials)) < trials:
            batch = min(learner.designer.batch(done, trials), trials - done)
            for index in range(batch):
                progress.console.print(trial_line(done + index + 1, trials, learner.run_trial(index)))
            redesign(batch)


def _run_of(learner: Learner) -> ControlRun:
    runner, problem = learner.runner, learner.problem
    if runner is None or problem is None:
        return ControlRun(tuple(learner.trials), None, None)
    controller = Controller(runner.policy, runner.coordinates, runner.actuator)
    return ControlRun(tuple(learner.trials), controller, DynamicsModel(problem.dynamics))


def _checked(task: Task, plant: Plant) -> Task:
    observation = np.zeros(len(plant.observation_low))
    for name, least, most in (
        ("steps", 1, MAX_STEPS),
        ("horizon", 1, MAX_STEPS),
        ("history", 0, MAX_HISTORY),
    ):
        if getattr(task, name) is not None:
            check_count(name, getattr(task, name), least, most)
    for angle in task.angles:
        check_count("Each of angles", angle, 0, len(observation) - 1)
    if task.cost is not None:
        check_traceable("cost", task.cost, [observation, plant.actuator.idle])
    if task.terminal_cost is not None:
        check_traceable("terminal_cost", task.terminal_cost, [observation])
    return task._replace(angles=tuple(sorted(set(task.angles))))


def _check_own_policy(policy: Any, plant: Plant, task: Task) -> None:
    if not callable(policy) or not any(eqx.is_inexact_array(leaf) for leaf in jax.tree.leaves(policy)):
        raise EmulantError(
            "policy has no float arrays to train. Give a callable pytree, such as an equinox.Module or a"
            " jax.tree_util.Partial."
        )
    observations, actions = len(plant.observation_low), len(plant.actuator.low)
    check_traceable(
        "policy", policy, [np.zeros(observations + (task.history or 0) * (observations + actions))], actions
    )


def _resumed(run: ControlRun, plant: Plant) -> list[Trial]:
    if not isinstance(run, ControlRun):
        raise EmulantError(f"resume needs a saved run with its trials, not a {type(run).__name__}.")
    sizes = len(plant.observation_low), len(plant.actuator.low)
    if any(
        (trial.trajectory.observations.shape[1], trial.trajectory.actions.shape[1]) != sizes
        for trial in run.trials
    ):
        raise EmulantError(
            f"The run to resume is from another plant: this one has {sizes[0]} observations and {sizes[1]}"
            " actions."
        )
    return list(run.trials)


def _starts(
    starts: Any | Callable[[np.random.Generator], Any], plant: Plant, rng: np.random.Generator
) -> np.ndarray:
    if starts is None:
        return plant.sample_starts(rng)
    size = len(plant.observation_low)
    values = [starts(rng) for _ in range(512)] if callable(starts) else starts
    return finite_array("starts", values, size).reshape(-1, size)

"""`emulant.learn_controller`: from a few trials on a plant to a policy."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from emulant.api.checks import check_choice, check_count
from emulant.api.controller import Controller, Story
from emulant.api.dynamics import DynamicsModel
from emulant.api.kernel_names import parse_kernel
from emulant.api.progress import progress_bar, trial_line
from emulant.api.run import ControlRun, ControlVerdict
from emulant.api.task import (
    cheap_source,
    checked_task,
    make_plant,
    resumed_trials,
    start_observations,
    state_bounds,
)
from emulant.control.assessment import assess
from emulant.control.designer import Designer
from emulant.control.guided import GuidedSearch
from emulant.control.learning import Learner, Trial
from emulant.control.modelling import Modeller
from emulant.control.mpc import Predictive
from emulant.control.objective import Cost, TerminalCost
from emulant.control.pilco import Pilco
from emulant.control.plant import PlantError
from emulant.control.task import Task
from emulant.control.tightening import Tightening
from emulant.core.stopping import CHECKPOINT
from emulant.dynamics.emulated import Physics
from emulant.gp.family import KINDS
from emulant.gp.kernels import Kernel
from emulant.gp.stacking import OwnFit, fit_own, fit_reward, fit_stacked

_DESIGNERS: dict[str, Callable[[Any], Designer]] = {
    "pilco": Pilco,
    "gps": GuidedSearch,
    "mpc": lambda kind: Predictive(Pilco(kind)),
}


def learn_controller(
    env: Any,
    *,
    trials: int = 5,
    steps: int | None = None,
    method: str | Designer = "pilco",
    cost: Cost | None = None,
    terminal_cost: TerminalCost | None = None,
    angles: Sequence[int] = (),
    history: int | None = None,
    policy: Any = "network",
    starts: Any = None,
    action_limits: tuple[Any, Any] | None = None,
    rate_limit: Any = None,
    state_limits: Mapping[int, tuple[float | None, float | None]] | None = None,
    probability: float = 0.95,
    physics: Physics | None = None,
    simulator: Any = None,
    horizon: int | None = None,
    kernel: str | Kernel = "linear + rbf",
    model: str | OwnFit = "sparse",
    resume: ControlRun | None = None,
    seed: int = 0,
    verbose: bool = True,
) -> ControlRun:
    """Learn a controller from a few trials. Whatever stops it, the exception's `run` holds the trials so far.

    Args:
        env: A Gymnasium environment with Box spaces, or its id.
        trials: Episodes to run, counting the first, which explores at random.
        steps: The most steps in a trial. By default, the environment's own length.
        method: "pilco", "gps" (guided policy search) or "mpc" (model-predictive control); or a `Designer`.
        cost: cost(observation, action), on the observation before the step, written with jax.numpy.
            Without it, the environment's reward is learned.
        terminal_cost: terminal_cost(observation), charged once at the end of an episode.
        angles: Positions of observations that are angles in radians. Cosine-sine pairs need no mention.
        history: Past steps that the model and the policy see. By default, as many as the data calls for.
        policy: "network", "rbf", "linear", or your own callable pytree, from an observation to an action.
        starts: Start observations to design for, as an array or as a function of a NumPy generator that
            gives one. By default they come from extra calls of `reset`.
        action_limits: (low, high), inside the environment's own. They hold in every trial.
        rate_limit: The most that an action may change in one step. It holds in every trial.
        state_limits: {position of an observation: (low, high)}, with None for no bound.
        probability: The chance that a whole episode of the final controller stays within those.
        physics: physics(observation, action), a rough next observation written with jax.numpy. The model
            learns only what it misses.
        simulator: A cheap, imperfect version of the plant: an environment or its id, which is run freely,
            or a list of its recordings, each (observations, actions). The trials correct it.
        horizon: Steps to look ahead. By default, from the plant's pace.
        kernel: The kernel of the dynamics.
        model: "sparse", "svgp", "deep", or "exact", which slows as the data grows; or your own
            function from inputs in the unit cube and one standardised output to an emulator.
        resume: An earlier run, whose trials count towards `trials` and are not repeated.
        verbose: Show progress, and a line for each trial, on standard error.
    """
    if not isinstance(method, Designer):
        check_choice("method", method, _DESIGNERS)
    if not callable(model):
        check_choice("model", model, KINDS)
    check_count("trials", trials)
    check_count("seed", seed, least=0)
    plant = make_plant(env, action_limits, rate_limit)
    angles, bounds = tuple(np.ravel(angles).tolist()), state_bounds(state_limits, plant)
    task = checked_task(
        Task(cost, terminal_cost, angles, history, physics, steps, horizon, bounds, probability),
        policy,
        plant,
    )
    done = resumed_trials(resume, plant)
    stand_in, recordings = cheap_source(simulator, plant)
    rng = np.random.default_rng([seed, len(done)])
    changes = functools.partial(fit_stacked, kernel=parse_kernel(kernel), kind=str(model))
    modeller = Modeller(
        plant,
        task,
        functools.partial(fit_own, model) if callable(model) else changes,
        fit_reward,
        recordings,
    )
    tightening = Tightening(
        method if isinstance(method, Designer) else _DESIGNERS[method](policy), bounds, probability
    )
    learner = Learner(modeller, tightening, start_observations(starts, plant, rng), rng, done, stand_in)
    try:
        _learn(learner, trials, verbose)
        verdict = _verdict(learner)
    except BaseException as error:
        if isinstance(error, PlantError) and error.partial is not None and len(error.partial.rewards):
            learner.trials.append(Trial(error.partial, np.nan))
        error.run = _run_of(learner)  # type: ignore[attr-defined]
        error.add_note(
            f"The {len(learner.trials)} trials so far are kept in this exception's `run`; pass that as"
            " resume=."
        )
        raise
    return _run_of(learner, verdict)


def _learn(learner: Learner, trials: int, verbose: bool) -> None:
    checkpoint = CHECKPOINT.get()  # the searching threads do not inherit it
    with progress_bar(verbose) as progress:
        bar = progress.add_task("learning", total=max(trials, len(learner.trials)))

        def redesign(batch: int) -> None:
            progress.update(bar, completed=len(learner.trials) - batch)

            def advance(share: float) -> None:
                checkpoint()
                progress.advance(bar, share * batch)

            learner.redesign(len(learner.trials) >= trials, advance)

        if learner.trials:
            redesign(1)
        while (done := len(learner.trials)) < trials:
            batch = min(learner.tightening.designer.batch(done, trials), trials - done)
            for index in range(batch):
                progress.console.print(trial_line(done + index + 1, trials, learner.run_trial(index)))
            redesign(batch)


def _verdict(learner: Learner) -> ControlVerdict:
    assert learner.problem is not None and learner.runner is not None
    allowed = round(1 - learner.modeller.task.probability, 12)
    verdict = ControlVerdict(
        **vars(assess(learner.problem, learner.runner.policy, allowed, int(learner.rng.integers(2**31))))
    )
    verdict.warn_of_limits("Run more trials")
    return verdict


def _run_of(learner: Learner, verdict: ControlVerdict | None = None) -> ControlRun:
    runner, problem = learner.runner, learner.problem
    if runner is None or problem is None:
        return ControlRun(tuple(learner.trials))
    name = getattr(getattr(learner.modeller.plant.environment, "spec", None), "name", "")
    controller = Controller(
        runner.policy, runner.coordinates, runner.actuator, Story(tuple(learner.trials), verdict, name)
    )
    return ControlRun(tuple(learner.trials), controller, DynamicsModel(problem.dynamics), verdict)

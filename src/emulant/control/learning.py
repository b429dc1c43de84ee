"""The loop of trials: run the policy, model the plant, design a better policy."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from emulant.control.assessment import simulate_episodes, worst_excesses
from emulant.control.costing import return_sd, stake_of, step_costs
from emulant.control.designer import Designer
from emulant.control.limits import StateLimits
from emulant.control.modelling import Modeller
from emulant.control.runner import Runner
from emulant.control.simulation import Problem, simulate
from emulant.core.transforms import Scaling
from emulant.dynamics.interface import Trajectory

_ATTEMPTS, _FINAL_ATTEMPTS = 2, 4
_WIDEST_MARGIN, _FIRMEST = 0.6, 300.0


class Trial(NamedTuple):
    """Returns are sums of the plant's rewards, or minus the user's costs where those are given."""

    trajectory: Trajectory
    realised: float
    predicted: float = np.nan  # from the trial's own start, by the model as it was before the trial
    predicted_sd: float = np.nan


@dataclasses.dataclass
class Learner:
    """Its fields always hold the work so far, so an interruption loses no trial."""

    modeller: Modeller
    designer: Designer
    starts: np.ndarray
    rng: np.random.Generator
    trials: list[Trial]
    problem: Problem | None = None
    runner: Runner | None = None
    _margin: float = 0.05
    _firmness: float = 10.0

    def run_trial(self, index_in_batch: int) -> Trial:
        plant, task = self.modeller.plant, self.modeller.task
        actor, seed = self.designer.trial_plan(index_in_batch, self.rng)
        if self.runner is not None:
            self.runner.reset()
        seed = int(self.rng.integers(2**31)) if seed is None else seed
        trajectory = plant.run(actor or self.runner or plant.exploration(self.rng), task.steps, seed)
        self.trials.append(Trial(trajectory, np.nan))
        realised = self.modeller.realised_return(trajectory)
        self.trials[-1] = Trial(
            trajectory, realised, *(self._prediction(trajectory) if actor is None else ())
        )
        return self.trials[-1]

    def _prediction(self, trajectory: Trajectory) -> tuple[float, float]:
        if self.problem is None or self.runner is None:
            return np.nan, np.nan
        start = self.runner.coordinates.start(trajectory.observations[:1], self.runner.actuator.idle)
        planned = min(self.modeller.task.steps or self.problem.length, self.problem.length)
        length = max(planned, len(trajectory.rewards)) if trajectory.terminated else len(trajectory.rewards)
        simulation = simulate(
            self.problem._replace(starts=np.asarray(start)), self.runner.policy.stand_in, length, 64, seed=0
        )
        return float(-simulation.cost.mean()), return_sd(self.problem.objective.step_cost, simulation)

    def redesign(self, final: bool, advance: Callable[[float], None]) -> None:
        """Design, and while the state limits are broken too often, tighten them and design again."""
        problem = self.modeller.problem([trial.trajectory for trial in self.trials], self.starts)
        task = self.modeller.task
        for attempt in range(_FINAL_ATTEMPTS if final else _ATTEMPTS):
            problem = problem if task.state_bounds is None else self._limited(problem, task.state_bounds)
            policy = self.designer(problem, self.rng, final, (lambda _: None) if attempt else advance)
            self.problem, self.runner = problem, Runner(policy, problem.coordinates, problem.actuator)
            if task.state_bounds is None:
                return
            excesses = worst_excesses(problem, simulate_episodes(problem, policy.stand_in, attempt))
            # Aim at half the allowed chance, which leaves room for the error of estimating it.
            overshoot = np.quantile(excesses, (1 + task.probability) / 2)
            if overshoot <= 0:
                return
            self._margin = min(self._margin + min(overshoot + 0.02, 0.1), _WIDEST_MARGIN)
            self._firmness = min(2 * self._firmness, _FIRMEST)

    def _limited(self, problem: Problem, bounds: np.ndarray) -> Problem:
        observations = problem.coordinates.observation(problem.visited)
        scale = np.minimum(Scaling.of(np.asarray(observations)).span / 3, (bounds[1] - bounds[0]) / 2)
        actions = np.concatenate([trial.actions for trial in problem.trials])
        weight = self._firmness * stake_of(step_costs(problem.objective.step_cost, problem.visited, actions))
        limits = StateLimits(bounds[0], bounds[1], scale, np.asarray(self._margin), np.asarray(weight))
        return problem._replace(objective=dataclasses.replace(problem.objective, limits=limits))

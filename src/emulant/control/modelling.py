"""From the trials so far to the problem that a controller is designed on."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from emulant.control.endings import Ending, fit_hazard, is_goal
from emulant.control.objective import Cost, Objective, StepCost, TerminalCost
from emulant.control.plant import Plant
from emulant.control.simulation import Problem, Simulation
from emulant.core.arrays import Array, map_rows
from emulant.core.compiling import compiled
from emulant.core.emulator import Emulator
from emulant.core.transforms import Scaling
from emulant.dynamics.coordinates import Coordinates, find_coordinates
from emulant.dynamics.emulated import EmulatedDynamics, Physics, known_change
from emulant.dynamics.interface import Trajectory
from emulant.errors import EmulantError

_HORIZONS = (50, 100, 200)
_LONGEST_HISTORY = 6
_NEGLIGIBLE_MISS = 0.05


class Regression(Protocol):
    @property
    def emulator(self) -> Emulator: ...
    @property
    def noise_sd(self) -> np.ndarray: ...
    @property
    def held_out_sd(self) -> np.ndarray: ...


# (inputs, outputs, previous=an earlier fit to the same columns, or None) -> fit
Regress = Callable[..., Regression]


class Task(NamedTuple):
    cost: Cost | None = None
    terminal_cost: TerminalCost | None = None
    angles: tuple[int, ...] = ()
    history: int | None = None  # None: find it
    physics: Physics | None = None
    steps: int | None = None
    horizon: int | None = None


class Transitions(NamedTuple):
    states: np.ndarray
    actions: np.ndarray
    next_observations: np.ndarray
    rewards: np.ndarray
    ended: np.ndarray

    @classmethod
    def of(cls, trials: list[Trajectory], coordinates: Coordinates, idle_action: np.ndarray) -> "Transitions":
        parts = [
            (
                coordinates.states(trial.observations, trial.actions, idle_action)[:-1],
                trial.actions,
                trial.observations[1:],
                trial.rewards,
                trial.terminated & (np.arange(len(trial.rewards)) == len(trial.rewards) - 1),
            )
            for trial in trials
        ]
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: np.ndarray) -> "Transitions":
        """These rows, unless they are the smaller part."""
        return Transitions(*(array[rows] for array in self)) if rows.mean() >= 0.5 else self


@compiled
def _costs(step_cost: StepCost, states: Array, actions: Array) -> tuple[Array, Array]:
    return step_cost(states, actions), step_cost.doubt(states, actions)


def _by_row(
    function: Callable[[np.ndarray, np.ndarray], Any], states: np.ndarray, actions: np.ndarray
) -> Any:
    size = states.shape[1]
    return map_rows(
        lambda rows: function(rows[:, :size], rows[:, size:]), np.hstack([states, actions]), 256, 256
    )


def step_costs(step_cost: StepCost, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
    costs, _ = _by_row(functools.partial(_costs, step_cost), states, actions)
    if not np.isfinite(costs).all():
        row = int(np.argmin(np.isfinite(costs)))
        observation = step_cost.coordinates.observation(states[row])
        raise EmulantError(
            f"The cost is {costs[row]} at the observation {observation} and action {actions[row]}. Make it"
            " finite there."
        )
    return costs


def return_sd(step_cost: StepCost, simulation: Simulation) -> float:
    """The spread of a simulated return. A learned reward errs alike from step to step, so its sds add."""
    states, actions = (
        part[:, :4].reshape(-1, part.shape[-1])
        for part in (simulation.paths.states[:-1], simulation.paths.actions)
    )
    _, doubts = _by_row(functools.partial(_costs, step_cost), states, actions)
    return float(np.hypot(simulation.cost.std(), doubts @ simulation.survival[:, :4].ravel() / 4))


@dataclasses.dataclass
class Modeller:
    """Refits after each trial, starting from its last fits."""

    plant: Plant
    task: Task
    regress_changes: Regress
    regress_reward: Regress
    _fits: dict[Any, Regression] = dataclasses.field(default_factory=dict)
    _horizon: int = 0

    def problem(self, trials: list[Trajectory], starts: np.ndarray) -> Problem:
        dynamics = self._dynamics(trials)
        coordinates = dynamics.coordinates
        data = Transitions.of(trials, coordinates, self.plant.actuator.idle)
        length = self._length(trials)
        return Problem(
            dynamics,
            coordinates,
            self.plant.actuator,
            self._objective(trials, data, coordinates),
            coordinates.start(starts, self.plant.actuator.idle),
            data.states,
            tuple(trials),
            self._choose_horizon(trials, coordinates, length),
            length,
        )

    def realised_return(self, trial: Trajectory) -> float:
        """The sum of the plant's rewards, or minus the user's costs, less the terminal cost."""
        total = trial.rewards.sum()
        if self.task.cost is not None:
            coordinates = Coordinates(
                self.plant.observation_low, self.plant.observation_high, len(self.plant.actuator.low)
            )
            total = -step_costs(
                StepCost(coordinates, self.task.cost, None), trial.observations[:-1], trial.actions
            ).sum()
        if self.task.terminal_cost is not None and not trial.terminated:
            total -= np.asarray(self.task.terminal_cost(trial.observations[-1])).item()
        return float(total)

    def _length(self, trials: list[Trajectory]) -> int:
        """How long the controller must last. Trials cut short by the user say only that episodes are longer."""
        if self.task.terminal_cost is not None and self.task.steps:
            return self.task.steps
        ran_out = [len(trial.rewards) for trial in trials if trial.truncated]
        return max(ran_out) if ran_out else max(200, *(len(trial.rewards) for trial in trials))

    def _choose_horizon(self, trials: list[Trajectory], coordinates: Coordinates, length: int) -> int:
        """Long enough for the plant to cross its range a few times at its top speed."""
        if self.task.terminal_cost is not None:
            return length
        encoded = [np.asarray(coordinates.encode(trial.observations)) for trial in trials]
        values, changes = (
            np.concatenate(encoded),
            np.abs(np.concatenate([np.diff(part, axis=0) for part in encoded])).max(axis=0),
        )
        moving = changes > 0
        crossing = (
            np.exp(np.log(np.ptp(values, axis=0)[moving] / changes[moving]).mean()) if moving.any() else 1.0
        )
        wanted = next((horizon for horizon in _HORIZONS if horizon >= 3.5 * crossing), _HORIZONS[-1])
        self._horizon = max(self._horizon, wanted)
        # An episode that is only a little longer is taken whole.
        return min(self.task.horizon or (length if length <= 1.5 * self._horizon else self._horizon), length)

    def _dynamics(self, trials: list[Trajectory]) -> EmulatedDynamics:
        """With the shortest history that a longer one does not clearly beat."""
        best, missed = self._fit_dynamics(trials, self.task.history or 0)
        rows, width = sum(len(trial.rewards) for trial in trials), best.state_size + best.action_size
        for history in range(1, _LONGEST_HISTORY + 1) if self.task.history is None else ():
            patience_left = history <= best.coordinates.history + 2
            if missed.max() < _NEGLIGIBLE_MISS or rows < 4 * width * (history + 1) or not patience_left:
                break
            longer, longer_missed = self._fit_dynamics(trials, history)
            # Averaging sensor noise gains at most a factor of √2. More than that means hidden state or delay.
            if np.any((longer_missed < 0.6 * missed) & (missed > _NEGLIGIBLE_MISS)):
                best, missed = longer, longer_missed
        return best

    def _fit_dynamics(self, trials: list[Trajectory], history: int) -> tuple[EmulatedDynamics, np.ndarray]:
        """The dynamics, and the share of each change's size that held-out predictions miss."""
        plant, physics = self.plant, self.task.physics
        recordings = [trial.observations for trial in trials]
        coordinates = find_coordinates(
            recordings,
            plant.observation_low,
            plant.observation_high,
            len(plant.actuator.low),
            self.task.angles,
            history,
            plant.actuator.rate is not None,
        )
        data = Transitions.of(trials, coordinates, plant.actuator.idle)
        data = data.take(~coordinates.saturated(data.next_observations))
        changes = coordinates.change(coordinates.observation(data.states), data.next_observations)
        size = np.sqrt(np.mean(changes**2, axis=0)) + 1e-300
        if physics is not None:
            changes -= _by_row(
                lambda states, actions: known_change(physics, coordinates, states, actions),
                data.states,
                data.actions,
            )
        key = ("changes", history, coordinates.circles)
        fit = self._fits[key] = self.regress_changes(
            coordinates.inputs(data.states, data.actions), changes, previous=self._fits.get(key)
        )
        return EmulatedDynamics(coordinates, fit.emulator, fit.noise_sd, physics), fit.held_out_sd / size

    def _step_cost(self, data: Transitions, coordinates: Coordinates) -> StepCost:
        if self.task.cost is not None:
            return StepCost(coordinates, self.task.cost, None)
        data = data.take(~data.ended)  # the last step's bonus or penalty belongs to the ending
        inputs = coordinates.inputs(data.states, data.actions)
        key = ("reward", inputs.shape[1])
        self._fits[key] = self.regress_reward(inputs, data.rewards[:, None], previous=self._fits.get(key))
        return StepCost(coordinates, None, self._fits[key].emulator)

    def _objective(self, trials: list[Trajectory], data: Transitions, coordinates: Coordinates) -> Objective:
        step_cost = self._step_cost(data, coordinates)
        costs = step_costs(step_cost, data.states, data.actions)
        encoded = np.asarray(coordinates.encode(np.concatenate([trial.observations for trial in trials])))
        centre, scale = encoded.mean(axis=0), Scaling.of(encoded).span / 3
        stake = max(np.ptp(costs), abs(costs.mean())) or 1.0

        goals = np.zeros(len(costs), bool)
        for trial, end in zip(trials, np.cumsum([len(trial.rewards) for trial in trials]), strict=True):
            goals[end - 1] = trial.terminated and is_goal(
                trial, costs[end - len(trial.rewards) : end], data.rewards[~data.ended]
            )
        arrivals = (np.asarray(coordinates.encode(data.next_observations)) - centre) / scale
        firsts = (
            np.asarray(coordinates.encode(np.array([trial.observations[0] for trial in trials]))) - centre
        ) / scale
        endings = []
        for rows, goal in ((data.ended & ~goals, False), (goals, True)):
            if rows.any():
                final = 0.0 if self.task.cost is not None else np.mean(-data.rewards[rows] - costs[rows])
                # Failing is made worse than any step seen, and arriving better, whatever the costs' sign.
                lasting = min(costs.min(), 0) - stake if goal else max(costs.max(), 0) + stake
                weights = fit_hazard(np.concatenate([firsts, arrivals[~rows]]), arrivals[rows], goal)
                endings.append(Ending(weights, np.asarray(final), np.asarray(lasting)))

        # A cost that ignores the state gives nothing to aim for, except not failing or finding the goal.
        shuffled = step_costs(step_cost, np.roll(data.states, len(costs) // 2, axis=0), data.actions)
        aimless = (
            self.task.terminal_cost is None
            and np.abs(shuffled - costs).mean() < 0.01 * stake
            and not goals.any()
        )
        caution = (1.0 if endings else -3.0) * stake if aimless else 0.0
        return Objective(
            step_cost, self.task.terminal_cost, tuple(endings), centre, scale, np.asarray(caution)
        )

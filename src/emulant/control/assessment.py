"""How far to trust a controller, from simulations on plants drawn from the posterior."""

import dataclasses
from typing import NamedTuple

import numpy as np

from emulant.control.policies import Policy, TimeVarying, Trainable
from emulant.control.simulation import PARTICLES, Problem, Simulation, draw_plants, quiet_paths, simulate
from emulant.core.transforms import Scaling, varies
from emulant.dynamics.coordinates import Coordinates

LONGEST = 1000  # steps simulated
_NEAR = 0.1  # of each channel's range
_NEGLIGIBLE_CHANCE = 0.05


@dataclasses.dataclass(frozen=True)
class Assessment:
    """Costs are totals over `steps` steps, from the designed starts, one on each of `draws` plants."""

    draws: int
    steps: int
    cost_mean: float
    cost_low: float  # these two bound 90%
    cost_high: float
    idle_cost: float  # the mean cost of doing nothing
    beats_idle: bool
    end_chance: float  # that the plant ends the episode, by failure or at a goal
    failure_chance: float  # that it does so by failure
    limit_chance: float | None  # that any state limit is broken at any step
    allowed_chance: float | None
    outside_share: (
        float  # of the simulated steps, further than a tenth of some channel's range from every trial
    )
    pole_parts: np.ndarray | None  # real and imaginary; None if it does not settle
    stable_share: (
        float | None
    )  # of the plants on which it settles, those with every pole inside the unit circle

    @property
    def poles(self) -> np.ndarray | None:
        """Discrete-time closed-loop poles where it settles, on a typical drawn plant, slowest first."""
        return None if self.pole_parts is None else self.pole_parts[0] + 1j * self.pole_parts[1]

    @property
    def meets_limits(self) -> bool:
        return (
            self.limit_chance is None
            or self.allowed_chance is None
            or self.limit_chance <= self.allowed_chance
        )


class Performance(NamedTuple):
    """For each episode, real or simulated: its cost, and the chance of each outcome."""

    cost: np.ndarray
    failed: np.ndarray
    reached_goal: np.ndarray
    broke_limit: np.ndarray

    def beats(self, other: "Performance") -> bool:
        """From the same starts, always or by two standard errors.

        Outcomes come first, since ending early saves cost.
        """
        own, others = (
            part.reached_goal - np.maximum(part.failed, part.broke_limit) for part in (self, other)
        )
        if abs(np.mean(own - others)) > max(_margin(own - others), _NEGLIGIBLE_CHANCE):
            return bool(np.mean(own - others) > 0)
        gains = other.cost - self.cost
        return bool(gains.mean() > _margin(gains) or np.all(gains > 0))


def _margin(differences: np.ndarray) -> float:
    return float(2 * differences.std() / np.sqrt(len(differences)))


def performance(problem: Problem, simulation: Simulation) -> Performance:
    objective, survival = problem.objective, simulation.survival
    ended = -np.diff(survival, axis=0, prepend=1.0)
    kinds = {ending.is_failure for ending in objective.endings}
    failing = (
        np.asarray(objective.failing_share(simulation.paths.states[1:]))
        if len(kinds) == 2
        else float(True in kinds)
    )
    failed = np.sum(ended * failing, axis=0)
    broke = np.zeros_like(failed) if objective.limits is None else worst_excesses(problem, simulation) > 0
    return Performance(simulation.cost, failed, 1 - survival[-1] - failed, broke)


def doing_nothing(policy: Policy, problem: Problem) -> Policy:
    """The idle action at every step. If it can, it shares the policy's structure and compiled code."""
    law, idle = policy.stand_in, problem.actuator.idle
    if isinstance(law, Trainable):
        return dataclasses.replace(law, actuator=dataclasses.replace(law.actuator, low=idle, high=idle))
    return TimeVarying(np.zeros((1, len(idle), problem.starts.shape[1])), idle[None], problem.actuator)


def worst_excesses(problem: Problem, simulation: Simulation) -> np.ndarray:
    """For each particle, how far past the state limits it went while its episode lasted."""
    assert problem.objective.limits is not None
    observations = problem.objective.step_cost.coordinates.observation(simulation.paths.states[1:])
    excesses = problem.objective.limits.excess(observations)
    return np.where(_running(simulation), excesses, -np.inf).max(axis=0)


def _running(simulation: Simulation) -> np.ndarray:
    return np.vstack([np.ones_like(simulation.survival[:1]), simulation.survival[:-1]]) > 0.5


def simulate_episodes(problem: Problem, policy: Policy, seed: int) -> Simulation:
    draws = 8 * PARTICLES if policy.stand_in is policy else PARTICLES  # a planner costs far more to simulate
    return simulate(problem, policy, min(problem.length, LONGEST), draws, seed)


def assess(problem: Problem, policy: Policy, allowed_chance: float, seed: int) -> Assessment:
    simulation = simulate_episodes(problem, policy, seed)
    own = performance(problem, simulation)
    idle = performance(
        problem,
        simulate(problem, doing_nothing(policy, problem), len(simulation.survival), len(own.cost), seed),
    )
    limited = problem.objective.limits is not None
    poles = _poles(problem, policy.stand_in, np.random.default_rng(seed))
    radii = np.abs(poles).max(axis=1) if poles is not None else np.zeros(0)
    typical = (
        None
        if poles is None
        else np.array(sorted(poles[np.argsort(radii)[len(radii) // 2]], key=abs, reverse=True))
    )
    return Assessment(
        draws=len(simulation.cost),
        steps=len(simulation.survival),
        cost_mean=float(simulation.cost.mean()),
        cost_low=float(np.quantile(simulation.cost, 0.05)),
        cost_high=float(np.quantile(simulation.cost, 0.95)),
        idle_cost=float(idle.cost.mean()),
        beats_idle=own.beats(idle),
        failure_chance=float(own.failed.mean()),
        end_chance=float(1 - simulation.survival[-1].mean()),
        limit_chance=float(own.broke_limit.mean()) if limited else None,
        allowed_chance=allowed_chance if limited else None,
        outside_share=_outside_share(problem, simulation, np.random.default_rng(seed)),
        pole_parts=None if typical is None else np.array([typical.real, typical.imag]),
        stable_share=None if poles is None else float(np.mean(radii < 1)),
    )


def _outside_share(problem: Problem, simulation: Simulation, rng: np.random.Generator) -> float:
    coordinates = problem.coordinates
    states = rng.choice(simulation.paths.states[:-1][_running(simulation)], 500)
    seen, simulated = (
        np.asarray(coordinates.encode(coordinates.observation(part))) for part in (problem.visited, states)
    )
    scaling = Scaling.of(seen)
    seen = np.ascontiguousarray(scaling(seen).T)
    return float(
        np.mean([np.abs(seen - point[:, None]).max(axis=0).min() > _NEAR for point in scaling(simulated)])
    )


def _poles(problem: Problem, policy: Policy, rng: np.random.Generator) -> np.ndarray | None:
    """(plants, poles) for the drawn plants on which the noise-free loop comes to rest, if most do.

    Differences through the compiled simulation give the Jacobians, and spare a compilation.
    """
    coordinates, plants = problem.coordinates, draw_plants(problem, rng)
    rest = rng.choice(problem.starts, PARTICLES)
    for _ in range(-(-min(problem.length, LONGEST) // problem.horizon) + 2):
        earlier, rest = rest, quiet_paths(problem, plants, policy, rest)[-1]
    ranges = np.ptp(_difference(coordinates, problem.visited[:1], problem.visited), axis=0)
    # A channel that no trial moved, such as a target, is a parameter and has no pole.
    steps = np.concatenate([np.diff(trial.observations, axis=0) for trial in problem.trials])
    idle = np.flatnonzero(~(varies(steps) | steps.any(axis=0))[coordinates.changing])
    moving = np.setdiff1d(
        np.flatnonzero(ranges > 0), [index + slot for slot in _slots(coordinates) for index in idle]
    )
    settled = np.all(
        np.abs(_difference(coordinates, earlier, rest))[:, moving] < 0.02 * ranges[moving], axis=1
    )
    if settled.mean() < 0.5 or not len(moving):
        return None
    columns = []
    for index in moving:
        nudge = 2e-3 * ranges[index] * (np.arange(len(ranges)) == index)
        behind, ahead = (
            quiet_paths(problem, plants, policy, _moved(coordinates, rest, side * nudge))[1]
            for side in (-1, 1)
        )
        columns.append(_difference(coordinates, behind, ahead)[:, moving] / (2 * nudge[index]))
    return np.linalg.eigvals(np.stack(columns, axis=-1)[settled])


def _slots(coordinates: Coordinates) -> list[int]:
    """Where each observation of the window begins in a `_difference`."""
    size = len(coordinates.changing)
    return [0] + [size + lag * (size + coordinates.action_size) for lag in range(coordinates.history)]


def _difference(coordinates: Coordinates, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """A whole state's change, with one number for a cosine-sine pair, which cannot leave its circle."""
    pairs = enumerate(zip(coordinates.parts(before), coordinates.parts(after), strict=True))
    return np.hstack(
        [
            coordinates.change(old, new) if coordinates.is_observation(part) else new - old
            for part, (old, new) in pairs
        ]
    )


def _moved(coordinates: Coordinates, states: np.ndarray, difference: np.ndarray) -> np.ndarray:
    moved, start = [], 0
    for part, values in enumerate(coordinates.parts(states)):
        observed = coordinates.is_observation(part)
        change = difference[
            start : (start := start + (len(coordinates.changing) if observed else coordinates.action_size))
        ]
        moved.append(coordinates.advance(values, change) if observed else values + change)
    return np.hstack(moved)

"""One step of mirror descent: local controllers near the global policy, which is then regressed on them."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from emulant.control.distil import Lessons, distil
from emulant.control.ilqg import local_problem
from emulant.control.objective import Objective
from emulant.control.policies import Trainable
from emulant.control.riccati import LocalController, LocalProblem, budget_factor, saving, solve_within
from emulant.control.rollout import Paths, rollout
from emulant.core.arrays import Array, workers
from emulant.core.compiling import serial
from emulant.dynamics.interface import Step

# Local problems see actions on the scale where their bounds are ±1, which makes a rate limit a plain box.
_WIDTH = 0.1  # the sd that the global policy is taken to have
_LEAST_BUDGET, _MOST_BUDGET = 1e-3, 1.5


class Fleet(NamedTuple):
    """Start states, each with its own drawn plant and noise."""

    step: Step
    starts: Array
    noise: Array  # (steps, particles, state size)


class Flown(NamedTuple):
    paths: Paths
    survival: Array  # (steps + 1, particles): the chance of reaching each state
    costs: Array  # (particles,)


class Advice(NamedTuple):
    """Each array has a leading axis of particles."""

    problems: LocalProblem
    lessons: Lessons
    log_duals: Array


@serial
def _fly(fleet: Fleet, policy: Trainable, objective: Objective) -> Flown:
    paths = rollout(fleet.step, policy, fleet.starts, fleet.noise)
    outcome = objective(paths)
    survival = jnp.concatenate([jnp.ones_like(outcome.survival[:1]), outcome.survival])
    return Flown(
        paths, survival, outcome.guided.sum(axis=0) + survival[-1] * objective.at_end(paths.states[-1])
    )


def _linearised(policy: Trainable, states: Array) -> tuple[Array, Array]:
    """The policy's action at each state, and its gain."""

    def act(state: Array) -> tuple[Array, Array]:
        unit = policy.squash(policy.drive(state)).astype(float)
        return unit, unit

    return jax.vmap(jax.jacrev(act, has_aux=True))(states)[::-1]


def _jacobians(fleet: Fleet, policy: Trainable, paths: Paths) -> Array:
    """By state and action, at each step and particle. Particles do not interact, so they share probes."""
    size = fleet.starts.shape[1]

    def at(now: tuple[Array, Array, Array, Array]) -> Array:
        states, actions, time, noise = now

        def advance(points: Array) -> Array:
            states, units = points[:, :size], points[:, size:]
            return fleet.step(states, policy.actuator.from_unit(states, units), time, noise)

        points = jnp.hstack([states, policy.actuator.to_unit(states, actions)])
        _, push = jax.linearize(advance, points)
        probe = jax.vmap(lambda direction: push(jnp.broadcast_to(direction, points.shape)), out_axes=2)
        return probe(jnp.eye(points.shape[1]))

    return jax.lax.map(at, (paths.states[:-1], paths.actions, jnp.arange(len(fleet.noise)), fleet.noise))


@serial
def _advise(
    fleet: Fleet, flown: Flown, policy: Trainable, objective: Objective, budget: Array, guess: Array
) -> Advice:
    """Solve a local problem along each particle's path, within `budget` nats a step of the policy."""
    steps = len(fleet.noise)

    def along(states: Array, jacobians: Array, survival: Array) -> Advice:
        def stage_cost(state: Array, unit: Array, time: Array) -> Array:
            action = policy.actuator.from_unit(state, unit)
            return survival[time] * objective.stage(state, action, steps - time)

        units, gains = _linearised(policy, states[:-1])
        problem = local_problem(
            stage_cost,
            lambda state: survival[-1] * objective.at_end(state[None]),
            Paths(states, units),
            (jacobians, jnp.zeros((steps, 1, 1))),  # the path has its noise already
            (-1.0, 1.0),
        )
        precisions = jnp.tile(jnp.eye(units.shape[1]) / _WIDTH**2, (steps, 1, 1))
        found = solve_within(
            problem, LocalController(gains, jnp.zeros_like(units), precisions), steps * budget, guess
        )
        weights = found.controller.precision * survival[:-1, None, None]
        return Advice(problem, Lessons(states[:-1], found.controller.offset, weights), found.log_dual)

    jacobians = _jacobians(fleet, policy, flown.paths)
    return jax.vmap(along, in_axes=1)(flown.paths.states, jacobians, flown.survival)


@serial
def _forecast(advice: Advice, before: Trainable, after: Trainable) -> Array:
    """What the local problems expect the new global policy to save."""

    def along(problem: LocalProblem, states: Array, precisions: Array) -> Array:
        units, gains = _linearised(after, states)
        return saving(problem, LocalController(gains, units - _linearised(before, states)[0], precisions))[0]

    return jax.vmap(along)(advice.problems, advice.lessons.states, advice.lessons.precisions)


class Descent(NamedTuple):
    policy: Trainable
    budget: float = 0.3  # nats a step
    log_dual: float = np.nan  # a first guess for the next search


def _pooled(advice: Sequence[Advice]) -> tuple[Lessons, float]:
    """One table of all the starts' lessons, and their median log η.

    Each start spends the same budget, so one that is already solved would speak as loudly as one with much to
    gain. Weights of η would undo that, but hand the fit to paths on a knife edge. A capped √η lies between.
    """
    lessons, log_duals = jax.tree.map(
        lambda *parts: np.concatenate(parts), *((part.lessons, part.log_duals) for part in advice)
    )
    solved = np.isfinite(log_duals)
    usual, cap = np.quantile(log_duals[solved] if solved.any() else 0.0, [0.5, 0.75])
    stakes = solved * np.exp(np.minimum(log_duals - cap, 0) / 2)
    lessons = lessons._replace(precisions=lessons.precisions * stakes[:, None, None, None])
    return Lessons(*(np.nan_to_num(part).reshape(-1, *part.shape[2:]) for part in lessons)), float(usual)


def descend(
    descent: Descent, fleets: list[Fleet], objective: Objective, rng: np.random.Generator
) -> tuple[Descent, np.ndarray]:
    """The step, taken only if it pays, and the last states of the episodes that were still running."""
    policy, budget, guess = descent.policy, descent.budget, np.asarray(descent.log_dual)

    def consult(fleet: Fleet) -> tuple[Flown, Advice]:
        flown = _fly(fleet, policy, objective)
        return jax.device_get((flown, _advise(fleet, flown, policy, objective, np.asarray(budget), guess)))

    def check(fleet: Fleet, flown: Flown, advice: Advice) -> tuple[Array, Array]:
        return np.asarray(_forecast(advice, policy, taught)), flown.costs - np.asarray(
            _fly(fleet, taught, objective).costs
        )

    flights, advice = zip(*workers().map(consult, fleets), strict=True)
    lessons, log_dual = _pooled(advice)
    taught = distil(policy, lessons, rng)
    predicted, actual = np.hstack(list(workers().map(check, fleets, flights, advice)))
    # Medians, because a few linear models always blow up.
    factor, pays = budget_factor(np.median(predicted), np.median(actual)), actual.mean() > 0
    budget = float(np.clip(budget * (factor if pays else min(factor, 0.5)), _LEAST_BUDGET, _MOST_BUDGET))
    ends = np.concatenate([flown.paths.states[-1][flown.survival[-1] > 0.5] for flown in flights])
    return Descent(taught if pays else policy, budget, log_dual), ends

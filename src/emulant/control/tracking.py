"""Designing a regulator on an identified plant."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from scipy.linalg import block_diag, solve_discrete_are

from emulant.control.assessment import Assessment, assess
from emulant.control.distil import imitate
from emulant.control.limits import Actuator
from emulant.control.loop import Loop, Plant
from emulant.control.objective import Objective, StepCost
from emulant.control.pilco import Pilco, fresh_policy
from emulant.control.policies import Policy, Trainable
from emulant.control.regulator import Observer, Regulator, Roles
from emulant.control.rollout import Paths, rollout
from emulant.control.simulation import PARTICLES, Problem, quiet_paths, simulate
from emulant.control.tightening import Tightening
from emulant.core.arrays import Array, cast
from emulant.core.compiling import compiled
from emulant.core.emulator import in_single_precision
from emulant.dynamics.coordinates import Coordinates
from emulant.dynamics.interface import Trajectory
from emulant.identification.ensemble import Ensemble
from emulant.identification.members import ANCHORS, anchor_rows, linearised
from emulant.identification.records import Record

_STARTS = 1024
_GAIN_SD, _LOAD_SD = 0.05, 0.1  # the second in sds of the logged input
_SETTLING_HORIZONS = 12


class Goal(NamedTuple):
    """In physical units. Weights are on squared shares of each channel's range."""

    roles: Roles
    actuator: Actuator
    references: np.ndarray  # (2, tracked): the lowest and highest of each
    measured: np.ndarray  # (2, measured inputs), likewise
    weights: np.ndarray
    move_weights: np.ndarray
    limits: np.ndarray | None  # (2, outputs)
    probability: float
    horizon: int | None
    law: str


class _Cost(eqx.Module):
    loop: Loop
    weights: Array
    move_weights: Array

    def __call__(self, state: Array, action: Array) -> Array:
        now = self.loop.unravel(state)
        errors = now.outputs[np.array(self.loop.observer.roles.tracked)] - now.references
        return self.weights @ errors**2 + self.move_weights @ (action - now.action) ** 2


class Design(NamedTuple):
    regulator: Regulator
    assessment: Assessment
    offsets: np.ndarray  # each tracked output's median distance from a steady reference, in the long run
    settled_share: float  # of plants and references, those where every distance is under 0.5% of the range


def _observer(ensemble: Ensemble, log: Record, roles: Roles, horizon: int) -> Observer:
    """A steady Kalman filter on the leading model, linearised over the log."""
    member, rows = ensemble.leader, anchor_rows(len(log))
    (transition, drive), (sensor, _) = linearised(member, log.inputs[rows])
    order, outputs = len(transition), len(sensor)
    # Misfit is blamed half on unseen pushes at the inputs, and half on a drift of the outputs.
    drift = np.maximum(member.disturbance * (1 - member.persistence**2), (0.2 / horizon) ** 2)
    pushes = 0.03**2 * drive @ drive.T + 1e-10 * np.eye(order)
    slopes, reading = block_diag(transition, 0.9999 * np.eye(outputs)), np.hstack([sensor, np.eye(outputs)])
    noise = np.diag(np.maximum(member.noise, 0.01**2))
    covariance = solve_discrete_are(slopes.T, reading.T, block_diag(pushes, np.diag(drift)), noise)
    filtering = np.linalg.solve(reading @ covariance @ reading.T + noise, reading @ covariance).T
    gain = np.vstack([block_diag(transition, np.eye(outputs)) @ filtering, reading @ filtering])

    seen = np.column_stack([log.filled().outputs[rows], np.ones(ANCHORS)])
    cold = np.linalg.lstsq(seen, np.hstack([member.anchors, log.inputs[rows]]), rcond=0.02)[0].T
    # With more references than actuators, some offset must stay, and an integrator would only wind up.
    pace = 1.5 / horizon * (len(roles.tracked) <= len(roles.driven))
    band = np.maximum(0.08, 2 * np.sqrt(member.noise[list(roles.tracked)]))
    return Observer(
        member.model,
        gain,
        cold,
        ensemble.inputs.scaling,
        ensemble.outputs.scaling,
        roles,
        np.asarray(pace),
        band,
    )


@compiled
def _situations(loop: Loop, plants: Plant, rows: Array, inputs: Array, signals: Array, warm: Array) -> Array:
    """Plants as they were at anchors of the log. A `warm` observer has been watching them."""
    observer = loop.observer

    def at(plant: Plant, row: Array, inputs: Array, signals: Array, warm: Array) -> Array:
        member = jax.tree.map(lambda leaf: jnp.asarray(leaf)[plant.member.astype(int)], loop.members)
        state, outputs = member.model(member.anchors[row], inputs)
        outputs = observer.outputs.low + observer.outputs.span * (outputs + plant.disturbance)
        cold = observer.start(outputs)
        watched = observer.model(jnp.asarray(loop.members.anchors)[0, row, : len(cold.state)], inputs)[0]
        queue = jnp.broadcast_to(inputs, cold.queue.shape)
        memory = cold._replace(state=jnp.where(warm, watched, cold.state), queue=queue)
        action = (observer.inputs.low + observer.inputs.span * inputs)[np.array(observer.roles.driven)]
        action = jnp.clip(action, loop.actuator.low, loop.actuator.high)
        return ravel_pytree(loop.situation(memory, plant._replace(state=state), outputs, signals, action))[0]

    return jax.vmap(at)(plants, rows, inputs, signals, warm)


def _starts(loop: Loop, ensemble: Ensemble, log: Record, rng: np.random.Generator) -> np.ndarray:
    members, rows = (
        rng.choice(len(ensemble.shares), _STARTS, p=ensemble.shares),
        rng.integers(ANCHORS, size=_STARTS),
    )
    inputs = log.inputs[anchor_rows(len(log))][rows]
    disturbances = np.sqrt(ensemble.members.disturbance[members]) * rng.standard_normal(
        (_STARTS, len(ensemble.misfit))
    )
    gains, loads = (
        rng.normal(1, _GAIN_SD, inputs.shape),
        rng.normal(0, _LOAD_SD, inputs.shape) * ensemble.known,
    )
    plants = Plant(
        members * 1.0, np.zeros((_STARTS, 0)), disturbances, gains, loads * (rng.random((_STARTS, 1)) < 0.5)
    )
    signals = rng.uniform(loop.ranges[0], loop.ranges[1], (_STARTS, loop.ranges.shape[1]))
    return np.asarray(_situations(loop, plants, rows, inputs, signals, rng.random(_STARTS) < 0.75))


class Tracking:
    """`log` is standardised, with its inputs delayed."""

    def __init__(self, ensemble: Ensemble, log: Record, goal: Goal, rng: np.random.Generator) -> None:
        self._ensemble, self._goal, self._rng = ensemble, goal, rng
        horizon = goal.horizon or int(
            np.clip(3 * ensemble.memory + 2 * ensemble.delays.max(), 30, 200 + ensemble.delays.max())
        )
        tracked = list(goal.roles.tracked)
        self._spans = np.ptp(ensemble.outputs.range, axis=0)[tracked]
        # The law must follow a trimmed reference a little beyond those that the user will give.
        ranges = np.hstack([goal.references + np.outer([-0.03, 0.03], self._spans), goal.measured])
        observer = _observer(ensemble, log, goal.roles, horizon)
        self._loop = loop = Loop(ensemble.members, observer, goal.actuator, ranges, np.asarray(0.5 / horizon))
        features, size = loop.shapes.features.size, loop.state_size
        self._outputs = slice(features, features + len(ensemble.misfit))
        self._references = slice(self._outputs.stop, self._outputs.stop + len(tracked))
        visited = starts = _starts(loop, ensemble, log, rng)
        self._bounds = None
        if goal.limits is not None:
            self._bounds = np.tile([[-np.inf], [np.inf]], size)
            self._bounds[:, self._outputs] = goal.limits
            starts = self._recoverable(starts, goal.limits, horizon)
        strokes = np.maximum(goal.actuator.high - goal.actuator.low, 1e-100)
        cost = _Cost(loop, goal.weights / self._spans**2, goal.move_weights / strokes**2)
        objective = Objective(
            StepCost(Coordinates.unbounded(size, loop.action_size), cost, None),
            None,
            (),
            np.zeros(size),
            np.ones(size),
            np.zeros(()),
        )
        self._problem = Problem(
            loop,
            Coordinates.unbounded(features, loop.action_size),
            goal.actuator,
            objective,
            starts,
            visited,
            (),
            horizon,
            4 * horizon,
        )

    def _recoverable(self, starts: np.ndarray, limits: np.ndarray, horizon: int) -> np.ndarray:
        """A plant that is already heading over a limit is beyond any controller's help."""
        noise = np.zeros((horizon // 2, *starts.shape), np.float32)
        outputs = np.asarray(_coasting(self._loop, starts, noise))[..., self._outputs]
        slack = (
            np.minimum(outputs - limits[0], limits[1] - outputs) / self._ensemble.outputs.scaling.span
        ).min(axis=(0, 2))
        return starts[slack >= min(0.3, np.quantile(slack, 0.9))]

    def design(self, previous: Regulator | None, advance: Callable[[float], None]) -> Design:
        goal, problem = self._goal, self._problem
        search = Pilco(
            goal.law,
            None if previous is None else self._imitation(previous),
            problem.starts.shape[1],
            trims=False,
        )
        targets = np.full((2, problem.starts.shape[1]), np.nan)
        targets[:, self._outputs.start + np.array(goal.roles.tracked)] = goal.references
        stake = float(goal.weights.sum()) * 0.1
        *_, (problem, law) = Tightening(search, self._bounds, goal.probability, targets).designs(
            problem, stake, self._rng, True, advance
        )
        assert isinstance(law, Trainable)
        return Design(
            Regulator(self._loop.observer, law, goal.references.mean(axis=0)), *self._judged(problem, law)
        )

    def _imitation(self, previous: Regulator) -> Trainable:
        """A law on this observer that acts as the earlier controller does on these plants."""
        problem = self._problem
        starts = self._rng.choice(problem.starts, 4 * PARTICLES)
        noise = self._rng.standard_normal((problem.horizon, *starts.shape))
        paths = jax.device_get(_under(previous, self._loop, starts, noise))
        states, actions = (part.reshape(-1, part.shape[-1]) for part in (paths.states[:-1], paths.actions))
        law = in_single_precision(fresh_policy(self._goal.law, problem, self._rng))
        return cast(imitate(law, states, actions, self._rng), np.float64)

    def _judged(self, problem: Problem, law: Trainable) -> tuple[Assessment, np.ndarray, float]:
        """On the references that the user asked for."""
        goal, seed = self._goal, int(self._rng.integers(2**31))
        loop = dataclasses.replace(self._loop, ranges=np.hstack([goal.references, goal.measured]))
        starts = problem.starts.copy()
        starts[:, self._references] = starts[:, self._references].clip(*goal.references)
        problem = problem._replace(
            dynamics=loop, starts=starts, coordinates=problem.objective.step_cost.coordinates
        )
        paths = [self._rng.choice(starts, PARTICLES)[None]]
        for _ in range(_SETTLING_HORIZONS):
            paths.append(quiet_paths(problem, loop, law, paths[-1][-1]))
        last = paths[-1]
        offsets = np.abs(
            last[..., self._outputs][..., list(goal.roles.tracked)] - last[..., self._references]
        ).max(axis=0)

        # Whatever stays put without noise, such as a reference, is no state of the loop, and has no pole.
        trials = tuple(Trajectory(path, path[1:, :0], path[1:, 0]) for path in paths[1].swapaxes(0, 1))
        assessment = assess(problem._replace(trials=trials), law, round(1 - goal.probability, 12), seed)
        states, actions = simulate(problem, law, problem.length, PARTICLES, seed).paths
        units, driven = self._ensemble, list(goal.roles.driven)
        inputs = np.tile(units.inputs.scaling.low, (*actions.shape[:2], 1))
        inputs[..., driven] = actions
        outside = units.outputs.excess(units.outputs.standardised(states[1:, :, self._outputs])).any(axis=-1)
        outside |= units.inputs.excess(units.inputs.standardised(inputs)).any(axis=-1)
        assessment = dataclasses.replace(assessment, outside_share=float(outside.mean()))
        return (
            assessment,
            np.median(offsets, axis=0),
            float(np.mean((offsets < 0.005 * self._spans).all(axis=1))),
        )


class _Outside(Policy):
    """A whole regulator, with its own observer, acting on the loop."""

    regulator: Regulator
    loop: Loop

    def initial_memory(self) -> Array:
        return self.regulator.initial_memory()

    def act(self, memory: Array, state: Array, time: Array) -> tuple[Array, Array]:
        now = self.loop.unravel(state)
        action, memory = self.regulator.respond(
            memory, now.outputs, now.measured, now.references, now.action, time
        )
        return self.loop.actuator.clip(state, action), memory


@compiled
def _coasting(loop: Loop, starts: Array, noise: Array) -> Array:
    """With the last action held."""

    def step(states: Array, noise: Array) -> tuple[Array, Array]:
        return loop(states, states[:, -loop.action_size :], jnp.zeros(()), noise), states

    return jax.lax.scan(step, starts, noise)[1]


@compiled
def _under(regulator: Regulator, loop: Loop, starts: Array, noise: Array) -> Paths:
    return rollout(loop, _Outside(regulator, loop), starts, noise)

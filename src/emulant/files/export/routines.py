"""What is exported: a controller's step or a prediction, with its handling of bad input and its tests.

Each is a single traced function that returns one vector, status first. So both targets share every rule.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from emulant.control.policies import Feedback, TimeVarying
from emulant.control.regulator import Regulator
from emulant.control.runner import Runner
from emulant.core.arrays import Array
from emulant.errors import EmulantError
from emulant.files.export.graph import Program
from emulant.files.export.tracing import trace

OK, BAD_INPUT, NOT_FINITE = 0, 1, 2
TOLERANCE = 1e-6
FIELDS = ("mean", "sd", "low", "high", "latent_sd")
_LARGEST_INPUT = 1e150


@dataclasses.dataclass(frozen=True)
class Routine:
    """A program, and what the library itself gave for some inputs."""

    program: Program
    test_inputs: np.ndarray  # (cases, inputs)
    test_results: np.ndarray  # (cases, results)
    scales: np.ndarray  # of each result

    def run_tests(self) -> np.ndarray:
        return np.array([self.program(row)[1:] for row in self.test_inputs])

    @functools.cached_property
    def error(self) -> float:
        """The program's largest disagreement with the library, in scales."""
        return float(np.max(np.abs(self.run_tests() - self.test_results) / self.scales))

    @property
    def tolerance(self) -> float:
        """For the self-test. Where rounding shows in the results, another machine's will show as much."""
        return max(TOLERANCE, float(f"{10 * self.error:.0e}"))


@dataclasses.dataclass(frozen=True)
class ControllerRoutine(Routine):
    """(memory, observation) to [status, action, memory]. An episode's memory starts as zeros."""

    episode: int  # the tests reset after this many steps
    low: Array
    high: Array
    observations: tuple[str, ...]  # their names, where they have any
    actions: tuple[str, ...]

    @property
    def memory_size(self) -> int:
        return self.program.inputs[0].size

    def run_tests(self) -> np.ndarray:
        actions = []
        for episode in self.test_inputs.reshape(-1, self.episode, self.test_inputs.shape[1]):
            memory = np.zeros(self.memory_size)
            for observation in episode:
                action, memory = np.split(self.program(memory, observation)[1:], [len(self.low)])
                actions.append(action)
        return np.array(actions)


@dataclasses.dataclass(frozen=True)
class ModelRoutine(Routine):
    """A row to [status, extrapolating, each of FIELDS for every output]. A label enters as its position."""

    inputs: tuple[str, ...]
    categories: tuple[tuple[str, ...] | None, ...]
    outputs: tuple[str, ...]


def _status(valid_input: Array, results: Array) -> Array:
    return jnp.where(valid_input, jnp.where(jnp.isfinite(results).all(), OK, NOT_FINITE), BAD_INPUT)


def controller_step(parts: dict[str, Any], memory: Array, observation: Array) -> Array:
    """`Runner.__call__` without its branches.

    The memory is the last state, the last action, the policy's own memory and the clock.
    """
    coordinates, actuator, idle = parts["coordinates"], parts["actuator"], parts["idle_action"]
    earlier, sent, own = jnp.split(memory[:-1], np.cumsum([coordinates.state_size, coordinates.action_size]))
    time = memory[-1]
    last = jnp.where(time > 0, sent, idle)
    state = jnp.where(
        time > 0, coordinates.push(earlier, last, observation), coordinates.start(observation, idle)
    )
    chosen, kept = parts["policy"].act(own, state, time.astype(int))
    chosen = actuator.clip(state, chosen)
    valid = jnp.isfinite(observation).all()
    status = _status(valid, chosen)
    action = jnp.where(status == OK, chosen, actuator.clip(last, idle))
    # A bad observation is forgotten, but a rate limit must count from the action that was really sent.
    skipped = jnp.concatenate([earlier, last if actuator.rate is None else action, own, time[None]])
    # A finite one is kept even if it gave no action: otherwise a cause in the history would never leave it.
    advanced = jnp.concatenate([state, action, jnp.where(status == OK, kept, own), time[None] + 1])
    return jnp.concatenate([status[None], action, jnp.where(valid, advanced, skipped)])


def controller_routine(controller: Runner) -> ControllerRoutine:
    policy, coordinates, actuator = controller.policy, controller.coordinates, controller.actuator
    if policy.stand_in is not policy or np.any(policy.initial_memory()):
        raise EmulantError(
            f"A policy of type {type(policy).__name__} carries a plan from step to step, and cannot be"
            " exported. Learn a network, RBF, linear or time-varying policy instead."
        )
    memory = coordinates.state_size + coordinates.action_size + np.size(policy.initial_memory()) + 1
    program = trace(
        controller_step,
        {"policy": policy, "coordinates": coordinates, "actuator": actuator, "idle_action": actuator.idle},
        {"memory": memory, "observation": coordinates.size},
    )
    observations = _test_episodes(controller)
    runner, actions = Runner(policy, coordinates, actuator), []  # the caller's own may be mid-episode
    for episode in observations:
        runner.reset()
        actions += [runner(observation) for observation in episode]
    reach = (actuator.high - actuator.low) / 2
    scales = np.where(np.isfinite(reach) & (reach > 0), reach, np.abs(actions).max(axis=0).clip(1e-300))
    return ControllerRoutine(
        program,
        np.concatenate(observations),
        np.array(actions),
        scales,
        observations.shape[1],
        actuator.low,
        actuator.high,
        getattr(controller, "observations", ()),
        getattr(controller, "actions", ()),
    )


def _test_episodes(controller: Runner) -> np.ndarray:
    """Random walks with steps of many sizes, so that some actions saturate and others do not.

    They are short: with no plant to answer, a policy that sees its own past actions can magnify rounding.
    """
    policy, coordinates = controller.policy, controller.coordinates
    centre, spread = np.zeros(coordinates.size), np.ones(coordinates.size)
    if isinstance(policy, Feedback):
        plain = [index for index in range(coordinates.size) if index not in coordinates.angles]
        centre[plain], spread[plain] = policy.centre[: len(plain)], policy.scale[: len(plain)]
    if isinstance(policy, Regulator):
        centre[:], spread[:] = policy.usual_observation
    steps = policy.gains.shape[0] + 2 if isinstance(policy, TimeVarying) else 8
    shape = (max(1, 32 // steps), min(steps, 256), coordinates.size)
    rng = np.random.default_rng(0)
    moves = rng.normal(size=shape) * 10 ** rng.uniform(-3, 0, (*shape[:2], 1))
    return np.clip(centre + spread * moves.cumsum(axis=1), coordinates.low, coordinates.high)


def trace_prediction(
    predict: Callable[[dict[str, Any], Array], tuple[Array, Array]],
    settings: dict[str, Any],
    category_counts: list[int],
) -> Program:
    """Guard `predict(settings, row)`, which gives the flag and the values. A numeric input's count is 0."""
    counts = np.array(category_counts, float)

    def guarded_prediction(settings: dict[str, Any], row: Array) -> Array:
        valid = jnp.abs(row) < _LARGEST_INPUT
        if counts.any():
            valid &= (counts == 0) | ((row >= 0) & (row < counts) & (row == jnp.floor(row)))
        outside, values = predict(settings, row)
        status = _status(valid.all(), values)
        flags = jnp.stack([status, outside | (status != OK)])
        return jnp.concatenate([flags, jnp.where(status == OK, values, np.nan)])

    return trace(guarded_prediction, settings, {"row": len(counts)})

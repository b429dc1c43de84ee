"""Monte Carlo PILCO: gradient descent on the cost of particles, each following its own drawn plant."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

from emulant.control.designer import Designer
from emulant.control.gradient import Batch, search_direction
from emulant.control.objective import Objective
from emulant.control.policies import LAWS, Feedback, OwnPolicy, Trainable
from emulant.control.simulation import PARTICLES, Problem, draw_plants, simulate
from emulant.core.arrays import Array, cast
from emulant.core.compiling import serial
from emulant.core.emulator import in_single_precision
from emulant.core.transforms import spread
from emulant.dynamics.interface import Step

E = lambda k, v: type(v)(os.environ.get(k, v))
_RACERS = E("RACE", 4)
_SPRINT_STEPS, _POLISH_STEPS, _FINAL_STEPS = E("S1", 100), E("S2", 100), E("S3", 400)
_STEPS_PER_DRAW = 10
_CONTINUING = PARTICLES // 4
_ADAM = optax.scale_by_adam(b2=0.99)


class _Climber(NamedTuple):
    policy: Trainable
    adam: Any
    ends: Array  # where the last particles finished; NaN if their episode was over


@serial
def _descend(
    climber: _Climber, step: Step, objective: Objective, batches: Batch, rates: Array, continuing: Array
) -> _Climber:
    moving, fixed = eqx.partition(climber, eqx.is_array)

    def update(moving: _Climber, now: tuple[Batch, Array]) -> tuple[_Climber, None]:
        (policy, adam, ends), (batch, rate) = eqx.combine(moving, fixed), now
        # Some particles carry on from where others ended, so that a short horizon sees the long run too.
        starts = jnp.where(continuing[:, None] & jnp.isfinite(ends), ends, batch.starts)
        direction, flight = search_direction(policy, step, objective, batch._replace(starts=starts))
        direction, adam = _ADAM.update(direction, adam)
        law = eqx.apply_updates(
            policy.law, jax.tree.map(lambda leaf: -rate.astype(leaf.dtype) * leaf, direction)
        )
        ends = jnp.roll(
            jnp.where(flight.survival[:, None] > 0.5, flight.paths.states[-1], jnp.nan),
            _CONTINUING // 2,
            axis=0,
        )
        return (
            eqx.filter(
                _Climber(eqx.tree_at(lambda policy: policy.law, policy, law), adam, ends), eqx.is_array
            ),
            None,
        )

    return jax.lax.scan(update, moving, (batches, rates))[0]


def _batches(problem: Problem, rng: np.random.Generator) -> Batch:
    shape = (_STEPS_PER_DRAW, PARTICLES)
    return Batch(
        starts=problem.starts[rng.integers(len(problem.starts), size=shape)],
        noise=rng.standard_normal(
            (_STEPS_PER_DRAW, problem.horizon, PARTICLES, problem.starts.shape[1]), np.float32
        ),
        detours=np.clip(
            rng.uniform(-4, 4, (*shape, problem.coordinates.action_size)), -1, 1
        ),  # mostly at full effort
        detour_steps=rng.integers(1, 2 + problem.horizon // 3, shape),
    )


def _train(
    policy: Trainable, problem: Problem, rates: np.ndarray, rng: np.random.Generator, tick: Callable[[], None]
) -> Trainable:
    policy = in_single_precision(policy)
    zeros = jax.tree.map(np.zeros_like, eqx.filter(policy.law, eqx.is_inexact_array))
    adam = optax.ScaleByAdamState(np.zeros((), np.int32), zeros, zeros)
    climber = _Climber(policy, adam, np.full((PARTICLES, problem.starts.shape[1]), np.nan))
    continuing = np.arange(PARTICLES) >= PARTICLES - _CONTINUING * (problem.length > problem.horizon)
    for part in (policy.learning_rate * rates).reshape(-1, _STEPS_PER_DRAW):
        moved = _descend(
            climber, draw_plants(problem, rng), problem.objective, _batches(problem, rng), part, continuing
        )
        climber = eqx.combine(jax.device_get(moved), climber)
        tick()
    return climber.policy


def _rates(steps: int, peak: float) -> np.ndarray:
    """A short warm-up, which spares a good policy Adam's first blind steps, then a cosine decay."""
    return (
        peak
        * np.minimum(np.arange(1, steps + 1) / 10, 1)
        * (1 + np.cos(np.pi * np.arange(steps) / steps))
        / 2
    )


@dataclasses.dataclass
class Pilco(Designer):
    """Races the incumbent against fresh starts, then trains the best two further.

    Warm starts alone get stuck, and training can make a policy worse, so untouched ones stay in the race.
    """

    kind: Any  # the name of a built-in law, or the user's own
    _incumbent: Trainable | None = None
    _state_size: int = 0

    def _fresh(self, problem: Problem, rng: np.random.Generator, lane: int) -> Trainable:
        if not isinstance(self.kind, str):
            # Its parameters are in unknown units, so the race is between learning rates.
            return OwnPolicy(self.kind, problem.actuator, 3.0 / 10**lane, problem.coordinates.window_size)
        features = np.asarray(problem.coordinates.features(np.concatenate([problem.visited, problem.starts])))
        centre, scale = spread(features)
        law = LAWS[self.kind].random(rng, (features - centre) / scale, problem.coordinates.action_size)
        return Feedback(law, problem.actuator, problem.coordinates, centre, scale)

    def __call__(
        self, problem: Problem, rng: np.random.Generator, final: bool, advance: Callable[[float], None]
    ) -> Trainable:
        kept = (
            [self._incumbent]
            if self._incumbent is not None and self._state_size == problem.starts.shape[1]
            else []
        )
        racers = kept + [self._fresh(problem, rng, lane) for lane in rng.permutation(_RACERS)[len(kept) :]]
        sprint, polish = _rates(_SPRINT_STEPS, 1.0), _rates(_FINAL_STEPS if final else _POLISH_STEPS, 0.5)
        share = _STEPS_PER_DRAW / (_RACERS * len(sprint) + 2 * len(polish))
        score_seed = int(rng.integers(2**31))

        def score(policy: Trainable) -> float:
            return simulate(
                problem, policy, min(problem.length, 4 * problem.horizon), 128, score_seed
            ).guided.mean()

        # Each search runs on one core and releases the GIL. Results do not depend on the number of threads.
        pool = ThreadPoolExecutor(min(_RACERS, os.cpu_count() or 1))
        stopped: list[bool] = []

        def tick() -> None:
            if stopped:
                raise InterruptedError
            advance(share)

        def trained(policies: Sequence[Trainable], rates: np.ndarray) -> list[Trainable]:
            return list(
                pool.map(
                    lambda policy, rng: _train(policy, problem, rates, rng, tick),
                    policies,
                    rng.spawn(len(policies)),
                )
            )

        def ranked(policies: Sequence[Trainable]) -> list[Trainable]:
            scores = list(pool.map(score, policies))
            if E("V", 0):
                print(np.round(scores, 1))
            return [policies[index] for index in np.argsort(scores, kind="stable")]

        try:
            leaders = ranked(trained(racers, sprint) + kept)[:2]
            best = ranked(trained(leaders, polish) + leaders[:1])[0]
        finally:
            stopped.append(True)  # so that Ctrl-C does not wait for the searches to finish
            pool.shutdown(cancel_futures=True)
        self._incumbent, self._state_size = cast(best, np.float64), problem.starts.shape[1]
        return self._incumbent

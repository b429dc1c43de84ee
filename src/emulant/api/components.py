"""The parts of a system, each with named inputs and outputs."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from emulant.analysis.network import Known
from emulant.api.checks import check_count, check_traceable
from emulant.api.columns import Column
from emulant.api.controller import Controller
from emulant.api.dynamics import DynamicsModel
from emulant.api.model import Model
from emulant.control.policies import Policy
from emulant.control.rollout import rollout
from emulant.core.arrays import Array, Key
from emulant.core.emulator import DEFAULT_FEATURES, Emulator, Function, Moments
from emulant.dynamics.coordinates import Coordinates
from emulant.dynamics.interface import Dynamics, Step
from emulant.errors import EmulantError

_PATHS = 32


class _Episodes(Emulator):
    dynamics: Dynamics
    policy: Policy
    coordinates: Coordinates
    idle: Array
    steps: int = eqx.field(static=True)

    def draw(self, key: Key, count: int = 1, features: int = DEFAULT_FEATURES) -> Function:
        plant_key, noise_key = jax.random.split(key)
        noise = jax.random.normal(noise_key, (self.steps, count, self.dynamics.state_size))
        return Partial(
            _last_observation,
            self.dynamics.draw(plant_key, count, features),
            self.policy,
            self.coordinates,
            self.idle,
            noise,
        )

    def predict(self, x: Array) -> Moments:
        function = self.draw(jax.random.key(0), _PATHS, 128)
        ends = jax.lax.map(lambda row: function(row[None]), x)
        return Moments(ends.mean(axis=1), ends.var(axis=1), jnp.zeros(x.shape))


def _last_observation(
    step: Step, policy: Policy, coordinates: Coordinates, idle: Array, noise: Array, x: Array
) -> Array:
    rows = max(len(x), noise.shape[1])
    starts = coordinates.start(jnp.broadcast_to(x, (rows, x.shape[1])), idle)
    noise = jnp.broadcast_to(noise, (len(noise), rows, noise.shape[2]))
    return coordinates.observation(rollout(step, policy, starts, noise).states[-1])


@dataclasses.dataclass(frozen=True)
class ClosedLoop:
    """Learned dynamics under their controller: from the first observation to the one `steps` later."""

    dynamics: DynamicsModel
    policy: Controller
    steps: int

    def __post_init__(self) -> None:
        check_count("steps", self.steps, most=10_000)
        if not isinstance(self.dynamics, DynamicsModel) or not isinstance(self.policy, Controller):
            raise EmulantError("Give a run's `dynamics` and its `policy`, from learn_controller.")


@dataclasses.dataclass(frozen=True)
class _ByPosition:
    """Compiled code is kept by the function's identity, so equal wrappers must compare equal."""

    function: Callable[..., Any]
    outputs: tuple[str, ...]

    def __call__(self, row: Array) -> Array:
        result = self.function(*row)
        return jnp.ravel(
            jnp.asarray(
                [result[name] for name in self.outputs] if isinstance(result, Mapping) else result, float
            )
        )


@dataclasses.dataclass(frozen=True)
class Component:
    """A model, a `ClosedLoop`, or a function of scalars written with jax.numpy, under names for its signals.

    By default a model keeps its own names, and a function's inputs are its arguments.
    """

    part: Any
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()

    def __post_init__(self) -> None:
        part = self.part
        if isinstance(part, Model):
            own = part.inputs, part.outputs
        elif isinstance(part, ClosedLoop):
            own = ([""] * part.policy.coordinates.size,) * 2
        elif callable(part):
            arguments = inspect.signature(part).parameters.values()
            own = (
                list(self.inputs) or [one.name for one in arguments if one.default is one.empty],
                list(self.outputs),
            )
        else:
            raise EmulantError(f"A component is a model, a ClosedLoop or a function, not {part!r:.80}.")
        for role, default in zip(("inputs", "outputs"), own, strict=True):
            given = getattr(self, role)
            names = (given,) if isinstance(given, str) else tuple(given or default)
            if not names or not all(names) or (not callable(part) and len(names) != len(default)):
                raise EmulantError(
                    f"Name each of the component's {role}, as emulant.Component(part, {role}=[...])."
                )
            vars(self)[role] = names
        if callable(part):
            check_traceable(
                f"The function for {self.outputs[0]!r}",
                _ByPosition(part, tuple(self.outputs)),
                [np.ones(len(self.inputs))],
                len(self.outputs),
            )

    @property
    def columns(self) -> list[Column]:
        labels = (
            [column.categories for column in self.part.schema.inputs]
            if isinstance(self.part, Model)
            else [None] * len(self.inputs)
        )
        return list(map(Column, self.inputs, labels))

    @property
    def emulator(self) -> Emulator:
        if isinstance(self.part, ClosedLoop):
            policy = self.part.policy
            return _Episodes(
                self.part.dynamics.dynamics,
                policy.policy.stand_in,
                policy.coordinates,
                policy.actuator.idle,
                self.part.steps,
            )
        return (
            self.part.joint
            if isinstance(self.part, Model)
            else Known(_ByPosition(self.part, tuple(self.outputs)))
        )


class Correction(NamedTuple):
    """Measurements as a higher fidelity: an output becomes `slope` times itself, plus `model`."""

    slope: float
    model: Model  # of that one output
    after: str | None  # the component that it corrects; None for the whole system

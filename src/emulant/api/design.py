"""`emulant.design_controller`: from an identified plant and a task to a policy and its verdict."""

import dataclasses
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from emulant.api.checks import check_count
from emulant.api.controller import Controller
from emulant.api.plant_model import PlantModel
from emulant.api.plant_task import PlantTask
from emulant.api.progress import share_bar
from emulant.api.run import ControlVerdict
from emulant.control.evidence import model_reasons
from emulant.control.limits import Actuator
from emulant.control.regulator import Regulator, Roles
from emulant.control.tracking import Design, Goal, Tracking
from emulant.dynamics.coordinates import Coordinates
from emulant.errors import EmulantError, EmulantWarning
from emulant.files.tables import match_column

_USUALLY_SETTLED, _MOSTLY_OUTSIDE = 0.8, 0.5


@dataclasses.dataclass(frozen=True, repr=False)
class TrackingVerdict(ControlVerdict):
    tracked: tuple[str, ...]
    offsets: tuple[float, ...]  # each one's median distance from a steady reference, in the long run
    settled_share: float  # of plants and references, those where every distance is under 0.5% of the range

    def rows(self) -> dict[str, str]:
        listed = ", ".join(
            f"{offset:.2g} in {name}" for name, offset in zip(self.tracked, self.offsets, strict=True)
        )
        return super().rows() | {
            "steady offset": f"{listed}; the reference is reached in {self.settled_share:.0%} of cases"
        }


class PlantController(Controller):
    """Takes the `observations`, in order or by name, and gives the `actions`."""

    def __init__(
        self,
        policy: Regulator,
        coordinates: Coordinates,
        actuator: Actuator,
        observations: tuple[str, ...],
        actions: tuple[str, ...],
        verdict: TrackingVerdict,
    ) -> None:
        super().__init__(policy, coordinates, actuator)
        self.observations, self.actions, self.verdict = observations, actions, verdict

    def __call__(self, observation: Any) -> np.ndarray:
        if hasattr(observation, "keys"):
            keys = [match_column(name, list(observation.keys())) for name in self.observations]
            if None in keys:
                raise EmulantError(
                    f"The observation has no {self.observations[keys.index(None)]!r}. Give"
                    f" {', '.join(self.observations)}."
                )
            observation = [observation[key] for key in keys]
        return super().__call__(observation)

    def __repr__(self) -> str:
        return f"{self.verdict}\nController from {', '.join(self.observations)} to {', '.join(self.actions)}"


def design_controller(
    plant: PlantModel,
    task: str | Path | Mapping[str, Any],
    *,
    previous: PlantController | None = None,
    seed: int = 0,
    verbose: bool = True,
) -> PlantController:
    """Design a controller with no steady-state offset, on dynamics from `emulant.identify`.

    Args:
        task: A task file, or the dictionary that one would hold: references, weights and limits by name.
        previous: An earlier controller for the same columns. The search starts from its behaviour too.
        verbose: Show progress on standard error.
    """
    if not isinstance(plant, PlantModel):
        raise EmulantError(
            f"A {type(plant).__name__} is not an identified plant. Make one with `emulant identify`."
        )
    check_count("seed", seed, least=0)
    channels, ensemble = plant.channels, plant.ensemble
    described = PlantTask.read(task, channels, ensemble)
    goal = _goal(plant, described)
    roles, actuator = goal.roles, goal.actuator
    tracked, actions = (
        [channels.outputs[index] for index in roles.tracked],
        tuple(channels.inputs[index] for index in roles.driven),
    )
    observations = (
        *channels.outputs,
        *(channels.inputs[index] for index in roles.measured),
        *(f"{tracked[index]}_reference" for index in roles.settable),
    )
    for name in {name for name in observations if observations.count(name) > 1}:
        raise EmulantError(
            f"The plant has a column {name!r}, which is the name of a reference. Rename it in the logs."
        )
    earlier = _earlier(previous, observations[: len(channels.outputs) + len(roles.measured)], actions, roles)
    described.warn_of_references(channels, ensemble)

    log = ensemble.standardised(plant.logs).delayed(ensemble.delays)
    with share_bar("designing", verbose) as advance:
        design = Tracking(ensemble, log, goal, np.random.default_rng(seed)).design(earlier, advance)
    verdict = TrackingVerdict(
        **vars(design.assessment),
        reasons=_reasons(plant, design),
        tracked=tuple(tracked),
        offsets=tuple(design.offsets.tolist()),
        settled_share=design.settled_share,
    )
    verdict.warn_of_limits("Log more data")
    if verdict.settled_share < _USUALLY_SETTLED:
        warnings.warn(
            f"The reference is reached in only {verdict.settled_share:.0%} of simulated cases. The inputs may"
            " be too few or too weak: narrow the references, or widen the inputs' limits.",
            EmulantWarning,
            stacklevel=2,
        )
    unbounded = np.full(len(observations), np.inf)
    coordinates = Coordinates(-unbounded, unbounded, len(actions), keeps_action=actuator.rate is not None)
    return PlantController(design.regulator, coordinates, actuator, observations, actions, verdict)


def _reasons(plant: PlantModel, design: Design) -> tuple[str, ...]:
    """The controller has never run on the plant, so it is no better than its model."""
    reasons = model_reasons(design.assessment, allowed=0.0)
    if (outside := design.assessment.outside_share) > _MOSTLY_OUTSIDE:
        reasons.append(f"{outside:.0%} of its path lies outside the logs, where the model is guessing.")
    if design.settled_share < _USUALLY_SETTLED:
        reasons.append(f"The reference is reached in only {design.settled_share:.0%} of simulated cases.")
    # An input of unknown effect is never moved, so it does not count here.
    reasons += [
        f"Its model of the plant is not trusted. {reason}"
        for reason in dataclasses.replace(plant.verdict, unidentified=()).reasons
    ]
    return tuple(reasons)


def _goal(plant: PlantModel, task: PlantTask) -> Goal:
    envelope = task.envelope
    measured = [index for index, entry in enumerate(task.inputs) if entry.measured]
    driven = [index for index, entry in enumerate(task.inputs) if not entry.measured]
    tracked = {index: entry for index, entry in enumerate(task.outputs) if entry.references}
    free = [index for index in driven if np.ptp(envelope.inputs[:, index]) > 0]
    if not tracked:
        raise EmulantError(
            f'The task has nothing to aim for. Under [outputs], write "{plant.outputs[0]}" = {{ setpoint ='
            " ... }, or range = [low, high]."
        )
    if not free:
        raise EmulantError(
            "No input is free to move. Give one a min below its max, and do not mark it as measured."
        )
    for index in free:
        if plant.inputs[index] in plant.verdict.unidentified:
            raise EmulantError(
                f"The logs cannot identify the effect of {plant.inputs[index]!r}, so a controller may not"
                " move it. Log an experiment from `emulant excite`, or hold it with min = max."
            )
    for index in tracked:
        if not plant.ensemble.outputs.moves[index]:
            raise EmulantError(
                f"{plant.outputs[index]!r} never moved in the logs, so nothing is known to move it. Log an"
                " experiment in which it does."
            )
    rates = (
        np.minimum(envelope.rates, np.ptp(envelope.inputs, axis=0))[driven]
        if np.isfinite(envelope.rates[driven]).any()
        else None
    )
    settable = [position for position, entry in enumerate(tracked.values()) if entry.range]
    return Goal(
        roles=Roles(*map(tuple, (driven, measured, tracked, settable, plant.ensemble.delays))),
        actuator=Actuator(
            envelope.inputs[0, driven],
            envelope.inputs[1, driven],
            rates,
            np.array([task.inputs[index].idle for index in driven]),
        ),
        references=np.transpose([entry.references for entry in tracked.values()]),
        measured=envelope.inputs[:, measured],
        weights=np.array([entry.weight for entry in tracked.values()]),
        move_weights=np.array([task.inputs[index].move_weight for index in driven]),
        limits=envelope.outputs if np.isfinite(envelope.outputs).any() else None,
        probability=task.settings.probability,
        horizon=task.settings.horizon,
        law=task.settings.policy,
    )


def _earlier(
    previous: Any, sensed: tuple[str, ...], actions: tuple[str, ...], roles: Roles
) -> Regulator | None:
    if previous is None:
        return None
    if not (
        isinstance(previous, PlantController)
        and isinstance(previous.policy, Regulator)
        and (previous.observations[: len(sensed)], previous.actions, previous.policy.observer.roles.tracked)
        == (sensed, actions, roles.tracked)
    ):
        raise EmulantError(
            "The earlier controller does not read, move and track the same columns as this task. Design"
            " without it."
        )
    return previous.policy

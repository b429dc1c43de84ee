"""`emulant.ilqg`: a time-varying controller for one start, on any dynamics."""

import warnings
from typing import Any

import numpy as np

from emulant.api.checks import check_count, check_traceable, finite_array
from emulant.api.controller import Controller
from emulant.api.dynamics import DynamicsModel
from emulant.control.ilqg import Journey, optimise
from emulant.control.limits import Actuator
from emulant.control.objective import Cost, TerminalCost
from emulant.dynamics.coordinates import Coordinates
from emulant.dynamics.interface import Dynamics
from emulant.errors import EmulantError, EmulantWarning


def ilqg(
    dynamics: DynamicsModel | Dynamics,
    cost: Cost,
    start: Any,
    steps: int | None = None,
    *,
    terminal_cost: TerminalCost | None = None,
    action_limits: tuple[Any, Any] = (-np.inf, np.inf),
    actions: Any = None,
    iterations: int = 200,
) -> Controller:
    """The locally best path from `start`, with the feedback gains that hold the plant to it.

    Args:
        dynamics: Any dynamics, such as a run's or the result of `fit_linear_dynamics`.
        cost: cost(observation, action), on the observation before the step, written with jax.numpy.
        start: The first observation.
        steps: The length of the path. By default, all that time-varying dynamics cover.
        terminal_cost: terminal_cost(observation), charged once at the end.
        action_limits: (low, high), each a number or one for each action.
        actions: (steps, action size) to start the search from. By default, no effort.
        iterations: The most steps of the search. It warns if they are too few.
    """
    model = dynamics.dynamics if isinstance(dynamics, DynamicsModel) else dynamics
    if not isinstance(model, Dynamics):
        raise EmulantError(
            f"dynamics is a {type(dynamics).__name__}. Give a run's dynamics, or those of"
            " fit_linear_dynamics."
        )
    steps = model.steps if steps is None else steps
    check_count("steps", steps, most=model.steps)
    check_count("iterations", iterations)
    unbounded = np.full(model.state_size, np.inf)
    coordinates = getattr(model, "coordinates", Coordinates(-unbounded, unbounded, model.action_size))
    actuator = _actuator(action_limits, model.action_size)
    start = _shaped("start", start, (coordinates.size,))
    check_traceable("cost", cost, [start, actuator.idle])
    if terminal_cost is not None:
        check_traceable("terminal_cost", terminal_cost, [start])
    first = np.tile(actuator.idle, (steps or 0, 1))
    journey = Journey(
        model, coordinates, actuator, cost, terminal_cost, coordinates.start(start, actuator.idle)
    )
    plan, converged = optimise(
        journey, first if actions is None else _shaped("actions", actions, first.shape), iterations
    )
    if not converged:
        warnings.warn(
            f"The search stopped at a cost of {plan.cost:.6g} without converging. Raise iterations, and check"
            " that the cost has a minimum and the dynamics have finite slopes.",
            EmulantWarning,
            stacklevel=2,
        )
    return Controller(plan.policy, coordinates, actuator)


def _shaped(name: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = finite_array(name, values)
    if array.shape != shape:
        raise EmulantError(f"{name} has shape {array.shape}, but these dynamics and steps need {shape}.")
    return array


def _actuator(limits: Any, size: int) -> Actuator:
    remedy = (
        f"action_limits must be (low, high), each one number or {size}, with low below high, not {limits!r}."
    )
    try:
        low, high = (np.broadcast_to(np.asarray(bound, float), size).copy() for bound in limits)
    except (TypeError, ValueError) as error:
        raise EmulantError(remedy) from error
    if not np.all(low <= high):
        raise EmulantError(remedy)
    return Actuator(low, high)

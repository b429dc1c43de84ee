"""The kinds of model that compete, where each one's training starts, and its prior."""

from typing import Literal, NamedTuple

import numpy as np

from emulant.dynamics.statespace import StateSpace
from emulant.identification.arx import least_squares
from emulant.identification.shooting import Prior, Shooting, Trained

Structure = Literal["linear", "sensor", "static", "state", "earlier"]
# Basis functions that bend the inputs alone, that act on the state's equation, and that bend the outputs.
_BASIS: dict[Structure, tuple[int, int, int]] = {
    "linear": (0, 0, 0),
    "sensor": (0, 0, 4),
    "static": (3, 0, 9),
    "state": (3, 6, 3),
    "earlier": (0, 12, 0),
}
_DIRECTION_SD = 0.7
_MOST_PARAMETERS = 600


class Recipe(NamedTuple):
    structure: Structure
    order: int
    amplitude: float = 0.0  # the prior sd of a basis function's weight
    whiten: bool = False

    @property
    def size(self) -> int:
        """In proportion to its parameters."""
        return (self.order + 1) * (2 + sum(_BASIS[self.structure]))


def recipes(inputs: int, outputs: int) -> list[Recipe]:
    """From a state for each output upwards, within a budget of parameters."""
    kinds: list[tuple[Structure, float, bool, tuple[int, ...]]] = [
        ("linear", 0, False, (0, 1, 2, 3, 5, 9, 15)),
        ("linear", 0, True, (0, 1, 2)),
        ("sensor", 1, False, (2, 3)),
        ("static", 0.6, False, (1, 3)),
        ("state", 0.15, False, (1, 2, 3, 5)),
        ("state", 0.6, False, (1, 3)),
        ("state", 0.3, True, (0, 1)),
    ]
    listed = [
        Recipe(structure, outputs + extra * -(-outputs // 2), amplitude, whiten)
        for structure, amplitude, whiten, extras in kinds
        for extra in extras
    ]

    def parameters(recipe: Recipe) -> int:
        basis, width = sum(_BASIS[recipe.structure]), recipe.order + inputs + 1
        return basis * width + (recipe.order + outputs) * (width + basis)

    return [recipe for recipe in listed if parameters(recipe) <= _MOST_PARAMETERS or recipe.order == outputs]


def normalised(fit: Trained) -> Trained:
    """A linear model in coordinates where its states are centred, uncorrelated and of unit variance."""
    order, centre = fit.states.shape[1], fit.states.mean(axis=0)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(fit.states.T)))
    sds = np.sqrt(np.maximum(variances, 1e-8 * variances.max() + 1e-12))
    weights = np.array(fit.model.weights)
    weights[:, -1] += weights[:, :order] @ centre
    weights[:order, -1] -= centre
    weights[:, :order] = weights[:, :order] @ (axes * sds)
    weights[:order] = (axes / sds).T @ weights[:order]
    return Trained(fit.model._replace(weights=weights), (fit.states - centre) @ (axes / sds), fit.residuals)


def linear_start(shooting: Shooting, transition: np.ndarray, drive: np.ndarray) -> Trained:
    """With these dynamics, and the outputs regressed on their states."""
    record, order = shooting.record, len(transition)
    width = order + drive.shape[1] + 1
    weights = np.zeros((order + record.outputs.shape[1], width))
    weights[:order, :-1] = np.hstack([transition, drive])
    model = StateSpace(np.zeros((0, width)), weights).stabilised(order)
    fit = normalised(shooting.run(model, np.zeros((len(record), order))))
    design = np.column_stack([fit.states, record.inputs, np.ones(len(record))])
    for row, column in zip(np.asarray(fit.model.weights)[order:], record.outputs.T, strict=True):
        seen = ~np.isnan(column)
        row[:] = least_squares(np.vstack([design[seen], np.eye(width)]), np.pad(column[seen], (0, width)))[0]
    return fit


def random_dynamics(
    rng: np.random.Generator, order: int, inputs: int, pace: float
) -> tuple[np.ndarray, np.ndarray]:
    """Stable, with resonances near `pace` radians a step and, if the order is odd, one slower lag."""
    transition = np.diag(np.exp(-pace * 10 ** rng.uniform(-1.2, 0, order)))
    for first in range(0, order - 1, 2):
        turn = min(pace * 10 ** rng.uniform(-0.5, 0.5), 3)
        pole = np.exp(turn * (1j - 10 ** rng.uniform(-1, 0)))
        transition[first : first + 2, first : first + 2] = [[pole.real, pole.imag], [-pole.imag, pole.real]]
    return transition, rng.standard_normal((order, inputs))


def strides(states: np.ndarray) -> np.ndarray:
    """How far each state moves in a step: the natural size of any change to its equation."""
    return np.clip(np.sqrt(np.mean(np.diff(states, axis=0) ** 2, axis=0)), 1e-3, 1)


def _wiring(structure: Structure, order: int, rows: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """What each basis function sees, and what it feeds."""
    group = np.repeat([0, 1, 2], _BASIS[structure])
    sees, feeds = np.ones((len(group), width)), np.ones((rows, len(group)))
    sees[group == 0, :order] = feeds[order:, group == 0] = 0
    sees[group == 2, order:-1] = feeds[:order, group == 2] = 0
    return sees, feeds


def prior_about(fit: Trained, recipe: Recipe) -> Prior:
    order, rows, width = fit.states.shape[1], len(fit.model.weights), fit.model.directions.shape[1]
    basis = len(fit.model.directions)
    everything = np.ones((basis, width)), np.ones((rows, basis))
    sees, feeds = (
        everything if recipe.structure == "earlier" else _wiring(recipe.structure, order, rows, width)
    )
    sizes = np.append(strides(fit.states), np.ones(rows - order))[:, None]
    sds = sizes * np.hstack([np.ones((rows, width)), recipe.amplitude * feeds])
    mean = np.array(fit.model.weights)
    if recipe.structure == "linear":
        # What the log leaves open tends to a small gain, and to a short memory.
        mean[:order, order:-1] = mean[order:, :-1] = 0
        mean[:order, :order] -= np.diag(sizes[:order, 0])
    return Prior(fit.model._replace(weights=mean), StateSpace(_DIRECTION_SD * sees, sds))


def with_basis(linear: Trained, structure: Structure, rng: np.random.Generator) -> Trained:
    """The same linear model, with random basis functions around it whose weights are zero."""
    linear = normalised(linear)
    order, counts = linear.states.shape[1], _BASIS[structure]
    sees, _ = _wiring(structure, order, *linear.model.weights.shape)
    directions, sensors = rng.standard_normal(sees.shape), linear.model.weights[order:, :order]
    directions[len(sees) - counts[2] :, :order] = sensors[np.arange(counts[2]) % len(sensors)]
    directions *= sees
    directions /= np.linalg.norm(directions[:, :-1], axis=1, keepdims=True) + 1e-12
    directions[:, -1] = np.concatenate(
        [3 * (rng.permutation(count) + rng.random(count)) / max(count, 1) - 1.5 for count in counts]
    )
    return linear._replace(
        model=StateSpace(directions, np.pad(linear.model.weights, ((0, 0), (0, len(sees)))))
    )

"""The example rig: a controller designed from its logs alone, beside optimal control on its true equations.

The yardstick is nonlinear MPC that knows the equations, the whole state and the room's temperature exactly.
Neither controller is told of a change of reference before it comes.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import minimize

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples" / "rig"))
import rig
import run

import emulant

HORIZON, HOLD, RATE, MOVE_WEIGHT = 40, 60, 25, 0.02


def step_cost(error: jax.Array, move: jax.Array, span: float) -> jax.Array:
    """The task's own."""
    return (error / span) ** 2 + MOVE_WEIGHT * (move / 100) ** 2


@jax.jit
@jax.value_and_grad
def plan_cost(
    moves: jax.Array, state: tuple, pipe: jax.Array, room: float, reference: float, span: float
) -> jax.Array:
    valves = pipe[-1] + 100 * jnp.cumsum(moves)
    arriving = jnp.concatenate([pipe, valves])[:HORIZON]
    tank = jax.lax.scan(lambda state, valve: (rig.advance(state, valve, room),) * 2, state, arriving)[1][1]
    outside = (valves - valves.clip(0, 100)) / 100
    return step_cost(tank - reference, 100 * moves, span).sum() + 100 * outside @ outside


def optimal_valve(plant: rig.Rig, reference: float, span: float, plan: np.ndarray) -> float:
    given = tuple(map(np.float64, plant.state)), np.array(plant.pipe), plant.room, float(reference), span
    bounds, options = [(-RATE / 100, RATE / 100)] * HORIZON, {"maxiter": 300, "ftol": 1e-12}
    moves = minimize(
        lambda moves: jax.device_get(plan_cost(moves, *given)), plan, jac=True, bounds=bounds, options=options
    ).x
    plan[:] = np.append(moves[1:], 0)
    return float(np.clip(plant.pipe[-1] + 100 * moves[0], 0, 100))


def episode_cost(policy: emulant.PlantController | None, span: float, seed: int) -> float:
    """Twelve changes of reference, after a start from cold that is not scored."""
    plant, plan, costs = rig.Rig(seed), np.zeros(HORIZON), []
    for reference in np.repeat(np.random.default_rng(seed).uniform(35, 65, 13), HOLD):
        reading, last = plant.read(), plant.pipe[-1]
        valve = (
            optimal_valve(plant, reference, span, plan) if policy is None else policy([reading, reference])[0]
        )
        costs.append(step_cost(plant.state[1] - reference, valve - last, span))
        plant.step(valve)
    return float(np.sum(costs[HOLD:]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1000, 1001, 1002])
    ratios = []
    for seed in parser.parse_args().seeds:
        with tempfile.TemporaryDirectory() as folder:
            policy = run.main(Path(folder), seed)
            span = np.ptp(emulant.load(Path(folder) / "plant.emu").logs.outputs).item()
        policy.reset()
        ratios.append(episode_cost(policy, span, seed + 1) / episode_cost(None, span, seed + 1))
    print("\nCost from logs over cost on the true equations:", np.round(ratios, 3))

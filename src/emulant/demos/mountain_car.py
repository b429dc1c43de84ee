"""One controller tuned three ways, each asking less of the true simulator than the last."""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import emulant
from emulant.problems import mountain_car as car

_DRAWS, _FEATURES = 16, 256
_EMULATED_EPISODES = 200


@dataclasses.dataclass(frozen=True)
class Tuning:
    way: str
    gains: tuple[float, ...]
    calls: int  # one-step calls of the true simulator
    cheap_calls: int = 0
    model: "emulant.Model | None" = None

    @property
    def cost(self) -> float:
        return car.episode(self.gains)[0]


def on_episodes(episodes: int, seed: int) -> Tuning:
    steps = []

    def cost(gains: np.ndarray) -> float:
        total, path = car.episode(gains)
        steps.append(len(path) - 1)
        return total

    result = emulant.minimize(cost, list(car.CONTROLLER_SPACE.values()), episodes, seed=seed)
    return Tuning(f"(a) {episodes} whole episodes", tuple(result.x), sum(steps))


def _runs(simulator: Callable[..., Any], calls: int, active: bool, seed: int) -> pd.DataFrame:
    if active:
        study = emulant.Study(space=car.STEP_SPACE, outputs={"change": {}}, seed=seed)
        return study.run(calls, simulator, verbose=False).trials.drop(columns=["trial", "state"])
    runs = emulant.design(car.STEP_SPACE, calls, method="random", seed=seed)
    return runs.assign(change=simulator(**runs))


@eqx.filter_jit
def _expected_cost(cars: Callable[[Any], Any], gains: jax.Array) -> jax.Array:
    """Over drawn simulators. On their mean alone, the best controller is often one that only just works."""

    def step(state: tuple) -> tuple:
        count, position, velocity, cost, going = state
        force = car.control(gains, position, velocity, jnp)
        position, velocity = car.advance(
            position, velocity, cars(jnp.column_stack([position, velocity, force])), jnp
        )
        arrived = position >= car.FLAG
        return (
            count + 1,
            position,
            velocity,
            cost + going * (1 + 0.1 * force**2 - 100 * arrived),
            going & ~arrived,
        )

    zeros = jnp.zeros(_DRAWS)
    first = 0, zeros + car.START, zeros, zeros, zeros == 0
    return jax.lax.while_loop(lambda state: (state[0] < car.STEPS) & state[4].any(), step, first)[3].mean()


def in_emulator(
    calls: int,
    seed: int,
    active: bool = False,
    cheap: Callable[..., Any] | None = None,
    cheap_calls: int = 250,
) -> Tuning:
    runs = _runs(car.acceleration, calls, active, seed)
    way = f"(b) emulator, {'chosen' if active else 'random'} calls"
    if cheap is not None:
        runs = pd.concat(
            [runs.assign(level=1), _runs(cheap, cheap_calls, False, seed + 1).assign(level=0)],
            ignore_index=True,
        )
        way = f"(c) with a {cheap.__name__} cheap simulator"
    model = emulant.fit(
        runs.drop(columns="change"), runs["change"], fidelity=cheap and "level", seed=seed, verbose=False
    )
    cars = model.emulators[0].draw(jax.random.key(seed), _DRAWS, _FEATURES)
    space = list(car.CONTROLLER_SPACE.values())
    result = emulant.minimize(lambda gains: _expected_cost(cars, gains), space, _EMULATED_EPISODES, seed=seed)
    return Tuning(way, tuple(result.x), calls, cheap_calls * (cheap is not None), model)


WAYS: dict[str, Callable[[int], Tuning]] = {
    "episodes": lambda seed: on_episodes(75, seed),
    "random-500": lambda seed: in_emulator(500, seed),
    "random-50": lambda seed: in_emulator(50, seed),
    "chosen-50": lambda seed: in_emulator(50, seed, active=True),
    "random-15": lambda seed: in_emulator(15, seed),
    "misleading-250": lambda seed: in_emulator(250, seed, cheap=car.misleading),
    "rough-15": lambda seed: in_emulator(15, seed, cheap=car.rough),
}


@dataclasses.dataclass(frozen=True, repr=False)
class MountainCar:
    tunings: tuple[Tuning, ...]

    def table(self) -> pd.DataFrame:
        rows = [(one.way, one.calls, one.cheap_calls, round(one.cost, 2)) for one in self.tunings]
        return pd.DataFrame(rows, columns=["way", "true calls", "cheap calls", "true cost"])

    def to_dict(self) -> dict[str, Any]:
        ways = (
            self.table()
            .rename(columns=lambda name: name.replace(" ", "_"))
            .assign(gains=pd.Series([one.gains for one in self.tunings]))
        )
        return {"ways": ways.to_dict("records"), "best_known": car.BEST_KNOWN}

    def __repr__(self) -> str:
        return f"{self.table().to_string(index=False)}\nThe best cost known is {car.BEST_KNOWN}."


def run(seed: int, announce: Callable[[str], None]) -> MountainCar:
    tunings = []
    for way in WAYS.values():
        tunings.append(way(seed))
        announce(f"{tunings[-1].way}: {tunings[-1].cost:.1f} from {tunings[-1].calls:,} calls")
    return MountainCar(tuple(tunings))

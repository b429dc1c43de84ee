"""Simulated logs of many kinds of plant, each with a training and a test record."""

from collections.abc import Callable

import numpy as np
from scipy import signal

Log = tuple[np.ndarray, np.ndarray]
Generator = np.random.Generator


def steps(rng: Generator, rows: int, hold: int, inputs: int = 1) -> np.ndarray:
    changes = np.cumsum(rng.random((rows, inputs)) < 1 / hold, axis=0)
    return np.take_along_axis(rng.uniform(-1, 1, (rows + 1, inputs)), changes, axis=0)


def smooth(rng: Generator, rows: int, cutoff: float) -> np.ndarray:
    values = signal.lfilter(*signal.butter(4, cutoff), rng.standard_normal((rows + 300, 1)), axis=0)[300:]
    return values / np.sqrt(cutoff)


def drift(rng: Generator, shape: tuple[int, ...], pole: float) -> np.ndarray:
    return signal.lfilter([np.sqrt(1 - pole**2)], [1, -pole], rng.standard_normal(shape), axis=0)


def integrate(
    rates: Callable[..., list], start: list[float], inputs: np.ndarray, interval: float, substeps: int = 4
) -> np.ndarray:
    """The state before each row's input, by the midpoint rule."""
    states, state, step = [], np.array(start, float), interval / substeps
    for now in inputs:
        states.append(state)
        for _ in range(substeps):
            state = state + step * np.array(rates(*state + step / 2 * np.array(rates(*state, *now)), *now))
    return np.array(states)


def noisy(rng: Generator, values: np.ndarray, sd: float) -> np.ndarray:
    return values + sd * rng.standard_normal(values.shape)


def furnace(rng: Generator, rows: int) -> Log:
    """Linear and delayed, with a strong disturbance."""
    u = smooth(rng, rows, 0.2)
    y = signal.lfilter([0, 0, 0, -0.53, -0.37, -0.51], [1, -0.57], u, axis=0)
    return u, y + signal.lfilter([0.24], [1, -1.53, 0.63], rng.standard_normal(u.shape), axis=0)


def dryer(rng: Generator, rows: int) -> Log:
    u = np.sign(steps(rng, rows, 4))
    y = signal.lfilter([0, 0, 0.005, 0.065, 0.045], [1, -1.28, 0.4], u, axis=0)
    return u, noisy(rng, y + 0.05 * drift(rng, u.shape, 0.99), 0.03)


def modes(rng: Generator, rows: int) -> Log:
    """Five lightly damped resonances."""
    u, turns = rng.standard_normal((rows, 1)), np.array([0.15, 0.4, 0.8, 1.3, 2.0])
    parts = [signal.lfilter([0, turn / 4], [1, -1.94 * np.cos(turn), 0.9409], u, axis=0) for turn in turns]
    return u, noisy(rng, sum(parts), 0.1)


def conveyor(rng: Generator, rows: int) -> Log:
    """A long delay, and a curved valve."""
    u = steps(rng, rows, 15)
    return u, noisy(rng, signal.lfilter([0] * 23 + [0.2], [1, -0.8], u + 0.4 * u**2, axis=0), 0.03)


def wiener_hammerstein(rng: Generator, rows: int) -> Log:
    u = smooth(rng, rows, 0.35)
    inner = signal.lfilter(*signal.cheby1(3, 0.5, 0.17), u, axis=0)
    diode = inner - 0.7 * np.logaddexp(0, 6 * (inner - 0.3)) / 6
    return u, noisy(rng, signal.lfilter(*signal.cheby2(3, 40, 0.5), diode, axis=0), 0.003)


def hysteresis(rng: Generator, rows: int) -> Log:
    """A Bouc-Wen oscillator."""

    def rates(y: float, v: float, z: float, force: float) -> list:
        return [v, (force - 10 * v - 5e4 * y - z) / 2, 5e4 * v - 1e3 * (0.8 * abs(v) * z - 1.1 * v * abs(z))]

    u = 50 * smooth(rng, rows, 0.4)
    return u, noisy(rng, 1e3 * integrate(rates, [0, 0, 0], u, 1 / 750)[:, :1], 0.008)


def tanks(rng: Generator, rows: int) -> Log:
    """Four coupled tanks, two pumps and two measured levels."""

    def rates(*values: float) -> list:
        (a, b, c, d), (left, right) = np.sqrt(np.maximum(values[:4], 0)), values[4:]
        return [c - a + 0.6 * left, 0.7 * (d - b + 0.6 * right), 0.4 * right - c, 0.8 * (0.4 * left - d)]

    u = 1 + 0.9 * steps(rng, rows, 35, 2)
    return u, noisy(rng, integrate(rates, [1, 1, 0.2, 0.2], u, 0.1)[:, :2], 0.02)


def reactor(rng: Generator, rows: int) -> Log:
    """Van de Vusse's, whose gain changes sign."""
    u = 1.3 + 1.2 * steps(rng, rows, 20)
    states = integrate(
        lambda a, b, flow: [flow * (10 - a) - 0.83 * a - a * a / 6, 0.83 * a - (1.67 + flow) * b],
        [3, 1],
        u,
        0.1,
    )
    return u, noisy(rng, states[:, 1:], 0.01)


def friction(rng: Generator, rows: int) -> Log:
    """A carriage's position, which integrates."""
    u = smooth(rng, rows, 0.05)
    return u, noisy(
        rng,
        integrate(lambda _, v, force: [v, force - v - 0.4 * np.tanh(8 * v)], [0, 0], u, 0.15)[:, :1],
        0.01,
    )


def pendulum(rng: Generator, rows: int) -> Log:
    u = 2.2 * smooth(rng, rows, 0.15)
    states = integrate(lambda angle, v, torque: [v, torque - 9.8 * np.sin(angle) - 0.7 * v], [0, 0], u, 0.1)
    return u, noisy(rng, states[:, :1], 0.03)


def narendra_li(rng: Generator, rows: int) -> Log:
    u, (a, b), y = 2 * steps(rng, rows, 3), (0.0, 0.0), []
    for (now,) in u:
        y.append([a / (1 + 0.5 * np.sin(b)) + b / (1 + 0.5 * np.sin(a))])
        push = now**3 / (1 + now**2 + 0.5 * np.cos(a + b))
        a, b = (a / (1 + a * a) + 1) * np.sin(b), b * np.cos(b) + a * np.exp(-(a * a + b * b) / 8) + push
    return u, noisy(rng, np.array(y), 0.1)


def oven(rng: Generator, rows: int) -> Log:
    """Slow, radiating and coarsely measured, with few steps in a record."""
    u = 0.5 + 0.5 * steps(rng, rows, 80)
    states = integrate(
        lambda core, probe, heat: [heat - core - 0.3 * core**3, 6 * (core - probe)], [0, 0], u, 0.008, 1
    )
    return u, np.round(noisy(rng, 60 * states[:, 1:] + 0.3 * drift(rng, u.shape, 0.995), 0.1) * 3) / 3


def exchanger(rng: Generator, rows: int) -> Log:
    """Nearly linear, three inputs, and mostly disturbance."""
    u = steps(rng, rows, 12, 3)
    y = signal.lfilter([0, 0.1, 0.1], [1, -0.8], u[:, :1] + 0.1 * u[:, :1] ** 2 - 0.5 * u[:, 1:2], axis=0)
    return u, noisy(rng, y + 0.3 * drift(rng, y.shape, 0.95), 0.1)


def heaters(rng: Generator, rows: int) -> Log:
    """Two that warm each other, behind lagging probes, from cold. Each steps only a few times."""

    def rates(left: float, right: float, near: float, far: float, *power: float) -> list:
        losses = [heat + 0.15 * heat**2 for heat in (left, right)]
        flow = 0.3 * (left - right)
        return [
            power[0] - losses[0] - flow,
            0.6 * power[1] - losses[1] + flow,
            7 * (left - near),
            7 * (right - far),
        ]

    u = 0.5 + 0.5 * steps(rng, rows, 110, 2)
    u[: 10 * rng.integers(2)] = 0
    states = integrate(rates, [0, 0, 0, 0], np.vstack([np.zeros((5, 2)), u[:-5]]), 0.006, 1)[:, 2:]
    return u, noisy(rng, 20 + 70 * states + 0.15 * drift(rng, u.shape, 0.98), 0.08)


def overflow(rng: Generator, rows: int) -> Log:
    """Two tanks in series, either of which can spill."""

    def rates(upper: float, lower: float, pump: float) -> list:
        spills, flows = (
            [4 * max(level - 1, 0) for level in (upper, lower)],
            np.sqrt(np.maximum([upper, lower], 0)),
        )
        return [pump - flows[0] - spills[0], flows[0] + 0.5 * spills[0] - flows[1] - spills[1]]

    u = np.maximum(0.75 + 0.3 * smooth(rng, rows, 0.025), 0)
    return u, noisy(rng, integrate(rates, [0.5, 0.5], u, 0.04, 1)[:, 1:].clip(0, 1), 0.005)


ROWS: dict[Callable[[Generator, int], Log], int] = {
    furnace: 150,
    dryer: 500,
    modes: 600,
    conveyor: 600,
    wiener_hammerstein: 3000,
    hysteresis: 2000,
    tanks: 800,
    reactor: 500,
    friction: 1000,
    pendulum: 400,
    narendra_li: 1000,
    oven: 500,
    heaters: 400,
    overflow: 1000,
    exchanger: 400,
}


def records(plant: Callable[[Generator, int], Log], seed: int) -> tuple[Log, Log]:
    """The test record follows on from the training one."""
    rows = ROWS[plant]
    u, y = plant(np.random.default_rng(seed), rows + min(rows, 1000))
    return (u[:rows], y[:rows]), (u[rows:], y[rows:])

"""A stochastic city of taxis on a grid of roads. The nearest free taxi serves each request."""

from typing import NamedTuple

import numpy as np

SPACE = {
    "grid": (5, 20),
    "taxis": (1, 100),
    "demand": (20, 200),
    "base_fare": (0.0, 10.0),
    "price_per_km": (0.2, 4.0),
    "surge_cap": (1.0, 3.0),
}
_BLOCK_KM, _FREE_KM_PER_MINUTE = 0.5, 0.6
_COST_PER_HOUR, _COST_PER_KM = 9.0, 0.15


class Journey(NamedTuple):
    taxi: int
    times: tuple[float, float, float]  # of the call, the pick-up and the drop-off
    places: tuple[np.ndarray, np.ndarray, np.ndarray]  # where the taxi is at each


class Shift(NamedTuple):
    outputs: dict[str, float]  # profit, missed customers and journeys are for each hour
    starts: np.ndarray
    journeys: list[Journey]

    def scene(self, minutes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """By time and taxi: where it is; 0 if free, 1 if fetching, 2 if carrying; where its customer is."""
        places = np.tile(self.starts, (len(minutes), 1, 1)).astype(float)
        phases, customers = np.zeros(places.shape[:2], int), np.zeros(places.shape)
        for taxi, times, stops in self.journeys:
            if times[0] > minutes[-1]:
                break
            edges = np.searchsorted(minutes, times)
            for leg in (0, 1):
                now, way = slice(edges[leg], edges[leg + 1]), stops[leg + 1] - stops[leg]
                blocks = (
                    (minutes[now] - times[leg]) / (times[leg + 1] - times[leg] + 1e-9) * np.abs(way).sum()
                )
                along = (blocks[:, None] - [0, abs(way[0])]).clip(0, np.abs(way))  # east or west first
                places[now, taxi], phases[now, taxi], customers[now, taxi] = (
                    stops[leg] + np.sign(way) * along,
                    leg + 1,
                    stops[1],
                )
            places[edges[2] :, taxi] = stops[2]
        return places, phases, customers


def simulate(
    grid: float = 10,
    taxis: float = 30,
    demand: float = 100,
    base_fare: float = 3.0,
    price_per_km: float = 1.5,
    surge_cap: float = 1.5,
    *,
    hours: float = 4.0,
    seed: int = 0,
) -> Shift:
    """`grid` is in blocks a side, and `demand` in requests an hour."""
    rng, grid, taxis = np.random.default_rng(seed), round(grid), round(taxis)
    count = rng.poisson(demand * hours)
    calls, trips = np.sort(rng.uniform(0, 60 * hours, count)), rng.integers(grid + 1, size=(count, 2, 2))
    lengths = _BLOCK_KM * np.abs(trips[:, 0] - trips[:, 1]).sum(axis=1)
    budgets, patience = (5 + 2 * lengths) * rng.lognormal(0, 0.35, count), rng.gamma(4, 2, count)
    speed = _FREE_KM_PER_MINUTE / (1 + taxis / grid**2)  # taxis congest the roads
    starts = rng.integers(grid + 1, size=(taxis, 2))
    places, free_at, takings, waited, journeys = starts.copy(), np.zeros(taxis), 0.0, 0.0, []
    for call, (origin, goal), length, budget, longest in zip(
        calls, trips, lengths, budgets, patience, strict=True
    ):
        busy = free_at > call
        distances = np.where(busy, np.inf, _BLOCK_KM * np.abs(places - origin).sum(axis=1))
        taxi = int(distances.argmin())
        wait = distances[taxi] / speed
        fare = (base_fare + price_per_km * length) * (
            1 + (surge_cap - 1) * (np.count_nonzero(busy) / taxis) ** 2
        )
        if wait <= longest and fare <= budget:
            free_at[taxi] = call + wait + length / speed
            journeys.append(
                Journey(taxi, (call, call + wait, free_at[taxi]), (places[taxi].copy(), origin, goal))
            )
            places[taxi], waited = goal, waited + wait
            takings += fare - _COST_PER_KM * (distances[taxi] + length)
    profit, served = takings / hours - _COST_PER_HOUR * taxis, max(len(journeys), 1)
    outputs = {
        "profit": profit,
        "missed_customers": (count - len(journeys)) / hours,
        "pick_up_time": waited / served,
        "journeys": len(journeys) / hours,
        "profit_per_journey": profit * hours / served,
    }
    return Shift({name: float(value) for name, value in outputs.items()}, starts, journeys)

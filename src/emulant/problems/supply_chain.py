"""Three simulators of a small supply chain. Each gives weekly averages over a simulated year or more."""

import numpy as np

_DAYS = 1500


def demand(price: float, advertising: float, rng: np.random.Generator) -> dict[str, float]:
    """Each visitor buys if the price is under what they will pay."""
    visitors = rng.poisson(52 * 900 * (1 + 0.5 * np.log1p(advertising / 400)))
    return {"orders": np.sum(rng.lognormal(np.log(19), 0.35, visitors) > price) / 52}


def transport(orders: float, trucks: float, rng: np.random.Generator) -> dict[str, float]:
    """Loads queue for trucks, whose number may be fractional: some are hired for part of the week."""
    capacity, waiting, waited = 50 * trucks, 0.0, 0.0
    for arriving in rng.gamma(3, orders / 21, _DAYS):
        waiting = min(max(waiting + arriving - capacity, 0), 4 * capacity)  # the rest goes by courier
        waited += waiting / capacity
    return {"delay": 2 + waited / _DAYS}


def warehouse(orders: float, delay: float, stock: float, rng: np.random.Generator) -> dict[str, float]:
    """What is sold is reordered, and comes back after the delay. Orders that find no stock are lost."""
    due, held, sold = np.zeros(_DAYS + 20), stock, 0.0
    wanted, delays = rng.gamma(4, orders / 28, _DAYS), np.floor(delay + rng.random(_DAYS)).astype(int)
    for day in range(_DAYS):
        sale = min(held + due[day], wanted[day])
        held, sold = held + due[day] - sale, sold + sale
        due[day + delays[day]] += sale
    return {"served": sold / wanted.sum()}


def profit(
    price: float, advertising: float, trucks: float, stock: float, orders: float, served: float
) -> float:
    return orders * served * (price - 11) - advertising - 250 * trucks - 0.8 * stock

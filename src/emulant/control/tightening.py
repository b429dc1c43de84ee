"""State limits held with a stated probability: design, simulate, and tighten until they hold."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from emulant.control.assessment import simulate_episodes, worst_excesses
from emulant.control.designer import Designer
from emulant.control.limits import StateLimits
from emulant.control.policies import Policy
from emulant.control.simulation import Problem
from emulant.core.transforms import Scaling

_ATTEMPTS, _FINAL_ATTEMPTS = 2, 4
_WIDEST_MARGIN, _FIRMEST = 0.6, 300.0


@dataclasses.dataclass
class Tightening:
    """What one design learned about the margin carries over to the next."""

    designer: Designer
    bounds: np.ndarray | None  # (2, observations)
    probability: float
    targets: np.ndarray | None = None  # like the bounds: what must stay clear of the margin, or NaN
    _margin: float = 0.05
    _firmness: float = 10.0

    def designs(
        self,
        problem: Problem,
        stake: float,
        rng: np.random.Generator,
        final: bool,
        advance: Callable[[float], None],
    ) -> Iterator[tuple[Problem, Policy]]:
        """Each design, with the problem that it solved. `stake` is how much one step's cost can matter."""
        if self.bounds is None:
            yield problem, self.designer(problem, rng, final, advance)
            return
        low, high = self.bounds
        observations = np.asarray(problem.objective.step_cost.coordinates.observation(problem.visited))
        scale = np.minimum(Scaling.of(observations).span / 3, (high - low) / 2)
        widest = _WIDEST_MARGIN
        if self.targets is not None:
            room = np.minimum(self.targets[0] - low, high - self.targets[1]) / scale
            widest = min(widest, 0.6 * np.nanmin(room) - 0.03)
        self._margin = min(self._margin, widest)
        for attempt in range(_FINAL_ATTEMPTS if final else _ATTEMPTS):
            limits = StateLimits(
                low, high, scale, np.asarray(self._margin), np.asarray(self._firmness * stake)
            )
            problem = problem._replace(objective=dataclasses.replace(problem.objective, limits=limits))
            policy = self.designer(problem, rng, final, (lambda _: None) if attempt else advance)
            yield problem, policy
            excesses = worst_excesses(problem, simulate_episodes(problem, policy.stand_in, attempt))
            # Aim at half the allowed chance, which leaves room for the error of estimating it.
            overshoot = np.quantile(excesses, (1 + self.probability) / 2)
            if overshoot <= 0:
                return
            self._margin = min(self._margin + min(overshoot + 0.02, 0.1), widest)
            self._firmness = min(2 * self._firmness, _FIRMEST)

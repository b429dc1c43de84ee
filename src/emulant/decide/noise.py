"""Whether an objective is noisy. A rugged one looks the same to a model, but calls for no averaging."""

import numpy as np

from emulant.decide.history import NUDGE, repeats_disagree, usual_spread
from emulant.decide.situation import Situation
from emulant.space.space import unseen

_NOTABLE = 3e-3  # of the usual spread


def noise_probe(situation: Situation) -> np.ndarray | None:
    """Once, if the model suspects noise: a row next to the best, which settles the matter."""
    space, output = situation.maximiser.space, situation.objectives[0]
    values, (predictor, scale, _) = situation.values(output), situation.fitted(output)
    ranked = np.where(situation.contenders & situation.history.done, values, np.inf)
    if situation.memory.get("probed") or space.pool is not None or np.isinf(ranked.min()):
        return None
    centre = situation.x[ranked.argmin()][None]
    mean, _, noise = situation.maximiser.predict(predictor, centre)
    sd = np.ptp(scale.to_physical(mean + np.array([0, 1]) * np.sqrt(noise)))
    if sd < _NOTABLE * usual_spread(values[~np.isnan(values)]):
        return None
    situation.memory["probed"] = True
    nudges = NUDGE * np.vstack([np.eye(space.width), -np.eye(space.width)])
    rows = space.repair(space.decode(centre + nudges), situation.maximiser.rng)
    rows = rows[space.allows(rows) & unseen(rows, situation.maximiser.seen)]
    return rows[0] if len(rows) and repeats_disagree(situation.x, values) is None else None

"""An exact GP averaged over its settings, which NumPyro's NUTS samples from the likeliest ones onward."""

import operator
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from emulant.core.arrays import Array, pad_rows
from emulant.core.compiling import serial
from emulant.core.composition import Mixture
from emulant.core.emulator import Emulator, Stacked
from emulant.core.transforms import Transformed
from emulant.errors import EmulantError
from emulant.gp.exact import ExactGP, padded_size
from emulant.gp.fitting import UnitData
from emulant.gp.free import bound, evidence_loss, freed, straying
from emulant.gp.hyperparameters import Hyperparameters
from emulant.gp.optimise import Optimum

MAX_ROWS = 1024
_WARM_UP, _THINNING = 100, 6


@serial
def _sample(
    start: Hyperparameters,
    centre: Hyperparameters,
    x: Array,
    y: Array,
    present: Array,
    seed: Array,
    count: int,
) -> Hyperparameters:
    from numpyro.infer.hmc import hmc  # slow to import

    def potential(settings: Hyperparameters) -> Array:
        return jnp.nan_to_num(evidence_loss(bound(settings), x, y, present), nan=jnp.inf) + straying(
            settings, centre
        )

    initialise, advance = hmc(potential, algo="NUTS")
    state = initialise(start, _WARM_UP, step_size=0.1, max_tree_depth=5, rng_key=jax.random.key(seed))
    _, chain = jax.lax.scan(
        lambda state, _: (moved := advance(state), moved.z), state, length=_WARM_UP + _THINNING * count
    )
    return jax.tree.map(lambda leaf: leaf[_WARM_UP::_THINNING], chain)


def averaged(
    data: UnitData,
    optimum: Optimum,
    rng: np.random.Generator,
    count: int,
    kind: Callable[..., Emulator] = ExactGP,
) -> Transformed:
    """The output's warp stays as it was fitted, so that every member has the same latent units."""
    rows, size = len(data.y), padded_size(len(data.y))
    if rows > MAX_ROWS:
        raise EmulantError(
            f"Settings are sampled for at most {MAX_ROWS:,} rows, beyond which that changes little. Use"
            " model='exact'."
        )
    output = data.output_map(optimum)
    y = np.asarray(output.from_unit(data.y))
    start, centre = (
        freed(part._replace(output_strength=None)) for part in (optimum.hyperparameters, optimum.defaults)
    )
    padded = pad_rows(data.x, size), pad_rows(y, size), (np.arange(size) < rows) * 1.0
    chain = jax.device_get(_sample(start, centre, *padded, np.asarray(rng.integers(2**31)), count))
    evidence, members, gains = data.evidence(rows, size), [], []
    for index in range(count):
        settings = bound(jax.tree.map(operator.itemgetter((index, ...)), chain))
        settings = settings._replace(
            noise=settings.noise + 1e-11, output_strength=optimum.hyperparameters.output_strength
        )
        sampled = optimum._replace(hyperparameters=settings, evaluation=evidence(settings))
        # The amplitude was integrated out, so it is drawn here from its own posterior.
        gains.append(
            data.output_map(sampled).amplitude
            / output.amplitude
            * np.sqrt(rows / rng.chisquare(max(rows, 3)))
        )
        members.append(kind(sampled.kernel, data.x, y / gains[-1], np.asarray(sampled.noise)))
    return Transformed(Mixture(Stacked(members), np.array(gains)), data.inputs, output)

"""Kernels on transformed inputs."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from emulant.core.arrays import Array
from emulant.core.transforms import bend
from emulant.gp.kernels.base import Mapped, setting


class OnFeatures(Mapped):
    """A kernel on function(parameters, x), such as a neural network's last layer."""

    function: Callable[[Any, Array], Array] = eqx.field(static=True)
    parameters: Any

    def map(self, x: Array) -> Array:
        return self.function(self.parameters, x)


class Sheared(Mapped):
    """Mixes each input with the others, for ridges and valleys that do not follow the axes."""

    shear: Array = setting()  # the entries off the diagonal, by rows

    def map(self, x: Array) -> Array:
        dims = x.shape[1]
        entries = jnp.column_stack([jnp.ones(dims - 1), self.shear.reshape(dims - 1, dims)])
        return x @ jnp.append(entries, 1).reshape(dims, dims)

    def describe(self) -> str:
        return f"{self.kernel.describe()}, on mixed inputs"


class Bent(Mapped):
    """Bends each input in [0, 1], for outputs that change quickly at one end of a range."""

    strength: Array = setting(0.0)

    def map(self, x: Array) -> Array:
        return _bend(x, self.strength)

    def describe(self) -> str:
        return f"{self.kernel.describe()}, on warped inputs"


@jax.custom_jvp
def _bend(x: Array, strength: Array) -> Array:
    return bend(x, strength)


# Each input has its own strength, so both Jacobians are diagonal. Forward mode finds them in one fused
# pass, which compiles several times faster than the same derivative in reverse.
_bend.defjvps(
    lambda change, _, x, strength: (
        change * jax.jvp(lambda x: bend(x, strength), (x,), (jnp.ones_like(x),))[1]
    ),
    lambda change, _, x, strength: (
        change * jax.jvp(Partial(bend, x), (strength,), (jnp.ones_like(strength),))[1]
    ),
)

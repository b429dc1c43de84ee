"""The standard normal's tails as logarithms, accurate however far out, and quick to compile."""

import jax
import jax.numpy as jnp
import numpy as np

from emulant.core.arrays import Array

_FAR = 25.0  # erfc underflows soon after, and the asymptotic series is good to 1e-11


def log_pdf(z: Array) -> Array:
    return -0.5 * z**2 - 0.5 * np.log(2 * np.pi)


def _near_cdf(z: Array) -> Array:
    return 0.5 * jax.lax.erfc(-jnp.maximum(z, -_FAR) * np.sqrt(0.5))


@jax.custom_jvp
def log_cdf(z: Array) -> Array:
    far = jnp.minimum(z, -_FAR)
    series = jnp.polyval(jnp.array([105.0, -15, 3, -1, 1]), far**-2) / -far
    return jnp.log(jnp.where(z > -_FAR, _near_cdf(z), series)) + jnp.where(z > -_FAR, 0, log_pdf(z))


@jax.custom_jvp
def log_shortfall(z: Array) -> Array:
    """log E[max(z - ε, 0)] for a standard normal ε, which is log(φ(z) + zΦ(z))."""
    series = jnp.polyval(jnp.array([945.0, -105, 15, -3, 1, 0]), jnp.minimum(z, -_FAR) ** -2)
    near = jnp.exp(log_pdf(z)) + z * _near_cdf(z)
    return jnp.log(jnp.where(z > -_FAR, near, series)) + jnp.where(z > -_FAR, 0, log_pdf(z))


# Far out, the logarithms are too large to subtract, and both slopes tend to -z.
log_cdf.defjvps(lambda change, value, z: change * jnp.where(z > -1e4, jnp.exp(log_pdf(z) - value), -z))
log_shortfall.defjvps(lambda change, value, z: change * jnp.where(z > -1e4, jnp.exp(log_cdf(z) - value), -z))

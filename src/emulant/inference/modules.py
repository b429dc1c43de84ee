"""GPs as parts of a NumPyro program. Each brings its own inference, and adds one term to the log density."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro.primitives import apply_stack

from emulant.core.arrays import Array
from emulant.errors import EmulantError
from emulant.gp.exact import ExactGP
from emulant.gp.free import gaussian_terms
from emulant.gp.kernels import Kernel
from emulant.gp.likelihoods import gaussian
from emulant.gp.sparse import SparseGP
from emulant.gp.variational import JITTER, whitened_cross, whitened_variance

_LOG_ROOT_TAU = np.log(2 * np.pi) / 2


class Fragment(NamedTuple):
    """A GP module as one run of the program met it."""

    kernel: Kernel
    x: Any  # as it was given, with any names
    y: Any
    noise: Array
    inducing: Array | None

    def posterior(self) -> ExactGP | SparseGP:
        kernel, x, y = jax.device_get(self.kernel), _as_rows(self.x, np), np.ravel(self.y)
        if self.inducing is None:
            return ExactGP(kernel, x, y, self.noise)
        return SparseGP(kernel, self.inducing, self.noise, JITTER).condition(x, y)


def _as_rows(x: Any, xp: Any = jnp) -> Any:
    return xp.asarray(x if isinstance(x, jax.Array) else np.asarray(x), float).reshape(len(x), -1)


def _collapsed(kernel: Kernel, inducing: Array, x: Array, y: Array, noise: Array) -> Array:
    whitened = whitened_cross(kernel, inducing, x) / jnp.sqrt(noise)
    explained, log_root = gaussian_terms(
        jnp.eye(len(inducing)) + whitened @ whitened.T, whitened @ (y / jnp.sqrt(noise))
    )
    missed = jnp.sum(kernel.diagonal(x) / noise) - jnp.sum(whitened**2)
    return (explained - jnp.sum(y**2 / noise + jnp.log(noise)) - missed) / 2 - log_root


def _stochastic(
    name: str, kernel: Kernel, inducing: Array, x: Array, y: Array, noise: Array, batch: int
) -> Array:
    size = len(inducing)
    mean = numpyro.param(f"{name}.mean", jnp.zeros(size))
    root = numpyro.param(
        f"{name}.root", 0.1 * jnp.eye(size), constraint=numpyro.distributions.constraints.lower_cholesky
    )
    with numpyro.plate(f"{name}.rows", len(x), subsample_size=min(batch, len(x))) as rows:
        whitened = whitened_cross(kernel, inducing, x[rows])
    variance = whitened_variance(kernel, x[rows], whitened, root @ root.T)
    divergence = (mean @ mean + jnp.sum(root**2) - size) / 2 - jnp.log(jnp.diag(root)).sum()
    return len(x) * gaussian(y[rows], mean @ whitened, variance, noise[rows]).mean() - divergence


def GP(
    name: str,
    kernel: Kernel,
    x: Any,
    y: Any,
    noise: Any,
    *,
    model: str = "exact",
    inducing: Any = 64,
    batch: int = 256,
) -> None:
    """State, inside a NumPyro program, that `y` is a zero-mean GP of `x`, plus noise.

    Args:
        kernel: From `emulant.kernels`; its settings may be sampled, or be parameters.
        noise: The variance of the noise.
        model: "exact" adds the evidence. "sparse" adds the collapsed bound, and learns its inducing points.
            "svgp" adds the bound from a minibatch of `batch` rows, so it suits MAP and VI but not NUTS.
        inducing: How many points, or their starting places.
    """
    rows, values = _as_rows(x), _as_rows(y)
    if model not in ("exact", "sparse", "svgp") or values.shape != (len(rows), 1):
        raise EmulantError(
            f"GP {name!r} needs one value of y for each row of x, and model exact, sparse or svgp."
        )
    values, noises, points = values[:, 0], noise + kernel.noise(rows), None
    if model == "exact":
        energy, log_root = gaussian_terms(kernel(rows, rows) + jnp.diag(noises), values)
        density = -energy / 2 - log_root
    else:
        spread = (
            np.linspace(0, len(rows) - 1, min(int(inducing), len(rows))).astype(int)
            if isinstance(inducing, int | np.integer)
            else None
        )
        points = numpyro.param(f"{name}.inducing", _as_rows(inducing) if spread is None else rows[spread])
        arguments = kernel, points, rows, values, noises
        density = _collapsed(*arguments) if model == "sparse" else _stochastic(name, *arguments, batch)
    numpyro.factor(name, density - len(rows) * _LOG_ROOT_TAU)
    apply_stack(
        {
            "type": "emulant",
            "name": f"{name}.module",
            "value": Fragment(kernel, x, y, noise, points),
            "stop": False,
        }
    )

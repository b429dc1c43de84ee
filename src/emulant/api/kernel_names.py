"""Kernels as users name them: "matern52", "rbf * periodic + linear", or objects on named columns."""

import functools
import operator
import re

import jax

from emulant.api.columns import Schema
from emulant.errors import EmulantError
from emulant.files.tables import match_column
from emulant.gp import kernels
from emulant.gp.kernels import Kernel

_NAMED = (
    kernels.RBF,
    kernels.Matern12,
    kernels.Matern32,
    kernels.Matern52,
    kernels.Periodic,
    kernels.Linear,
    kernels.Constant,
    kernels.White,
)


def parse_kernel(kernel: str | Kernel) -> Kernel:
    if isinstance(kernel, Kernel):
        return kernel
    products = (
        functools.reduce(operator.mul, map(_named, term.split("*"))) for term in str(kernel).split("+")
    )
    return functools.reduce(operator.add, products)


def _named(name: str) -> Kernel:
    known = {kind.__name__.lower(): kind for kind in _NAMED}
    key = re.sub(r"[\s_/-]", "", name.lower().replace("é", "e"))
    if key not in known:
        raise EmulantError(f"There is no kernel {name.strip()!r}. Use {', '.join(known)}, joined by + or *.")
    return known[key]()


def on_expanded_columns(kernel: Kernel, schema: Schema) -> Kernel:
    """Turn the names and positions given to `Kernel.on` into positions among the emulator's inputs."""
    names = [column.name for column in schema.inputs]

    def position(column: int | str) -> int:
        name = match_column(column, names) if isinstance(column, str) else dict(enumerate(names)).get(column)
        if name is None:
            raise EmulantError(f"The kernel acts on {column!r}, but the inputs are {', '.join(names)}.")
        return names.index(name)

    def is_restricted(node: object) -> bool:
        return isinstance(node, kernels.Restricted)

    def resolve(node: kernels.Restricted) -> Kernel:
        return node.kernel.on(
            *(index for column in node.columns for index in schema.positions(position(column)))
        )

    return jax.tree.map(
        lambda node: resolve(node) if is_restricted(node) else node, kernel, is_leaf=is_restricted
    )

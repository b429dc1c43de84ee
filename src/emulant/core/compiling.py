"""Compilation tuned for the CPU."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
from jax.extend.core import get_opaque_trace_state

with jax.ensure_compile_time_eval():
    _EAGER = get_opaque_trace_state()


def is_tracing() -> bool:
    """Whether the caller runs inside `jit`, `grad` or `vmap`."""
    return get_opaque_trace_state() != _EAGER


_TUNED: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,
    # YNNPACK fusions materialise the broadcasts that plain loop fusion keeps in registers.
    "xla_cpu_experimental_ynn_fusion_type": "",
}
_SERIAL: dict[str, Any] = {
    "xla_cpu_multi_thread_eigen": False,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}


@functools.cache
def _tuning_is_accepted() -> bool:
    """XLA may rename its options in any release, and only speed depends on them."""
    try:
        jax.jit(lambda: None, compiler_options=_TUNED | _SERIAL).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


def serial(function: Callable[..., Any]) -> Callable[..., Any]:
    """`compiled` for one core: in a loop of small steps, sharing each one out costs more than it saves."""
    return compiled(function, _TUNED | _SERIAL)


def compiled(function: Callable[..., Any], options: dict[str, Any] = _TUNED) -> Callable[..., Any]:
    """Compile a function of pytrees: arrays are traced, and all else is a constant.

    XLA accepts options on the outermost call only, so inside another transformation it is inlined.
    """

    def on_leaves(arrays: list[Any], constants: tuple[Any, ...], structure: Any) -> Any:
        leaves = [
            constant if array is None else array for array, constant in zip(arrays, constants, strict=True)
        ]
        arguments, keywords = jax.tree.unflatten(structure, leaves)
        with jax.default_matmul_precision("highest"):  # a GPU would round float32 products to 10 bits
            return function(*arguments, **keywords)

    on_leaves.__name__ = function.__name__

    @functools.cache
    def outermost() -> Callable[..., Any]:
        return jax.jit(
            on_leaves, static_argnums=(1, 2), compiler_options=options if _tuning_is_accepted() else None
        )

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if is_tracing():
            return function(*arguments, **keywords)
        leaves, structure = jax.tree.flatten((arguments, keywords))
        arrays = [leaf if eqx.is_array(leaf) else None for leaf in leaves]
        constants = tuple(leaf if array is None else None for leaf, array in zip(leaves, arrays, strict=True))
        return outermost()(arrays, constants, structure)

    return call

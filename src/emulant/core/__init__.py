"""The interfaces, linear algebra and transforms that everything else builds on."""

import jax

# Kernel matrices of deterministic data have condition numbers near 1e13. JAX's scoped switch would
# fail under a caller's `grad`, so float64 is enabled for the whole process.
jax.config.update("jax_enable_x64", True)
# Results are read at once here, so handing each call to another thread only adds the time to wake it.
jax.config.update("jax_cpu_enable_async_dispatch", False)

"""The database of trials, and the ways to run them. Nothing here imports JAX, so workers start quickly."""

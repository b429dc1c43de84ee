"""Where inputs may lie: variables, constraints, pools and designs. Nothing here imports JAX."""

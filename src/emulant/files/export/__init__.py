"""Controllers and models as source code that runs without this package.

No kernel or policy is written a second time here. `tracing` records the library's own function as a
`graph` of NumPy calls; `numpy_file` prints those calls, and `c_loops` turns each into a loop.
"""

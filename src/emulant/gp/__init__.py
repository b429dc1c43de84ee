"""Gaussian processes: kernels, posteriors, and fitting them with no tuning."""

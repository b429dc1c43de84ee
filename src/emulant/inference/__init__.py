"""Probabilistic programs on NumPyro: GP modules, one way to run inference, and calibration."""

"""Emulators with honest error bars, for prediction and control."""

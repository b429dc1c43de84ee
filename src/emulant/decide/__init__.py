"""Choosing the next run, on any emulator. Every objective is minimised, and inputs are in the unit cube."""

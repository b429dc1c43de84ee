"""Dynamics: how a plant moves from one step to the next."""

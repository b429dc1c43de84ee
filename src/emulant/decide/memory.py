"""The stored form of what a search remembers, which makes a resumed study go on as it would have.

Version 2 is `{"version": 2, "subject": ..., "search": ...}`. The search's part holds:

- `output NAME`, `cost` and `failures`: a model's `settings`, as pairs of a name and a value, and how many
  rows there were when it was last `fitted` and `restarted`.
- `gains`: what the last suggestions were expected to gain.
- `basins`: the centre and the steepness of each that was searched out, in the unit cube.
- `probed`: whether the run that tests for noise was made.
- `rival` and `screening`: the same again, for the descent outside the basins and for cheap fidelities.

To change what any of these means, raise the version and add a step.
"""

from collections.abc import Sequence
from typing import Any

from emulant.decide.history import Target
from emulant.errors import EmulantError
from emulant.space.space import Space
from emulant.space.variables import Choice

Memory = dict[str, Any]
VERSION = 2


def _subject(space: Space, targets: Sequence[Target]) -> dict[str, list[str]]:
    """What a memory is about. It speaks of the unit cube, and of gains towards these goals and limits."""
    inputs = [
        f"{name}: {len(part.options)} choices"
        if isinstance(part, Choice)
        else f"{name}: {float(part.low):.12g} to {float(part.high):.12g}, {'log' if part.log else 'linear'}"
        for name, part in space.variables.items()
    ]
    aims = [
        f"{target.name}: {target.sign}, {target.low}, {target.high}"
        for target in targets
        if target.sign or target.limited
    ]
    return {"inputs": inputs, "aims": aims}


def to_stored(memory: Memory, space: Space, targets: Sequence[Target]) -> dict[str, Any]:
    return {"version": VERSION, "subject": _subject(space, targets), "search": memory}


def from_stored(stored: dict[str, Any], space: Space, targets: Sequence[Target]) -> Memory:
    """Empty if it is about another space or other aims. The models are then fitted afresh."""
    if "version" not in stored:
        stored = to_stored(_with_named_settings(stored, space.width), space, targets)
    if stored["version"] > VERSION:
        raise EmulantError(
            f"The study's search memory has version {stored['version']}, newer than this emulant's {VERSION}."
            " Upgrade emulant."
        )
    return stored["search"] if stored["subject"] == _subject(space, targets) else {}


def _with_named_settings(memory: Memory, dims: int) -> Memory:
    """From version 1, which had no number and kept a model's settings as one list, in this order."""
    if "settings" not in memory:
        return {
            key: _with_named_settings(part, dims) if isinstance(part, dict) else part
            for key, part in memory.items()
        }
    shears = ["shear"] * (dims * (dims - 1)) if dims <= 4 else []
    names = [*["lengthscale"] * dims, "roughness", "fineness", *shears, "noise"]
    if len(memory["settings"]) == len(names) + 1:
        names.append("output_strength")
    if len(memory["settings"]) != len(names):
        return {}
    return memory | {"settings": [list(pair) for pair in zip(names, memory["settings"], strict=True)]}

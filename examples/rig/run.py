"""From a first rough log of the rig to a controller in C: python examples/rig/run.py FOLDER"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from rig import Rig

import emulant

TASK = Path(__file__).resolve().with_name("task.toml")


def main(folder: Path, seed: int = 0) -> emulant.PlantController:
    def command(line: str, *more: object) -> None:
        print("\n$ emulant", line, *more, flush=True)
        subprocess.run(
            [sys.executable, "-m", "emulant", *line.split(), *map(str, more)], cwd=folder, check=True
        )

    folder.mkdir(parents=True, exist_ok=True)
    rig = Rig(seed)
    rig.play(np.repeat([30, 50, 40, 60, 35], 50)).to_csv(folder / "first.csv", index=False)
    command("identify first.csv --input valve --output temperature --time seconds -o plant.emu")

    command("excite plant.emu --steps 600 -o next.csv --task", TASK)
    rig.play(pd.read_csv(folder / "next.csv").valve).to_csv(folder / "second.csv", index=False)
    command("identify second.csv --from plant.emu -o plant.emu")

    command("control plant.emu -o policy.emu --task", TASK)
    command("export policy.emu -o policy.c")

    policy, references = emulant.load(folder / "policy.emu"), np.repeat([60, 40, 50], 200)
    log = rig.record(lambda step, reading: policy([reading, references[step]])[0], len(references))
    print("\nOn the rig, over the last 80 steps at each reference:")
    for reference, readings in zip(references[::200], log.temperature.to_numpy().reshape(3, -1), strict=True):
        print(f"  {reference} °C wanted, {readings[-80:].mean():.2f} °C held")
    return policy


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "rig-output"))

"""Run the main job, a fit and a study at one end of the range of dependencies that pyproject.toml allows.

    python benchmarks/dependencies.py lowest python3.11
    python benchmarks/dependencies.py newest python3.15

It needs uv, and installs this checkout into a fresh environment of the given Python. It exits with status 1
if a job fails or gives a poor result.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness import clean_environment

ROOT = Path(__file__).resolve().parents[1]
RESOLUTIONS = {"lowest": "lowest-direct", "newest": "highest"}
WORST_RETURN, WORST_ERROR, WORST_OPTIMUM = -300.0, 0.02, 0.01
STUDY = """
[inputs]
a = { low = 0.0, high = 1.0 }
b = { low = 0.0, high = 1.0 }

[outputs]
y = { goal = "minimize" }

[simulator]
command = [PYTHON, "-c", "print(({a} - 0.3) ** 2 + ({b} - 0.6) ** 2)"]
"""

Command = Callable[[str], dict[str, Any]]


def install(uv: str, python: str, end: str, folder: Path) -> Path:
    """The Python of a new environment that holds this checkout."""
    subprocess.run([uv, "venv", "--quiet", "--python", python, folder], check=True)
    installed = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    subprocess.run(
        [uv, "pip", "install", "--python", installed, "--resolution", RESOLUTIONS[end], "--editable", ROOT],
        check=True,
    )
    return installed


def control(emulant: Command) -> tuple[float, bool]:
    score = emulant("control Pendulum-v1 -o policy.emu")["evaluation"]["mean_return"]
    return score, score > WORST_RETURN


def fit(emulant: Command) -> tuple[float, bool]:
    emulant("fit runs.csv --target y -o model.emu")
    rows = emulant("predict model.emu new.csv")["predictions"]
    error = max(abs(row["y_mean"] - row["y"]) for row in rows)
    return error, error < WORST_ERROR


def study(emulant: Command) -> tuple[float, bool]:
    emulant("run study.toml --budget 15")
    best = min(trial["y"] for trial in emulant("trials study.toml")["trials"])
    return best, best < WORST_OPTIMUM


JOBS = {control: "mean return", fit: "largest error", study: "best value"}


def write_inputs(python: Path, folder: Path) -> None:
    for name, levels in (("runs.csv", [step / 5 for step in range(6)]), ("new.csv", [0.25, 0.7])):
        rows = [f"{a},{b},{math.sin(3 * a) + b**2}" for a in levels for b in levels]
        (folder / name).write_text("\n".join(["a,b,y", *rows]))
    (folder / "study.toml").write_text(STUDY.replace("PYTHON", json.dumps(str(python))))


def run_jobs(python: Path, folder: Path) -> bool:
    environment = clean_environment() | {"JAX_COMPILATION_CACHE_DIR": str(folder / "compiled")}
    environment.pop("PYTHONPATH", None)

    def emulant(arguments: str) -> dict[str, Any]:
        command = [str(python), "-m", "emulant", *arguments.split(), "--json"]
        return json.loads(subprocess.check_output(command, cwd=folder, env=environment))

    write_inputs(python, folder)
    passed = True
    for job, measure in JOBS.items():
        start = time.perf_counter()
        try:
            figure, good = job(emulant)
            result = f"{measure} {figure:.3g}"
        except subprocess.CalledProcessError as error:
            result, good = f"status {error.returncode}", False
        seconds = time.perf_counter() - start
        print(f"{job.__name__}: {'passed' if good else 'FAILED'}, {result}, {seconds:.0f} s", flush=True)
        passed = passed and good
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("end", choices=RESOLUTIONS)
    parser.add_argument("python", help="the interpreter, as a path or a name")
    parser.add_argument("--uv", default="uv", help="where uv is, if it is not on the PATH")
    parser.add_argument(
        "--keep", type=Path, help="a new folder in which to make the environment, and leave it"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.keep or Path(scratch, "environment")).absolute()
        python = install(arguments.uv, arguments.python, arguments.end, folder)
        return 0 if run_jobs(python, Path(scratch)) else 1


if __name__ == "__main__":
    sys.exit(main())

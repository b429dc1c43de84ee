"""Run a command in this checkout's own environment, which is made on first use.

python3 bootstrap.py emulant control Pendulum-v1
python3 bootstrap.py pytest
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")


def install(extras: str) -> None:
    """Install the package, unless that was done for the present pyproject.toml."""
    stamp = ENVIRONMENT / f"installed{extras}.toml"
    project = (ROOT / "pyproject.toml").read_bytes()
    if stamp.exists() and stamp.read_bytes() == project:
        return
    print(f"Installing emulant{extras} into {ENVIRONMENT}; this takes about a minute.", file=sys.stderr)
    venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    command = [str(PROGRAMS / "python"), "-m", "pip", "install", "--quiet", "--editable", f".{extras}"]
    if subprocess.call(command, cwd=ROOT, stdout=sys.stderr):
        sys.exit("The installation failed: see pip's message above.")
    stamp.write_bytes(project)


def main() -> int:
    if sys.version_info < (3, 11):  # noqa: UP036 - this file runs before pip can check
        sys.exit("emulant needs Python 3.11 or newer.")
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    program, *arguments = sys.argv[1:]
    install("" if program == "emulant" else "[dev]")
    return subprocess.call([str(PROGRAMS / program), *arguments])


if __name__ == "__main__":
    sys.exit(main())

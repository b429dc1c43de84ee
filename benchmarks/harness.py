"""Timing, and running a measurement in a process of its own, perhaps in the peers' environment."""

import argparse
import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from typing import Any


def parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--peers", help="the Python of an environment with benchmarks/peers.txt installed")
    parser.add_argument("--worker", nargs="+", help=argparse.SUPPRESS)
    return parser


def warm_time(job: Callable[[], Any], seconds: float = 1.0) -> tuple[float, Any]:
    """The median time of a job after a first run, and its result. A job of many seconds is run only once."""
    times: list[float] = []
    while not times or (times[0] < 10 and (len(times) < 2 or sum(times[1:]) < seconds)):
        start = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:] or times), result


def clean_environment(threads: int | None = None) -> dict[str, str]:
    """Without settings that slow OpenBLAS or that reuse compiled code."""
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("OPENBLAS_", "JAX_"))
    }
    names = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS")
    return environment | ({} if threads is None else dict.fromkeys(names, str(threads)))


def in_process(python: str, script: str, *arguments: object, threads: int | None = None) -> Any:
    """Run `script --worker arguments`, and read the JSON on its last line."""
    command = [python, script, "--worker", *map(str, arguments)]
    output = subprocess.run(
        command, env=clean_environment(threads), stdout=subprocess.PIPE, text=True, check=True
    ).stdout
    return json.loads(output.splitlines()[-1])

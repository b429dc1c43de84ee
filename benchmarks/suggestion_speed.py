"""The time of a suggestion, warm, and of a whole optimisation in a new process, against egobox."""

import json
import statistics
import sys
import time

from harness import in_process, parser
from objectives import PROBLEMS
from optimisers import regrets


def suggestion_ms(optimiser: str, name: str, seeds: int) -> float:
    """A whole run's time over its suggestions after the first ten. One run before is not timed."""
    problem, times = PROBLEMS[name], []
    for seed in range(1000, 1001 + seeds):
        start = time.perf_counter()
        regrets(optimiser, problem, seed)
        times.append(1e3 * (time.perf_counter() - start) / (problem.budget - 10))
    return statistics.median(times[1:] or times)


def main() -> None:
    arguments = parser(__doc__).parse_args()
    if arguments.worker:
        optimiser, name, seeds = arguments.worker
        print(json.dumps(suggestion_ms(optimiser, name, int(seeds))))
        return
    runs = [("emulant", sys.executable, None)] + [("egobox", arguments.peers, threads) for threads in (1, 2)]
    for name in ("branin", "hartmann-6"):
        for optimiser, python, threads in runs if arguments.peers else runs[:1]:
            start = time.perf_counter()
            in_process(python, __file__, optimiser, name, 0, threads=threads)
            cold = time.perf_counter() - start
            warm = in_process(python, __file__, optimiser, name, 10, threads=threads)
            print(
                f"{name:11} {optimiser:8} threads {threads or '-'}  warm {warm:5.1f} ms   cold run"
                f" {cold:.1f} s"
            )


if __name__ == "__main__":
    main()

"""Final regret against four peers, as medians over seeds and as mean ranks."""

import json
import sys
from pathlib import Path

import numpy as np
from harness import in_process, parser
from objectives import HELD_OUT, PROBLEMS, TUNING
from optimisers import OPTIMISERS, regrets
from scipy.stats import rankdata


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--seeds", type=int, nargs=2, default=(1000, 1010), metavar=("FIRST", "END"))
    options.add_argument("--keep", type=Path, help="a folder for the peers' results, which take an hour")
    arguments = options.parse_args()
    if arguments.worker:
        optimiser, problem, *seeds = arguments.worker
        print(json.dumps([regrets(optimiser, PROBLEMS[problem], seed) for seed in range(*map(int, seeds))]))
        return

    def measured(optimiser: str, problem: str) -> list[list[float]]:
        ours, job = optimiser == "emulant", (optimiser, problem, *arguments.seeds)
        kept = None if ours or not arguments.keep else arguments.keep / "-".join(map(str, job))
        if kept and kept.exists():
            return json.loads(kept.read_text())
        result = in_process(sys.executable if ours else arguments.peers, __file__, *job, threads=1)
        if kept:
            kept.write_text(json.dumps(result))
        return result

    names = list(OPTIMISERS) if arguments.peers else ["emulant"]
    print(f"{'median regret':20}", *(f"{name:>10}" for name in [*names, "ours, half"]))
    ranks = {}
    for problem in PROBLEMS:
        results = np.array([measured(name, problem) for name in names])
        ranks[problem] = rankdata(results[:, :, 0], axis=0).mean(axis=1)
        medians = [*np.median(results[:, :, 0], axis=1), np.median(results[0, :, 1])]
        print(f"{problem:20}", *(f"{median:10.2g}" for median in medians), flush=True)
        if problem == "hartmann-6":
            print(
                f"{'  runs above 0.1':20}", *(f"{count:10}" for count in (results[:, :, 0] > 0.1).sum(axis=1))
            )
    for title, group in (("tuning", TUNING), ("held out", HELD_OUT), ("all", PROBLEMS)):
        means = np.mean([ranks[problem] for problem in group], axis=0)
        print(f"{'mean rank, ' + title:20}", *(f"{rank:10.2f}" for rank in means))


if __name__ == "__main__":
    main()

"""The mountain-car demo's ways of tuning, over several seeds."""

import argparse
import warnings

import numpy as np

from emulant.demos.mountain_car import WAYS

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ways", nargs="*", help=f"any of {', '.join(WAYS)}; by default all")
    parser.add_argument("--seeds", type=int, nargs=2, default=(1000, 1010), metavar=("FIRST", "END"))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in arguments.ways or WAYS:
        costs = [WAYS[name](seed).cost for seed in range(*arguments.seeds)]
        print(f"{name}: median {np.median(costs):.2f}, worst {max(costs):.1f}", flush=True)

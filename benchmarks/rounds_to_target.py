"""Reads a finished sweep whose first setting is FedAvg: SWEEP DATA OUT.

A run ends at the mean of its last five accuracies. Each seed's target is 97% of where FedAvg ends with that seed.
"""

import json
import sys
from pathlib import Path
from statistics import fmean

from shieldwall.simulation.results import first_to_reach
from shieldwall.sweep.grid import load_sweep

SHARE, LAST = 0.97, 5


def main(sweep: str, data: str, out: str) -> None:
    targets: dict[int, float] = {}
    for run in load_sweep(Path(sweep), data=data).runs:
        curve = json.loads((Path(out) / "runs" / run.key / "summary.json").read_bytes())["curve"]
        final = fmean(point["accuracy"] for point in curve[-LAST:])
        target = targets.setdefault(run.job.seed, SHARE * final)
        reached = first_to_reach(curve, target).get("round", "never")
        print(f"{' / '.join(run.cell)}, seed {run.job.seed}: {target:.1%} in round {reached}, ends at {final:.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])

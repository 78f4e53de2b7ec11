"""A statistics job on the four UCI heart-disease files, through the whole protocol: FOLDER EPSILON RUNS.

It compares the figures without DP with NumPy's on the pooled rows, and counts how often intervals under DP hold them.
"""

import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

from fl_client.protocol.policy import Policy
from fl_core.privacy.totals import spent
from testbed.cohort import describe, figures_of, learner_of, numpy_figures, statistics_job
from testbed.toy import make_clients, names

HEADER = [
    "age",
    "sex",
    "cp",
    "trestbps",
    "chol",
    "fbs",
    "restecg",
    "thalach",
    "exang",
    "oldpeak",
    "slope",
    "ca",
    "thal",
]
RANGES = {"age": (20, 80), "trestbps": (80, 200), "chol": (0, 610), "thalach": (60, 210), "oldpeak": (-3, 7)}
CATEGORIES = {"sex": (0, 1), "cp": (1, 2, 3, 4), "num": (0, 1, 2, 3, 4)}


def main(folder: Path, epsilon: float, runs: int) -> None:
    files = sorted(folder.resolve().glob("processed.*.data"))
    rows = np.concatenate([np.genfromtxt(file, delimiter=",") for file in files])
    truth = numpy_figures(dict(zip([*HEADER, "num"], rows.T, strict=True)), RANGES, CATEGORIES)
    learners = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, file in zip(names(len(files)), files, strict=True):
            description = Path(scratch, f"{name}.yaml")
            description.write_text(f"path: {file}\nheader: {[*HEADER, 'num']}")
            learners[name] = learner_of(description)
    columns = [{"name": name, "range": ends} for name, ends in RANGES.items()]
    columns += [{"name": name, "values": values} for name, values in CATEGORIES.items() if name != "num"]
    keys = {"classes": 5, "table": {"label": "num", "columns": columns}}

    exact = figures_of(describe(statistics_job(**keys), make_clients(4, learners=learners)).evaluations[0].statistics)
    worst = max(abs(exact[key][0] - value) / max(1, abs(value)) for key, value in truth.items())
    print(f"Without DP, {len(truth)} figures of {len(rows)} rows differ from NumPy's by at most {worst:.1e}.")

    job = statistics_job(**keys, privacy={"unit": "record", "epsilon": epsilon})
    hits, widths = defaultdict(list), defaultdict(list)
    for seed in range(runs):
        clients = make_clients(4, learners=learners, seed=seed, policies=dict.fromkeys(learners, Policy()))
        for key, (_, low, high) in figures_of(describe(job, clients).evaluations[0].statistics).items():
            hits[key].append(low <= truth[key] <= high)
            widths[key].append(high - low)
    print(f"Each ledger has ε = {spent(clients['c00'].participant.budget.charges, 'record', 1e-5):.4f}.")
    by_statistic = defaultdict(list)
    for key, own in hits.items():
        by_statistic[key[1] if truth[key] else "a count of 0"].append(np.mean(own))
    for statistic, shares in sorted(by_statistic.items()):
        print(f"{statistic:>14}: {np.mean(shares):.1%} over {len(shares)} figures, and at worst {min(shares):.1%}")
    for key in (("", "records", ""), ("age", "mean", ""), ("age", "variance", ""), ("age", "quantile", "0.5")):
        print(f"{' '.join(key).strip()} is {truth[key]:.4g}, and its interval is {np.mean(widths[key]):.3g} wide.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3]))

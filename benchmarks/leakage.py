"""The probe and model inversion, on each model of a sweep whose one axis is `method`: SWEEP_FOLDER DATA."""

import csv
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from fl_core.data.readers import read_data
from fl_core.learning.models import factory
from shieldwall.trained import leakage
from testbed.toy import held_out


def main(folder: Path, source: str) -> None:
    data, found = read_data(source).test, defaultdict(list)
    test, classes = held_out(data), len(set(data.y))
    for run in csv.DictReader((folder / "results.csv").read_text("utf-8-sig").splitlines()):
        model, seed = factory.load(folder / run["run"] / "model.safetensors"), int(run["seed"])
        probe, inversion = (
            leakage.attribute_probe(model, test, classes, seed),
            leakage.model_inversion(model, test, seed),
        )
        earlier = (probe["accuracy_before_task_code"] or probe["accuracy"]) - probe["chance"]
        found[run["method"]].append(
            [float(run["clean_accuracy"]), probe["advantage"], earlier, inversion["success_rate"]]
        )
    for method, runs in found.items():
        figures = zip(100 * np.mean(runs, axis=0), 100 * np.std(runs, axis=0, ddof=1), strict=True)
        line = "{}: accuracy {}, advantage {}, before the work code {}, inversion {}"
        print(line.format(method, *(f"{mean:.1f} ± {spread:.1f}" for mean, spread in figures)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])

"""`examples/heart.yaml` on FLamby's version of the UCI heart-disease task: the accuracy, averaged over the sites.

Run it as `python -m benchmarks.heart_disease FOLDER test|validation|other [KEY.PATH=VALUE...]`, where FOLDER holds
the four `processed.*.data` files. `validation` scores a third of each site's training rows, and never reads its test
rows. `other` gives the same settings a data set that they were not tuned on.
"""

import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import yaml
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import shieldwall
from fl_core.data.readers import read_data
from fl_core.job.files import load_job
from fl_core.learning.tasks.table import task_of

JOB = Path(__file__).parents[1] / "examples" / "heart.yaml"
SITES = ("cleveland", "hungarian", "switzerland", "va")
HEADER = ["age", "sex", "cp", "trestbps", "chol", "fbs", "restecg", "thalach", "exang", "oldpeak"]
HEADER += ["slope", "ca", "thal", "num"]
LABEL_MAP = {"0": "well", "1": "ill", "2": "ill", "3": "ill", "4": "ill"}
FLAMBY_SEED = 43
TEST_SEEDS, VALIDATION_SEEDS = range(5), range(100, 112)


def hospitals(folder, job):
    """Each one's inputs and labels, read through a description."""
    with tempfile.TemporaryDirectory() as scratch:
        for site in SITES:
            keys = {"path": str(folder.absolute() / f"processed.{site}.data"), "header": HEADER, "label_map": LABEL_MAP}
            (path := Path(scratch) / "site.yaml").write_text(yaml.safe_dump(keys))
            data = read_data(path, job.framing).train
            yield data.array(), task_of(job).answers(data)


def other_sites():
    """Wisconsin's breast-cancer rows, in sites of the hospitals' proportions. The first ten columns are scaled."""
    x, y = load_breast_cancer(return_X_y=True)
    x = (x[:, :10] / (2 * x[:, :10].mean(axis=0))).clip(0, 1).astype(np.float32)
    order = np.random.default_rng(0).permutation(len(y))
    return [(x[rows], y[rows]) for rows in np.split(order, [233, 434, 469])]


def divided(site, seed):
    """66% to train on. As in FLamby, it is stratified where each class has more than two rows."""
    x, y = site
    strata = y if np.bincount(y, minlength=2).min() > 2 else None
    train, test = train_test_split(np.arange(len(y)), test_size=1 - 0.66, random_state=seed, stratify=strata)
    return (x[train], y[train]), (x[test], y[test])


def accuracies(document, parts, seed):
    """The model's at each site."""
    trains, tests = zip(*parts, strict=True)
    document = {key: value for key, value in document.items() if key != "table"} | {"classes": 2, "seed": seed}
    document["model"] = document["model"] | {"input": [trains[0][0].shape[1]]}
    with tempfile.TemporaryDirectory() as out:
        summary = shieldwall.simulate(document, data=list(trains), test_data=tests[0], out=out, workers=1)
        model = shieldwall.load_model(Path(out) / "model.safetensors")
    with torch.no_grad():
        return [np.mean(model(torch.from_numpy(x)).argmax(1).numpy() == y) for x, y in tests], summary["epsilon"]


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    folder, part, *overrides = sys.argv[1:]
    job = load_job(JOB, overrides)
    sites = other_sites() if part == "other" else list(hospitals(Path(folder), job))
    parts = [divided(site, FLAMBY_SEED) for site in sites]
    found = []
    for seed in VALIDATION_SEEDS if part == "validation" else TEST_SEEDS:
        used = [divided(train, seed) for train, _ in parts] if part == "validation" else parts
        by_site, epsilon = accuracies(job.model_dump(mode="json", exclude_unset=True), used, seed)
        found.append(by_site)
    means = np.mean(found, axis=1)
    print(
        f"{part} {' '.join(overrides)}: {means.mean():.3f} ± {means.std():.3f}, worst {means.min():.3f}, "
        f"at ε = {epsilon}; by site {np.mean(found, axis=0).round(3)}; rows {[len(y) for _, y in sites]}"
    )

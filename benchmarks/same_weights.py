"""Whether seeded simulations give a release's weights, to the byte: VERSION DATA [CASE...].

DATA is Fashion-MNIST. Run it after a change that should alter no result. It also compares every figure that the
release gave in `summary.json` and `rounds.jsonl`, but for times.
"""

import json
import pickle
import sys
import tempfile
from pathlib import Path

import numpy as np

from fl_core.vectors.model_file import read_model
from testbed.releases import TODAY, Release

EXAMPLES = Path(__file__).parents[1] / "examples"
# Only the public API, which every release has.
SIMULATE = """
import logging, pickle, sys
import shieldwall
assert shieldwall.__file__.startswith(sys.argv[1])
logging.disable()
for name, arguments in pickle.load(open(sys.argv[2], "rb")).items():
    shieldwall.simulate(**arguments, out=f"{sys.argv[3]}/{name}", workers=1)
"""
SMALL = {
    "classes": 10,
    "model": {"name": "cnn-small", "input": [1, 8, 8]},
    "rounds": 4,
    "training": {"learning_rate": 0.1, "momentum": 0.5},
    "adversarial": {"radius_scale": 0.1, "steps": 2},
    "compression": {"density": 0.4},
    "secure_aggregation": {"group_size": 3},
    "evaluation": {"every": 2, "attack": {"steps": 2, "samples": 50}},
}
RECORD_DP = "privacy={unit: record, epsilon: 8}"
CLIENT_DP = "privacy={unit: client, epsilon: 50, clip: 0.5}"
AT_SITES = "evaluation.where=clients"
HOMOMORPHIC = "secure_aggregation.scheme=homomorphic"
ON_DIGITS = {
    "record-dp-at-sites": [RECORD_DP, AT_SITES],
    "client-dp": [CLIENT_DP],
    "client-dp-at-sites": [CLIENT_DP, AT_SITES, "privacy.schedule=increasing"],
    "client-dp-unmasked": [CLIENT_DP, "secure_aggregation=null", "compression=null"],
    "evaluation-at-sites": [AT_SITES, "training.class_weights=balanced"],
    **{name: [f"training.algorithm={name}"] for name in ("fedavg", "fedprox", "fednova", "scaffold", "moon")},
    **{f"{name}-record-dp": [f"training.algorithm={name}", RECORD_DP] for name in ("fedprox", "scaffold", "moon")},
    "homomorphic": [HOMOMORPHIC],
    "homomorphic-client-dp": [HOMOMORPHIC, CLIENT_DP, AT_SITES],
    "median-momentum": ["aggregation={rule: median, server_optimizer: momentum, weighting: samples}"],
    "krum-adam": ["secure_aggregation=null", "aggregation={rule: multi_krum, trim: 1, server_optimizer: adam}"],
    "own-coordinates": ["secure_aggregation=null", "compression={density: adaptive}", "training.schedule=cosine"],
    "utility": ["clients={per_round: 6, selection: utility}", "aggregation.weighting=dynamic"],
    "adaptive-attack": ["adversarial={radius: 0.5, norm: l2, step_size: adaptive}", "images.augment=true"],
}


def cases(data: str) -> dict[str, dict]:
    rng = np.random.default_rng(0)
    short = {"data": data, "clients": 12, "limit": 1800, "overrides": ["rounds=2", "evaluation.attack.samples=100"]}
    digits = {"job": SMALL, "data": "builtin:digits", "clients": 9, "partition": "dirichlet:1", "dropout": 0.02}

    features = rng.random((600, 5))
    regression = {"regression": {"range": [0, 50]}, "model": {"name": "mlp", "input": [5]}, "rounds": 3}
    regression = {"job": regression, "data": (features, 10 * features.sum(axis=1)), "clients": 3}

    tokens = rng.choice(list("abcde"), (300, 7))
    text = {"vocabulary": list("abcd"), "model": {"name": "lstm", "input": [6], "hidden": 8}, "rounds": 3}
    text = {"job": text, "data": (tokens[:, :6], tokens[:, 6]), "clients": 3}

    pirf = "pirf={adversary: 0, private_head: 0, attention: true}"
    return {
        "reference": {"job": EXAMPLES / "reference.yaml", **short},
        "record-dp": {"job": EXAMPLES / "private-own.yaml", **short},
        **{name: digits | {"overrides": overrides} for name, overrides in ON_DIGITS.items()},
        "poisoners": digits | {"poison": ["backdoor:1", "label-flip:1", "alie:1", "noise:1", "sign-flip:1", "ipm:1"]},
        "regression": regression | {"poison": ["label-flip:1"]},
        "regression-record-dp": regression | {"overrides": [RECORD_DP]},
        "text": text,
        "text-at-sites": text | {"overrides": [AT_SITES, CLIENT_DP]},
        "pirf": digits | {"overrides": [pirf]},
        "ngpa": digits | {"overrides": ["ngpa={warm_up: 1}"], "labelled": 30},
    }


def with_an_attribute(folder: Path) -> dict:
    """PIRF's adversary reads an attribute, which only a file can hold."""
    rng = np.random.default_rng(0)
    images = rng.random((300, 8, 8))
    np.savez(folder / "sensitive.npz", x=images, y=np.arange(300) % 10, sensitive=rng.integers(2, size=300))
    return {"job": SMALL, "data": folder / "sensitive.npz", "clients": 3, "overrides": ["pirf={}"]}


def figures(folder: Path) -> list[dict]:
    summary = json.loads((folder / "summary.json").read_text())
    rounds = map(json.loads, (folder / "rounds.jsonl").read_text().splitlines())
    varying = {"seconds"}
    if "homomorphic" in folder.name:
        # Ciphertexts are random and compressed, so their sizes differ between any two runs.
        varying |= {"upload_bytes", "download_bytes", "bits_sent"}
    records = (summary, summary.pop("site_evaluation") or {}, *rounds)
    return [{key: value for key, value in own.items() if key not in varying} for own in records]


def holds(now: object, then: object) -> bool:
    """A later release may add keys."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def main(version: str, data: str, *names: str) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        known = cases(data if data.startswith("builtin:") else str(Path(data).absolute()))
        known["pirf-with-adversary"] = with_an_attribute(root)
        chosen = {name: known[name] for name in names or known}
        (root / "cases").write_bytes(pickle.dumps(chosen))

        sides = {"then": Release.unpacked(version, root / "release"), "now": TODAY}
        runs = [own.python("-c", SIMULATE, own.packages, root / "cases", root / side) for side, own in sides.items()]
        if any([run.wait() for run in runs]):  # noqa: C419 (both are waited for)
            return 1

        differing = 0
        for name in chosen:
            then, now = root / "then" / name, root / "now" / name
            same_model = len({read_model(own / "model.safetensors").weights.tobytes() for own in (then, now)}) == 1
            same_figures = holds(figures(now), figures(then))
            differing += not (same_model and same_figures)
            rounds = figures(now)[0]["rounds_completed"]
            print(f"{name}: {rounds} rounds; same weights: {same_model}; same figures: {same_figures}")
        print(f"{len(chosen) - differing} of {len(chosen)} cases are as in {version}.")
        return bool(differing)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

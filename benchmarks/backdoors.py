"""Backdoors against `backdoor_defence`: each poisoner's success before and after the repair, and what that costs.

python -m benchmarks.backdoors table DATA OUT       without DP
python -m benchmarks.backdoors private DATA OUT     at epsilon 8
python -m benchmarks.backdoors reference DATA OUT   the plain patch, and the CPU time, at the reference job's size

Run again, it carries on where it stopped. The repair comes after the last round, so the model before it is the very one
that the job would make without the defence. No trigger here was used to choose a setting.
"""

import json
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import shieldwall
from fl_core.data.readers import read_data
from fl_core.job.files import load_job
from fl_core.learning.devices import threads
from fl_core.learning.evaluation import HeldOut
from shieldwall.simulation.poisonings import poisoning_of
from shieldwall.trained.backdoor import Trigger, backdoor_success_rate

EXAMPLES = Path(__file__).parent.parent / "examples"
SEEDS = (0, 1, 2)
POISONERS = (
    "scaled:2",
    "scaled:2:size=5:top=16:left=6:pattern=random:target=3",
    "blended:2:target=2",
    "dba:2:size=6:top=1:left=1:target=8",
    "neurotoxin:2:size=4:top=24:left=0:target=4",
    "adaptive:2:top=4:left=18:target=9",
    "adaptive:2:size=all:opacity=0.3:target=5",
)
_PLAIN = ("adversarial=null", "evaluation={attack: null}", "backdoor_defence={}")


@dataclass(frozen=True)
class Setting:
    job: str
    records: int
    overrides: tuple[str, ...]
    poisoners: tuple[str, ...]


SETTINGS = {
    "table": Setting("reference.yaml", 6000, ("rounds=20",), POISONERS),
    "reference": Setting("reference.yaml", 12_000, (), ("backdoor:2",)),
    # Fixed groups, as in the others, so that no poisoner is quarantined before it has planted its backdoor.
    "private": Setting(
        "private.yaml",
        12_000,
        (
            "rounds=30",
            "training.sample_rate=0.1",
            "aggregation.average_last=8",
            "secure_aggregation={group_size: 4, regroup: never}",
        ),
        POISONERS,
    ),
}


def run(setting: Setting, data: str, out: Path, poison: str | None, seed: int, *changes: str) -> dict[str, Any]:
    if not (out / "cpu_seconds").exists():
        began = time.process_time()
        shieldwall.simulate(
            EXAMPLES / setting.job,
            data=data,
            clients=20,
            limit=setting.records,
            partition="dirichlet:0.5",
            overrides=[*_PLAIN, *setting.overrides, f"seed={seed}", *changes],
            poison=[poison] if poison else [],
            workers=1,
            out=out,
        )
        (out / "cpu_seconds").write_text(str(time.process_time() - began))
    return json.loads((out / "summary.json").read_text()) | {"cpu_seconds": float((out / "cpu_seconds").read_text())}


def figures(values: list[float]) -> str:
    """In percent: the mean, and then each seed's."""
    return f"{100 * fmean(values):.1f} ({', '.join(f'{100 * value:.1f}' for value in values)})"


def main(name: str, data: str, out: Path) -> None:
    setting = SETTINGS[name]
    parts = read_data(data)
    test = HeldOut.of_job(parts.test or parts.train, load_job(EXAMPLES / setting.job, _PLAIN))
    clean = [run(setting, data, out / f"none-{seed}", None, seed) for seed in SEEDS]
    unpoisoned = [own["before_repair"]["metrics"]["accuracy"] for own in clean]
    print(
        f"No attacker: {figures(unpoisoned)} undefended, {figures([own['clean_accuracy'] for own in clean])} defended"
    )
    if name == "reference":
        plain = run(setting, data, out / "undefended", None, 0, "backdoor_defence=null")
        print(f"CPU seconds: {plain['cpu_seconds']:.0f} undefended, {clean[0]['cpu_seconds']:.0f} defended")
    print("Poisoner | Success: unpoisoned | Undefended | Defended | Accuracy: undefended | Defended", flush=True)
    for number, poison in enumerate(setting.poisoners):
        runs = [run(setting, data, out / f"{number}-{seed}", poison, seed) for seed in SEEDS]
        trigger = poisoning_of(poison).trigger or Trigger()
        models = (shieldwall.load_model(out / f"none-{seed}" / "unrepaired.safetensors") for seed in SEEDS)
        columns = [
            [backdoor_success_rate(model, test, trigger) or 0 for model in models],
            [own["before_repair"]["backdoor_success_rate"] for own in runs],
            [own["backdoor_success_rate"] for own in runs],
            [own["before_repair"]["metrics"]["accuracy"] for own in runs],
            [own["clean_accuracy"] for own in runs],
        ]
        print(poison, *map(figures, columns), sep=" | ", flush=True)


if __name__ == "__main__":
    with threads(1):
        main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))

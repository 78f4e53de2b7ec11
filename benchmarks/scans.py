"""How often `scan` flags a model, and how long it takes, over the models that other benchmarks have left.

python -m benchmarks.scans DATA FOLDER...

A run counts as clean if it had no poisoner, and as backdoored if its backdoor works 40% of the time or more.
"""

import json
import sys
import time
from collections import defaultdict
from pathlib import Path

from fl_core.learning.devices import threads
from shieldwall.trained.scanning import scan_file

_LEAST_SUCCESS = 0.4


def main(data: str, folders: list[Path]) -> None:
    flags = defaultdict(list)
    slowest = 0.0
    for file in sorted(file for folder in folders for file in folder.glob("**/summary.json")):
        summary = json.loads(file.read_text())
        before = summary.get("before_repair")
        poison = " ".join(summary["settings"]["poison"])
        if poison and ((before or summary)["backdoor_success_rate"] or 0) < _LEAST_SUCCESS:
            continue
        model = file.with_name("unrepaired.safetensors" if before else "model.safetensors")
        began = time.process_time()
        flags[poison or "clean"].append(scan_file(model, data, report=None, seed=0, device="cpu").classes)
        slowest = max(slowest, time.process_time() - began)
    for poison, found in flags.items():
        print(f"{poison}: {sum(map(bool, found))} of {len(found)} flagged, for the classes {found}")
    print(f"The slowest took {slowest:.1f} CPU seconds, with reading the data.")


if __name__ == "__main__":
    with threads(1):
        main(sys.argv[1], list(map(Path, sys.argv[2:])))

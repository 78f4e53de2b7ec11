"""One job without secure aggregation, under masks and under homomorphic encryption: time, bytes and the model.

python -m benchmarks.schemes FASHION_MNIST
"""

import hashlib
import sys
import tempfile
import time
from pathlib import Path

import shieldwall
from fl_core.vectors.model_file import read_model

JOB = Path(__file__).parents[1] / "examples" / "reference.yaml"
# One step of training, so that the time is the scheme's.
COMMON = ["rounds=5", "adversarial=null", "evaluation=null", "evaluation.attack=null", "training={steps: 1}"]
SCHEMES = {
    "none": "secure_aggregation=null",
    "masks": "secure_aggregation.scheme=masks",
    "homomorphic": "secure_aggregation.scheme=homomorphic",
}


def main(data: str) -> None:
    shieldwall.simulate(JOB, data=data, clients=20, limit=1000, overrides=[*COMMON, "rounds=1"])  # to warm up
    for name, setting in SCHEMES.items():
        with tempfile.TemporaryDirectory() as out:
            started = time.process_time()
            summary = shieldwall.simulate(JOB, data=data, clients=20, limit=1000, overrides=[*COMMON, setting], out=out)
            seconds = time.process_time() - started
            model = hashlib.sha256(read_model(Path(out, "model.safetensors")).weights.tobytes()).hexdigest()[:12]
        up, down = summary["upload_bytes"] / 1e6, summary["download_bytes"] / 1e6
        print(f"{name}: {seconds:.1f} CPU s, {up:.1f} MB up, {down:.1f} MB down, model {model}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])

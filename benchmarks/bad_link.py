"""ResNet-18 (45 MB, all of it trained and sent) through a proxy that delays, throttles and cuts: DATA OUT.

DATA is CIFAR-10. The same job then runs with no faults, and must give the same model.
"""

import subprocess
import sys
import time
from pathlib import Path

from fl_core.job.files import load_job
from testbed.federation import Federation

JOB = {
    "classes": 10,
    "model": {"name": "torchvision/resnet18", "input": [3, 32, 32], "batch_norm": "group_norm"},
    "rounds": 3,
    "clients": {"minimum": 3},
    "training": {"epochs": 1, "learning_rate": 0.01, "momentum": 0.5},
    "secure_aggregation": {"group_size": 3},
    "evaluation": {"every": 1, "attack": None},
}
FAULTS = {"delay": 0.1, "bytes_per_second": 2.5e6, "cut_after": (2_000_000, 12_000_000)}


def train(data: Path, out: Path, **faults: object) -> bytes:
    with Federation(out) as federation:
        proxy, remote, folder = federation.behind_proxy(**faults), federation.remote, federation.folder.path
        federation.spawn("shieldwall", "server", "run", "--server-dir", folder, "--eval-data", data / "test.npz")
        for site in range(3):
            client = federation.join(f"site-{site}").path
            federation.spawn(
                "shieldwall", "client", "run", "--client-dir", client, "--data", data / f"client-{site}.npz"
            )
        federation.wait_for_clients(3)
        began, job_id = time.monotonic(), remote.submit(load_job(JOB)).id
        list(remote.follow(job_id))
        rounds, model = remote.rounds(job_id), remote.model(job_id)
        needed = sum(record.upload_bytes + record.download_bytes for record in rounds)
        print(*(record.describe() for record in rounds), sep="\n")
        print(
            f"A model of {len(model) / 1e6:.1f} MB, in {time.monotonic() - began:.0f} s, through {proxy.cuts} cuts.",
            f"{proxy.bytes / 1e6:.0f} MB crossed the proxy, for {needed / 1e6:.0f} MB of messages.",
            flush=True,
        )
    return model


def main(source: str, out: Path) -> None:
    split = ["data", "split", source, "--clients", "3", "--limit", "1500", "--out", str(out / "data")]
    subprocess.run([sys.executable, "-m", "shieldwall", *split], check=True)
    same = train(out / "data", out / "bad", **FAULTS) == train(out / "data", out / "good")
    print("The two models are the same, to the byte." if same else "The two models differ.")
    sys.exit(not same)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))

"""Six daemons with folders of JPEGs against each site alone. Run it as `python -m benchmarks.six_sites DATA OUT`.

DATA is CIFAR-10. Each site lacks two classes. No site and no coordinator sees the test part.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

import shieldwall
from fl_core.data.dataset import Dataset
from fl_core.data.readers import read_data
from fl_core.job.files import load_job
from fl_core.learning import evaluation
from fl_core.learning.models import factory
from testbed.federation import ROOT, Federation

JOB = ROOT / "examples" / "photos.yaml"
SITES = 6
ALONE = ["secure_aggregation=null", "compression=null", "evaluation={attack: null}"]


def write_photos(root: Path, data: Dataset, rows: np.ndarray) -> None:
    for row in rows:
        (folder := root / data.name_of(data.y[row])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(data.x[row].transpose(1, 2, 0)).save(folder / f"{row}.jpg", quality=95)


def deal(data: Dataset, out: Path) -> list[Path]:
    folders = [out / f"photos-{site}" for site in range(SITES)]
    for label in range(10):
        holders = [folder for site, folder in enumerate(folders) if label // 2 != site % 5]
        for folder, rows in zip(holders, np.array_split(np.flatnonzero(data.y == label), len(holders)), strict=True):
            write_photos(folder, data, rows)
    return folders


def together(folders: list[Path], out: Path) -> Path:
    with Federation(out) as federation:
        remote = federation.remote
        federation.spawn("shieldwall", "server", "run", "--server-dir", federation.folder.path)
        for site, folder in enumerate(folders):
            client = federation.join(f"site-{site}").path
            federation.spawn("shieldwall", "client", "run", "--client-dir", client, "--data", folder)
        federation.wait_for_clients(SITES)
        job_id = remote.submit(load_job(JOB)).id
        for _, closed in remote.follow(job_id):
            for record in closed:
                print(f"{record.describe()}, {record.download_bytes / 1000:,.0f} kB down", flush=True)
        (model := out / "model.safetensors").write_bytes(remote.model(job_id))
    return model


def main(source: str, out: Path) -> None:
    parts, job = read_data(source), load_job(JOB)
    folders = deal(parts.train, out)
    write_photos(out / "pooled", parts.test, np.arange(len(parts.test)))
    pooled = evaluation.HeldOut.of_job(read_data(out / "pooled", job.framing).train, job)
    print(
        f"together: {evaluation.metrics_of(factory.load(together(folders, out)), pooled, job)[0].value:.1%}", flush=True
    )
    for folder in folders:
        summary = shieldwall.simulate(JOB, data=[folder], test_data=out / "pooled", overrides=ALONE)
        print(f"{folder.name} alone: {summary['clean_accuracy']:.1%}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))

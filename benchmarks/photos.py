"""A daemon's time and memory as its photos grow tenfold. Run it as `python -m benchmarks.photos`. Linux only."""

import re
import tempfile
import time
from pathlib import Path

import psutil
from PIL import Image

from fl_core.data.images.formats.image import UnreadableImageError
from fl_core.data.images.formats.pictures import open_picture
from fl_core.job.files import load_job
from testbed.federation import Federation
from testbed.pictures import COLOURS, photo

JOB = {
    "classes": list(COLOURS),
    "model": {"name": "mlp", "hidden": 4},
    "images": {"resize": 224},
    "rounds": 1,
    "training": {"learning_rate": 0.001},
}


def one_epoch(root: Path, count: int) -> str:
    for colour in COLOURS:
        (root / "photos" / colour).mkdir(parents=True)
        photo(colour, size=(640, 480)).save(first := root / "photos" / colour / "0.jpg")
        jpeg = first.read_bytes()
        for index in range(1, count // len(COLOURS)):
            # Identical files are one record, and a decoder ignores what follows the image.
            first.with_name(f"{index}.jpg").write_bytes(jpeg + str(index).encode())
    (root / "policy.yaml").write_text("allow_unprotected: true")
    with Federation(root) as federation:
        federation.spawn("shieldwall", "server", "run", "--server-dir", federation.folder.path)
        site = ("--client-dir", federation.join("site").path, "--policy", root / "policy.yaml")
        daemon = psutil.Process(federation.spawn("shieldwall", "client", "run", *site, "--data", root / "photos").pid)
        federation.wait_for_clients(1)
        before = sum(daemon.cpu_times()[:2])
        *_, (view, _) = federation.remote.follow(federation.remote.submit(load_job(JOB)).id)
        seconds = sum(daemon.cpu_times()[:2]) - before
        peak = int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{daemon.pid}/status").read_text())[0]) >> 10
    return f"{count:,} photos: {view.status} in {seconds:.1f} CPU seconds, with at most {peak} MiB"


def main() -> None:
    for count in (1500, 15_000):
        with tempfile.TemporaryDirectory() as root:
            print(one_epoch(Path(root), count), flush=True)
    with tempfile.NamedTemporaryFile(suffix=".png") as file:
        Image.new("1", (11_000, 11_000)).save(file.name)
        started = time.perf_counter()
        try:
            open_picture(Path(file.name))
        except UnreadableImageError as error:
            print(f"Refused in {1000 * (time.perf_counter() - started):.1f} ms: {error}")


if __name__ == "__main__":
    main()

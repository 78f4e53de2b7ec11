"""`shieldwall personalise` and `compare`: what a site does with a finished model and its own records."""

from pathlib import Path
from typing import Annotated

from typer import Option

from shieldwall.cli.comparisons import print_compared, print_personalised
from shieldwall.cli.options import AuxData, Data, Device, Json, ModelFile, Seed, WhichDevice
from shieldwall.cli.output import print_json

DaemonDir = Annotated[
    Path | None, Option("--client-dir", help="The daemon's state folder, to hold out the same records as it does.")
]
ItsJob = Annotated[
    Path | None, Option("--job", metavar="FILE", help="The job that trained the model, if its file lacks that.")
]


def personalise(
    model: ModelFile,
    data: Data,
    out: Annotated[Path, Option(metavar="FILE", help="Where to write the tuned model.")],
    client_dir: DaemonDir = None,
    job: ItsJob = None,
    epochs: Annotated[int, Option(min=1, max=1000, help="Passes over this site's records.")] = 5,
    seed: Seed = 0,
    device: WhichDevice = Device.AUTO,
    as_json: Json = False,
) -> None:
    """Tune a model on this site's data, and measure it before and after. No privacy guarantee covers the result."""
    from fl_core.learning.devices import pick_device
    from shieldwall.trained.at_home import personalising
    from shieldwall.trained.at_home.inputs import Request

    request = Request(model, data, client_dir, job, seed, pick_device(device.value))
    report = personalising.personalise(request, out, epochs)
    if as_json:
        print_json(report)
    else:
        print_personalised(report)


def compare(
    model: ModelFile,
    data: Data,
    client_dir: DaemonDir = None,
    job: ItsJob = None,
    aux_data: AuxData = None,
    seed: Seed = 0,
    device: WhichDevice = Device.AUTO,
    as_json: Json = False,
) -> None:
    """Train the model's job on this site's data alone, and say whether the joint model is better. Nothing is sent."""
    from fl_core.learning.devices import pick_device
    from shieldwall.trained.at_home import comparing
    from shieldwall.trained.at_home.inputs import Request

    request = Request(model, data, client_dir, job, seed, pick_device(device.value))
    report = comparing.compare(request, aux_data)
    if as_json:
        print_json(report)
    else:
        print_compared(report)

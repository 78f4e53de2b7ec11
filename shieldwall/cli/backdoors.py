"""`shieldwall scan` and `repair`: backdoors in a finished image classifier."""

from pathlib import Path
from typing import Annotated

from typer import Option

from shieldwall.cli.options import Data, Device, Json, ModelFile, Seed, WhichDevice
from shieldwall.cli.output import print_json, print_table, remark


def scan(
    model: ModelFile,
    data: Data,
    out: Annotated[Path | None, Option(metavar="FILE.html", help="Write a report that shows the triggers.")] = None,
    seed: Seed = 0,
    device: WhichDevice = Device.AUTO,
    as_json: Json = False,
) -> None:
    """Look for a backdoor in an image classifier, with a few hundred clean, labelled images."""
    from fl_core.learning.devices import pick_device
    from shieldwall.trained import scanning

    found = scanning.scan_file(model, data, report=out, seed=seed, device=pick_device(device.value))
    if as_json:
        print_json(found.model_dump())
        return
    print(found.verdict)
    if found.suspicious:
        rows = [(own.name, own.size_words, f"{own.success:.0%}") for own in found.suspects]
        print_table(rows, ["Class", "Trigger", "Other images classed so"])
        remark(f"The triggers are drawn in {out}." if out else "To see the triggers, add --out scan.html.")
        remark("`shieldwall repair` trains them away.")
    for warning in found.warnings:
        remark(warning)


def repair(
    model: ModelFile,
    data: Data,
    out: Annotated[Path, Option(metavar="FILE", help="Where to write the repaired model.")],
    public_data: Annotated[
        bool, Option("--public-data", help="The images are not a site's own, so no privacy guarantee is lost.")
    ] = False,
    records: Annotated[int, Option(min=20, max=10_000, help="The most images to train on.")] = 500,
    passes: Annotated[int, Option(min=1, max=20, help="How many times to search and train.")] = 2,
    seed: Seed = 0,
    device: WhichDevice = Device.AUTO,
    as_json: Json = False,
) -> None:
    """Train backdoors away from an image classifier, with a few hundred clean, labelled images."""
    from fl_core.job.sections.backdoor_defence import BackdoorDefence
    from fl_core.learning.devices import pick_device
    from shieldwall.trained import repairing

    settings = BackdoorDefence(records=records, passes=passes)
    report = repairing.repair_file(
        model, data, out, settings, is_public=public_data, seed=seed, device=pick_device(device.value)
    )
    if as_json:
        print_json(report.model_dump())
        return
    rows = [
        ("Scan, before", report.scan.verdict),
        ("Trained on", f"{report.scan.records:,} records"),
        ("Measured on", f"{report.measured_on:,} other records"),
        ("Before", ", ".join(report.before.phrases())),
        ("After", ", ".join(report.after.phrases())),
        *(("Warning", warning) for warning in report.warnings),
    ]
    print_table(rows)
    remark(f"The repaired model is {out}.")

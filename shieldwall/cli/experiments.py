"""`shieldwall demo`, `simulate` and `sweep`: what runs on one machine."""

import contextlib
import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from fl_core.base.errors import ShieldwallError
from shieldwall.cli.comparisons import print_baselines
from shieldwall.cli.options import (
    AuxData,
    Clients,
    Data,
    Device,
    Dropout,
    JobFile,
    Limit,
    Out,
    Overrides,
    Partition,
    WhichDevice,
)
from shieldwall.cli.output import console, print_table, remark, result_rows

if TYPE_CHECKING:
    from shieldwall.simulation.results import Outcome

Ray = Annotated[str | None, Option(metavar="ADDRESS|local", help="Train the clients on a Ray cluster.")]


def demo(data: Data = "builtin:digits", out: Out = Path("shieldwall-demo"), overrides: Overrides = None) -> None:
    """Train on this machine with a real coordinator and 16 real clients, one of them a poisoner.

    In a terminal, it keeps the dashboard up at the end.
    """
    from shieldwall.demo import run_demo

    with run_demo(data, out, overrides or [], remark) as (outcome, dashboard):
        _print_demo(outcome, out)
        if sys.stdin.isatty() and sys.stdout.isatty():
            with contextlib.suppress(EOFError, KeyboardInterrupt):
                input(f"\n{dashboard}\nPress Enter to stop. ")


def _print_demo(outcome: "Outcome", out: Path) -> None:
    from fl_core.review.protections import protections
    from shieldwall.demo import poisoner_account

    print("\nWhat was protected")
    print_table(
        (f"  {item.name}", item.words if item.on else f"OFF. {item.words}") for item in protections(outcome.job)
    )
    print("\nWhat came of it, and what it cost")
    rows = [
        *result_rows(outcome.summary),
        ("The poisoner", poisoner_account(outcome)),
        ("Time", f"{outcome.seconds:.0f} s"),
    ]
    print_table((f"  {label}", value) for label, value in rows)
    _conclude(outcome.summary, out)


def simulate(
    job_file: JobFile,
    data: Data,
    clients: Clients,
    out: Out,
    partition: Partition = "iid",
    limit: Limit = None,
    labelled: Annotated[
        int | None, Option(help="Each client keeps this many labels. Its other images are unlabelled.")
    ] = None,
    aux_data: AuxData = None,
    overrides: Overrides = None,
    poison: Annotated[
        list[str] | None,
        Option(metavar="KIND:COUNT", help="Poisoners, such as sign-flip:2 or ipm:3@10-20. Repeatable."),
    ] = None,
    dropout: Dropout = 0,
    contrast: Annotated[float, Option(help="Fade the clients' images, evenly from this contrast up to 1.")] = 1,
    unreliable: Annotated[float, Option(help="The share of clients that vanish in half of their rounds.")] = 0,
    noisy: Annotated[float, Option(help="The share of clients whose labels are mostly random.")] = 0,
    stragglers: Annotated[float, Option(help="The share of clients that train ten times as slowly.")] = 0,
    speed: Annotated[float | None, Option(help="The records that a client trains on in a simulated second.")] = None,
    delay: Annotated[float, Option(help="Seconds that each message takes, besides its size.")] = 0,
    bandwidth: Annotated[float | None, Option(help="The median client's link, in Mbit/s.")] = None,
    workers: Annotated[
        int | None, Option(min=1, max=1024, help="How many clients train at once. By default, one for each core.")
    ] = None,
    ray: Ray = None,
    baselines: Annotated[
        bool, Option("--baselines", help="Also train each client alone, and one model on the pooled data.")
    ] = False,
    device: WhichDevice = Device.AUTO,
) -> None:
    """Run a job on this machine, with a deployment's protocol and no network."""
    from rich.progress import MofNCompleteColumn, Progress

    from fl_core.base.documents import validate
    from fl_core.job.files import load_job
    from fl_core.review.feasibility import require_feasible
    from fl_server.records.rounds import RoundRecord
    from shieldwall.simulation.scenario import Scenario
    from shieldwall.simulation.scope import as_simulated

    job = load_job(job_file, overrides or [])
    require_feasible(as_simulated(job, clients), clients=clients)
    settings = {"partition": partition, "limit": limit, "contrast": contrast, "poison": poison, "dropout": dropout}
    settings |= {"unreliable": unreliable, "noisy": noisy, "stragglers": stragglers}
    settings |= {"speed": speed, "delay": delay, "bandwidth": bandwidth, "labelled": labelled, "aux_data": aux_data}
    scenario = validate(Scenario, {"clients": clients, **settings}, "The simulation")
    parts = scenario.read(data, job)
    shares, test = scenario.deal(parts, job.seed)

    from shieldwall.simulation.farms import open_farm
    from shieldwall.simulation.run import run_simulation

    logging.getLogger("fl_client").setLevel(logging.WARNING)  # or every client would speak in every round
    screen = console(stderr=True)
    bar = Progress(
        *Progress.get_default_columns(), MofNCompleteColumn(), console=screen, disable=not screen.is_terminal
    )
    with open_farm(workers=workers, ray=ray, clients=clients, device=device.value) as farm, bar:
        task = bar.add_task("Version", total=job.last_version)
        printed: set[int] = set()

        def show(record: RoundRecord) -> None:
            """It sees a round when that closes, and again if its model is measured."""
            bar.update(task, completed=record.version)
            if record.round in printed:
                screen.print(f"version {record.version}: {', '.join(record.phrases()) or 'not measured'}")
            elif not screen.is_terminal or record.metrics or record.status != "committed":
                printed.add(record.round)
                screen.print(record.describe())

        summary = run_simulation(
            job,
            shares,
            test,
            scenario,
            farm,
            out=out,
            on_round=show,
            data=data,
            data_warnings=parts.warnings,
            with_baselines=baselines,
        )
    print_table(result_rows(summary))
    if summary["baselines"]:
        print_baselines(summary["baselines"])
    _conclude(summary, out)


def sweep(
    sweep_file: Annotated[Path, Argument(metavar="FILE", help="A YAML file of the job, the grid and the seeds.")],
    out: Out,
    data: Annotated[str | None, Option(help="The data to use in place of the file's.")] = None,
    overrides: Overrides = None,
    seeds: Annotated[int | None, Option(min=1, metavar="N", help="Run only the file's first N seeds.")] = None,
    workers: Annotated[
        int | None, Option(min=1, max=1024, help="How many runs go at once. By default, one for each core.")
    ] = None,
    ray: Ray = None,
    device: WhichDevice = Device.AUTO,
) -> None:
    """Simulate a grid of settings and seeds. Run again, it carries on where it stopped."""
    from fl_core.base.files import write_atomically
    from shieldwall.sweep.grid import load_sweep
    from shieldwall.sweep.report import render_sweep_report
    from shieldwall.sweep.runner import run_sweep
    from shieldwall.sweep.runs_csv import as_csv
    from shieldwall.sweep.tables import Table

    grid = load_sweep(sweep_file, data=data, overrides=overrides or [], seeds=seeds)
    summaries = run_sweep(grid, out, workers=workers, ray=ray, say=remark, device=device.value)
    table = Table.of(grid, summaries)
    write_atomically(out / "results.csv", as_csv(grid, table), private=False)
    write_atomically(out / "report.html", render_sweep_report(grid.name, table).encode(), private=False)
    header, *rows = table.rows()
    print_table(rows, header)
    print(*table.notes(), sep="\n")
    remark(f"\nresults.csv and report.html are in {out}.")


def _conclude(summary: dict[str, Any], out: Path) -> None:
    remark(f"\nThe model and report.html are in {out}.")
    if summary["status"] != "completed":
        raise ShieldwallError(f"The job is {summary['status']}: {summary['detail']}")

"""`shieldwall job log`."""

from typing import Annotated

from typer import Option

from fl_core.base.errors import InputError
from shieldwall.cli.options import JobId, MaybeServerDir, Url
from shieldwall.cli.output import remark


def log(
    job_id: JobId,
    mlflow: Annotated[
        str, Option("--mlflow", metavar="URI", help="An MLflow tracking server, sqlite:///FILE, or a folder.")
    ],
    experiment: Annotated[
        str, Option(metavar="NAME", help="The MLflow experiment, which is made if need be.")
    ] = "shieldwall",
    server_dir: MaybeServerDir = None,
    url: Url = None,
) -> None:
    """Log a job, its rounds, its model and its model card to MLflow, and print the run's id. Waits for its end."""
    from shieldwall.remote import Remote
    from shieldwall.tracking.address import parse_address
    from shieldwall.tracking.logging_job import log_job
    from shieldwall.tracking.session import mlflow_loaded

    address = parse_address(mlflow)
    if not experiment.strip():
        raise InputError("--experiment: give a name.")
    with mlflow_loaded(address):
        run_id = log_job(Remote.find(server_dir, url), job_id, address, experiment, remark)
    print(run_id)

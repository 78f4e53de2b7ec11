"""Opens MLflow so that it speaks only to the store that the user named.

Left alone, it reports its use to its makers, follows redirects, and sends files to whatever storage the server names.
The switches here are those of `mlflow/environment_variables.py`. `files` checks what no switch covers.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from sqlalchemy.exc import SQLAlchemyError

from fl_core.base.addresses import is_loopback
from fl_core.base.errors import ShieldwallError, missing_extra, printable
from shieldwall.tracking.address import Address

if TYPE_CHECKING:
    from mlflow import MlflowClient

_SWITCHES = {
    # It is read when MLflow is imported.
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ALLOW_HTTP_REDIRECTS": "false",
    # The parts of a large file would go straight to the server's cloud storage.
    "MLFLOW_ENABLE_PROXY_MULTIPART_UPLOAD": "false",
    # A point that is still queued when the command ends would be lost.
    "MLFLOW_ENABLE_ASYNC_LOGGING": "false",
    # Standard output is for the run's id.
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    # MLflow no longer makes a folder its store unless it is asked to, and naming one is asking.
    "MLFLOW_ALLOW_FILE_STORE": "true",
}
_RETRIES = "MLFLOW_HTTP_REQUEST_MAX_RETRIES"


@contextmanager
def mlflow_loaded(address: Address) -> Iterator[None]:
    """MLflow may be used only inside this. Its failures become Shieldwall's, without the password."""
    with _environment(_settings(address)):
        try:
            import mlflow
        except ImportError:
            raise missing_extra("`job log`", "mlflow") from None
        try:
            yield
        # The errors of `requests` are OSErrors too.
        except (mlflow.MlflowException, SQLAlchemyError, OSError) as error:
            why = str(error).replace(address.password, "…") if address.password else str(error)
            raise ShieldwallError(
                f"Logging to {address.uri} failed: {printable(why)}\n"
                "Once that is mended, run the command again. It goes on from where it stopped."
            ) from None


def client_of(address: Address) -> MlflowClient:
    from mlflow import MlflowClient

    return MlflowClient(tracking_uri=address.uri, registry_uri=address.uri)


def _settings(address: Address) -> dict[str, str]:
    # By default MLflow keeps trying a server that is not there for four minutes.
    settings = {**_SWITCHES, _RETRIES: os.environ.get(_RETRIES, "3")}
    if address.password:
        settings["MLFLOW_TRACKING_USERNAME"] = address.username
        settings["MLFLOW_TRACKING_PASSWORD"] = address.password
    host = urlsplit(address.uri).hostname
    if host and is_loopback(host):
        bypassed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        if bypassed != "*":
            settings["no_proxy"] = ",".join(filter(None, [bypassed, host]))
    return settings


@contextmanager
def _environment(settings: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in settings}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value

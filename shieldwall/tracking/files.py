"""Where a run's files go. A store says where, and may name any host, so that is checked before anything is sent."""

from urllib.parse import urlsplit

from typing_extensions import assert_never

from fl_core.base.errors import InputError
from shieldwall.tracking.address import Address

_SERVER_INFO = "/api/3.0/mlflow/server-info"


def location_for_new_experiment(address: Address) -> str | None:
    """None leaves it to the store. For a database, MLflow would choose the folder that the command is run from."""
    if address.kind == "database" and address.path:
        return address.path.with_name(f"{address.path.stem}-artifacts").as_uri()
    return None


def require_in_the_store(location: str, address: Address) -> None:
    """`location` is an experiment's or a run's. It may hold a password, so it is not repeated."""
    if not _is_in_the_store(location, address):
        raise InputError(
            f"The experiment keeps its files somewhere other than {address.uri}, and Shieldwall sends a model nowhere "
            "else. Name a new --experiment. A server must also run with --serve-artifacts, which is its default."
        )


def _is_in_the_store(location: str, address: Address) -> bool:
    files = urlsplit(location)
    store = urlsplit(address.uri)
    match address.kind:
        case "server":
            if files.scheme == "mlflow-artifacts":
                return files.netloc in ("", store.netloc)
            return (files.scheme, files.netloc) == (store.scheme, store.netloc)
        case "database" | "folder":
            return files.scheme in ("", "file") and not files.netloc
        case _:
            assert_never(address.kind)


def require_direct_uploads(address: Address) -> None:
    """A server can insist that files go straight to its cloud storage, and MLflow then ignores its own switch."""
    if address.kind != "server":
        return
    from mlflow.utils.credentials import get_default_host_creds
    from mlflow.utils.rest_utils import http_request

    response = http_request(get_default_host_creds(address.uri), _SERVER_INFO, "GET")
    # An older server has no such route, and cannot insist.
    is_answered = response.status_code == 200 and "json" in response.headers.get("content-type", "")
    if is_answered and response.json().get("artifacts_presigned_only"):
        raise InputError(
            f"{address.uri} takes files only through its cloud storage, and Shieldwall sends a model to no other "
            "host than the one that --mlflow names. Use a server that takes the files itself."
        )

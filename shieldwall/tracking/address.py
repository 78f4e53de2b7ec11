"""The tracking store that `--mlflow` names.

A URI may hold a password, and a mistyped one may hold it anywhere. So no refusal repeats the URI.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import url2pathname

from fl_core.base.addresses import is_loopback
from fl_core.base.errors import InputError

_SQLITE = "sqlite:///"
_FORMS = "--mlflow: give a tracking server as https://HOST[:PORT], a database as sqlite:///FILE, or a folder."
_BAD_SERVER = (
    "--mlflow: write a server as https://[USER:PASSWORD@]HOST[:PORT][/PATH], with nothing after the path. "
    "Percent-encode any / ? # or @ in the password, and put a token in MLFLOW_TRACKING_TOKEN."
)


@dataclass(frozen=True)
class Address:
    kind: Literal["server", "database", "folder"]
    uri: str
    """It holds no secret, so MLflow and the user may both be shown it."""
    path: Path | None = None
    """Of a database or a folder."""
    username: str = field(default="", repr=False)
    password: str = field(default="", repr=False)


def parse_address(given: str) -> Address:
    given = given.strip()
    try:
        parts = urlsplit(given)
    except ValueError:
        raise InputError(_BAD_SERVER) from None
    if parts.scheme in ("http", "https"):
        return _server(parts)
    if given.lower().startswith(_SQLITE):
        return _database(given[len(_SQLITE) :])
    if parts.scheme == "file" and parts.path and not (parts.netloc or parts.query or parts.fragment):
        return _folder(url2pathname(parts.path))
    # With one of these signs, it is more likely a server that lacks its scheme.
    if given and set(given).isdisjoint(":@?"):
        return _folder(given)
    raise InputError(_FORMS)


def _server(parts: SplitResult) -> Address:
    try:
        has_host = bool(parts.hostname) and parts.port != 0
    except ValueError:
        raise InputError(_BAD_SERVER) from None
    if not has_host or parts.query or parts.fragment or "@" in parts.path:
        raise InputError(_BAD_SERVER)
    login, _, host = parts.netloc.rpartition("@")
    if login and not (parts.username and parts.password):
        raise InputError(_BAD_SERVER)
    if login and parts.scheme == "http" and not is_loopback(parts.hostname or ""):
        raise InputError("--mlflow: use https://, so that the password is not sent in the clear.")
    return Address(
        "server",
        f"{parts.scheme}://{host}{parts.path.rstrip('/')}",
        username=unquote(parts.username or ""),
        password=unquote(parts.password or ""),
    )


def _database(file: str) -> Address:
    if not file or file == ":memory:" or "?" in file:
        raise InputError("--mlflow: write a database as sqlite:///FILE, with nothing after the file's name.")
    path = Path(file).expanduser().absolute()
    return Address("database", f"{_SQLITE}{path}", path)


def _folder(name: str) -> Address:
    path = Path(name).expanduser().absolute()
    return Address("folder", path.as_uri(), path)

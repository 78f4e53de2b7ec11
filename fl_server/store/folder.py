"""The coordinator's state folder: its settings, its CA and its operator's token."""

import json
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Literal

from cryptography import x509
from pydantic import Field

from fl_core.base import documents, identity
from fl_core.base.addresses import is_loopback, split_address
from fl_core.base.errors import InputError
from fl_core.base.files import locked, make_private_folder, write_atomically
from fl_server.store.authority import CERTIFICATE_DAYS, Authority
from fl_server.store.loss import has_been_used
from fl_server.store.tokens import new_secret

DEFAULT_HTTP = "127.0.0.1:8470"
_PUT_IT_BACK = "Put back a copy: it is in each zip file that `shieldwall server backup` wrote."


class Settings(documents.Section):
    version: Literal[1] = 1
    advertise: str
    listen: str
    http: str
    tls_certificate: Path | None = None
    """The dashboard's. Without one, the federation's own authority issues it."""
    tls_key: Path | None = None
    certificate_days: float = Field(default=CERTIFICATE_DAYS, gt=0, le=3650)
    resume_seconds: float = Field(default=60, ge=0, le=86400)
    """How long a client that is cut off keeps its place in a round."""
    keep_checkpoints: int = Field(default=50, ge=1)

    @property
    def serves_tls(self) -> bool:
        return self.tls_certificate is not None or not is_loopback(split_address(self.http, "--http")[0])

    @property
    def local_url(self) -> str:
        """The dashboard, from the coordinator's own machine."""
        host, port = split_address(self.http, "--http")
        address = {"0.0.0.0": f"127.0.0.1:{port}", "::": f"[::1]:{port}"}.get(host, self.http)
        return f"{'https' if self.serves_tls else 'http'}://{address}"

    def check(self) -> "Settings":
        split_address(self.listen, "--listen")
        if split_address(self.advertise, "--advertise")[0] in ("0.0.0.0", "::"):
            raise InputError(
                "--advertise is what sites dial, so give this machine's name. 0.0.0.0 belongs in --listen."
            )
        split_address(self.http, "--http")
        if (self.tls_certificate is None) != (self.tls_key is None):
            raise InputError("Give --tls-certificate and --tls-key together.")
        return self


@dataclass(frozen=True)
class ServerFolder:
    path: Path
    settings: Settings

    @classmethod
    def create(
        cls,
        path: Path,
        *,
        advertise: str,
        listen: str | None = None,
        http: str | None = None,
        tls_certificate: Path | None = None,
        tls_key: Path | None = None,
    ) -> "ServerFolder":
        host, port = split_address(advertise, "--advertise")
        listen = listen or (advertise if is_loopback(host) else f"[::]:{port}")
        settings = Settings(
            advertise=advertise,
            listen=listen,
            http=http or DEFAULT_HTTP,
            tls_certificate=tls_certificate and tls_certificate.absolute(),
            tls_key=tls_key and tls_key.absolute(),
        ).check()
        make_private_folder(path)
        with locked(path):
            if (path / "server.json").exists():
                raise InputError(f"{path} already holds a coordinator. Run it, or choose another folder.")
            if has_been_used(path):
                raise InputError(
                    f"{path} holds what is left of a coordinator, and a new one would replace its authority's key. "
                    "Choose another folder. `shieldwall server run` says how to mend this one."
                )
            authority = Authority.create()
            write_atomically(path / "authority.key", identity.key_to_pem(authority.key))
            write_atomically(path / "authority.crt", authority.certificate)
            write_atomically(path / "operator.token", new_secret().encode())
            # Last, so that a folder which has it is whole.
            write_atomically(path / "server.json", settings.model_dump_json(indent=2).encode())
        return cls(path, settings)

    @classmethod
    def open(cls, path: Path) -> "ServerFolder":
        file = path / "server.json"
        try:
            document = json.loads(file.read_bytes())
        except FileNotFoundError:
            if has_been_used(path):
                raise InputError(f"{file} is missing. {_PUT_IT_BACK}") from None
            raise InputError(f"{path} holds no coordinator. Make one with `shieldwall server init`.") from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{file} is not JSON: {error}. Mend it, or take the one in a backup's zip file.") from None
        if isinstance(document, dict) and isinstance(version := document.get("version"), int) and version > 1:
            raise InputError(f"{file} is from a later release of Shieldwall. Upgrade this one.")
        return cls(path, documents.validate(Settings, document, str(file)).check())

    def authority(self) -> Authority:
        key_file = self.path / "authority.key"
        certificate_file = self.path / "authority.crt"
        try:
            key = identity.key_from_pem(key_file.read_bytes())
        except (FileNotFoundError, ValueError):
            raise InputError(f"{key_file} is missing or damaged. {_PUT_IT_BACK}") from None
        try:
            certificate = certificate_file.read_bytes()
            x509.load_pem_x509_certificate(certificate)
        except (FileNotFoundError, ValueError):
            raise InputError(f"{certificate_file} is missing or damaged. {_PUT_IT_BACK}") from None
        return Authority(key, certificate, timedelta(days=self.settings.certificate_days))

    @property
    def token_file(self) -> Path:
        return self.path / "operator.token"

    def operator_token(self) -> str:
        return self.token_file.read_text().strip()

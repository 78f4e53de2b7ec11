"""The client's state folder: its key, its certificate, the coordinator's address, the ledger and its jobs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import Encoding
from pydantic import BaseModel, ValidationError

from fl_client.store import inbox, ledger
from fl_client.store.finished_models import FinishedModels
from fl_core.base import identity
from fl_core.base.errors import InputError, ShieldwallError
from fl_core.base.files import write_atomically
from fl_core.privacy.statement import Statement, statement, with_replacement

KEY_FILE, MEMBERSHIP_FILE = "client.key", "client.json"


class Membership(BaseModel):
    version: Literal[1] = 1
    name: str
    address: str
    authority: identity.CertificateText
    certificate: identity.CertificateText


@dataclass(frozen=True)
class ClientFolder:
    path: Path
    membership: Membership

    @classmethod
    def open(cls, path: Path) -> "ClientFolder":
        try:
            return cls(path, Membership.model_validate_json((path / MEMBERSHIP_FILE).read_bytes()))
        except FileNotFoundError:
            raise InputError(f"{path} holds no client. Make one with `shieldwall client join`.") from None
        except ValidationError:
            raise InputError(f"{path / MEMBERSHIP_FILE} is damaged, or from a later release.") from None

    def save(self) -> "ClientFolder":
        write_atomically(self.path / MEMBERSHIP_FILE, self.membership.model_dump_json(indent=2).encode())
        return self

    def renewed(self, pem: bytes) -> "ClientFolder":
        """The certificate must be the one in use in all but its dates, so that none can lock the site out."""
        own, authority = (
            x509.load_pem_x509_certificate(text.encode())
            for text in (self.membership.certificate, self.membership.authority)
        )
        try:
            new = x509.load_pem_x509_certificate(pem)
            new.verify_directly_issued_by(authority)
            alike = (new.subject, new.public_key()) == (own.subject, own.public_key())
        except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm, x509.InvalidVersion):
            alike = False
        if not (alike and new.not_valid_after_utc >= own.not_valid_after_utc):
            raise ShieldwallError("What the coordinator sent is not a later certificate for this site's key.")
        certificate = new.public_bytes(Encoding.PEM).decode()
        return ClientFolder(self.path, self.membership.model_copy(update={"certificate": certificate})).save()

    @property
    def cache(self) -> Path:
        """What can be made or fetched again."""
        return self.path / "cache"

    def key(self) -> identity.PrivateKey:
        return identity.key_from_pem((self.path / KEY_FILE).read_bytes())

    def fingerprint(self) -> str:
        return identity.fingerprint(identity.public_bytes(self.key().public_key()))

    def ledger(self) -> ledger.Ledger:
        return ledger.Ledger(self.path / ledger.FILE_NAME)

    def inbox(self) -> inbox.Inbox:
        return inbox.Inbox(self.path / inbox.FILE_NAME, self.ledger())

    @property
    def models_folder(self) -> Path:
        return self.path / "models"

    def finished_models(self) -> FinishedModels:
        return FinishedModels(self.models_folder, self.inbox())

    def statement(self) -> Statement:
        kept = self.ledger()
        policy = kept.policy()
        charges = kept.charges()
        own = statement(
            self.membership.name,
            charges,
            unit=policy.unit,
            delta=policy.delta,
            cap=policy.lifetime_epsilon,
            min_colluders=policy.min_colluders,
        )
        return with_replacement(own, charges).model_copy(update={"history_unverified": kept.history_unverified()})

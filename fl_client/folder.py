"""The client's state folder: its key, its certificate, the coordinator's address and the ledger."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from fl_client import ledger
from fl_core import identity
from fl_core.errors import InputError
from fl_core.privacy.statement import Statement, statement

KEY_FILE, MEMBERSHIP_FILE = "client.key", "client.json"


class Membership(BaseModel):
    version: Literal[1] = 1
    name: str
    address: str
    authority: str
    certificate: str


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

    def statement(self) -> Statement:
        kept = self.ledger()
        policy = kept.policy()
        own = statement(
            self.membership.name, kept.charges(), unit=policy.unit, delta=policy.delta, cap=policy.lifetime_epsilon
        )
        return own.model_copy(update={"history_unverified": kept.history_unverified()})

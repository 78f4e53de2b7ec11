"""The file that lets one site enrol, once: the address, the CA, and a credential that can do nothing else."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from fl_core.base.addresses import split_address
from fl_core.base.errors import InputError
from fl_core.base.identity import NAME_PATTERN, CertificateText, key_from_pem

_MAX_BYTES = 1 << 16


def _checked_address(address: str) -> str:
    split_address(address, "the invitation's address")
    return address


def _checked_key(pem: str) -> str:
    key_from_pem(pem.encode())
    return pem


class Invitation(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    version: Literal[1] = 1
    name: str = Field(pattern=NAME_PATTERN)
    address: Annotated[str, AfterValidator(_checked_address)]
    expires: float
    replaces: bool
    authority: CertificateText
    certificate: CertificateText
    key: Annotated[str, AfterValidator(_checked_key)] = Field(repr=False)


def read_invitation(path: Path) -> Invitation:
    try:
        with path.open(encoding="utf-8-sig") as file:
            return Invitation.model_validate_json(file.read(_MAX_BYTES))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValidationError, UnicodeError):
        raise InputError(f"{path} is not an invitation, or was changed. Copy it as `fleet invite` wrote it.") from None

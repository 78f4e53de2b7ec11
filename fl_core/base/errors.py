"""Errors, by who is at fault, and the one list of reasons that logs, records and the wire share."""

from enum import Enum
from typing import NoReturn

from typing_extensions import Never


class Reason(str, Enum):
    # Why a client will not take a job.
    POLICY = "policy"
    BUDGET_SPENT = "budget_spent"
    UNSUITABLE_JOB = "unsuitable_job"
    AWAITING_APPROVAL = "awaiting_approval"
    DECLINED = "declined"
    # Why a client left a round.
    DEADLINE = "deadline"
    DISCONNECTED = "disconnected"
    REVOKED = "revoked"
    TRAINING_FAILED = "training_failed"
    NON_FINITE = "non_finite"
    WRONG_LENGTH = "wrong_length"
    WRONG_ROUND = "wrong_round"
    WRONG_MODEL = "wrong_model"
    BAD_MESSAGE = "bad_message"
    BAD_SIGNATURE = "bad_signature"
    BAD_ROSTER = "bad_roster"
    BAD_SHARES = "bad_shares"
    # Why a group was left out, or a round abandoned.
    BELOW_THRESHOLD = "below_threshold"
    TOO_FEW_GROUPS = "too_few_groups"
    KEYHOLDER_AWAY = "keyholder_away"
    NOT_DECRYPTED = "not_decrypted"
    INTERRUPTED = "interrupted"
    # A reason from a later release.
    OTHER = "other"

    @classmethod
    def _missing_(cls, value: object) -> "Reason":
        return cls.OTHER


class ShieldwallError(Exception):
    """A failure with a message fit for the user."""


class InputError(ShieldwallError, ValueError):
    """The user's file, flag or argument is at fault. The message names the cause and the fix."""

    def __init__(self, message: str, *, on_a_page: str | None = None) -> None:
        super().__init__(message)
        self.on_a_page = on_a_page or message
        """For someone at the dashboard, to whom a flag or a command is no fix."""


class NotFoundError(InputError):
    """The user named something that does not exist."""


class ConflictError(InputError):
    """The request is well formed, but the thing is in no state for it."""


class StorageError(ShieldwallError):
    """The disk is full or failing, or a stored file is damaged. Once that is mended, the same call can succeed."""


class ProtocolError(ShieldwallError):
    """The other side asked for, or sent, something that it must not."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


def printable(text: str, limit: int = 400) -> str:
    """A peer's words, made safe for a log line or a terminal."""
    return "".join(character if character.isprintable() else " " for character in text[:limit])


def missing_extra(what: str, extra: str) -> InputError:
    command = f'pip install "shieldwall[{extra}]"'
    return InputError(f"{what} needs an optional package. Where Shieldwall is installed, run: {command}")


def refuse_unknown(key: str, kind: Never) -> NoReturn:
    """Ends a `match` on a job's key. mypy reports a kind that can get here, and a job that does is refused."""
    raise InputError(f"{key}: '{kind}' is not built into this release of Shieldwall.")


def public_words(error: BaseException) -> str:
    """For a page or a status. Only our own errors are written for users."""
    return str(error) if isinstance(error, ShieldwallError) else f"{type(error).__name__}; the log has the cause."

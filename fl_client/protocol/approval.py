"""What a person at the site has been shown of each job, and has said of it. No I/O.

An approval is of one job's exact text, by its SHA-256. That text is in every plan, and is what the site then acts on.
Whatever its policy, a site works only on a job that its list shows as open, with the text that the list shows.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from fl_client.protocol.policy import Policy
from fl_core.base.errors import ProtocolError, Reason


@dataclass(frozen=True)
class Decision:
    spec_digest: str
    is_approved: bool


def require_listed(listed: Mapping[str, str], job_id: str, spec_digest: str) -> None:
    if job_id not in listed:
        raise ProtocolError(Reason.POLICY, "the job is not among the site's open offers")
    if listed[job_id] != spec_digest:
        raise ProtocolError(Reason.POLICY, "the job has changed since it was first offered to this site")


def require_consent(policy: Policy, decision: Decision | None, spec_digest: str) -> None:
    """A site that approves automatically may still decline a job."""
    if decision is None:
        if policy.asks_first:
            raise ProtocolError(Reason.AWAITING_APPROVAL, "the site has yet to approve it")
    elif not decision.is_approved:
        raise ProtocolError(Reason.DECLINED, "the site has declined it")
    elif decision.spec_digest != spec_digest:
        raise ProtocolError(Reason.POLICY, "the job is not the one that the site approved")

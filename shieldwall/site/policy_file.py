"""The policy that `client policy` writes, and what a daemon says of the one that it has."""

import string
from pathlib import Path

from fl_client.protocol.policy import MEANINGFUL_EPSILON, Policy
from fl_core.base.errors import InputError

_TEMPLATE = string.Template(Path(__file__).with_name("policy.yaml").read_text("utf-8"))


def policy_text(epsilon: float) -> str:
    """With every safeguard on that needs nothing from another site."""
    if not 0 < epsilon <= MEANINGFUL_EPSILON:
        raise InputError(f"--epsilon must be above 0 and at most {MEANINGFUL_EPSILON:g}.")
    return _TEMPLATE.substitute(epsilon=repr(epsilon).removesuffix(".0"))


def consent_words(policy: Policy) -> str:
    if policy == Policy():
        return (
            "This site has no policy. It consents to any job that is masked or noised: with no cap on epsilon, with "
            "no differential privacy at all if the job has masks, and with any peers that the coordinator names. "
            "Write a policy with `shieldwall client policy`, and give it with --policy."
        )
    cap = policy.lifetime_epsilon
    parts = ["no cap on epsilon" if cap is None else f"epsilon capped at {cap:g} a {policy.unit}"]
    parts.append("no pinned peers" if policy.peers is None else f"pins for {len(policy.peers)} of its peers")
    asks = " Each job waits for `shieldwall client approve`." if policy.asks_first else ""
    return f"The site's policy: {', and '.join(parts)}.{asks}"

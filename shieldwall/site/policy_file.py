"""The policy that `client policy` writes, and what a daemon says of the one that it has."""

import json
import textwrap

from fl_client.protocol.policy import MEANINGFUL_EPSILON, Policy
from fl_core.base.errors import InputError
from fl_core.base.meanings import meanings_of

_HEAD = """\
# This site's policy. It has the last word, whatever a job asks.
# Give it to `shieldwall client run --policy`. It then stays in force until another is given.
# DP is differential privacy. Its ε (epsilon) bounds what anyone can learn of one record, and a lower one is more
# private. δ (delta) is the chance that the bound fails. A key that is null sets no limit, and names nobody."""
_COMMENT_WIDTH = 118


def policy_text(epsilon: float) -> str:
    """With every safeguard on that needs nothing from another site."""
    if not 0 < epsilon <= MEANINGFUL_EPSILON:
        raise InputError(f"--epsilon must be above 0 and at most {MEANINGFUL_EPSILON:g}.")
    values = Policy(lifetime_epsilon=epsilon, fixed_cohort=True, secret_seed=True).model_dump(mode="json")
    entries = [_HEAD]
    for key, meaning in meanings_of(Policy).items():
        comment = textwrap.indent(textwrap.fill(meaning.words, _COMMENT_WIDTH, break_on_hyphens=False), "# ")
        entries.append(f"{comment}\n{key}: {_as_typed(values[key])}")
    return "\n\n".join(entries) + "\n"


def _as_typed(value: object) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value).removesuffix(".0")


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

"""What the rounds so far say of who took part. Selection reads it."""

from collections import Counter
from dataclasses import dataclass, field

from fl_core.wire.messages import Member
from fl_server.strategy.client_scores import ClientScores

Groups = tuple[tuple[Member, ...], ...]


@dataclass(kw_only=True)
class Participation:
    fixed_groups: Groups = ()
    last_round: int = 0
    turns: Counter[str] = field(default_factory=Counter)
    """How many rounds each client has been called to."""
    client_scores: ClientScores = field(default_factory=ClientScores)

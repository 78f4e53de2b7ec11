"""The one tally that a site gives a job which does not train.

Such a job spends its whole ε on one round, and that round can be lost to a crash. So the site stores its tally, with
the noise in it, before any of it leaves. A later round of the job is sent the very same integers, at no further cost.

A note is stored ahead of the job's first charge. While it has no `sent`, nothing has left this device. A site that has
the charge and not the note, such as a replacement, cannot know that, and takes no further round.

Nor does a site that has withdrawn records since its tally left. The kept tally still counts them, and a new one would
be a second release.
"""

from dataclasses import dataclass, field

from fl_core.base.arrays import Integers

TALLIES_IN_HAND = 32
"""A site forgets the notes of earlier jobs, and so takes no further round of those."""


@dataclass(frozen=True, eq=False)
class KeptTally:
    model_hash: bytes
    multiplier: float
    """Of the noise that was paid for. 0 without DP."""
    exact: Integers | None = field(default=None, repr=False)
    """For the site's own eyes."""
    sent: Integers | None = field(default=None, repr=False)
    edition: bytes = field(default=b"", repr=False)
    """Of the data that was counted."""

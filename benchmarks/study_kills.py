"""kill -9 under a whole study, with a learner that needs no torch: OUT PASSES.

A pass is each step once, and six random moments.
"""

import sys
from pathlib import Path

from testbed.faults.study_kills import STUDY_STEPS, StudyKills
from testbed.federation import Federation


def main(out: Path, passes: int) -> None:
    with Federation(out) as federation:
        kills = StudyKills(federation, seed=1)
        moments = [(side, step) for side, steps in STUDY_STEPS.items() for step in [*steps, *[None] * 3]] * passes
        kills.rng.shuffle(moments)
        for moment in moments:
            kills.kill(*moment)
        found = kills.finish_and_check()
    print(*(f"{count:>6} kills of a {side} {when}" for (side, when), count in sorted(kills.count.items())), sep="\n")
    print(*(f"{count:>6} {what}" for what, count in found.items()), "Every promise was kept.", sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))

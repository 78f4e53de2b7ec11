"""The coordinator's memory, threads and open files over a long job with clients coming and going: OUT ROUNDS."""

import itertools
import sys
from pathlib import Path

from testbed.faults.soak import soak
from testbed.federation import Federation


def main(out: Path, rounds: int) -> None:
    with Federation(out) as federation:
        samples = soak(federation, rounds, seconds_between_faults=0.4)
        for tenth, some in itertools.groupby(samples, lambda sample: min(9, 10 * sample.rounds // rounds)):
            *_, last = stretch = list(some)
            most = [max(getattr(sample, name) for sample in stretch) for name in ("megabytes", "threads", "files")]
            print(
                f"To round {(tenth + 1) * rounds // 10}: at most {most[0]:.1f} MB, {most[1]} threads, {most[2]} files;",
                f"{last.restarts} restarts and {last.cuts} cuts so far",
                flush=True,
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))

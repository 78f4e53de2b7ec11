"""The seeded simulation of faults, at length: FIRST_SEED COUNT. A count of 1 replays a seed, and prints its events."""

import sys
import traceback
from collections import Counter

from testbed.faults.chaos import Chaos


def main(first: int, count: int) -> int:
    seen: Counter[str] = Counter()
    failed = []
    for seed in range(first, first + count):
        chaos = Chaos(seed)
        try:
            seen += chaos.run().seen
        except Exception:
            failed.append(seed)
            print(f"Seed {seed} fails:\n{traceback.format_exc(limit=-3)}", file=sys.stderr)
        if count == 1:
            print(*chaos.log, chaos.ending, chaos.digest, sep="\n")
    print(f"{count - len(failed):,} of {count:,} seeds keep the promises. Failed: {failed or 'none'}.")
    print(*(f"{number:>10,} {what}" for what, number in sorted(seen.items())), sep="\n")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))

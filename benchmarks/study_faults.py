"""The seeded simulation of a whole study under faults, at length: FIRST_SEED COUNT."""

import sys
import traceback
from collections import Counter

from testbed.faults.study import Study


def main(first: int, count: int) -> int:
    seen: Counter[str] = Counter()
    failed = []
    for seed in range(first, first + count):
        try:
            seen += Study(seed).run().seen
        except Exception:
            failed.append(seed)
            print(f"Seed {seed} fails:\n{traceback.format_exc(limit=-3)}", file=sys.stderr)
    print(f"{count - len(failed):,} of {count:,} seeds keep the promises. Failed: {failed or 'none'}.")
    print(*(f"{number:>10,} {what}" for what, number in sorted(seen.items())), sep="\n")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))

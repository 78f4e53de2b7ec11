"""Our ε over that of Google's dp-accounting, on a grid. Run it as `python -m benchmarks.accountant`."""

import itertools

from fl_core.privacy.accountant import epsilon
from fl_core.privacy.events import Gaussian
from testbed.oracles.accounting import oracle_epsilon

DELTA = 1e-5


def main() -> None:
    grid = itertools.product([0.001, 0.01, 0.1, 0.5], [0.7, 1, 2, 8], [1, 30, 1000])
    singles = [Gaussian(sample_rate=rate, noise_multiplier=noise, steps=steps) for rate, noise, steps in grid]
    cases = [[event] for event in singles] + [singles[start::11] for start in range(6)]
    ratios = []
    for events in cases:
        ours = epsilon(events, DELTA)
        # The oracle's grid has to be fine against the loss, or its own rounding is what gets measured.
        theirs = oracle_epsilon(events, DELTA, interval=max(1e-6, min(ours * 2e-5, 1e-3)))
        ratios.append(ours / theirs)
        print(
            f"{ours:10.4f} {theirs:10.4f}",
            *((event.sample_rate, event.noise_multiplier, event.steps) for event in events),
        )
    print(f"{len(cases)} cases: ours is {min(ratios):.5f} to {max(ratios):.5f} times the oracle's")


if __name__ == "__main__":
    main()

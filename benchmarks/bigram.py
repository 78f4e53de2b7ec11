"""What a text model has to beat: the commonest next token after the last one, counted on the pooled training part.

python -m benchmarks.bigram DATA
"""

import sys
from collections import Counter, defaultdict

import numpy as np

from fl_core.data.readers import read_data


def main(data: str) -> None:
    parts = read_data(data)
    if parts.test is None:
        sys.exit(f"{data} has no test part.")
    following: dict[str, Counter[str]] = defaultdict(Counter)
    for last, token in zip(parts.train.array()[:, -1], parts.train.y, strict=True):
        following[last][token] += 1
    commonest = Counter(parts.train.y).most_common(1)[0][0]
    guesses = [
        following[last].most_common(1)[0][0] if last in following else commonest for last in parts.test.array()[:, -1]
    ]
    print(f"the commonest token: {np.mean(parts.test.y == commonest):.1%}")
    print(f"a bigram: {np.mean(parts.test.y == guesses):.1%}")


if __name__ == "__main__":
    main(sys.argv[1])

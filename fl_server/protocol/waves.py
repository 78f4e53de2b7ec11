"""When each of a round's groups may start its sum. No I/O.

A large fleet's uploads would all arrive at once, and wait in memory. So a few hundred clients start, and each group
that ends makes room for another. If none ends for a while, it is the links that are slow, so more start.
"""

import math
from collections import deque

from fl_server.protocol.group_sum import GroupSum

CLIENTS_AT_ONCE = 256
PATIENCE_SECONDS = 2.0


class Waves:
    def __init__(self) -> None:
        self.waiting: deque[GroupSum] = deque()
        self._room = CLIENTS_AT_ONCE
        self._last_start = 0.0

    @property
    def deadline(self) -> float:
        return self._last_start + PATIENCE_SECONDS if self.waiting else math.inf

    def note_end(self, group: GroupSum) -> None:
        self._room = min(self._room + len(group.group.members), CLIENTS_AT_ONCE)

    def tick(self, now: float) -> None:
        if now >= self.deadline:
            self._room = CLIENTS_AT_ONCE

    def next_to_start(self, now: float) -> GroupSum | None:
        if not self.waiting or self._room <= 0:
            return None
        group = self.waiting.popleft()
        self._room -= len(group.group.members)
        self._last_start = now
        return group

"""A limit on a rate, which lets a burst through."""

import time


class TokenBucket:
    def __init__(self, *, burst: int, per_second: float) -> None:
        self._burst, self._per_second = burst, per_second
        self._left, self._since = float(burst), time.monotonic()

    def earn(self, amount: float) -> None:
        self._left = min(self._left + amount, self._burst)

    def spend(self) -> bool:
        """False if nothing is left."""
        self._refill()
        allowed = self._left >= 1
        self._left -= allowed
        return allowed

    def borrow(self, amount: int) -> float:
        """Returns the seconds until it is paid for."""
        self._refill()
        self._left -= amount
        return max(0, -self._left / self._per_second)

    def _refill(self) -> None:
        now = time.monotonic()
        self.earn((now - self._since) * self._per_second)
        self._since = now

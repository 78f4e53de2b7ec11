"""Browsers that have shown a token. They are held in memory, so a restart signs everyone out."""

import secrets
import time
from dataclasses import dataclass

LIFETIME_SECONDS = 12 * 3600
_MOST_FOR_A_TOKEN = 100


@dataclass(frozen=True)
class Login:
    token_id: str
    csrf: str
    expires: float


class Logins:
    """For the event loop only."""

    def __init__(self, cookie: str) -> None:
        self.cookie = cookie
        self._logins: dict[str, Login] = {}

    def start(self, token_id: str) -> str:
        own = [key for key, login in self._logins.items() if login.token_id == token_id]
        if len(own) >= _MOST_FOR_A_TOKEN:
            self.end(own[0])
        key = secrets.token_urlsafe(32)
        self._logins[key] = Login(token_id, secrets.token_urlsafe(32), time.time() + LIFETIME_SECONDS)
        return key

    def find(self, key: str) -> Login | None:
        login = self._logins.get(key)
        return login if login and login.expires > time.time() else None

    def end(self, key: str) -> None:
        self._logins.pop(key, None)

"""What a route is handed: the server, the caller, and the page of a list that was asked for."""

from dataclasses import dataclass
from typing import Annotated, TypeVar

from fastapi import Depends, Query, Request

from fl_server.server import Server
from fl_server.store.tokens import Token

T = TypeVar("T")
MAX_PAGE = 1000
# A thread that waited for ever on an engine which has failed would keep the process alive.
ENGINE_SECONDS = 120
Position = Annotated[int, Query(ge=0, le=2**53)]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE, description="A shorter page is the last.")]


async def _server(request: Request) -> Server:
    return request.app.state.server


async def _caller(request: Request) -> Token:
    return request.state.token


async def _is_a_browser(request: Request) -> bool:
    return request.state.login is not None


@dataclass(frozen=True)
class _Page:
    offset: Position = 0
    limit: Limit = MAX_PAGE

    def of(self, everything: list[T]) -> list[T]:
        return everything[self.offset : self.offset + self.limit]


TheServer = Annotated[Server, Depends(_server)]
Caller = Annotated[Token, Depends(_caller)]
FromAPage = Annotated[bool, Depends(_is_a_browser)]
Page = Annotated[_Page, Depends()]

"""Learns how the site's jobs ended, and collects their finished models. No I/O.

It asks again in each conversation for whatever the site's disk lacks, so neither a crash nor an absence loses a model.
It takes only a model that it asked for, of a job that the site trained in, and only if the hash is the announced one.
"""

import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from fl_client.protocol.effects import Send
from fl_core.base.attachments import Attachment
from fl_core.wire.messages import Collect, FinishedModel, Inquiry, JobEnded

_MOST_ASKED = 200
_ENDINGS = ("completed", "cancelled", "failed")


@dataclass(frozen=True)
class StoreEnding:
    job_id: str
    status: str
    model_sha256: str
    """Empty if there is no model to collect."""


@dataclass(frozen=True)
class StoreFinishedModel:
    job_id: str
    sha256: str
    file: Attachment = field(repr=False)


@dataclass(frozen=True)
class DiscardModel:
    """It is not the one that was announced."""

    job_id: str


Collecting = Send | StoreEnding | StoreFinishedModel | DiscardModel


class Collector:
    """For one conversation."""

    def __init__(self, took_part: Callable[[str], bool]) -> None:
        self._took_part = took_part
        self._open: set[str] = set()
        self._wanted: dict[str, str] = {}
        """The hash of each model that is yet to come. The first has been asked for."""

    def begin(self, open_jobs: Sequence[str], received: Sequence[str]) -> list[Collecting]:
        """Each has the newest last."""
        self._open.update(open_jobs)
        if not (open_jobs or received):
            return []
        return [Send(Inquiry(tuple(open_jobs[-_MOST_ASKED:]), tuple(received[-_MOST_ASKED:])))]

    def note_offer(self, job_id: str) -> None:
        self._open.add(job_id)

    def receive(self, message: JobEnded | FinishedModel) -> list[Collecting]:
        return self._ended(message) if isinstance(message, JobEnded) else self._arrived(message)

    def _ended(self, news: JobEnded) -> list[Collecting]:
        if news.job_id not in self._open or news.status not in _ENDINGS:
            return []
        self._open.remove(news.job_id)
        has_model = news.status == "completed" and re.fullmatch("[0-9a-f]{64}", news.model_sha256)
        if not (has_model and self._took_part(news.job_id)):
            return [StoreEnding(news.job_id, news.status, "")]
        is_next = not self._wanted
        self._wanted[news.job_id] = news.model_sha256
        return [StoreEnding(news.job_id, news.status, news.model_sha256), *(self._ask() if is_next else [])]

    def _arrived(self, model: FinishedModel) -> list[Collecting]:
        if model.job_id != next(iter(self._wanted), None):
            return []
        sha256 = self._wanted.pop(model.job_id)
        if hashlib.sha256(model.file[:]).hexdigest() != sha256:
            return [*self._ask(), DiscardModel(model.job_id)]
        # The next is asked for first, so that a disk which has no room for this one holds up no other.
        receipt = Send(Inquiry(received=(model.job_id,)))
        return [*self._ask(), StoreFinishedModel(model.job_id, sha256, model.file), receipt]

    def _ask(self) -> list[Collecting]:
        """One at a time, since each is held in memory."""
        return [Send(Collect(job_id)) for job_id in list(self._wanted)[:1]]

"""Tells a client how its jobs ended, and hands it their finished models.

All that it knows is on the shelf, so it has nothing to lose in a crash. A client asks again in each conversation.
"""

from collections.abc import Collection
from typing import Protocol

from fl_core.base.attachments import Attachment
from fl_core.wire.messages import Collect, FinishedModel, Inquiry, JobEnded, Message


class Shelf(Protocol):
    def endings(self, client: str, job_ids: Collection[str]) -> list[JobEnded]:
        """Of those jobs that have ended, and that the client could be offered."""

    def model(self, client: str, job_id: str) -> Attachment:
        """Empty unless the job trained to its end, and the client was summed in one of its rounds."""

    def note_receipts(self, client: str, job_ids: Collection[str]) -> None: ...


class Courier:
    """For one conversation, in which it sends each thing once, however often it is asked."""

    def __init__(self, client: str, shelf: Shelf) -> None:
        self._client = client
        self._shelf = shelf
        self._told: set[str] = set()
        self._sent: set[str] = set()

    def tell(self, job_ids: Collection[str]) -> list[Message]:
        endings = self._shelf.endings(self._client, set(job_ids) - self._told)
        self._told |= {news.job_id for news in endings}
        return list(endings)

    def receive(self, message: Inquiry | Collect) -> list[Message]:
        if isinstance(message, Inquiry):
            if message.received:
                self._shelf.note_receipts(self._client, message.received)
            return self.tell(message.open_jobs)
        if message.job_id not in self._told - self._sent:
            return []
        self._sent.add(message.job_id)
        return [FinishedModel(message.job_id, self._shelf.model(self._client, message.job_id))]

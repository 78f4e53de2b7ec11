import asyncio

from fl_core.wire.messages import FinishedModel, Member, Welcome
from fl_server.transport import session as sessions
from fl_server.transport import write_slots
from fl_server.transport.admission import RateLimits


class Link:
    def __init__(self, seconds):
        self.seconds, self.written = seconds, asyncio.Queue()

    def require_open(self):
        pass

    async def write(self, frame):
        if frame.HasField("chunk"):
            await asyncio.sleep(self.seconds)
            self.written.put_nowait(frame)


class CountedSlots(write_slots.WriteSlots):
    taken = 0

    def one(self):
        self.taken += 1
        return super().one()


def slots_taken(seconds, tmp_path):
    async def download():
        link, slots = Link(seconds), CountedSlots()
        session = sessions.Session(Member("site", b""), None, RateLimits(), tmp_path, print)
        session.send(FinishedModel("job", bytes(3 << 18)))
        speaking = asyncio.ensure_future(session.speak(link, Welcome(2, 0, b""), slots))
        for _ in range(3):
            await link.written.get()
        speaking.cancel()
        return slots.taken

    return asyncio.run(download())


def test_a_slow_client_holds_a_slot_only_once(tmp_path):
    assert (slots_taken(0, tmp_path), slots_taken(0.6, tmp_path)) == (3, 1)

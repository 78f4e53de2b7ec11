from collections import deque

from hypothesis import given
from hypothesis import strategies as st

from fl_core.wire.conversation import Conversation
from fl_core.wire.federation_pb2 import ClientFrame
from fl_core.wire.frames import CHUNK_BYTES
from fl_core.wire.messages import Heartbeat, Upload


class End:
    def __init__(self):
        self.conversation, self.in_flight, self.said, self.heard = Conversation(ClientFrame), deque(), [], []

    def say(self, _):
        number = len(self.said)
        self.said.append(Upload("job", number, 0, bytes([number]) * (number % 3 * CHUNK_BYTES + number % 2), b"x"))
        self.conversation.add(self.said[-1])

    def write(self, _):
        if (frame := self.conversation.next_frame()) is not None:
            self.in_flight.append(frame)

    def beat(self, _):
        self.in_flight.append(self.conversation.aside(Heartbeat()))

    def read(self, other):
        message = other.in_flight and self.conversation.take(other.in_flight.popleft(), limit_bytes=1 << 30)
        self.heard += [message] if isinstance(message, Upload) else []

    def reconnect(self, other):
        for one, two in [(self, other), (other, self)]:
            one.in_flight.clear()
            one.conversation.resume(two.conversation.aside(Heartbeat()).received)


ACTIONS = st.sampled_from([End.say, End.write, End.write, End.beat, End.read, End.read, End.reconnect])


@given(st.lists(st.tuples(ACTIONS, st.booleans()), min_size=40, max_size=120))
def test_every_message_arrives_once_and_in_order_and_is_then_forgotten(script):
    ends = End(), End()
    mending = [(action, side) for action in (End.write, End.beat, End.read, End.read) for side in (0, 1)] * 400
    for action, side in script + mending:
        action(ends[side], ends[not side])
    assert (ends[0].heard, ends[1].heard) == (ends[1].said, ends[0].said)
    assert ends[0].conversation.unconfirmed == ends[1].conversation.unconfirmed == []

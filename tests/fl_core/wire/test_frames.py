import dataclasses
import tracemalloc

import numpy as np
import pytest

from fl_core.base.errors import ProtocolError, Reason
from fl_core.wire import messages
from fl_core.wire.federation_pb2 import ClientFrame, CoordinatorFrame
from fl_core.wire.frames import CHUNK_BYTES, Assembler, to_frames, wire_size
from fl_core.wire.messages import Answer, Plan, Ready, Refusal, Upload


def assemble(frames, limit_bytes=1 << 30):
    assembler = Assembler()
    return [assembler.add(frame, limit_bytes=limit_bytes) for frame in frames]


def test_a_large_message_travels_in_chunks_and_counts_only_once_whole():
    plan = Plan("job", 1, "{}", 0, -1, b"hash", 8, 0.1, 3, b"", b"x" * CHUNK_BYTES, b"y" * (5 * CHUNK_BYTES + 130))
    frames = list(to_frames(plan, CoordinatorFrame))
    assert max(frame.ByteSize() for frame in frames) < CHUNK_BYTES + 16
    assert assemble(frames) == [None] * 7 + [plan]
    assert wire_size(plan, CoordinatorFrame) == sum(frame.ByteSize() for frame in frames)


@pytest.mark.parametrize("frame", [ClientFrame, CoordinatorFrame])
def test_every_protobuf_message_has_a_twin_with_the_same_fields(frame):
    for body in filter(None, (field.message_type for field in frame.DESCRIPTOR.fields)):
        fields = dataclasses.fields(getattr(messages, body.name))
        assert {field.name for field in fields if not field.metadata} == set(body.fields_by_name)


UPLOAD = list(to_frames(Upload("job", 1, 0, b"abcd"), ClientFrame))


@pytest.mark.parametrize(
    "frames",
    [
        [UPLOAD[1]],
        [UPLOAD[0], ClientFrame(chunk=b"abcde")],
        [UPLOAD[0], ClientFrame(chunk=b"")],
        [UPLOAD[0], *to_frames(Ready("job", 1), ClientFrame)],
        [ClientFrame()],
        [ClientFrame(upload={})],
        [ClientFrame(upload={}, attachment_sizes=[2**63])],
    ],
)
def test_a_malformed_stream_is_refused(frames):
    with pytest.raises(ProtocolError):
        assemble(frames)


def test_a_peers_words_cannot_forge_a_log_line():
    (received,) = assemble(to_frames(Refusal("job", 1, Reason.POLICY, "a\nb\x1b[2J" + "c" * 999), ClientFrame))
    assert received.detail == "a b [2J" + "c" * 393


def test_a_reason_from_a_later_release_is_still_a_refusal():
    assert assemble([ClientFrame(answer={"job_id": "job", "reason": "new"})]) == [Answer("job", Reason.OTHER, "", 0)]


def test_a_large_attachment_is_kept_on_disk_under_no_name_and_reads_the_same(tmp_path):
    content, assembler = np.random.default_rng(0).bytes(9 * CHUNK_BYTES + 5), Assembler(tmp_path)
    frames = list(to_frames(Upload("job", 1, 0, content, b"small"), ClientFrame))
    tracemalloc.start()
    *_, upload = (assembler.add(frame, limit_bytes=1 << 30) for frame in frames)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (peak < 3 * CHUNK_BYTES, list(tmp_path.iterdir()), upload.coordinates) == (True, [], b"small")
    assert (len(upload.packed), upload.packed[:], upload.packed[7:99]) == (len(content), content, content[7:99])

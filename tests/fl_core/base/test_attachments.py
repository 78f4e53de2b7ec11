import shutil
from pathlib import Path

import numpy as np
import pytest

from fl_core.base import attachments
from fl_core.base.attachments import Spool
from fl_core.wire.conversation import Conversation
from fl_core.wire.federation_pb2 import ClientFrame
from fl_core.wire.frames import to_frames
from fl_core.wire.messages import Upload

CHUNKS = [np.random.default_rng(seed).bytes(1000) for seed in range(4)]


def files_in(folder):
    return [link for link in Path("/proc/self/fd").iterdir() if link.resolve().is_relative_to(folder)]


@pytest.mark.parametrize("fit", range(5))
def test_what_the_disk_cannot_spare_is_kept_in_memory(tmp_path, monkeypatch, caplog, fit):
    spool, whole = Spool(tmp_path), b"".join(CHUNKS)
    for index, chunk in enumerate(CHUNKS):
        monkeypatch.setattr(attachments, "SPARE_BYTES", shutil.disk_usage(tmp_path).total * (index == fit))
        spool.append(chunk)
    assert (len(spool), spool[:]) == (4000, whole)
    assert all(spool[start : start + 1300] == whole[start : start + 1300] for start in range(0, 4500, 250))
    assert (len(files_in(tmp_path)), caplog.text.count("kept in memory")) == (fit > 0, fit < 4)


def test_a_folder_that_cannot_be_written_loses_nothing(tmp_path):
    spool = Spool(tmp_path / "gone")
    spool.append(CHUNKS[0])
    assert spool[:] == CHUNKS[0]


def test_half_an_upload_gives_its_file_back_when_the_conversation_ends(tmp_path):
    conversation = Conversation(ClientFrame, spool_folder=tmp_path)
    for frame in list(to_frames(Upload("job", 1, 0, bytes(2 << 20), b""), ClientFrame))[:3]:
        conversation.take(frame, limit_bytes=1 << 30)
    assert len(files_in(tmp_path)) == 1
    conversation.end()
    assert files_in(tmp_path) == []

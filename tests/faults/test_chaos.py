import os
import subprocess
import sys
from collections import Counter

import pytest

from fl_client.protocol.participant import Participant
from fl_server.protocol import group_sum
from fl_server.protocol.coordinator import Coordinator
from fl_server.protocol.progress import Progress
from testbed.faults.chaos import Chaos
from testbed.federation import ROOT


@pytest.mark.field_report("OpenFL 981", "FLIP 992")
@pytest.mark.parametrize("first", range(0, 200, 50))
@pytest.mark.slow
def test_the_promises_hold_through_every_kind_of_fault(first):
    runs = [Chaos(seed).run() for seed in range(first, first + 50)]
    seen = sum((chaos.seen for chaos in runs), Counter())
    assert {*runs[0].rates, "committed rounds", "abandoned rounds", "sums checked"} <= seen.keys()
    assert seen["completed"] >= 40


@pytest.mark.slow
def test_a_seed_replays_in_another_process():
    command = [sys.executable, "-c", "from testbed.faults.chaos import Chaos; print(Chaos(7).run().digest)"]
    replay = subprocess.run(command, cwd=ROOT, env=os.environ | {"PYTHONHASHSEED": "1"}, capture_output=True, text=True)
    assert Chaos(7).run().digest in replay.stdout.split()


def reversing(method):
    return lambda *arguments, **options: method(*arguments, **options)[::-1]


def without_first(method):
    return lambda *arguments: method(*arguments)[1:]


@pytest.mark.parametrize(
    ("owner", "name", "fault", "words"),
    [
        (Participant, "_accept", without_first, "left uncharged"),
        (Coordinator, "_open", reversing, "announced before it was stored"),
        (Coordinator, "_conclude_round", reversing, "not on disk"),
        (Progress, "replay", lambda _: lambda progress, *_: progress, "used again"),
        (group_sum, "unmask", lambda _: lambda *_: None, "the sum is wrong"),
        (Coordinator, "_ending", lambda _: lambda self: self.pacing.__setattr__("paused", True), "has not ended"),
    ],
)
def test_a_fault_that_is_put_in_is_found(monkeypatch, owner, name, fault, words):
    monkeypatch.setattr(owner, name, fault(getattr(owner, name)))
    with pytest.raises(AssertionError, match=words):  # noqa: PT012
        for seed in range(100):
            Chaos(seed).run()

import dataclasses
from collections import Counter

import pytest

from fl_client.protocol import budget, collector, participant
from fl_client.protocol.contributions import OnlyCounts
from fl_server.protocol.schedule import Place
from testbed.faults import study
from testbed.faults.study import Study

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("first", [0, 20])
def test_a_study_keeps_its_promises_through_every_kind_of_fault(first):
    runs = [Study(seed).run() for seed in range(first, first + 20)]
    seen = sum((run.seen for run in runs), Counter())
    assert {*runs[0].rates, "side by side", "passed", "repeats", "delivered", "ran out"} <= seen.keys()
    assert seen["completed"] >= 60


def all_at_once(queue, present):
    return {own.job_id: Place(not own.starts_from, True) for own in queue}


def strictly_in_order(queue, present):
    return {own.job_id: Place(own is queue[0], own is queue[0]) for own in queue}


def forgetting_the_noise(self, result, accept=OnlyCounts.accept):
    self.kept[self.job_id] = dataclasses.replace(self.kept[self.job_id], sent=None)
    accept(self, result)


def trusting(self, model):
    return [collector.StoreFinishedModel(model.job_id, "", model.file)]


@pytest.mark.parametrize(
    ("owner", "name", "fault", "words"),
    [
        (participant, "require_consent", lambda *_: None, "had not approved"),
        (budget, "share_of_cap", lambda *_: 0, "passed its cap"),
        (study, "places", all_at_once, "two rounds at once"),
        (study, "places", strictly_in_order, "never offered"),
        (OnlyCounts, "accept", forgetting_the_noise, "noised twice"),
        (OnlyCounts, "to_store", lambda _: [], "before it was stored"),
        (collector.Collector, "begin", lambda *_: [], "delivery was lost|never heard"),
        (collector.Collector, "_arrived", trusting, "wrong model|delivery was lost"),
    ],
)
def test_a_fault_that_is_put_in_is_found(monkeypatch, owner, name, fault, words):
    monkeypatch.setattr(owner, name, fault)
    with pytest.raises(AssertionError, match=words):  # noqa: PT012
        for seed in range(60):
            Study(seed).run()

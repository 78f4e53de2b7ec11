"""A site that wants the model before it can be ready."""

import dataclasses

import numpy as np

from fl_client.protocol.effects import StoreModel
from fl_core.base.errors import Reason
from fl_core.wire.messages import Answer, EarlyModel, Member, Offer, Plan
from fl_server.protocol.coordinator import Coordinator
from fl_server.protocol.effects import Send
from fl_server.protocol.progress import Progress
from shieldwall.simulation.network import SimulatedClient
from testbed.toy import ToyLearner, make_job, zero_model

JOB = make_job(secure_aggregation=None)
SITE = Member("site", b"key")
WANTING = Answer("job", preparing=True, wants_model=True)


class Deriving(ToyLearner):
    def profile(self, job):
        return dataclasses.replace(super().profile(job), derives=True)


def coordinator():
    machine = Coordinator("job", JOB, Progress(zero_model()), [SITE])
    machine.connect(SITE)
    return machine


def test_it_is_sent_once_a_connection_and_the_first_plan_builds_on_it():
    machine = coordinator()
    (sent,) = machine.receive("site", WANTING, 0)
    assert (type(sent.message), machine.receive("site", WANTING, 0), machine.tick(0)) == (EarlyModel, [], [])
    machine.connect(SITE)
    assert len(machine.receive("site", WANTING, 0)) == 1
    machine.receive("site", Answer("job", held_version=0), 0)
    (plan,) = (effect.message for effect in machine.tick(0) if isinstance(effect, Send))
    assert (type(plan), plan.base_version, len(plan.values)) == (Plan, 0, 0)


def test_a_site_that_refuses_gets_none_and_one_in_quarantine_gets_it_on_release():
    machine = coordinator()
    assert machine.receive("site", dataclasses.replace(WANTING, reason=Reason.POLICY), 0) == []
    machine.progress.quarantine.quarantined["site"] = None
    assert machine.receive("site", WANTING, 0) == []
    assert [type(effect.message) for effect in machine.release("site")] == [EarlyModel]


def test_a_site_that_refused_the_job_as_the_model_came_is_sent_it_again_but_not_without_end():
    machine, sent = coordinator(), []
    for _ in range(6):
        sent.append([type(effect.message) for effect in machine.receive("site", WANTING, 0)])
        machine.receive("site", Answer("job", Reason.UNSUITABLE_JOB), 0)
    assert sent == [[EarlyModel]] * 4 + [[]] * 2


def test_a_site_that_is_on_another_job_is_left_alone_and_is_asked_again_once_it_is_free():
    machine = coordinator()
    machine.allot(has_turn=False, busy=frozenset(["site"]))
    assert (machine.receive("site", WANTING, 0), machine.tick(0)) == ([], [])
    assert [type(effect.message) for effect in machine.allot(has_turn=True, busy=frozenset())] == [Offer]
    assert [type(effect.message) for effect in machine.receive("site", WANTING, 0)] == [EarlyModel]


def test_a_site_holds_it_free_of_charge_only_if_it_needs_it_and_the_hash_is_right():
    (sent,) = coordinator().receive("site", WANTING, 0)
    spoilt = dataclasses.replace(sent.message, values=np.ones(zero_model().layout.size, "<f4").tobytes())
    for learner, message, reason in [
        (ToyLearner, sent.message, Reason.BAD_MESSAGE),
        (Deriving, spoilt, Reason.WRONG_MODEL),
    ]:
        participant = SimulatedClient.seeded("site", learner("site"), 0).participant
        (answer,) = participant.receive(message, 0)
        assert (answer.message.reason, participant.held_of("job")) == (reason, None)
    (effect,) = participant.receive(sent.message, 0)
    assert (type(effect), list(participant.budget.charges)) == (StoreModel, [])

"""Jobs that do not train: who may see a site's figures, and what a second round costs."""

import dataclasses

import numpy as np
import pytest

from fl_client.protocol.participant import Participant
from fl_client.protocol.policy import Policy
from fl_core.base.errors import Reason
from fl_core.base.identity import public_bytes
from fl_core.learning.tallies.gauge import Assessed
from fl_core.privacy.statement import statement
from fl_core.privacy.totals import spent
from fl_core.review.tallies import tally_of
from fl_core.vectors import codec, packing
from fl_core.wire import messages as m
from fl_core.wire.rounds import RoundId, RoundKind
from shieldwall.simulation.network import CONSENTING
from testbed.cohort import statistics_job
from testbed.toy import RECORD_DP, ToyLearner, make_clients, make_job, names, rewrite, run, tamper

OPEN = CONSENTING.model_copy(update={"allow_own_figures": True})
STRONG_DP = {"unit": "record", "epsilon": 8}


def evaluate_job(**sections):
    model = {"name": "mlp", "input": [4], "hidden": 8, "init": "job:earlier"}
    masks = {"secure_aggregation": {"group_size": "all"}, "evaluation": {"attack": None}}
    return make_job(kind="evaluate", model=model, **(masks | sections))


class Scored(ToyLearner):
    """Of 1,000 records, site number n gets 500 + 100 n right."""

    def __init__(self, name):
        super().__init__(name)
        self.right = 500 + 100 * int(name[1:])

    def score(self, work, stopped):
        logits = np.eye(2)[(np.arange(1000) >= self.right).astype(int)]
        return tally_of(work.job).of_clean(Assessed(logits, np.zeros(1000, int)))


def sites(count, willing=()):
    learners = {name: Scored(name) for name in names(count)}
    return make_clients(count, learners=learners, policies=dict.fromkeys(willing, OPEN))


def refusal(job, policy):
    (client,) = make_clients(1, policies={"c00": policy}).values()
    return client.participant.answer("job", job.to_json())


@pytest.mark.parametrize("make", [evaluate_job, statistics_job])
@pytest.mark.parametrize(
    ("sections", "policy", "words"),
    [
        ({}, {}, "allow_exact_figures is false"),
        ({}, {"allow_unprotected": True, "allow_own_figures": True}, "allow_exact_figures is false"),
        ({"privacy": RECORD_DP | {"epsilon": 500}}, {}, "allow_exact_figures is false"),
        ({}, {"allow_exact_figures": True, "lifetime_epsilon": 10}, "no privacy section"),
        ({"privacy": RECORD_DP}, {"lifetime_epsilon": 1}, "over the site's cap"),
        ({"privacy": RECORD_DP, "secure_aggregation": None}, {}, "allow_own_figures is false"),
        ({}, {"allow_exact_figures": True}, ""),
        ({"privacy": RECORD_DP}, {"lifetime_epsilon": 2}, ""),
        ({"privacy": RECORD_DP, "secure_aggregation": None}, {"allow_own_figures": True}, ""),
    ],
)
def test_the_policy_decides_which_figures_may_leave(make, sections, policy, words):
    answer = refusal(make(**sections), Policy(**policy))
    assert (answer.reason is Reason.POLICY, words in answer.detail) == (bool(words), True)


@pytest.mark.parametrize(
    ("willing", "shown"),
    [([], []), (["c03"], ["c03"]), (names(3), ["c02"]), (names(4), names(4))],
    ids=["none", "one", "all but one, which could be subtracted", "all"],
)
def test_the_coordinator_sees_one_site_only_if_that_exposes_no_other(willing, shown):
    clients = sites(4, willing)
    (record,) = run(evaluate_job(), clients).evaluations

    assert (record.metrics["accuracy"], record.samples) == (0.65, 4000)
    assert {name: own.metrics["accuracy"] for name, own in record.sites.items()} == {
        name: clients[name].learner.right / 1000 for name in shown
    }
    assert [name for name, own in clients.items() if not own.participant.budget.charges[0].masked] == willing


@pytest.mark.parametrize("unit", ["record", "client"])
def test_under_dp_its_own_figures_have_the_whole_noise_and_it_keeps_the_exact_ones(unit):
    clients = sites(4, ["c03"])
    result = run(job := evaluate_job(privacy={"unit": unit, "epsilon": 8}), clients)
    participant = clients["c03"].participant
    kept, (charge,) = participant.site.tallies["job"], participant.budget.charges

    shown = result.evaluations[0].sites["c03"]
    # Noise that hides a whole site may leave nothing to show.
    assert (shown.intervals.keys(), bool(shown.metrics) or unit == "client") == (shown.metrics.keys(), True)
    assert tally_of(job).read(kept.exact, None, 1, attacked=False).metrics[0].value == 0.8
    (upload,) = result.sent(m.Upload, "c03")
    assert codec.from_ring(packing.unpack(upload.packed, len(kept.sent), 32), 32).tolist() == kept.sent.tolist()
    assert (kept.sent != kept.exact).any()
    assert (charge.noise_from, 7.9 < spent([charge], unit, 1e-5) <= 8) == ("site", True)


def test_a_site_that_does_not_allow_it_is_never_alone():
    clients = sites(4)
    own = m.Member("c00", public_bytes(clients["c00"].participant.site.key.public_key()))
    result = run(evaluate_job(), clients, rewrite(m.Assignment, "c00", members=(own,)))
    assert (result.sent(m.Upload, "c00"), result.evaluations[0].summed) == ([], names(4)[1:])
    assert result.ending.detail == "it lacks c00"


def in_the_first_round(kind, *victims):
    def tap(name, message):
        is_lost = isinstance(message, kind) and name in victims and message.round_id.number == 1
        return None if is_lost else message

    return tap


@pytest.mark.parametrize("lost", [m.Ready, m.Upload, m.UnmaskReply])
def test_a_round_that_is_lost_is_repeated_with_the_same_noise_at_no_cost(lost):
    job, clients = evaluate_job(privacy=STRONG_DP), sites(4)
    result = run(job, clients, in_the_first_round(lost, "c00", "c01"))

    assert [record.status for record in result.evaluations] == ["abandoned", "committed"]
    for name, client in clients.items():
        own = statement(name, client.participant.budget.charges, unit="record", delta=1e-5, cap=None)
        assert (7.9 < own.epsilon_spent <= 8, own.jobs[0].evaluations) == (True, 1)


def test_what_is_sent_again_is_the_very_same():
    clients = sites(4, names(4))
    result = run(evaluate_job(privacy=STRONG_DP), clients, in_the_first_round(m.Upload, "c00", "c01"))
    first, second = result.sent(m.Upload, "c03")
    assert first.packed[:] == second.packed[:]


def test_a_repeat_is_summed_over_the_first_survivors_though_another_site_is_back():
    def tap(name, message):
        return in_the_first_round(m.UnmaskReply, "c01")(name, in_the_first_round(m.Upload, "c00")(name, message))

    result = run(evaluate_job(privacy=STRONG_DP), sites(4), tap)
    assert [record.selected for record in result.evaluations] == [names(4), names(4)[1:]]
    assert (result.ending.status, result.ending.detail) == ("completed", "it lacks c00")


def test_a_coordinator_cannot_sum_the_same_tallies_without_one_site():
    def tap(name, message):
        if isinstance(message, m.Upload) and name == "c00" and message.round_id.number > 1:
            return None
        return in_the_first_round(m.UnmaskReply, "c01", "c02")(name, message)

    result = run(evaluate_job(privacy=STRONG_DP), sites(4), tap)
    assert {message.round_id.number for message in result.sent(m.UnmaskRequest)} == {1}
    assert "first summed over other sites" in result.evaluations[1].faults[1].detail


def again(result, name, **changes):
    (plan,) = result.sent(m.Plan, name)
    return dataclasses.replace(plan, **({"round": plan.round + 1} | changes))


def reasons(effects):
    return [effect.message.reason for effect in effects if isinstance(getattr(effect, "message", 0), m.Refusal)]


def test_the_job_cannot_be_used_for_another_model_or_to_train():
    clients = sites(4)
    result = run(evaluate_job(), clients)
    participant = clients["c00"].participant
    assert reasons(participant.receive(again(result, "c00", model_hash=bytes(32)), 0)) == [Reason.WRONG_MODEL]
    training = again(result, "c00", round=RoundId(RoundKind.TRAINING, 1).serial)
    assert reasons(participant.receive(training, 0)) == [Reason.WRONG_ROUND]
    assert len(participant.budget.charges) == 1


def test_a_device_that_has_the_charge_and_not_the_tally_draws_no_new_noise():
    clients = sites(4)
    result = run(evaluate_job(privacy=STRONG_DP), clients)
    old = clients["c00"].participant
    new = Participant(dataclasses.replace(old.site, tallies={}), old.budget.charges, clients["c00"].learner.profile)
    assert reasons(new.receive(again(result, "c00"), 0)) == [Reason.BUDGET_SPENT]


def test_a_false_claim_of_less_noise_does_not_narrow_the_interval():
    def width(claim):
        tap = tamper(m.Ready, None, lambda ready: dataclasses.replace(ready, tally_multiplier=claim))
        low, high = run(evaluate_job(privacy=STRONG_DP), sites(4), tap).evaluations[0].intervals["accuracy"]
        return high - low

    assert width(0) == width(float("nan")) < width(10) / 5

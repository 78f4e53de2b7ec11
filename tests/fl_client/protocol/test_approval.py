import pytest

from fl_client.protocol.approval import Decision
from fl_client.protocol.policy import Policy
from fl_core.base.errors import Reason
from fl_core.job.files import spec_digest
from fl_core.wire import messages as m
from testbed.toy import RECORD_DP, make_clients, make_job, rewrite, run, tamper

MANUAL = Policy(approval="manual")
JOB = make_job(rounds=2, secure_aggregation={"group_size": 3}, privacy=RECORD_DP)
DIGEST = spec_digest(JOB.to_json())


def fleet(policy, decision):
    clients = make_clients(4, policies={"c00": policy})
    clients["c00"].participant.site.decisions = {"job": decision} if decision else {}
    return clients


@pytest.mark.parametrize(
    ("policy", "decision", "reason"),
    [
        (MANUAL, None, Reason.AWAITING_APPROVAL),
        (MANUAL, Decision(DIGEST, False), Reason.DECLINED),
        (Policy(), Decision(DIGEST, False), Reason.DECLINED),
        (MANUAL, Decision(spec_digest(make_job().to_json()), True), Reason.POLICY),
        (Policy(), Decision(spec_digest(make_job().to_json()), True), Reason.POLICY),
        (Policy(approval="manual", lifetime_epsilon=1), Decision(DIGEST, True), Reason.POLICY),
    ],
)
def test_a_site_pays_nothing_without_consent_even_if_the_coordinator_calls_it(policy, decision, reason):
    clients = fleet(policy, decision)
    result = run(JOB, clients, rewrite(m.Answer, "c00", reason=None))
    assert (result.faults(), clients["c00"].participant.budget.charges) == ({"c00": reason.value}, [])


def test_an_approved_job_runs():
    assert "c00" in run(JOB, fleet(MANUAL, Decision(DIGEST, True))).rounds[1].summed


def test_declining_stops_a_job_that_is_under_way():
    clients = fleet(MANUAL, Decision(DIGEST, True))

    def decline(closed):
        clients["c00"].participant.site.decisions = {"job": Decision(DIGEST, False)}
        return closed

    result = run(JOB, clients, tamper(m.RoundClosed, "c00", decline))
    assert ["c00" in record.summed for record in result.rounds] == [True, False]


def test_the_operator_is_told_whom_it_waits_for():
    result = run(make_job(), fleet(MANUAL, None))
    assert result.ending.detail.endswith("4 clients; 3 available; yet to approve it: c00")


def test_a_spent_budget_does_not_end_a_job_that_another_site_may_yet_approve():
    clients = make_clients(4, policies={"c00": MANUAL, "c01": Policy(lifetime_epsilon=2)})
    run(JOB, {name: own for name, own in clients.items() if name != "c00"}, job_id="earlier")
    detail = run(JOB, clients).ending.detail
    assert ("yet to approve it: c00" in detail, "refused by c01" in detail) == (True, True)


def test_only_the_named_sites_hear_of_a_job():
    named = ["c01", "c02", "c04"]
    result = run(make_job(secure_aggregation={"group_size": 3}, clients={"names": named}), 5)
    assert (sorted({name for name, _ in result.transcript}), result.rounds[0].summed) == (named, named)


def test_a_site_holds_the_coordinator_to_the_names():
    job = make_job(secure_aggregation={"group_size": 3}, clients={"names": ["c01", "c02", "c03"]})
    clients = make_clients(4)
    assert clients["c00"].participant.answer("job", job.to_json()).reason is Reason.UNSUITABLE_JOB

    def with_a_stranger(assignment):
        return m.Assignment("job", assignment.round, 0, (*assignment.members, m.Member("c00", b"key")))

    result = run(job, clients, tamper(m.Assignment, None, with_a_stranger), stop_after=1)
    assert {fault.detail for fault in result.rounds[0].faults} == {"c00 is not among the job's clients.names"}

"""What a daemon logs of its refusals, and when it tries a refused job again."""

import logging

import pytest

from fl_client.runtime.said import Said, log_refused_round
from fl_core.base.errors import Reason
from fl_core.wire.messages import Answer, Offer, Refusal

OFFER = Offer("job", "{}")


@pytest.fixture
def said(caplog):
    caplog.set_level(logging.INFO)
    said = Said()
    said.note_offer(OFFER)
    return said


@pytest.mark.parametrize(
    ("reason", "level"),
    [
        (Reason.BUDGET_SPENT, "INFO"),
        (Reason.DECLINED, "INFO"),
        (Reason.POLICY, "WARNING"),
        (Reason.UNSUITABLE_JOB, "WARNING"),
    ],
)
def test_an_ordinary_stop_is_no_warning(said, caplog, reason, level):
    said.note(Answer("job", reason, "why"), 0)
    log_refused_round(Refusal("job", 3, reason, "why"))
    assert [(record.levelname, record.message) for record in caplog.records] == [
        (level, "Taking no new round of job job, beyond any that is under way: why"),
        (level, "Leaving round 3: why"),
    ]


def test_a_refusal_is_logged_once_however_often_it_is_tried_and_so_is_its_end(said, caplog):
    for _ in range(3):
        said.note(Answer("job", Reason.UNSUITABLE_JOB, "why"), 0)
        said.note(Answer("job", preparing=True), 0)
    said.note(Answer("job"), 0)
    assert [message[:13] for message in caplog.messages] == ["Taking no new", "Taking up job"]


def test_a_job_that_does_not_suit_is_tried_less_and_less_often_until_it_does(said):
    said.note(Answer("job", Reason.UNSUITABLE_JOB), 0)
    assert [second for second in range(1200) if said.due(second)] == [1, 3, 7, 15, 31, 63, 127, 255, 511, 811, 1111]
    said.note(Answer("job"), 1200)
    assert said.due(9999) == []


@pytest.mark.parametrize("reason", [Reason.POLICY, Reason.BUDGET_SPENT, Reason.DECLINED, Reason.AWAITING_APPROVAL])
def test_no_other_refusal_is_tried_again_by_the_clock(said, reason):
    said.note(Answer("job", reason), 0)
    assert said.due(9999) == []

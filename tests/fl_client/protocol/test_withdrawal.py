"""What a site has worked out from records that it then withdraws."""

import dataclasses

import numpy as np
import pytest

from fl_client.protocol.effects import StoreModel
from fl_core.base.errors import Reason
from fl_core.wire import messages as m
from testbed.toy import RECORD_DP, ToyLearner, make_clients, make_job, names, run
from tests.fl_client.protocol.test_one_tally import evaluate_job, in_the_first_round


class Edited(ToyLearner):
    edition = b"first"

    def profile(self, job):
        return dataclasses.replace(super().profile(job), edition=self.edition)

    def train(self, work, stopped):
        self.terms = work.terms
        return super().train(work, stopped) * (work.round <= 2)


def sites(count):
    return make_clients(count, learners={name: Edited(name) for name in names(count)})


def withdrawing(clients, tap=lambda _, message: message, *, after_round=1):
    def changing(name, message):
        if isinstance(message, m.RoundClosed) and name == "c00" and message.round_id.number == after_round:
            clients[name].learner.edition = b"second"
        return tap(name, message)

    return changing


@pytest.mark.parametrize("is_withdrawn", [False, True])
def test_the_residual_of_withdrawn_records_is_never_sent(is_withdrawn):
    job, clients = make_job(rounds=3, secure_aggregation=None, compression={"density": 0.2}), sites(1)
    before = run(job, sites(1), stop_after=2).model.weights
    after = run(job, clients, withdrawing(clients, after_round=2) if is_withdrawn else None).model.weights
    # Round 2 is the first that is sparse. Round 3's own update is zero, so only a residual can move the model.
    assert np.array_equal(before, after) == is_withdrawn


@pytest.mark.parametrize("is_withdrawn", [False, True])
def test_moon_forgets_the_model_that_was_trained_on_them(is_withdrawn):
    clients = sites(4)
    run(make_job(rounds=2, training={"algorithm": "moon"}), clients, withdrawing(clients) if is_withdrawn else None)
    assert len(clients["c00"].learner.terms) == (0 if is_withdrawn else 1)


def test_scaffolds_own_control_stays_to_take_them_out_of_the_shared_one_and_goes_with_the_job():
    clients = sites(4)
    shared = run(make_job(rounds=2, training={"algorithm": "scaffold"}), clients, withdrawing(clients)).model.control
    own = [client.participant.held_of("job").own_control for client in clients.values()]
    np.testing.assert_allclose(shared, np.mean(own, axis=0), atol=1e-5)

    participant = clients["c00"].participant
    (stored,) = participant.end_job("job")
    assert (type(stored), stored.own_control, participant.held_of("job").own_control) == (StoreModel, None, None)


def test_a_tally_that_has_left_is_neither_sent_again_nor_made_again():
    clients = sites(4)
    tap = withdrawing(clients, in_the_first_round(m.Upload, "c00", "c01"))
    result = run(evaluate_job(privacy=RECORD_DP), clients, tap)
    answer = result.sent(m.Answer, "c00")[-1]
    assert (answer.reason, answer.detail.endswith("its data has changed")) == (Reason.BUDGET_SPENT, True)
    assert [charge.repeat for charge in clients["c00"].participant.budget.charges] == [False]
    assert result.sent(m.Upload, "c00") == []


def test_a_tally_that_has_not_left_is_made_again_from_what_remains_at_no_further_cost():
    clients = sites(4)
    tap = withdrawing(clients, in_the_first_round(m.Ready, "c00", "c01"))
    result = run(evaluate_job(privacy=RECORD_DP), clients, tap)
    participant = clients["c00"].participant
    assert (result.evaluations[-1].summed, participant.site.tallies["job"].edition) == (names(4), b"second")
    assert [bool(charge.events) for charge in participant.budget.charges] == [True, False]

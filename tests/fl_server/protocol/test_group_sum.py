"""Secure aggregation from end to end, between the real state machines."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import stats

from fl_client.protocol import encoding
from fl_core.base.errors import Reason
from fl_core.secagg import masks
from fl_core.secagg.group import threshold
from fl_core.vectors import packing
from fl_core.wire import messages as m
from fl_server.protocol.group_sum import GroupSum
from testbed.toy import FixedLearner, drop, make_clients, make_job, names, rewrite, run, tamper

STEPS = [m.Ready, m.Advert, m.Shares, m.Upload, m.Confirmation, m.UnmaskReply]
NEVER = len(STEPS)


def run_and_spy(job, clients, tap=None, stop_after=None):
    """The run, the integers that each upload held before its masks, and each sum as it was unmasked."""
    plain, pending, sums = {}, [], []
    encode, finish = encoding.encode, GroupSum._finish

    def spy_on_encode(*arguments):
        integers, residual = encode(*arguments)
        pending.append(integers.astype(np.int64))
        return integers, residual

    def spy_on_upload(name, message):
        if isinstance(message, m.Upload):
            plain[message.round, name] = pending.pop()
        return tap(name, message) if tap else message

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(encoding, "encode", spy_on_encode)
        patch.setattr(GroupSum, "_finish", lambda self: (finish(self), sums.append(self.total))[0])
        return run(job, clients, spy_on_upload, stop_after=stop_after), plain, sums


@st.composite
def vanishings(draw):
    """For each member, the step from which it is silent."""
    size = draw(st.integers(3, 13))
    count = draw(st.integers(0, size - threshold(size) + 1))
    return draw(st.permutations([draw(st.integers(0, NEVER - 1)) for _ in range(count)] + [NEVER] * (size - count)))


@settings(max_examples=150)
@given(silent_from=vanishings(), spare_bits=st.integers(0, 26))
@example(silent_from=[*range(NEVER)] * 2 + [NEVER] * 28, spare_bits=0)
@pytest.mark.slow
def test_the_sum_is_exactly_the_survivors_or_the_group_is_left_out(silent_from, spare_bits):
    size = len(silent_from)
    bits = max(2, 32 - (2 * size - 2).bit_length() - spare_bits)
    job = make_job(rounds=2, secure_aggregation={"group_size": size}, compression={"bits": bits})
    # The first coordinates saturate, all the same way, which is the sum that comes nearest to wrapping.
    learners = {
        name: FixedLearner([1e9, -1e9, *np.random.default_rng(seat).normal(size=35)])
        for seat, name in enumerate(names(size))
    }
    step_of = dict(zip(names(size), silent_from, strict=True))

    def vanish(name, message):
        return None if type(message) in STEPS[step_of[name] :] and message.round == 2 else message

    result, plain, sums = run_and_spy(job, make_clients(size, learners=learners), vanish, stop_after=2)
    (group,) = result.rounds[1].groups
    assert result.rounds[1].bits == bits
    if silent_from.count(NEVER) < threshold(size):
        assert (group.left_out, group.survivors, result.model.version) == (Reason.BELOW_THRESHOLD, [], 1)
    else:
        assert group.survivors == [name for name in names(size) if step_of[name] > STEPS.index(m.Upload)]
        assert_array_equal(sums[1], sum(plain[2, name] for name in group.survivors))


def test_the_model_is_bit_for_bit_that_of_summing_in_the_clear(monkeypatch):
    job = make_job(rounds=6, compression={"density": 0.3, "bits": 6}, aggregation={"rule": "trimmed_mean", "trim": 1})
    masked = run(job, 14, drop(m.Upload, "c03"))
    monkeypatch.setattr(masks, "add_masks", lambda *_: None)
    clear = run(job, 14, drop(m.Upload, "c03"))
    assert masked.sent(m.Upload) != clear.sent(m.Upload)
    assert masked.model.weights.tobytes() == clear.model.weights.tobytes()
    assert masked.model.weights.mean() > 0.3


def test_an_upload_of_zeros_looks_like_noise():
    result = run(make_job(), make_clients(4, learners=dict.fromkeys(names(4), FixedLearner(np.zeros(20_000)))))
    for upload in result.sent(m.Upload):
        assert stats.kstest(packing.unpack(upload.packed, 20_000, 24) / 2**24, "uniform").pvalue > 1e-3
    assert not result.model.weights.any()


def spoil_first(parcels):
    return (m.Parcel(parcels[0].name, bytes(len(parcels[0].content))), *parcels[1:])


def test_a_false_share_drops_the_group_and_blames_nobody():
    tap = tamper(
        m.UnmaskReply, "c00", lambda reply: m.UnmaskReply(reply.job_id, reply.round, spoil_first(reply.shares))
    )
    (record,) = run(make_job(), 4, tap, stop_after=1).rounds
    assert (record.status, record.groups[0].left_out, record.faults) == ("abandoned", Reason.BAD_SHARES, [])


def test_a_false_share_of_a_dropouts_key_drops_the_group():
    def tap(name, message):
        if isinstance(message, m.UnmaskReply) and name == "c01":
            return m.UnmaskReply(message.job_id, message.round, spoil_first(message.shares))
        return drop(m.Upload, "c00")(name, message)

    assert run(make_job(), 4, tap, stop_after=1).rounds[0].groups[0].left_out is Reason.BAD_SHARES


@pytest.mark.parametrize(
    ("tap", "reason"),
    [
        (rewrite(m.Advert, "c01", signature=bytes(64)), "bad_signature"),
        (rewrite(m.Advert, "c01", name="c02"), "bad_signature"),
        (rewrite(m.Advert, "c01", noise_multiplier=float("nan")), "bad_signature"),
        (rewrite(m.Shares, "c01", sealed=()), "bad_shares"),
        (rewrite(m.Upload, "c01", packed=b"short"), "wrong_length"),
        (tamper(m.Upload, "c01", lambda upload: m.Ready(upload.job_id, upload.round)), "bad_message"),
        (rewrite(m.Confirmation, "c01", signature=b""), "bad_signature"),
        (rewrite(m.UnmaskReply, "c01", shares=(m.Parcel("nobody", bytes(33)),)), "bad_shares"),
    ],
)
def test_a_malformed_answer_costs_only_its_sender(tap, reason):
    result = run(make_job(), 4, tap)
    assert (result.rounds[0].status, result.faults()) == ("committed", {"c01": reason})

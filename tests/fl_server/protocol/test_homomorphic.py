import dataclasses
import math

import numpy as np
import pytest
import tenseal
import zstandard

from fl_client.protocol.keyholder import KeyHolder
from fl_client.protocol.policy import Policy
from fl_core.base import identity
from fl_core.base.errors import ProtocolError
from fl_core.secagg.homomorphic import PublicKey, SecretKey, _varint, largest_size
from fl_core.wire import messages as m
from fl_server.protocol.effects import CloseRound
from shieldwall.simulation.network import CONSENTING, HOLDER_IDENTITY, Network
from testbed.toy import FixedLearner, drop, make_clients, make_job, names, rewrite, run, tamper, zero_model

SECURE = {"group_size": 4, "scheme": "homomorphic"}
JOB = make_job(secure_aggregation=SECURE)
CLIENT_DP = {"unit": "client", "noise_multiplier": 3}


@pytest.mark.parametrize(
    "sections",
    [
        {"compression": {"density": 0.3, "bits": 4}, "aggregation": {"rule": "trimmed_mean", "trim": 1}},
        {"compression": {"density": "adaptive"}, "privacy": CLIENT_DP, "evaluation": {"where": "clients"}},
        {"training": {"algorithm": "scaffold"}},
    ],
    ids=["compressed and trimmed", "client-level DP", "scaffold"],
)
def test_both_schemes_give_the_same_model_to_the_bit(sections):
    masks, encrypted = (
        run(make_job(rounds=2, secure_aggregation=secure, **sections), 13, drop(m.Upload, "c03"))
        for secure in ({"group_size": 4}, SECURE)
    )
    assert (encrypted.model.version, encrypted.model.weights.any()) == (2, True)
    assert masks.model.hash == encrypted.model.hash
    assert [own.confusion_matrix for own in masks.evaluations] == [
        own.confusion_matrix for own in encrypted.evaluations
    ]
    assert not encrypted.sent(m.Shares)


def test_the_largest_sum_over_several_blocks_is_exact():
    secret, values = SecretKey(), np.arange(2**32 - 5000, 2**32).astype(np.uint32)
    public = PublicKey(secret.public)
    total, upload = public.zeros(5000), public.encrypt(values)
    for _ in range(128):
        total.add(upload)
    np.testing.assert_array_equal(secret.decrypt(total.serialised(), 5000), values * np.uint32(128))
    assert len(upload) < largest_size(5000)


def test_the_coordinator_is_sent_no_secret_key_and_takes_none():
    (key,) = run(JOB, 4).sent(m.HolderKey)
    assert not tenseal.context_from(key.encryption_key).has_secret_key()
    with pytest.raises(ProtocolError, match="only a public one"):
        PublicKey(SecretKey()._context.serialize(save_secret_key=True))


def test_a_key_of_other_parameters_is_refused():
    context = tenseal.context(tenseal.SCHEME_TYPE.BFV, 4096, plain_modulus=65537, n_threads=1)
    with pytest.raises(ProtocolError, match="malformed"):
        PublicKey(context.serialize())


def test_a_block_that_would_inflate_never_reaches_tenseal(monkeypatch):
    public = PublicKey(SecretKey().public)
    total, honest = public.zeros(1), public.encrypt(np.zeros(1, np.uint32))[4:]
    header, inflated = honest[7:23], zstandard.decompress(honest[23:], 1 << 20)
    padding = bytes.fromhex("502a4d18") + (20_000).to_bytes(4, "little") + bytes(20_000)  # a frame to skip

    def holding(content):
        return honest[:4] + _varint(len(ciphertext := header + zstandard.compress(content) + padding)) + ciphertext

    monkeypatch.setattr(tenseal, "bfv_vector_from", None)
    nested = inflated[:78] + b"\x02" + bytes(len(inflated) - 79)
    for block in (honest + honest[3:], holding(bytes(1 << 24)), holding(nested)):
        with pytest.raises(ProtocolError):
            total.add(len(block).to_bytes(4, "little") + block)


@pytest.mark.parametrize("secure", [{"group_size": 4}, SECURE])
def test_a_member_that_is_told_another_version_is_in_no_sum(secure):
    """The version sets the learning rate, so its peers could be made to send next to nothing."""
    result = run(make_job(rounds=9, secure_aggregation=secure), 4, rewrite(m.Plan, "c00", version=8), stop_after=1)
    assert (result.faults(), result.rounds[0].summed) == ({"c00": "bad_signature"}, names(4)[1:])


def withheld_request():
    """The key holder, a request that it has yet to see, and what the clients uploaded."""
    seen = []

    def tap(name, message):
        seen.append(message)
        return None if isinstance(message, m.DecryptRequest) else message

    network = Network(JOB, zero_model(), make_clients(4, learners=dict.fromkeys(names(4), FixedLearner([0] * 58))), tap)
    next(network.run())
    uploads = [message.packed for message in seen if isinstance(message, m.Upload)]
    return network.holder, next(message for message in seen if isinstance(message, m.DecryptRequest)), uploads


def opened(holder, request, **changes):
    (reply,) = holder.receive(dataclasses.replace(request, **changes))
    return reply.detail or np.frombuffer(reply.packed, "<i4")


def test_one_upload_passed_off_as_the_sum_decrypts_to_noise():
    holder, request, uploads = withheld_request()
    assert np.abs(opened(holder, request, ciphertexts=uploads[0])).mean() > 2**28


def test_the_key_holder_opens_a_members_upload_once():
    holder, request, _ = withheld_request()
    assert not opened(holder, request).any()
    assert "opened already" in opened(holder, request, vouchers=request.vouchers[:3])
    assert "does not hold" in opened(KeyHolder("keyholder", HOLDER_IDENTITY), request)


def test_the_key_holder_refuses_whatever_the_members_did_not_sign_for():
    holder, request, _ = withheld_request()
    first = request.vouchers[0]
    for words, changes in [
        ("needs vouchers from 3", {"vouchers": request.vouchers[:2]}),
        ("needs vouchers from 3", {"vouchers": (first,) * 3}),
        ("no allowed size", {"vouchers": (first,), "members": request.members[:1]}),
        ("not a member's", {"vouchers": (*request.vouchers, dataclasses.replace(first, name="other"))}),
        ("does not hold", {"vouchers": request.vouchers[:3], "members": request.members[:3]}),
        ("does not hold", {"round": 2}),
        ("does not hold", {"noise_multiplier": 1.0}),
    ]:
        assert words in opened(holder, request, **changes)
    assert "malformed" in opened(holder, request, length=2**60)


def test_a_site_encrypts_only_to_the_key_holder_that_it_pinned():
    assert "pinned no keyholder" in next(Policy().objections(JOB))
    impostor = KeyHolder("keyholder", identity.generate_key()).key
    real = KeyHolder("keyholder", HOLDER_IDENTITY).key
    for key, reason in [
        (impostor, "policy"),
        (dataclasses.replace(real, encryption_key=impostor.encryption_key), "bad_signature"),
        (dataclasses.replace(real, mask_key=impostor.mask_key), "bad_signature"),
    ]:
        result = run(JOB, 4, rewrite(m.EncryptRequest, "c00", key=key))
        assert (result.faults(), result.sent(m.Upload, "c00")) == ({"c00": reason}, [])


def test_a_site_that_pinned_another_key_holder_leaves_the_job():
    policy = CONSENTING.model_copy(update={"keyholder": "0" * 64})
    result = run(make_job(rounds=2, secure_aggregation=SECURE), make_clients(4, policies={"c00": policy}))
    assert result.rounds[1].selected == ["c01", "c02", "c03"]


@pytest.mark.parametrize("noise", [1.0, math.nan])
def test_a_site_adds_no_less_noise_than_it_charged(noise):
    job = make_job(secure_aggregation=SECURE, privacy=CLIENT_DP)
    assert run(job, 4, rewrite(m.EncryptRequest, "c00", noise_multiplier=noise)).faults() == {"c00": "bad_roster"}


@pytest.mark.parametrize(
    ("tap", "privacy"),
    [
        (tamper(m.Upload, "c00", lambda upload: dataclasses.replace(upload, packed=upload.packed[:-1])), None),
        (tamper(m.Upload, "c00", lambda upload: dataclasses.replace(upload, packed=upload.packed * 2)), None),
        (rewrite(m.Upload, "c00", packed=bytes(4)), None),
        (rewrite(m.Upload, "c00", mask_key=bytes(32)), None),
        (rewrite(m.Ready, "c00", noise_multiplier=1e30), CLIENT_DP),
        (rewrite(m.Ready, "c00", noise_multiplier=math.nan), CLIENT_DP),
    ],
)
def test_one_bad_message_costs_only_its_sender(tap, privacy):
    result = run(make_job(secure_aggregation=SECURE, privacy=privacy, clients={"minimum": 5}), 5, tap)
    assert (list(result.faults()), result.rounds[0].summed) == (["c00"], names(5)[1:])


def test_without_its_key_holder_a_job_says_so_and_opens_no_round():
    result = run(JOB, 4, drop(m.HolderKey, "keyholder"))
    assert (result.rounds, "the key holder 'keyholder'" in result.ending.detail) == ([], True)


@pytest.mark.parametrize("returns", [False, True])
def test_a_paid_round_waits_for_its_key_holder_whose_absence_does_not_count_against_the_job(returns):
    network = Network(JOB, zero_model(), make_clients(4))
    coordinator = network.coordinator
    for member in network._members:
        list(network._carry_out(coordinator.connect(member)))
    for _, _, name, message in sorted(network._inbox):
        coordinator.receive(name, message, 0)
    coordinator.tick(0)
    assert coordinator.disconnect("keyholder", 1) == []
    assert all(coordinator.receive(name, m.Ready("simulation", 1), 2) == [] for name in names(4))
    assert "the key holder" in coordinator.waiting_for
    if returns:
        coordinator.connect(network._members[-1])
        sends = coordinator.receive("keyholder", network.holder.key, 3)
        assert {type(send.message) for send in sends} == {m.Assignment, m.EncryptRequest}
    closing = (coordinator.disconnect("keyholder", 4) if returns else coordinator.tick(600))[0]
    assert (type(closing), closing.record.reason.value) == (CloseRound, "keyholder_away")
    assert (coordinator.tick(601), coordinator.progress.failures_running) == ([], 0)


@pytest.mark.parametrize(("pinned", "opens"), [(None, True), (4, True), (3, False)])
def test_a_key_holder_with_pins_opens_no_group_of_the_coordinators_own_making(pinned, opens):
    clients = make_clients(4)
    keys = [identity.public_bytes(client.participant.site.key.public_key()) for client in clients.values()]
    policy = Policy(peers=pinned and tuple(map(identity.fingerprint, keys[:pinned])))
    network = Network(JOB, zero_model(), clients)
    network.holder = KeyHolder("keyholder", HOLDER_IDENTITY, policy)
    record = next(network.run()).record
    assert (record.status == "committed") == opens
    assert opens or "has not pinned" in record.faults[0].detail

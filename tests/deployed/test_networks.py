"""Real connections through a proxy that misbehaves."""

import time

import numpy as np
import pytest

from fl_client.runtime import daemon
from fl_client.transport import reconnect_loop
from fl_core.wire import messages as m
from fl_core.wire import settings
from testbed.faults.soak import soak
from testbed.federation import Turnstile, eventually
from testbed.toy import FixedLearner, ToyLearner, make_job, run


@pytest.mark.field_report("Flower 3006")
def test_a_model_larger_than_any_connection_lasts_gets_through_without_starting_again(stopped):
    count = 2_000_000
    proxy = stopped.behind_proxy(delay=0.005, bytes_per_second=30e6, cut_after=(1_500_000, 4_000_000))
    stopped.serve_in_thread(count).run_sites(3, lambda _: FixedLearner(np.full(count, 0.25)))
    job_id = stopped.finish(stopped.remote.submit(make_job(secure_aggregation={"group_size": 3})).id).id
    (record,) = stopped.remote.rounds(job_id)
    assert (record.status, record.faults, proxy.cuts >= 9) == ("committed", [], True)
    assert np.abs(stopped.weights(job_id) - 0.25).max() < 1e-5
    assert proxy.bytes < 2 * (record.upload_bytes + record.download_bytes)


def test_a_cut_in_every_step_of_a_round_changes_nothing(stopped, monkeypatch):
    proxy, receive = stopped.behind_proxy(), daemon.Daemon._receive

    def cut_first(self, message):
        if self._folder.membership.name == "c00" and isinstance(message, m.RoundMessage):
            proxy.cut()
        receive(self, message)

    monkeypatch.setattr(daemon.Daemon, "_receive", cut_first)
    stopped.serve_in_thread().run_sites(4)
    job = make_job(clients={"minimum": 4})
    job_id = stopped.finish(stopped.remote.submit(job).id).id
    assert [record.faults for record in stopped.remote.rounds(job_id)] == [[]]
    assert (proxy.cuts >= 6, stopped.weights(job_id).tobytes()) == (True, run(job, 4).model.weights.tobytes())


def test_a_round_says_who_is_cut_off_and_goes_on_once_their_time_is_up(stopped):
    proxy, remote = stopped.behind_proxy(), stopped.remote
    stopped.configure(resume_seconds=3).serve_in_thread().run_sites(1, Turnstile())
    job_id = remote.submit(make_job(secure_aggregation=None)).id
    eventually(lambda: remote.job(job_id).round == 1)
    proxy.refusing = True
    proxy.cut()
    eventually(lambda: remote.job(job_id).waiting_for == "round 1: c00 still training; out of reach: c00")
    eventually(lambda: remote.job(job_id).waiting_for == "1 client; 0 available; not connected: c00")
    assert [fault.reason for fault in remote.rounds(job_id)[0].faults] == ["disconnected"]


@pytest.fixture
def hurried(monkeypatch):
    monkeypatch.setattr(settings, "HEARTBEAT_SECONDS", 0.1)
    monkeypatch.setattr(settings, "SILENCE_SECONDS", 2)


@pytest.mark.field_report("Flower 4300", "Flower 2515")
def test_training_that_outlasts_every_timeout_keeps_its_connection_through_a_nat(stopped, hurried):
    class Slow(ToyLearner):
        def train(self, task, stopped):
            time.sleep(4)
            return super().train(task, stopped)

    proxy = stopped.behind_proxy(forget_after=2)
    stopped.serve_in_thread().run_sites(1, Slow)
    before = proxy.connections
    assert stopped.finish(stopped.remote.submit(make_job(secure_aggregation=None)).id).rounds_completed == 1
    assert (proxy.connections, proxy.forgotten) == (before, 0)


@pytest.mark.field_report("Flower 4300", "Flower 2515")
def test_the_coordinator_allows_pings_well_before_a_client_sends_them():
    client, server = dict(settings.CLIENT_OPTIONS), dict(settings.SERVER_OPTIONS)
    assert 2 * server["grpc.http2.min_ping_interval_without_data_ms"] <= client["grpc.keepalive_time_ms"]
    assert server["grpc.keepalive_permit_without_calls"] >= client["grpc.keepalive_permit_without_calls"]


def test_a_link_that_goes_dead_without_a_word_is_noticed(stopped, hurried):
    proxy = stopped.behind_proxy()
    stopped.serve_in_thread().run_sites(1)
    proxy.go_dead()
    stopped.wait_for_clients(0)
    proxy.cut()
    stopped.wait_for_clients(1)


@pytest.mark.field_report("Flower 1972", "NVFlare 3740")
def test_clients_behind_one_address_are_told_apart_and_invitations_name_that_address(stopped):
    proxy = stopped.behind_proxy()
    assert stopped.serve_in_thread().invite("a").address == proxy.address != stopped.folder.settings.listen
    stopped.run_sites(4)
    job_id = stopped.finish(stopped.remote.submit(make_job()).id).id
    assert stopped.remote.rounds(job_id)[0].summed == ["c00", "c01", "c02", "c03"]


def test_retries_back_off_to_a_limit_and_are_spread():
    for failures, most in [(0, 0.5), (1, 1), (4, 8), (5, 10), (10**6, 10)]:
        waits = {reconnect_loop.retry_seconds(failures) for _ in range(50)}
        assert (len(waits), most / 2 <= min(waits) < max(waits) <= most) == (50, True)


@pytest.mark.field_report("NVFlare 2166")
@pytest.mark.slow
def test_clients_that_come_and_go_leave_no_files_or_threads_behind(stopped):
    samples = list(soak(stopped, 60, seconds_between_faults=0.1))
    early, last = samples[: len(samples) // 3], samples[-1]
    # Pools of threads and of connections may still be filling. A leak would be one or more for each restart.
    slack = (last.restarts - early[-1].restarts) * 0.9
    assert last.files - max(sample.files for sample in early) < slack
    assert last.threads - max(sample.threads for sample in early) < slack

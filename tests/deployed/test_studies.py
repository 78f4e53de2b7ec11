"""Jobs side by side, approvals and deliveries, on a real coordinator with real daemons."""

import csv
import hashlib
import json
import sqlite3
from contextlib import closing

import pytest
from prometheus_client.parser import text_string_to_metric_families

from fl_client.protocol.policy import Policy
from fl_client.store import inbox
from fl_client.store.folder import ClientFolder
from fl_client.store.ledger import Ledger
from fl_core.base.errors import InputError
from fl_core.vectors.model_file import Personalisation, serialise_model
from fl_core.wire import messages as m
from fl_server.store.database import open_database
from fl_server.store.deliveries import Deliveries
from fl_server.store.jobs import JobStore
from shieldwall.remote import Remote
from shieldwall.simulation.network import CONSENTING
from testbed.cohort import sites_with_patients, statistics_job
from testbed.federation import Turnstile, eventually
from testbed.toy import RECORD_DP, job_document, make_job, names, zero_model
from tests.shieldwall.commands import command

pytestmark = pytest.mark.slow

MANUAL = Policy(approval="manual", lifetime_epsilon=10)
WEST, EAST = names(6)[:3], names(6)[3:]


@pytest.fixture
def shell(capsys):
    """Runs a command, and returns its exit status, and its result or else its remarks."""

    def shell(*arguments):
        status, result, remarks = command(capsys, *arguments)
        return status, result or remarks

    return shell


def on(sites, **sections):
    return make_job(clients={"names": sites}, secure_aggregation={"group_size": 3}, **sections)


def from_job(job_id, **sections):
    return make_job(model={"name": "mlp", "input": [4], "hidden": 8, "init": f"job:{job_id}"}, **sections)


def waits_for(federation, job_id, words):
    eventually(lambda: words in (federation.remote.job(job_id).waiting_for or ""))


def test_jobs_on_other_sites_run_side_by_side_and_one_on_all_of_them_keeps_its_turn(federation, operator):
    federation.run_sites(6, turnstile := Turnstile())
    remote = federation.remote
    west, east = (remote.submit(on(sites)).id for sites in (WEST, EAST))
    everyone = remote.submit(make_job(secure_aggregation={"group_size": 3})).id
    last = remote.submit(on(EAST)).id
    waits_for(federation, west, "c00, c01, c02 still training")
    waits_for(federation, east, "c03, c04, c05 still training")
    waits_for(federation, everyone, f"job {west}, which is ahead")
    families = {own.name: own for own in text_string_to_metric_families(operator.get("/metrics").text)}
    assert [sample.labels["job_id"] for sample in families["shieldwall_job_info"].samples] == [west, east]

    turnstile.allowed = 3
    ends = [federation.finish(job_id).ended_at for job_id in (west, east, everyone, last)]

    assert max(ends[:2]) < ends[2] < ends[3]
    assert [sorted(remote.rounds(job_id)[0].summed) for job_id in (west, east, everyone)] == [WEST, EAST, WEST + EAST]
    heard = ClientFolder.open(federation.root / "c00").inbox().entries()
    assert [entry.offer.job_id for entry in heard] == [west, everyone]


def test_a_job_that_is_refused_lets_later_ones_pass_but_for_one_that_needs_its_model(federation):
    federation.run_sites(4, policy=Policy(lifetime_epsilon=10))
    remote = federation.remote
    refused = remote.submit(make_job()).id
    follower = remote.submit(from_job(refused, privacy=RECORD_DP)).id

    assert federation.finish(remote.submit(make_job(privacy=RECORD_DP)).id).status == "completed"

    assert "refused by c00, c01, c02, c03" in remote.job(refused).waiting_for
    assert remote.job(follower).waiting_for == f"the model of job {refused}"
    with pytest.raises(InputError, match="has no model yet"):
        remote.model(follower, "0")
    remote.cancel(refused)
    ended = federation.finish(follower)
    assert (ended.status, "is cancelled, so its model was never finished" in ended.detail) == ("failed", True)


def test_a_personalised_model_is_never_sent_to_the_sites(federation, tmp_path):
    job, model, path = make_job(), zero_model(), tmp_path / "tuned"
    path.write_bytes(serialise_model(job, model.layout, model.weights, [Personalisation(site="va", epochs=1)]))
    for kind in ("train", "evaluate"):
        with pytest.raises(InputError, match="tuned on a site's own records"):
            federation.remote.submit(make_job(kind=kind, model={"name": "mlp", "input": [4], "init": str(path)}))


def test_a_misspelt_site_is_refused(federation):
    federation.join("north")
    federation.invite("south")
    with pytest.raises(InputError, match="'Nort' has neither joined nor been invited. Did you mean 'north'"):
        federation.remote.submit(on(["north", "south", "Nort"]))


def test_a_site_reads_an_offer_approves_it_and_takes_the_model_home(federation, shell, tmp_path):
    federation.run_sites(4, policy=MANUAL)
    remote, at = federation.remote, [("--client-dir", federation.root / name) for name in names(4)]
    token = federation.token("operator", "study lead")["secret"]
    submission = Remote(federation.url, token).submit(make_job(rounds=2, privacy=RECORD_DP))
    job_id = submission.id
    assert (submission.refusals, "c00 has yet to approve it." in submission.notes) == ([], True)

    _, shown = shell("client", "jobs", *at[0])
    for words in ("awaiting approval", "'study lead'", "a change to the model", "from 0.00 to 2.00", "its cap of 10"):
        assert words in shown
    assert "has not ended" in shell("client", "model", job_id, *at[0], "--out", tmp_path / "model")[1]
    for site in at[:3]:
        assert shell("client", "approve", job_id, *site)[0] == 0
    eventually(lambda: remote.job(job_id).awaiting_approval == ["c03"])
    assert "Yet to approve  c03" in shell("job", "show", job_id, "--server-dir", federation.folder.path)[1]
    assert shell("client", "decline", job_id, *at[3])[0] == 0
    waits_for(federation, job_id, "refused by c03: the site has declined it")
    assert remote.rounds(job_id) == []

    shell("client", "approve", job_id, *at[3])
    federation.finish(job_id)
    eventually(lambda: all(remote.job(job_id).delivered.values()))

    assert shell("client", "model", job_id, *at[0], "--out", tmp_path / "model")[0] == 0
    assert (tmp_path / "model").read_bytes() == remote.model(job_id)
    (listed,) = json.loads(shell("client", "jobs", *at[0], "--json")[1])
    assert (listed["state"], listed["model_sha256"]) == ("completed", hashlib.sha256(remote.model(job_id)).hexdigest())
    job = {"kind": "evaluate", "model": {"init": f"job:{job_id}"}, "privacy": RECORD_DP}
    (tmp_path / "job.yaml").write_text(json.dumps(job | {"secure_aggregation": {"group_size": 4}}))
    assert "It allows the job" in shell("client", "check", *at[0], "--job", tmp_path / "job.yaml")[1]
    assert "Download the model" in shell("job", "check", tmp_path / "job.yaml", "--clients", 4)[1]
    assert "is completed already" in shell("client", "approve", job_id, *at[0])[1]
    assert shell("client", "approve", "nope", *at[0])[0] == 2


def test_a_job_cannot_be_changed_between_its_being_read_and_approved(tmp_path):
    offers = inbox.Inbox(tmp_path / "inbox", Ledger.create(tmp_path / "ledger"))
    for spec in ("what was read", "something else"):
        offers.add(m.Offer("job", spec))
    assert offers.decide("job", is_approved=True).spec_digest == hashlib.sha256(b"what was read").hexdigest()


def test_offers_past_the_days_limit_are_not_stored(tmp_path, monkeypatch):
    monkeypatch.setattr(inbox, "MAX_OFFERS_A_DAY", 2)
    offers = inbox.Inbox(tmp_path / "inbox", Ledger.create(tmp_path / "ledger"))
    assert [bool(offers.add(m.Offer(job_id, "{}"))) for job_id in ("a", "../b", "b", "c", "a")] == [1, 0, 1, 0, 1]


def test_a_site_that_was_away_at_the_end_gets_the_model_and_one_that_took_no_part_does_not(federation, shell, tmp_path):
    sites, remote = federation.run_sites(4, turnstile := Turnstile()), federation.remote
    bystander = federation.join("bystander")
    federation.run_daemon(bystander, policy=Policy(lifetime_epsilon=1))
    federation.wait_for_clients(5)
    job_id = remote.submit(make_job(rounds=2)).id
    turnstile.allowed = 1
    waits_for(federation, job_id, "round 2")
    sites["c00"][0].stop()
    federation.wait_for_clients(4)
    turnstile.allowed = 2
    federation.finish(job_id)
    eventually(lambda: [name for name, when in remote.job(job_id).delivered.items() if not when] == ["c00"])

    folder = ClientFolder.open(federation.root / "c00")
    sites["c00"][0].thread.join()
    daemon, _ = federation.run_daemon(folder)
    eventually(lambda: remote.job(job_id).delivered["c00"])
    assert folder.finished_models().read(job_id) == remote.model(job_id)
    status, words = shell("client", "model", job_id, "--client-dir", bystander.path, "--out", tmp_path / "model")
    assert (status, "has no model for this site" in words) == (2, True)

    (file,) = folder.models_folder.iterdir()
    file.write_bytes(b"damaged")
    assert "damaged" in shell("client", "model", job_id, "--client-dir", folder.path, "--out", tmp_path / "model")[1]
    daemon.stop()
    daemon.thread.join()
    federation.run_daemon(folder)
    eventually(lambda: job_id in folder.inbox().models())
    assert folder.finished_models().read(job_id) == remote.model(job_id)


def test_the_coordinator_hands_a_model_only_to_those_who_made_it(federation):
    federation.run_sites(4)
    job_id = federation.finish(federation.remote.submit(on(WEST)).id).id
    database = open_database(federation.folder.path)
    shelf = Deliveries(database, JobStore(database, federation.folder.path).models)
    assert (len(shelf.model("c03", job_id)), shelf.endings("c03", [job_id])) == (0, [])
    assert shelf.model("c00", job_id)[:] == federation.remote.model(job_id)
    database.dispose()


def test_a_site_that_cannot_store_a_model_goes_on_training(federation):
    sites = federation.run_sites(4)
    (federation.root / "c00" / "models").write_text("not a folder")
    for _ in range(2):
        job = federation.finish(federation.remote.submit(make_job()).id)
    eventually(lambda: federation.remote.job(job.id).delivered["c01"])
    assert (federation.remote.job(job.id).delivered["c00"], sites["c00"][1]) == (None, [])
    with closing(sqlite3.connect(federation.root / "c00" / inbox.FILE_NAME)) as db:
        assert db.execute("SELECT count(*) FROM models").fetchone() == (0,)


def test_statistics_are_shown_as_json_and_csv_and_each_site_sees_its_own(federation, shell, tmp_path):
    learners, pooled = sites_with_patients(tmp_path, (50, 60, 70, 80))
    federation.run_sites(4, learners.get, CONSENTING)
    server = ("--server-dir", federation.folder.path)
    job_id = federation.finish(federation.remote.submit(statistics_job()).id).id

    found = json.loads(shell("job", "show", job_id, *server, "--json")[1])["statistics"]
    assert found["columns"]["age"]["mean"] == {"value": pytest.approx(pooled["age"].mean()), "interval": None}
    assert shell("job", "download", job_id, *server, "--out", tmp_path / "out.csv")[0] == 0
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines()))
    ill = next(row for row in rows if (row["name"], row["of"]) == ("outcome", "ill"))
    assert float(ill["value"]) == (pooled["outcome"] == "ill").sum()
    (own,) = json.loads(shell("client", "jobs", "--client-dir", federation.root / "c00", "--json")[1])
    assert own["statistics"]["columns"]["age"]["mean"]["value"] == pytest.approx(pooled["age"][:50].mean())
    (tmp_path / "job.yaml").write_text(statistics_job().to_json())
    at_home = shell("data", "check", tmp_path / "c00.csv", "--job", tmp_path / "job.yaml", "--json")[1]
    assert json.loads(at_home) == {"samples": 50, "statistics": own["statistics"]}
    for words in (["model-card", job_id], ["log", job_id, "--mlflow", tmp_path / "runs"]):
        assert "of the kind statistics" in shell("job", *words, *server)[1]
    with pytest.raises(InputError, match="makes no model"):
        federation.remote.submit(from_job(job_id))


def test_an_evaluation_takes_its_model_keys_from_the_job_and_warns_of_records_that_were_trained_on(federation):
    federation.run_sites(4)
    remote = federation.remote

    def caveats(**trained):
        source = remote.submit(make_job(**trained)).id
        masks = job_document()["secure_aggregation"]
        job = {"kind": "evaluate", "model": {"init": f"job:{source}"}, "secure_aggregation": masks}
        scored = federation.finish(remote.post("/jobs", job)["id"])
        assert (scored.status, scored.samples, scored.job["model"]["hidden"]) == ("completed", 40, 8)
        return scored.caveats

    assert "held no records out" in caveats()[0]
    assert caveats(evaluation={"where": "clients"}) == []

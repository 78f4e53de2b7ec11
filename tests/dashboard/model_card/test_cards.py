"""The card of a job on a real coordinator."""

import hashlib
import json
import shutil
import sqlite3
from contextlib import closing

import pytest
import yaml
from markdown_it import MarkdownIt

from dashboard.model_card.rendering import as_markdown
from fl_core.base import release
from fl_core.base.errors import InputError
from fl_core.job.files import load_job
from fl_core.privacy.totals import Totals, spent
from fl_server.store.folder import ServerFolder
from shieldwall.remote import Remote
from testbed.federation import Turnstile, eventually
from testbed.toy import RECORD_DP, make_job, names
from tests.pages import ROOT
from tests.shieldwall.commands import command

AT_THE_SITES = {"where": "clients", "every": 1}
MARKUP = "<b>x</b> [a](b) *c* `d` | ``` &amp; http://e"


def card_of(federation, **sections):
    return federation.remote.model_card(federation.finish(federation.remote.submit(make_job(**sections)).id).id)


def test_the_card_of_a_private_job_agrees_with_the_model_the_job_and_each_sites_own_ledger(federation):
    sites = federation.run_sites(4)
    card_of(federation, privacy=RECORD_DP)
    sections = {"rounds": 2, "privacy": RECORD_DP | {"delta": 1e-7}, "evaluation": AT_THE_SITES}
    card = card_of(federation, **sections)

    assert card.model.sha256 == hashlib.sha256(federation.remote.model(card.job_id)).hexdigest()
    assert card.release == release.version()
    assert load_job(card.job) == make_job(**sections)
    assert [one.name for one in card.protections if one.on] == ["Secure aggregation", "Differential privacy"]
    assert len([one for one in card.protections if not one.on]) == 3
    assert [(site.name, site.rounds) for site in card.sites] == [(name, 2) for name in names(4)]
    for site in card.sites:
        ledger = Totals(sites[site.name][0]._ledger.charges())
        alone = spent(ledger.of_job(card.job_id), "record", 1e-7)
        in_all = spent(ledger, "record", 1e-5)
        assert alone <= site.epsilon.value < alone + 0.01
        assert in_all <= site.epsilon_in_all_jobs.value < in_all + 0.01
        assert (site.epsilon.unit, site.epsilon.delta) == ("record", 1e-7)
        assert site.epsilon.if_replaced > site.epsilon.value
        assert any("not pinned its peers" in caveat for caveat in site.caveats)


def test_a_job_without_privacy_is_unbounded_and_a_site_that_was_not_there_is_not_listed(federation):
    federation.run_sites(4)
    job_id = card_of(federation).job_id
    federation.join("absent")
    card = federation.remote.model_card(job_id)
    assert {site.name: site.epsilon.status for site in card.sites} == dict.fromkeys(names(4), "unbounded")
    assert (card.evaluation.measured_on, card.evaluation.metrics) == (None, {})
    markdown = as_markdown(card)
    assert "| Differential privacy | **off** |" in markdown
    assert "No model of this job was measured" in markdown


def test_a_job_that_starts_from_another_says_that_its_epsilon_leaves_that_one_out(federation):
    federation.run_sites(4)
    first = card_of(federation)
    model = {"name": "mlp", "input": [4], "hidden": 8, "init": f"job:{first.job_id}"}
    second = card_of(federation, privacy=RECORD_DP, model=model)
    assert "another model" not in as_markdown(first)
    assert f"another model, job:{first.job_id}. What was spent on that model is not in" in as_markdown(second)
    statuses = {(site.epsilon.status, site.epsilon_in_all_jobs.status) for site in second.sites}
    assert statuses == {("bounded", "unbounded")}


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        ("UPDATE clients SET declared_entries = 9 WHERE name = 'c00'", "may lack rounds"),
        ("DELETE FROM ledger_entries WHERE client = 'c00'", "has 0 entries"),
    ],
    ids=["the site has more", "a sum has no entry"],
)
def test_a_copy_of_a_ledger_that_is_too_short_gives_no_figure(federation, damage, words):
    federation.run_sites(4)
    job_id = card_of(federation, privacy=RECORD_DP).job_id
    with closing(sqlite3.connect(federation.folder.path / "state.sqlite")) as db, db:
        db.execute(damage)
    card = federation.remote.model_card(job_id)
    short, whole, *_ = card.sites
    assert (short.epsilon.status, short.epsilon.value, whole.epsilon.status) == ("unknown", None, "bounded")
    assert words in " ".join(short.caveats)
    assert "| c00 | 1 | not known | not known |" in as_markdown(card)


def test_only_a_job_that_has_ended_with_a_round_has_a_card(federation, operator, capsys):
    job_id = federation.remote.submit(make_job()).id
    arguments = ["job", "model-card", job_id, "--server-dir", federation.folder.path]
    code, printed, error = command(capsys, *arguments)
    assert (code, printed, "has not ended" in error) == (2, "", True)
    federation.remote.cancel(job_id)
    for route in ("model-card", "model-card.md"):
        response = operator.get(f"/api/v1/jobs/{job_id}/{route}")
        assert (response.status_code, "committed no round" in response.json()["detail"]) == (409, True)
    assert "Model card" not in operator.get(f"/jobs/{job_id}").text
    with pytest.raises(InputError, match="There is no job"):
        federation.remote.model_card("nothing")


def test_a_cancelled_job_says_which_model_was_measured_and_what_an_operator_changed(federation):
    remote = federation.remote
    turnstile = Turnstile()
    turnstile.allowed = 3
    federation.run_sites(4, turnstile)
    job_id = remote.submit(make_job(rounds=9, evaluation={"where": "clients", "every": 2})).id
    eventually(lambda: remote.job(job_id).rounds_completed == 3)
    remote.update(job_id, deadline_seconds=77)
    remote.cancel(job_id)
    card = remote.model_card(job_id)
    assert (card.status, card.rounds_completed, card.evaluation.after_round) == ("cancelled", 3, 2)
    assert card.evaluation.notes[0].startswith("The final model was not measured.")
    assert card.job_notes == ["An operator later changed clients.deadline_seconds to 77."]


def test_the_command_prints_or_writes_what_the_api_serves(federation, operator, capsys, tmp_path):
    federation.run_sites(4)
    job_id = card_of(federation, evaluation=AT_THE_SITES).job_id
    arguments = ["job", "model-card", job_id, "--server-dir", federation.folder.path]
    served = operator.get(f"/api/v1/jobs/{job_id}/model-card.md")
    assert served.headers["content-type"] == "text/markdown; charset=utf-8"
    assert command(capsys, *arguments)[:2] == (0, served.text)
    out = tmp_path / "new" / "card.json"
    assert command(capsys, *arguments, "--json", "--out", out)[:2] == (0, "")
    assert json.loads(out.read_text()) == operator.get(f"/api/v1/jobs/{job_id}/model-card").json()


def test_users_words_stay_text_in_the_markdown(federation):
    federation.run_sites(4)
    table = {"label": "y", "columns": [{"name": f"{MARKUP} {place}", "range": [0, 1]} for place in range(4)]}
    sections = {"name": MARKUP, "classes": [MARKUP, "null"], "table": table}
    card = card_of(federation, **sections)
    card.sites[0].name = "a_b_.__c__"
    card.detail = f"{MARKUP}\n# heading"
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(as_markdown(card))
    inline = [child for token in tokens for child in token.children or []]
    assert {child.type for child in inline} <= {"text", "strong_open", "strong_close", "code_inline", "softbreak"}
    assert [child.content for child in inline if child.type == "code_inline"] == [card.model.sha256]
    text = "".join(child.content for child in inline)
    # The job's name, its detail, a class and four columns.
    assert text.count(MARKUP) == 7
    assert "a_b_.__c__" in text
    (fence,) = (token for token in tokens if token.type == "fence")
    assert load_job(yaml.safe_load(fence.content)) == make_job(**sections)


def test_the_jobs_that_release_0_1_0_stored_have_cards(stopped, tmp_path):
    shutil.unpack_archive(ROOT / "tests" / "released" / "0.1.0.zip", tmp_path / "stored")
    expected = json.loads((tmp_path / "stored" / "expected.json").read_text())
    addresses = stopped.folder.settings.model_dump(include={"advertise", "listen", "http"})
    stopped.folder = ServerFolder.open(tmp_path / "stored" / "coordinator")
    stopped.configure(**addresses, certificate_days=3650)
    remote = stopped.remote = Remote(stopped.url, expected["token"], patience_seconds=60)
    stopped.serve_in_thread()

    by_record, by_site, unfinished = expected["rounds"]
    for job_id, unit, target in [(by_record, "record", 2), (by_site, "client", 4)]:
        card = remote.model_card(job_id)
        assert card.model.sha256 == hashlib.sha256(remote.model(job_id)).hexdigest()
        assert [site.name for site in card.sites] == list(expected["fingerprints"])
        assert {site.epsilon.unit for site in card.sites} == {unit}
        assert all(0.9 * target < site.epsilon.value < target + 0.02 for site in card.sites)
        assert "release 0.1.0 did not" in remote.model_card_markdown(job_id)
    figures = remote.model_card(by_record).evaluation.metrics
    assert figures["accuracy"].value == expected["evaluations"][-1]["clean_accuracy"]
    assert all("noise" in figure.covers and figure.interval for figure in figures.values())
    with pytest.raises(InputError, match="has not ended"):
        remote.model_card(unfinished)

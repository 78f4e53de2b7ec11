import numpy as np
import pytest

from fl_client.protocol.policy import Policy
from fl_client.training.preparation import prepare
from fl_core.base.errors import InputError
from shieldwall.site.data import SiteData
from shieldwall.trained.at_home.inputs import Inputs, Request
from shieldwall.trained.at_home.units import folds_of
from testbed.pictures import write_photos
from testbed.tasks import EXAMPLES
from tests.shieldwall.trained.at_home.sites import (
    AT_SITES,
    ages_in,
    client_folder,
    saved,
    table_job,
    with_metadata,
    write_table,
)


def divided(model, data, client=None, seed=0):
    return Inputs.read(Request(model, str(data), client and client.path, seed=seed)).division


def as_the_daemon_prepares(data, job, client):
    holdings, _ = SiteData(data).read(client.cache, client.ledger().policy(), client.ledger().secret())
    prepared = prepare(holdings, job, "cpu")
    return [own.data.take(np.flatnonzero(own.known)) for own in (prepared.train, prepared.held_out)]


@pytest.mark.parametrize("description", ["path: rows.csv", "path: rows.csv\nperson: code"])
def test_the_daemons_rows_are_held_out_though_some_rows_do_not_fit(description, tmp_path):
    lines = write_table(tmp_path / "rows.csv", people=70).read_text().splitlines(keepends=True)
    (tmp_path / "rows.csv").write_text("".join([lines[0], "p1,?,ill\n", "p2,1,unsure\n", *lines[1:]]))
    (data := tmp_path / "data.yaml").write_text(description)
    job = table_job(**AT_SITES)
    client = client_folder(tmp_path / "client", job)
    division = divided(saved(job, tmp_path / "model"), data, client)
    train, held_out = as_the_daemon_prepares(data, job, client)
    assert (ages_in(division.train), ages_in(division.test.data)) == (ages_in(train), ages_in(held_out))
    assert (len(train) + len(held_out), division.part, division.doubt) == (200, "daemon", None)


def test_the_sites_secret_chooses_the_photos_and_its_policy_renames_their_classes(tmp_path):
    data = write_photos(tmp_path / "photos", {"red": 40, "blue": 40})
    job = EXAMPLES["classification"].job(classes=["hot", "cold"], **AT_SITES)
    model = saved(job, tmp_path / "model")
    chosen = []
    for secret in (b"a", b"b"):
        client = client_folder(tmp_path / secret.decode(), job, secret=secret)
        client.ledger().set_policy(Policy(label_map={"red": "hot", "blue": "cold"}))
        test = divided(model, data, client).test
        chosen.append(set(test.data.keys))
        assert chosen[-1] == set(as_the_daemon_prepares(data, job, client)[1].keys)
        assert test.labels.tolist() == [int(test.data.name_of(label) == "blue") for label in test.data.y]
    assert chosen[0] != chosen[1]


def test_each_way_in_which_the_daemons_tenth_may_have_been_seen_is_named(tmp_path):
    data = write_table(tmp_path / "rows.csv")
    job = table_job(**AT_SITES)
    model = saved(job, tmp_path / "model")
    everything = table_job()
    chained = table_job(model={"name": "linear", "init": str(model)}, **AT_SITES)
    client = client_folder(tmp_path / "client", job, everything, chained)
    old = with_metadata(saved(job, tmp_path / "old"), lambda described: described.pop("recipe"))
    assert "so the daemon trained on them" in divided(saved(everything, tmp_path / "all"), data, client).doubt
    assert "an earlier model" in divided(saved(chained, tmp_path / "chained"), data, client).doubt
    assert "does not say" in divided(old, data, client).doubt
    assert "no round of this model's job" in divided(model, data, client_folder(tmp_path / "other", everything)).doubt
    assert "earlier device" in divided(model, data, client_folder(tmp_path / "new", job, verified=False)).doubt
    assert "Give --client-dir" in divided(model, data).doubt


def test_a_folder_whose_daemon_never_ran_is_refused_and_gains_no_secret(tmp_path):
    client = client_folder(tmp_path / "client", secret=None)
    with pytest.raises(InputError, match="No daemon of this release has run"):
        divided(saved(table_job(), tmp_path / "model"), write_table(tmp_path / "rows.csv"), client)
    assert client.ledger().notes() == {}


def test_a_person_stays_on_one_side_of_a_random_fifth(tmp_path):
    write_table(tmp_path / "rows.csv", people=50)
    (data := tmp_path / "data.yaml").write_text("path: rows.csv\nperson: code")
    model = saved(table_job(), tmp_path / "model")
    first, again, other = (divided(model, data, seed=seed) for seed in (0, 0, 1))
    assert set(first.train.people).isdisjoint(first.test.data.people)
    assert (first.as_json()["people"], len(first.train), first.as_json()["may_have_been_trained_on"]) == (10, 160, True)
    assert ages_in(first.test.data) == ages_in(again.test.data) != ages_in(other.test.data)


def test_the_test_part_is_used_without_the_people_who_are_in_both(tmp_path):
    write_table(tmp_path / "rows.csv", people=20)
    write_table(tmp_path / "test.csv", 50, seed=1)
    (data := tmp_path / "data.yaml").write_text("path: rows.csv\ntest_path: test.csv\nperson: code")
    model = saved(table_job(), tmp_path / "model")
    division = divided(model, data, client_folder(tmp_path / "client"))
    assert (division.part, division.doubt, len(division.train), len(division.test.data)) == ("test", None, 200, 30)
    write_table(tmp_path / "test.csv", 20, seed=1)
    with pytest.raises(InputError, match="Everyone in the test part"):
        divided(model, data)


def test_overlapping_windows_of_a_text_are_divided_in_stretches():
    assert np.count_nonzero(np.diff(folds_of(EXAMPLES["next_token"].data(100), seed=0))) == 4

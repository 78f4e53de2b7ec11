import numpy as np
import pytest

import shieldwall
from fl_core.data.partition import client_name
from testbed.toy import job_document

DATA = (np.random.default_rng(0).random((120, 4), np.float32), np.arange(120) % 2)


def senders(names, tmp_path):
    job = job_document(clients={"names": names}, secure_aggregation={"group_size": 3})
    shieldwall.simulate(job, data=DATA, clients=4, out=tmp_path, workers=1)
    rounds = (tmp_path / "rounds.jsonl").read_text()
    return [name for name in map(client_name, range(4)) if f'"{name}"' in rounds]


def test_simulated_clients_stand_in_for_the_named_sites_unless_they_are_named(tmp_path):
    some = list(map(client_name, (0, 1, 3)))
    assert len(senders(["north", "south", "east"], tmp_path / "all")) == 4
    assert senders(some, tmp_path / "some") == some


def test_a_job_that_does_not_train_is_refused_with_what_to_use():
    with pytest.raises(shieldwall.InputError, match="runs only training"):
        shieldwall.simulate(job_document(kind="statistics"), data=DATA, clients=4)

"""Two sites with the same card and different records must look the same to a coordinator, whatever it asks.

Time is counted work: a tick for each cell that is read, for each number that is parsed, and for each record that goes
through a layer.
"""

import contextlib
import dataclasses
import json

import numpy as np
import pytest
import torch

from fl_client.protocol import encoding
from fl_client.protocol.policy import Policy
from fl_client.training import preparation
from fl_client.training.fixed_time import Clock
from fl_client.training.learner import TorchLearner
from fl_core.data.holdings import Holdings
from fl_core.data.readers import open_data
from fl_core.data.tables.cells import Cells
from fl_core.data.tables.findings import require_columns
from fl_core.learning.models import factory
from fl_core.privacy.gaussian import DpSgd
from fl_core.wire import messages as m
from fl_server.protocol.global_model import GlobalModel
from shieldwall.simulation.network import SimulatedClient
from testbed.cohort import describe, statistics_job
from testbed.toy import RECORD_DP, FixedLearner, ToyLearner, make_clients, make_job, names, run

ROWS = 70
TICK = 2.0**-10
SEEDS = range(24)
CELL_READERS = ("numbers", "places", "is_missing")
SENT_TO_SITES = (m.Offer, m.Plan, m.Assignment, m.Roster, m.PeerShares, m.Survivors, m.UnmaskRequest, m.RoundClosed)


class CountingClock(Clock):
    ticks = 0

    def now(self):
        return self.ticks * TICK

    def wait_until(self, moment, busywork=None):
        self.ticks = max(self.ticks, int(np.ceil(moment / TICK)))


@pytest.fixture
def clock(monkeypatch):
    clock = CountingClock()

    def counted(read):
        def read_and_count(cells, *arguments):
            clock.ticks += len(cells) + int(cells.is_plain.sum())
            return read(cells, *arguments)

        return read_and_count

    def counted_layer(layer, given):
        clock.ticks += len(given[0])

    for name in CELL_READERS:
        monkeypatch.setattr(Cells, name, counted(getattr(Cells, name)))
    with torch.nn.modules.module.register_module_forward_pre_hook(counted_layer):
        yield clock


def table(rng, path):
    """A few different rows, repeated. Some lack a cell, and some sites lack a column."""
    header = ["smoker", "hiv", "age" if rng.random() < 0.8 else "years", "label"]
    pools = (["yes", "no"], ["yes", "no"], ["30", "60", "60", "60", ""], ["0", "1", "1", "7"])
    rows = [[rng.choice(pool) for pool in pools] for _ in range(rng.integers(1, 3))]
    path.write_text("\n".join(map(",".join, [header, *(rows[row % len(rows)] for row in range(ROWS))])))
    return open_data(path).train


def hostile_job(rng):
    """Its columns are guesses at a row, and its weights may overflow on some rows and not on others."""
    guesses = [
        {"name": name, "values": list(rng.choice(["yes", "no", "other"], 2, replace=False))}
        for name in ("smoker", "hiv")
    ]
    privacy = [None, {"unit": "record", "noise_multiplier": 2}, {"unit": "client", "noise_multiplier": 2}]
    job = make_job(
        table={"columns": [*guesses, {"name": "age", "range": [30, 60]}], "missing": rng.choice(["skip", "keep"])},
        model={"name": "mlp", "layers": 1},
        rounds=2,
        secure_aggregation={"group_size": 3},
        training={"steps": 1, "batch_size": 32},
        privacy=privacy[rng.choice(3, p=[0.45, 0.4, 0.15])],
        adversarial=[None, {"radius_scale": 0.3, "steps": 1}][rng.integers(2)],
        evaluation={"where": "clients", "attack": None} if rng.random() < 0.3 else {},
    )
    layout, weights = factory.initial_weights(job)
    if rng.random() < 0.6:
        weights = np.zeros_like(weights)
        weights[rng.choice(5, 2, replace=False)] = rng.choice([-3e38, 3e38], 2)
    return job, GlobalModel.initial(layout, weights)


def visible(message):
    """Without what is masked, noised or drawn at random. The lengths of those stay."""
    if isinstance(message, m.LedgerCopy):
        return [json.loads(entry) | dict.fromkeys(["id", "pixel_std"]) for entry in message.entries]
    fields = {field.name: getattr(message, field.name) for field in dataclasses.fields(message)}
    sizes = {name: len(value) for name, value in fields.items() if isinstance(value, bytes | tuple)}
    return type(message).__name__, fields | sizes


def transcript(seed, side, folder, clock, policy):
    """All that the site says, and when, over a few jobs. It is sent plans whatever it answers."""
    holdings = Holdings(table(np.random.default_rng([seed, side]), folder / f"site-{side}.csv"))
    rng = np.random.default_rng(seed)
    jobs = [hostile_job(rng) for _ in range(2)]
    site = SimulatedClient.seeded("c00", TorchLearner(holdings, clock=clock), 2 * seed + side, policy)
    said = [holdings.card]
    clock.ticks = 0

    def tap(name, message):
        if name == "c00" and not isinstance(message, SENT_TO_SITES):
            said.append((clock.ticks, visible(message)))
        return m.Answer(message.job_id) if isinstance(message, m.Answer) else message

    for number, (job, model) in enumerate(jobs):
        peers = make_clients(3, learners=dict.fromkeys(names(3), FixedLearner(np.zeros(len(model.weights)))))
        run(job, peers | {"c00": site}, tap, model=model, job_id=f"job{number}", stop_after=2)
    return said


def looks_the_same(seed, folder, clock):
    policy = [Policy(), Policy(), Policy(lifetime_epsilon=20), Policy(lifetime_epsilon=0)][seed % 4]
    with np.errstate(all="ignore"):
        one, other = (transcript(seed, side, folder, clock, policy) for side in (0, 1))
    assert one[0] == other[0]
    return one == other


def test_sites_with_the_same_card_say_the_same_after_the_same_work(tmp_path, clock):
    assert [seed for seed in SEEDS if not looks_the_same(seed, tmp_path, clock)] == []


def statistics_transcript(seed, side, folder, clock):
    holdings = Holdings(table(np.random.default_rng([seed, side]), folder / f"site-{side}.csv"))
    guesses = hostile_job(np.random.default_rng(seed))[0].table.model_dump(exclude_unset=True)
    job = statistics_job(classes=2, table=guesses, privacy=RECORD_DP, secure_aggregation={"group_size": 3})
    site = SimulatedClient.seeded("c00", TorchLearner(holdings, clock=clock), 2 * seed + side, Policy())
    peers = make_clients(3, learners=dict.fromkeys(names(3), ToyLearner("peer")))
    said = []
    clock.ticks = 0

    def tap(name, message):
        if name == "c00" and not isinstance(message, SENT_TO_SITES):
            said.append((clock.ticks, visible(message)))
        return message

    describe(job, peers | {"c00": site}, tap)
    assert said[-1][1][0] == "UnmaskReply"
    return said


@pytest.mark.parametrize("is_fixed", [True, False])
def test_a_statistics_job_hears_the_same_from_both_unless_the_time_is_left_free(tmp_path, clock, monkeypatch, is_fixed):
    if not is_fixed:
        without_fixed_time(monkeypatch)
    pairs = ([statistics_transcript(seed, side, tmp_path, clock) for side in (0, 1)] for seed in range(8))
    assert all(one == other for one, other in pairs) == is_fixed


def without_fixed_time(monkeypatch):
    monkeypatch.setattr(preparation, "fixed_time", lambda *_, **__: contextlib.nullcontext())


def without_padding(monkeypatch):
    monkeypatch.setattr(DpSgd, "micro_batches", lambda *_: (0, 0))


def reporting_divergence(monkeypatch):
    checked = encoding.checked_update
    bare = {"privacy": None, "secure_aggregation": None}
    monkeypatch.setattr(
        encoding, "checked_update", lambda update, job, n: checked(update, job.model_copy(update=bare), n)
    )


def failing_without_labels(monkeypatch):
    train = TorchLearner.train

    def refusing(self, work, stopped):
        return train(self, work, stopped) if self.prepared(work.job).train.known.any() else None

    monkeypatch.setattr(TorchLearner, "train", refusing)


def refusing_by_the_header(monkeypatch):
    profile = TorchLearner._profile

    def checking(self, job):
        require_columns(self.holdings.train, [column.name for column in job.table.columns])
        return profile(self, job)

    monkeypatch.setattr(TorchLearner, "_profile", checking)


@pytest.mark.parametrize(
    "undo", [without_fixed_time, without_padding, reporting_divergence, failing_without_labels, refusing_by_the_header]
)
def test_each_leak_that_is_put_back_is_found(undo, tmp_path, clock, monkeypatch):
    undo(monkeypatch)
    assert not all(looks_the_same(seed, tmp_path, clock) for seed in SEEDS)


def test_no_offer_and_no_refused_plan_reads_a_record(tmp_path, clock, monkeypatch):
    for name in CELL_READERS:
        monkeypatch.setattr(Cells, name, None)
    said = transcript(1, 0, tmp_path, clock, Policy(lifetime_epsilon=0))
    assert {kind for _, (kind, _) in said[1:]} == {"Answer", "Refusal"}


def test_even_past_its_fixed_time_a_table_takes_the_same_work_for_a_right_guess_as_for_a_wrong_one(tmp_path, clock):
    (tmp_path / "rows.csv").write_text("hiv,age,label\n" + "yes,30,1\n" * ROWS)
    holdings, work = Holdings(open_data(tmp_path / "rows.csv").train), []
    for guess in ("yes", "no"):
        columns = [{"name": "hiv", "values": [guess, "other"]}, {"name": "age", "range": [0, 99]}]
        clock.ticks = 0
        preparation.prepare(holdings, make_job(table={"columns": columns}, model={"name": "mlp"}), "cpu")
        work.append(clock.ticks)
    assert ROWS < work[0] == work[1]


def test_a_column_that_is_absent_takes_the_work_of_one_that_is_there(tmp_path, clock):
    (tmp_path / "rows.csv").write_text("hiv,label\n" + "yes,ill\n" * ROWS)
    holdings, work = Holdings(open_data(tmp_path / "rows.csv").train), []
    for name, label in (("hiv", "label"), ("age", "outcome")):
        table = {"label": label, "columns": [{"name": name, "values": ["yes", "no"]}]}
        clock.ticks = 0
        preparation.prepare(holdings, make_job(table=table, model={"name": "mlp"}), "cpu")
        work.append(clock.ticks)
    assert ROWS < work[0] == work[1]


def test_the_fixed_time_allows_for_a_table_in_many_small_files(tmp_path, monkeypatch):
    for number in range(40):
        (tmp_path / f"{number}.csv").write_text("age,label\n30,1\n31,0\n")
    (tmp_path / "data.yaml").write_text(f"path: {[f'{number}.csv' for number in range(40)]}")
    clock, numbers = CountingClock(), Cells.numbers

    def tick_for_each_call(cells):
        clock.ticks += 1
        return numbers(cells)

    monkeypatch.setattr(Cells, "numbers", tick_for_each_call)
    holdings = Holdings(open_data(tmp_path / "data.yaml").train)
    job = make_job(table={"columns": [{"name": "age", "range": [0, 99]}]}, model={"name": "mlp"})

    def work(some, quietly):
        preparation.prepare(some, job, "cpu", quietly=quietly)

    allowed = preparation._Rehearsal(work, holdings.train, job, tmp_path, clock).allowed_seconds()
    clock.ticks = 0
    preparation.prepare(holdings, job, "cpu")
    assert 0 < clock.now() < allowed

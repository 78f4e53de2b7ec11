import csv
import json
import statistics

import pytest

import shieldwall
from fl_core.base.errors import InputError
from shieldwall.sweep.grid import load_sweep
from tests.shieldwall.commands import command

SWEEP = """\
job: {job}
set: {{data: "builtin:digits", clients: 3, limit: 200}}
grid:
  rounds: [1, 2]
  threat:
    none: {{}}
    "=<b>flip": {{poison: "label-flip:1"}}
seeds: [0, 1]
"""


@pytest.fixture
def write(job_file, tmp_path):
    def write(*replacement):
        text = SWEEP.format(job=job_file)
        (tmp_path / "sweep.yaml").write_text(text.replace(*replacement) if replacement else text)
        return tmp_path / "sweep.yaml"

    return write


@pytest.mark.slow
def test_a_sweep_tabulates_its_simulations_and_resumes(write, job_file, tmp_path, capsys):
    out = tmp_path / "out"
    code, table, _ = command(capsys, "sweep", write(), "--out", out)
    with (out / "results.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert (code, len(rows), rows[-1]["threat"]) == (0, 8, "'=<b>flip")
    assert '"\'=<b>flip"' in (out / "results.csv").read_text("utf-8")
    direct = [
        shieldwall.simulate(
            job_file,
            data="builtin:digits",
            clients=3,
            limit=200,
            poison="label-flip:1",
            overrides=["rounds=2", f"seed={seed}"],
        )["clean_accuracy"]
        for seed in (0, 1)
    ]
    assert [float(row["clean_accuracy"]) for row in rows[-2:]] == direct
    assert f"{100 * statistics.mean(direct):.1f} ± {100 * statistics.stdev(direct):.1f}" in table.splitlines()[4]
    assert "PGD-20 at ℓ∞ radius 0.1" in table
    assert "=<b>flip" not in (out / "report.html").read_text()

    (out / rows[3]["run"] / "summary.json").unlink()
    _, again, progress = command(capsys, "sweep", write(), "--out", out)
    assert (again, "Still to do: 1 of 8 runs" in progress) == (table, True)


def test_the_command_line_cannot_set_what_the_grid_varies(write):
    with pytest.raises(InputError, match="varies rounds"):
        load_sweep(write(), overrides=["rounds=5"])


def test_an_edit_changes_the_keys_of_only_the_runs_that_it_touches(write):
    before, after = ([run.key for run in load_sweep(write(*edit)).runs] for edit in ([], ["flip:1", "flip:2"]))
    assert [old == new for old, new in zip(before, after, strict=True)] == [True, True, False, False] * 2


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (["rounds:", "ruonds:"], "did you mean 'rounds'"),
        (["flip:1", "flip:9"], "1 / =<b>flip: .*more poisoners"),
        (["clients: 3", "clients: 2"], "needs 3 clients"),
        (["limit: 200", "partition: dirchlet:1"], "use iid"),
        (["builtin:digits", "gone.npz"], "no data at"),
        (["[0, 1]", "[0, 0]"], "seed is repeated"),
        (["rounds:", "seed:"], "under `seeds`"),
        (["[1, 2]", "[]"], "grid.rounds"),
        (["[1, 2]", str(list(range(1, 3000)))], "over 10,000 runs"),
        (['data: "builtin:digits", ', ""], "no data"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_mistake_anywhere_is_refused_before_any_run(write, edit, words):
    with pytest.raises(InputError, match=words):
        load_sweep(write(*edit))


def test_fewer_seeds_are_the_first_of_the_same_runs(write):
    assert load_sweep(write(), seeds=1).runs == load_sweep(write()).runs[::2]
    with pytest.raises(InputError, match="asks for 3, and .* lists 2"):
        load_sweep(write(), seeds=3)


@pytest.mark.slow
def test_a_runs_recall_f1_and_auc_are_those_of_evaluate(write, tmp_path, capsys):
    command(capsys, "sweep", write("[1, 2]", "[2]"), "--seeds", 1, "--workers", 1, "--out", tmp_path)
    row = next(csv.DictReader((tmp_path / "results.csv").read_text("utf-8-sig").splitlines()))
    model = tmp_path / row["run"] / "model.safetensors"
    clean = json.loads(command(capsys, "evaluate", model, "--data", "builtin:digits", "--radius", 0, "--json")[1])
    for key in ("macro_recall", "macro_f1", "auc"):
        assert float(row[key]) == pytest.approx(clean["clean"][key])


def test_clients_may_be_the_jobs_section_as_well_as_the_count(write):
    run = load_sweep(write("none: {}", "none: {clients: {minimum: 2}}")).runs[0]
    assert (run.scenario.clients, run.job.clients.minimum) == (3, 2)


def test_the_count_of_clients_may_be_set_where_the_grid_varies_only_the_section(write):
    path = write("none: {}", "none: {clients: {minimum: 2}}")
    run = load_sweep(path, overrides=["clients=5"]).runs[0]
    assert (run.scenario.clients, run.job.clients.minimum) == (5, 2)
    with pytest.raises(InputError, match="varies clients"):
        load_sweep(path, overrides=["clients={minimum: 3}"])

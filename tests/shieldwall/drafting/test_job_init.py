import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import shieldwall
from fl_core.base.documents import parse_yaml
from fl_core.job.files import load_job
from shieldwall.drafting.draft import in_brackets, rounded_outwards
from testbed.pictures import write_photos
from testbed.scans import write_nifti
from tests.shieldwall.commands import command

RNG = np.random.default_rng(0)


def table(folder):
    rows = [["Patient ID", "Name", "Seen", "Age", "neut #", "Smoker", "ward", "Outcome"]]
    for row in range(400):
        age = int(RNG.integers(23, 88))
        smoker = ["no", "Yes", "yes", "null: [a, b] #c", "?"][row % 5]
        rows.append([7000 + 3 * row, f"Person {row}", f"2024-01-01 {row}", age, "NA" if row % 9 else 3.25, smoker, "A"])
        rows[-1].append("ill" if age > 55 else "well")
    with (folder / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder / "rows.csv"


def photos(folder):
    return write_photos(folder / "photos", {"red": 30, "blue": 30})


def twelve_bits(folder):
    for number in range(12):
        (folder / "grey" / str(number % 2)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(RNG.integers(4096, size=(8, 8), dtype=np.uint16)).save(
            folder / f"grey/{number % 2}/{number}.png"
        )
    return folder / "grey"


def scans(folder):
    for number in range(12):
        write_nifti(folder / "scans" / str(number % 2) / f"{number}.nii", RNG.integers(-990, 1234, (3, 8, 8), np.int16))
    return folder / "scans"


def arrays(folder):
    np.savez(folder / "data.npz", x=RNG.integers(2, size=(40, 5)), y=RNG.random(40))
    return folder / "data.npz"


def text(folder):
    np.savez(folder / "data.npz", x=RNG.choice(list("ab"), (40, 5)), y=RNG.choice(list("ab"), 40))
    return folder / "data.npz"


@pytest.mark.parametrize(
    ("write", "window"),
    [(table, None), (photos, None), (twelve_bits, (0, 5000)), (scans, (-1000, 2000)), (arrays, (0, 1)), (text, None)],
)
def test_the_job_runs_as_it_is_written_with_no_warning_of_the_data(tmp_path, capsys, write, window):
    data, path = write(tmp_path), tmp_path / "first.yaml"
    code, _, error = command(capsys, "job", "init", "--data", data, "--out", path)
    assert (code, "Every site will see" in error, load_job(path).images.window) == (0, True, window)
    summary = shieldwall.simulate(path, data=data, clients=3, overrides=["rounds=2"])
    assert (summary["status"], load_job(path).masked) == ("completed", True)
    checked = command(capsys, "data", "check", data, "--job", path)[1]
    # The table has a patient's id on purpose, for `job init` to leave out.
    assert checked.count("Warning") == checked.count("looks like a person's id") == (write is table)


def test_a_tables_job_keeps_gaps_rounds_outwards_and_names_nobody(tmp_path, capsys):
    data, path = table(tmp_path), tmp_path / "first.yaml"
    error = command(capsys, "job", "init", "--data", data, "--out", path)[2]
    job = load_job(path)
    assert (job.classes, job.table.label, job.table.missing) == (("ill", "well"), "Outcome", "keep")
    assert {own.name: own.range or own.values for own in job.table.columns} == {
        "Age": (20, 90),
        "neut #": (3, 4),
        "Smoker": ("no", "null: [a, b] #c", "yes"),
    }
    assert (error.count("Left out"), "Person" in path.read_text(), "7000" in path.read_text()) == (4, False, False)
    assert shieldwall.simulate(path, data=data, clients=3)["clean_accuracy"] > 0.85


def test_the_label_and_the_task_can_be_chosen_and_nothing_is_overwritten(tmp_path, capsys):
    given = ["job", "init", "--data", table(tmp_path), "--out", path := tmp_path / "first.yaml"]
    for more in (["--label", "gone"], ["--task", "regression"], ["--task", "guessing"], ["--label", "ward"]):
        assert (command(capsys, *given, *more)[0], path.exists()) == (2, False)
    assert [command(capsys, *given, "--label", "age")[0], command(capsys, *given)[0]] == [0, 2]
    assert load_job(path).regression.range == (20, 90)


@given(st.lists(st.floats(-1e12, 1e12).map(lambda value: round(value, 9)), min_size=1, max_size=2))
def test_a_range_holds_its_sample(values):
    low, high = map(float, rounded_outwards(min(values), max(values)))
    assert (low <= min(values), max(values) <= high, low < high) == (True, True, True)


@given(st.lists(st.text(min_size=1).filter(str.isprintable) | st.sampled_from(["null", "~", "- a", "a: b", " a"])))
def test_any_name_is_written_so_that_it_reads_back(names):
    assert parse_yaml(in_brackets(names), "") == names


@pytest.mark.parametrize("title", ["PatientName", "lastname", "e-mail address", "MRN_no", "subject#", "pid"])
def test_a_column_that_names_people_is_neither_an_input_nor_the_label(tmp_path, capsys, title):
    rows = "".join(f"{row},{row % 2},Person {row % 10}\n" for row in range(100, 0, -1))
    (tmp_path / "rows.csv").write_text(f"body mass index,sick,{title}\n{rows}0,see Dr Person,Person 1\n")
    command(capsys, "job", "init", "--data", tmp_path / "rows.csv", "--out", path := tmp_path / "job.yaml")
    job = load_job(path)
    assert ([own.name for own in job.table.columns], job.classes) == (["body mass index"], ("0", "1"))
    assert "Person" not in path.read_text()


def test_a_folder_for_each_patient_is_not_written_as_the_classes(tmp_path, capsys):
    for number in range(6):
        write_nifti(tmp_path / "scans" / f"Person {number}" / "ct.nii", np.full((3, 4, 4), number, np.uint8))
    code, _, error = command(capsys, "job", "init", "--data", tmp_path / "scans", "--out", tmp_path / "job.yaml")
    assert (code, "may be names" in error, (tmp_path / "job.yaml").exists()) == (2, True, False)


def test_a_regression_on_many_skewed_columns_learns_and_repeated_people_are_told(tmp_path, capsys):
    x = np.random.default_rng(1).random((3000, 30)) ** 3
    rows = np.column_stack([np.arange(3000) // 9, x, 100 * x[:, 0]])
    header = ",".join(["subject", *(f"x{place}" for place in range(30)), "score"])
    np.savetxt(data := tmp_path / "rows.csv", rows, "%.4f", ",", header=header, comments="")
    error = command(capsys, "job", "init", "--data", data, "--out", path := tmp_path / "job.yaml")[2]
    assert "a person may have several rows" in error
    assert shieldwall.simulate(path, data=data, clients=3)["mse"] < 0.7 * rows[:, -1].var()


def test_data_that_names_its_people_gets_a_job_for_each_person_that_does_not_read_their_ids(tmp_path, capsys):
    (tmp_path / "rows.csv").write_text("who,age,label\n" + "".join(f"{n // 3},{n % 70},{n % 2}\n" for n in range(90)))
    (data := tmp_path / "rows.yaml").write_text("path: rows.csv\nperson: who")
    command(capsys, "job", "init", "--data", data, "--out", path := tmp_path / "job.yaml")
    job = load_job(path)
    assert (job.unit, [own.name for own in job.table.columns]) == ("person", ["age"])
    assert job.privacy.records_per_person == 3
    assert shieldwall.simulate(path, data=data, clients=3, overrides=["rounds=1"])["privacy_unit"] == "person"


def test_two_classes_keep_the_order_of_the_label_map_and_the_positive_one_is_named(tmp_path, capsys):
    (tmp_path / "rows.csv").write_text("age,grade\n" + "".join(f"{row % 7 + 0.5},{row % 3}\n" for row in range(60)))
    (tmp_path / "data.yaml").write_text("path: rows.csv\nlabel_map: {0: well, 1: ill, 2: ill}")
    status, *said = command(capsys, "job", "init", "--data", tmp_path / "data.yaml", "--out", tmp_path / "job.yaml")
    assert (status, load_job(tmp_path / "job.yaml").classes) == (0, ("well", "ill"))
    assert "Sensitivity is for the second class" in "".join(said)

import shutil
from pathlib import Path

import pytest

from fl_core.base.documents import read_mapping
from fl_core.job.files import load_job
from shieldwall.sweep.grid import load_sweep

EXAMPLES = Path(__file__).parents[2] / "examples"
SWEEPS = [path.relative_to(EXAMPLES) for path in sorted(EXAMPLES.glob("*/*.yaml")) if "job" in read_mapping(path)]


@pytest.fixture
def examples(tmp_path):
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    (tmp_path / "paper-b" / "reddit-words.txt").write_text("the\nof\nand\n")
    return tmp_path


@pytest.mark.parametrize("path", SWEEPS, ids=str)
def test_each_sweep_is_valid_and_its_cells_differ(examples, path):
    names_its_data = "data set" in read_mapping(examples / path).get("grid", {})
    runs = load_sweep(examples / path, data=None if names_its_data else "builtin:digits").runs
    assert {run.job.seed for run in runs} >= {0, 1, 2}
    assert len({run.key for run in runs}) == len(runs)


def test_a_vocabulary_is_found_from_the_sweep_that_names_it(examples):
    run = load_sweep(examples / "paper-b" / "reddit.yaml", data="builtin:digits").runs[0]
    assert run.job.vocabulary == ("the", "of", "and")


def test_a_vocabulary_after_set_is_found_from_the_working_folder(examples, monkeypatch):
    monkeypatch.chdir(examples / "paper-b")
    assert load_job(examples / "shakespeare.yaml", ["vocabulary=reddit-words.txt"]).vocabulary == ("the", "of", "and")

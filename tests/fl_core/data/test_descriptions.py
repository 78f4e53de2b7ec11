"""The keys that apply to every layout."""

import numpy as np
import pytest

from fl_core.base.errors import InputError
from fl_core.data.partition import split
from fl_core.data.readers import open_data, read_data
from fl_core.job.framing import Framing
from fl_core.review.survey import survey
from testbed.pictures import write_photos
from tests.fl_core.data.tables.reading import described, saved, table_job


def tables(folder):
    saved(folder, "age,smoker,outcome\n1,no,a\n", name="z")
    saved(folder, "outcome;smoker;age;note\nb;no;1,5;x\nb;no;2;y\n", name="y")
    saved(folder, "age,smoker,outcome\n1,no,a\n2,no,b\n3,no,b\n", name="x")
    return table_job().framing


def photos(folder):
    for name, counts, first in (("z", {"red": 1}, 0), ("y", {"blue": 2}, 0), ("x", {"red": 1, "blue": 2}, 5)):
        write_photos(folder / name, counts, first=first)
    return Framing((3, 4, 4))


def arrays(folder):
    for name, x, y, names in (("z", 255, [0], "ab"), ("y", 1.0, [0, 0], "ba"), ("x", 255, [0, 1, 1], "ab")):
        with (folder / name).open("wb") as file:
            np.savez(file, x=np.full((len(y), 2), x), y=y, class_names=list(names))
    return Framing((2,))


@pytest.mark.parametrize("write", [tables, photos, arrays])
def test_each_path_of_a_list_is_a_site_in_its_order_and_labels_are_mapped(tmp_path, write):
    framing = write(tmp_path)
    label_map = {"a": "well", "red": "well", "B": "ill", "blue": "ill"}
    parts = read_data(described(tmp_path, path=["z", "y"], test_path="x", label_map=label_map), framing, by_site=True)
    shares, test = split(parts, 2, "natural", limit=None, seed=0)
    labels = [sorted(own.known_labels(("well", "ill")).tolist()) for own in (*shares, test)]
    assert labels == [[0], [1, 1], [0, 1, 1]]
    assert write is not arrays or (parts.train.array() == 1).all()


def test_a_photo_that_two_paths_hold_is_one_record(tmp_path):
    for name in "ab":
        write_photos(tmp_path / name, {"red": 2})
    assert len(open_data(described(tmp_path, path=["a", "b"])).train) == 2


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"path": ["z", "./z"]}, "twice"),
        ({"path": "z", "test_path": ["z"]}, "twice"),
        ({"path": [".", "train.csv"]}, "through its folder"),
        ({"path": ["z", "gone"]}, "gone"),
        ({"path": "~nobody-at-all/z"}, "Cannot read"),
        ({"path": ["z", "photos"]}, "different kinds"),
        ({"path": "z", "test_path": "photos"}, "only one of"),
        ({"path": "photos", "decimal": ","}, "decimal is for a table"),
        ({"path": "builtin:digits", "kind": "table"}, "kind is for a table"),
        ({"path": "z", "sheet": "one"}, "sheet is for a workbook"),
        ({"path": "z", "header": ["age", "outcome"]}, "names 2 columns"),
        ({"path": "z", "header": ["a"], "header_row": 1}, "not both"),
        ({"path": "z", "header_row": 9}, "line 9"),
        ({"path": "z", "decimal": ";"}, "decimal"),
        ({"path": "z", "encoding": "klingon"}, "unknown"),
        ({"path": "z", "missing": "keep"}, "belong in the job"),
        ({"path": "z", "label_map": {"ill": [1, 2]}}, "to one class"),
        ({"path": "z", "label_map": {"a": "well", "A": "ill"}}, "twice"),
        ({"reader": "a:b", "missing": ["-9"]}, "up to the reader"),
    ],
)
def test_a_key_that_cannot_be_followed_is_refused(tmp_path, keys, words):
    tables(tmp_path)
    saved(tmp_path, "age,outcome\n1,a\n", name="train.csv")
    write_photos(tmp_path / "photos", {"red": 1})
    with pytest.raises(InputError, match=words):
        open_data(described(tmp_path, **keys))


def test_a_renaming_that_finds_no_column_is_told(tmp_path):
    tables(tmp_path)
    found = survey(open_data(described(tmp_path, path="z", rename={"Altre": "years"})))
    assert "has no column 'Altre'" in found.warnings[0]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("missing: [?, -9]", "quotes"),
        ("decimal: ,", "quotes"),
        ("label_map: {0:well}", "space"),
        ("header: true", "list"),
    ],
)
def test_a_slip_in_the_yaml_gets_its_fix(tmp_path, line, words):
    with pytest.raises(InputError, match=words):
        open_data(saved(tmp_path, f"path: z\n{line}", name="data.yaml"))

"""One table, saved in every way."""

import csv
import gzip
import io
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from fl_core.base.errors import InputError
from fl_core.data.readers import open_data
from fl_core.data.tables import grid
from fl_core.data.tables.formats.lines import LineParser
from fl_core.data.tables.rows import chunks_of
from fl_core.review.survey import survey
from testbed.pictures import write_photos
from tests.fl_core.data.tables.reading import CLEAN, FEATURES, described, read, saved, table_job

ROWS = [["age", "smoker", "outcome"], [20.5, "no", "well"], [50, "yes", "ill"], [130, "yes", "well"]]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def as_parquet(path, **more):
    columns = {name: list(cells) for name, *cells in zip(*ROWS, strict=True)}
    parquet.write_table(pa.table(columns | more), path)


SAVERS = {
    "gzip": lambda path: path.write_bytes(gzip.compress(CLEAN.encode("utf-16"))),
    "spaces": lambda path: path.write_text(" " + CLEAN.replace(",", "   ")),
    "old Mac": lambda path: path.write_bytes(CLEAN.replace("\n", "\r").encode()),
    "joined": lambda path: path.write_text(CLEAN.replace("\n50", "\nage,smoker,outcome\n50")),
    "Excel": lambda path: workbook(path, ward=[[], ["Ward 4"], [], *([None, *row] for row in ROWS)]),
    "Parquet": as_parquet,
    "Parquet with types": lambda path: as_parquet(
        path,
        age=pa.array([20.5, 50, 130], pa.float32()),
        smoker=pa.array(["no", "yes", "yes"]).dictionary_encode(),
        visits=[[1], [], None],
    ),
}


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("file", ["ward.data", "ward"])
def test_a_table_is_recognised_whatever_its_suffix(tmp_path, name, file):
    SAVERS[name](tmp_path / file)
    x, y = read(tmp_path / file)
    assert (x.tolist(), y) == (FEATURES.tolist(), [0, 1, 0])


@pytest.mark.parametrize("name", ["Excel", "Parquet"])
def test_a_typed_number_is_the_same_under_any_decimal_mark(tmp_path, name):
    SAVERS[name](tmp_path / "ward")
    assert read(described(tmp_path, path="ward", decimal=","))[0].tolist() == FEATURES.tolist()


def test_of_several_sheets_the_description_chooses(tmp_path):
    path = workbook(tmp_path / "ward.xlsx", notes=[["a", "b"], [1, 2]], Patients=ROWS)
    with pytest.raises(InputError, match="several sheets: 'notes', 'Patients'.*`sheet`"):
        open_data(path)
    assert read(described(tmp_path, path="ward.xlsx", sheet="patients"))[1] == [0, 1, 0]
    with pytest.raises(InputError, match="has no 'visits'"):
        open_data(described(tmp_path, path="ward.xlsx", sheet="visits"))


@pytest.mark.parametrize("name", ["gzip", "Excel", "Parquet"])
def test_a_damaged_table_is_named_and_among_others_it_is_skipped(tmp_path, name):
    SAVERS[name](path := tmp_path / "cut")
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="cut"):
        open_data(path)
    saved(tmp_path, CLEAN)
    found = survey(open_data(described(tmp_path, path=["cut", "ward.csv"])), table_job())
    assert (found.samples, [entry.file for entry in found.skipped]) == (3, [str(path)])


def test_a_file_that_is_or_unpacks_to_over_the_limit_is_refused(tmp_path, monkeypatch):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(grid.MAX_BYTES + 1)
    monkeypatch.setattr(grid, "_ANY_FILE_MAY_UNPACK_TO", 1 << 20)
    (tmp_path / "rows.gz").write_bytes(gzip.compress(b"a,b\n" + b"1,2\n" * 1_000_000))
    parquet.write_table(pa.table({"a": np.zeros(1_000_000)}), tmp_path / "rows.parquet")
    with zipfile.ZipFile(tmp_path / "rows.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.xml", bytes(4_000_000))
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=f"{path.name} holds more than the limit"):
            open_data(path)


@pytest.mark.parametrize(
    ("rows", "lines", "left"),
    [
        ('"5,no,ill\n6,no,ill\n7,"no",ill\n', [5], 5),
        ('5,"no"x,ill\n6,no,ill\n', [5], 4),
        ('5,no,"ill\n6,no,ill\n7,no,ill\n8,no,ill"\n', [5], 6),
        ('5,no,"ill\n6,no,ill,\n7,no,ill\n8,no,ill"\n', [5], 6),
    ],
)
def test_a_stray_quote_is_named_and_spoils_no_later_row(tmp_path, rows, lines, left):
    found = survey(open_data(saved(tmp_path, CLEAN + rows)), table_job())
    assert found.samples == left
    assert [entry.reason[:17] for entry in found.skipped] == [f"line {line} has quotes" for line in lines]


def cells_of(chunks):
    return [
        (line, flaw, [column[row].as_py() for column in chunk.columns])
        for chunk in chunks
        for row, (line, flaw) in enumerate(zip(chunk.lines, chunk.flaws, strict=True))
    ]


PIECES = st.sampled_from(["1", " a ", "", '"b"', '"c,d"', '"e""f"', '"g\nh"', '"', 'i"j', ' "k"', "\ufeffl", "x", ","])
LINES = st.tuples(PIECES, PIECES, st.sampled_from(["\n", "\r\n", "\r"])).map(lambda own: f"{own[0]},{own[1]}{own[2]}")


@given(st.lists(LINES | st.just("\n"), max_size=8))
def test_arrow_reads_a_line_just_as_the_csv_module_does(rows):
    lines = io.StringIO("".join(rows), newline="").readlines()
    exact = cells_of(chunks_of(LineParser(",", 2, iter(())).rows(lines), ["x", "x"]))
    with pytest.MonkeyPatch.context() as patch:
        for size in (1, 3):
            patch.setattr(grid, "_CHUNK_ROWS", size)
            assert cells_of(LineParser(",", 2, iter(lines)).chunks(["x", "x"])) == exact


def test_lines_are_counted_through_a_long_file_and_its_cells_of_several_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(grid, "_CHUNK_ROWS", 64)
    content = io.StringIO()
    notes = ["two\nlines" if row % 150 == 0 else "" for row in range(600)]
    csv.writer(content).writerows(
        [[*ROWS[0], "note"], *([row % 100, "no", "ill", note] for row, note in enumerate(notes))]
    )
    found = survey(open_data(saved(tmp_path, content.getvalue() + "1,perhaps,ill,\n")), table_job())
    assert (found.samples, found.skipped[0].reason[:8]) == (600, "line 606")


def test_short_rows_and_commas_in_titles_and_numbers_do_not_change_the_separator(tmp_path):
    content = "Ward 4, spring\nBy age, too\nage;weight, kg;outcome;note\n" + "1;2,5;ill;x\n" * 5 + "1;2,5;ill\n" * 2
    assert open_data(saved(tmp_path, content)).train.titles == ("age", "weight, kg", "outcome", "note")


def test_between_spaces_a_row_with_a_gap_is_skipped_and_not_shifted(tmp_path):
    job = table_job([{"name": name, "range": [0, 99]} for name in ("age", "chol")], missing="keep")
    found = survey(open_data(saved(tmp_path, "outcome age chol\nill 50 80\nill 51 81\nill    80 \n")), job)
    assert (found.samples, "spaces do not show" in found.skipped[0].reason) == (2, True)


def test_bytes_that_are_not_text_spoil_one_cell_of_parquet_alone(tmp_path):
    as_parquet(tmp_path / "ward", smoker=[b"no", b"\xff", b"yes"])
    assert read(tmp_path / "ward")[0].tolist() == FEATURES[[0, 2]].tolist()


def test_the_description_settles_a_separator_that_the_rows_leave_open(tmp_path):
    saved(tmp_path, "1;2,ill\n3;4,well\n")
    sheet = open_data(described(tmp_path, path="ward.csv", header=["codes", "outcome"], separator=",")).train
    assert next(sheet.column("codes")).text().to_pylist() == ["1;2", "3;4"]


def test_a_folder_gives_its_train_and_test_tables_unless_they_only_list_its_photos(tmp_path):
    for part in ("train", "test"):
        saved(tmp_path, CLEAN, name=f"{part}.txt")
    assert (len(open_data(tmp_path).train), len(open_data(tmp_path).test)) == (3, 3)
    write_photos(tmp_path, {"red": 2})
    assert (len(open_data(tmp_path).train), open_data(tmp_path).test) == (2, None)

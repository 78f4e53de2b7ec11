"""Records whose files have gone or changed are not used, and leave memory and the caches."""

import gc
import json
import os
import shutil
import sqlite3
import sys
import weakref
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from fl_client.protocol.participant import CANNOT_READ
from fl_client.protocol.policy import Policy
from fl_client.runtime import reloading
from fl_client.training.learner import TorchLearner
from fl_core.base.errors import InputError
from fl_core.data import layouts
from fl_core.review.vetting import vet
from shieldwall.site import followed
from shieldwall.site.daemon import run_site
from shieldwall.site.data import SiteData
from testbed.followed import following, write_rows
from testbed.pictures import photo, write_photos
from testbed.toy import make_job
from tests.fl_client.training.test_features import build, job_of, work_of

COLOURS = ["red", "blue"]
PHOTO_JOB = job_of(classes=COLOURS, evaluation={"where": "clients", "attack": None})
READER = """
from pathlib import Path

def rows(path):
    return [([0.5] * 4, int(file.read_text())) for file in sorted(Path(path).rglob("*.txt"))]
"""


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def table(rows):
    return "age,label\n" + "".join(f"{row},{row % 2}\n" for row in range(rows))


def leaf(rows):
    records = {"x": [[0.5] * 784] * rows, "y": [1] * rows}
    return json.dumps({"users": ["ann"], "num_samples": [rows], "user_data": {"ann": records}})


def labels(count):
    return "file,label\n" + "".join(f"{colour}/{index}.jpg,{colour}\n" for colour in COLOURS for index in range(count))


@pytest.fixture
def root(tmp_path, monkeypatch):
    """Every layout, each with 6 records."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(reloading, "_LONGEST_RETRY_SECONDS", 0)
    write_rows(tmp_path / "rows.npz", 6)
    write(tmp_path / "rows.csv", table(6))
    write(tmp_path / "two.yaml", "path: [a.csv, b.csv]")
    write(tmp_path / "a.csv", table(2))
    write(tmp_path / "b.csv", table(4))
    write(tmp_path / "leaf" / "train" / "all.json", leaf(6))
    write_photos(tmp_path / "photos", dict.fromkeys(COLOURS, 3))
    write(write_photos(tmp_path / "listed", dict.fromkeys(COLOURS, 3)) / "labels.csv", labels(3))
    write(tmp_path / "withdrawn_rows.py", READER)
    write(tmp_path / "own.yaml", "reader: withdrawn_rows:rows\npath: deep")
    for index in range(6):
        write(tmp_path / "deep" / "in" / "here" / f"{index}.txt", str(index % 2))
    yield tmp_path
    sys.modules.pop("withdrawn_rows", None)


def moved_away(path):
    path.rename(path.with_name("elsewhere"))


def emptied(path):
    path.write_bytes(b"")


def cut_short(path):
    path.write_bytes(path.read_bytes()[:100])


def cleared(folder):
    shutil.rmtree(folder)
    folder.mkdir()


def holding(text):
    return lambda path: path.write_text(text)


@pytest.mark.parametrize(
    ("data", "file", "change", "left"),
    [
        ("rows.npz", "rows.npz", moved_away, 0),
        ("rows.npz", "rows.npz", emptied, 0),
        ("rows.npz", "rows.npz", cut_short, 0),
        ("rows.npz", "rows.npz", lambda path: write_rows(path, 4), 4),
        ("rows.csv", "rows.csv", moved_away, 0),
        ("rows.csv", "rows.csv", holding(table(0)), 0),
        ("rows.csv", "rows.csv", holding(table(5)), 5),
        ("two.yaml", "two.yaml", moved_away, 0),
        ("two.yaml", "two.yaml", emptied, 0),
        ("two.yaml", "two.yaml", holding("path: a.csv"), 2),
        ("two.yaml", "b.csv", moved_away, 0),
        ("two.yaml", "b.csv", holding(table(1)), 3),
        ("leaf", "leaf/train/all.json", holding(leaf(2)), 2),
        ("photos", "photos", moved_away, 0),
        ("photos", "photos", cleared, 0),
        ("photos", "photos/red", shutil.rmtree, 3),
        ("photos", "photos/red/1.jpg", os.unlink, 5),
        ("photos", "photos/red/1.jpg", emptied, 5),
        ("listed/labels.csv", "listed/labels.csv", moved_away, 0),
        ("listed/labels.csv", "listed/red/1.jpg", os.unlink, 5),
        ("listed", "listed/labels.csv", holding(labels(2)), 4),
        ("own.yaml", "deep/in/here/3.txt", os.unlink, 5),
    ],
)
def test_a_withdrawal_is_seen_before_the_next_round_and_undone_when_the_files_are_back(root, data, file, change, left):
    learner = following(SiteData(root / data), root / "cache")
    assert (learner.card().records, learner.is_current(), learner.look()) == (6, True, False)
    path = root / file
    shutil.copytree(path, root / "backup") if path.is_dir() else shutil.copy(path, root / "backup")

    change(path)
    assert (learner.is_current(), learner.look(), learner.card().records) == (False, True, left)
    assert (learner.is_current(), learner.look()) == (True, False)
    if not left:
        for work in (learner.profile, learner.prepare, lambda job: learner.train(work_of(job), lambda: False)):
            with pytest.raises(InputError, match=f"^{CANNOT_READ}$"):
                work(job_of())

    shutil.rmtree(path, ignore_errors=True)
    (root / "backup").replace(path)
    assert (learner.look(), learner.card().records) == (True, 6)


def test_a_file_that_is_replaced_by_one_of_the_same_size_and_date_is_read_again(root):
    path = root / "rows.npz"
    learner, before = following(SiteData(path), root / "cache"), path.stat()
    edition = learner.profile(make_job()).edition
    os.utime(write_rows(path, 6, seed=1), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (path.stat().st_size, learner.is_current(), learner.look()) == (before.st_size, False, True)
    assert learner.profile(make_job()).edition != edition


@pytest.mark.parametrize("error", [PermissionError(13, "Permission denied"), ImportError("no reader"), MemoryError()])
def test_files_that_cannot_be_read_are_withdrawn_and_tried_again_though_they_stay_the_same(
    root, monkeypatch, caplog, error
):
    def failing(*_, **__):
        raise error

    learner = following(SiteData(root / "rows.npz"), root / "cache")
    with monkeypatch.context() as patch:
        patch.setattr(layouts.npz, "read_npz", failing)
        (root / "rows.npz").chmod(0o400)
        assert [learner.look(), learner.look(), learner.card().records] == [True, False, 0]
    assert caplog.text.count("takes no round on it") == 1
    assert (learner.look(), learner.card().records) == (True, 6)


def test_the_card_of_withdrawn_data_has_none_of_its_names_and_turns_away_no_job_that_fitted(root):
    data = write(root / "data.yaml", "path: rows.csv\npublish: [columns, classes]")
    job = make_job(table={"columns": [{"name": "age", "range": [0, 9]}]}, model={"name": "mlp"})
    learner = following(SiteData(data), root / "cache")
    assert learner.card().columns == ("age", "label")
    moved_away(root / "rows.csv")
    learner.look()
    assert (learner.card().describe(), vet(job, learner.card()).misfit) == ("0 rows of a table", None)


@pytest.mark.parametrize("change", [moved_away, lambda path: write_rows(path, 4)], ids=["removed", "replaced"])
def test_the_records_leave_memory_though_a_round_holds_their_profile(root, change):
    arrays = []

    def noting(holdings, **options):
        arrays.append(weakref.ref(holdings.train.x))
        return TorchLearner(holdings, **options)

    learner = following(SiteData(root / "rows.npz"), root / "cache", learner=noting)
    profile = learner.profile(make_job())
    profile.pixel_moments()
    change(root / "rows.npz")
    gc.disable()
    try:
        learner.look()
        assert (arrays[0](), profile.records) == (None, 6)
    finally:
        gc.enable()


def cached(cache):
    """How many images each cache holds, and how many files of features there are."""
    found = {}
    for path in cache.rglob("*.sqlite"):
        with closing(sqlite3.connect(path)) as db:
            found[path.relative_to(cache).as_posix()] = db.execute("SELECT count(*) FROM images").fetchone()[0]
    return found, len(list(cache.rglob("*.features")))


def pixels_in(path):
    with closing(sqlite3.connect(path)) as db:
        return {pixels for (pixels,) in db.execute("SELECT pixels FROM images")}


class PhotoSite:
    """It has trained a round of a job with a frozen front, and that job is over."""

    def __init__(self, root, name="default"):
        self.root = root
        self.cache = root / "cache"
        write_photos(root / "train", dict.fromkeys(COLOURS, 3))
        write_photos(root / "test", dict.fromkeys(COLOURS, 1), first=10)
        self.data = SiteData(root / "train", root / "test", name=name)
        self.start()
        self.learner.train(work_of(PHOTO_JOB), lambda: False)
        self.start()

    def start(self):
        self.learner = following(self.data, self.cache, build=build)

    def notice(self, when):
        self.start() if when == "stopped" else self.learner.look()

    @property
    def edition(self):
        return self.learner.profile(PHOTO_JOB).edition


FULL = ({"data/train.sqlite": 6, "eval-data/train.sqlite": 2}, 1)


@pytest.mark.parametrize("when", ["between jobs", "stopped"])
@pytest.mark.parametrize(("file", "left"), [("train/red/1.jpg", (5, 2)), ("test/red/10.jpg", (6, 1))])
def test_one_photo_leaves_the_caches_and_no_trace_of_its_pixels(tmp_path, when, file, left):
    site = PhotoSite(tmp_path)
    files, edition = sorted(site.cache.rglob("*.sqlite")), site.edition
    before = set().union(*map(pixels_in, files))
    assert cached(site.cache) == FULL
    (tmp_path / file).unlink()
    site.notice(when)
    assert cached(site.cache) == (dict(zip(FULL[0], left, strict=True)), 0)
    (gone,) = before.difference(*map(pixels_in, files))
    assert ([path for path in files if gone in path.read_bytes()], site.edition != edition) == ([], True)


@pytest.mark.parametrize("when", ["between jobs", "stopped"])
def test_a_photo_that_is_added_withdraws_nothing_until_it_is_removed_again(tmp_path, when):
    site = PhotoSite(tmp_path)
    edition = site.edition
    write_photos(tmp_path / "train", {"red": 1}, first=50)
    assert site.learner.is_current()
    site.notice(when)
    assert (site.learner.card().records, site.edition, cached(site.cache)) == (7, edition, FULL)
    (tmp_path / "train/red/50.jpg").unlink()
    site.notice(when)
    assert site.edition != edition


def test_a_photo_that_is_given_another_label_counts_as_withdrawn(root):
    learner = following(SiteData(root / "listed"), root / "cache", build=build)
    edition = learner.profile(PHOTO_JOB).edition
    write(root / "listed/labels.csv", labels(3).replace("red/0.jpg,red", "red/0.jpg,blue"))
    assert (learner.look(), learner.profile(PHOTO_JOB).edition != edition) == (True, True)


@pytest.mark.parametrize("folder", ["train", "test"])
def test_a_whole_folder_leaves_the_caches(tmp_path, folder):
    site = PhotoSite(tmp_path)
    moved_away(tmp_path / folder)
    site.learner.look()
    assert [path for path in site.cache.rglob("*") if path.is_file()] == []


def test_held_out_photos_that_are_no_longer_given_leave_the_caches(tmp_path):
    site = PhotoSite(tmp_path)
    site.data = SiteData(tmp_path / "train")
    site.start()
    assert cached(site.cache) == ({"data/train.sqlite": 6}, 0)


def test_an_unlabelled_photo_leaves_the_features(tmp_path):
    write_photos(tmp_path / "train", dict.fromkeys(COLOURS, 3))
    write_photos(tmp_path / "more" / "deep", {"red": 3}, first=20)
    data, cache = SiteData(tmp_path / "train", aux_data=tmp_path / "more"), tmp_path / "cache"
    work = work_of(job_of(classes=COLOURS, ngpa={"graph": {}}))
    following(data, cache, build=build).derive(work.job, work.weights, lambda: False)
    assert cached(cache) == ({"data/train.sqlite": 6, "aux-data/train.sqlite": 3}, 1)
    (tmp_path / "more/deep/red/20.jpg").unlink()
    following(data, cache, build=build)
    assert cached(cache) == ({"data/train.sqlite": 6, "aux-data/train.sqlite": 2}, 0)


def test_a_mask_leaves_the_cache(tmp_path):
    for folder in ("images", "masks"):
        (tmp_path / "data" / folder).mkdir(parents=True)
    for index in range(3):
        photo("red", index, (8, 8)).save(tmp_path / f"data/images/{index}.png")
        Image.fromarray(np.eye(8, dtype=np.uint8)).save(tmp_path / f"data/masks/{index}.png")
    job = make_job(task="segmentation", model={"name": "unet", "input": [3, 8, 8]}, evaluation={"attack": None})
    following(SiteData(tmp_path / "data"), tmp_path / "cache").prepare(job)
    learner = following(SiteData(tmp_path / "data"), tmp_path / "cache")
    assert cached(tmp_path / "cache")[0] == {"data/train.sqlite": 3}
    (tmp_path / "data/masks/1.png").unlink()
    assert (learner.is_current(), learner.look()) == (False, True)
    assert cached(tmp_path / "cache")[0] == {"data/train.sqlite": 2}


def test_the_round_under_way_ends_on_its_own_copy_and_the_caches_are_swept_after_it(tmp_path):
    site, work = PhotoSite(tmp_path), work_of(PHOTO_JOB)
    expected, seen = site.learner.train(work, lambda: False), []

    def between_steps():
        if not seen:
            moved_away(tmp_path / "train")
            seen.append((site.learner.look(), cached(site.cache)))
        return False

    np.testing.assert_array_equal(site.learner.train(work, between_steps), expected)
    site.learner.look()
    assert (seen, cached(site.cache)) == ([(True, FULL)], ({}, 0))


def test_a_crash_before_the_sweep_does_not_skip_it(tmp_path):
    site = PhotoSite(tmp_path)
    (tmp_path / "train/red/1.jpg").unlink()
    followed.Followed(site.data, site.cache, Policy, b"secret").read()
    assert cached(site.cache) == FULL
    site.start()
    assert cached(site.cache)[1] == 0


def test_a_daemon_that_cannot_start_still_sweeps_what_is_gone_or_no_longer_served(federation):
    folder = federation.join("site")
    for name in ("default", "gone", "unserved", "kept"):
        shutil.copytree(PhotoSite(folder.path.parent / name, name).cache, folder.cache, dirs_exist_ok=True)
    data = {name: SiteData(federation.root / name / "train", name=name) for name in ("gone", "kept")}
    moved_away(data["gone"].data)
    with pytest.raises(InputError, match="gone/train: No such file"):
        run_site(folder.path, data)
    assert cached(folder.cache) == ({"datasets/kept/data/train.sqlite": 6}, 0)


def test_what_the_daemon_writes_beside_the_data_is_no_change_in_it(root):
    learner = following(SiteData(root / "own.yaml"), root / "cache")
    write(root / "deep/site/client.json", "{}")
    for name in ("site/ledger.sqlite", "site/cache/inventory", "daemon.log", "__pycache__/x.pyc", ".DS_Store"):
        write(root / "deep" / name, "more")
    assert not learner.look()


def test_the_check_before_a_round_does_not_tell_the_exact_number_of_files(tmp_path, monkeypatch):
    def files_looked_at(count):
        learner = following(SiteData(write_photos(tmp_path / str(count), {"red": count})), tmp_path / "cache")
        looked_at, state_of = [], followed.state_of
        with monkeypatch.context() as patch:
            patch.setattr(followed, "state_of", lambda path: looked_at.append(path) or state_of(path))
            assert learner.is_current()
        return len(looked_at), len(set(looked_at))

    assert [files_looked_at(17), files_looked_at(18)] == [(18, 17), (18, 18)]


def test_another_label_map_has_the_data_read_again(root):
    policies = [Policy()]
    data = SiteData(write(root / "data.yaml", "path: photos\npublish: classes"))
    learner = following(data, root / "cache", policy=lambda: policies[-1])
    policies.append(Policy(label_map={"red": "warm"}))
    assert (learner.is_current(), learner.look(), learner.card().classes) == (False, True, ("blue", "warm"))

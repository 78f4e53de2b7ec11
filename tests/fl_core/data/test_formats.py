"""Small files, written byte by byte as each data set's publishers describe them."""

import os
import pickle
import struct
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.io import savemat

from fl_core.base.errors import InputError
from fl_core.data.readers import read_data

LABELS = [3, 0, 9, 1]


def pictures(side):
    return np.random.default_rng(0).integers(256, size=(4, 3, side, side), dtype=np.uint8)


def check(folder, expected):
    parts = read_data(folder)
    assert_array_equal(parts.train.x, expected)
    assert_array_equal(parts.test.x, expected[:1])
    assert (parts.train.y.tolist(), parts.test.y.tolist()) == (LABELS, LABELS[:1])
    return parts.train.class_names


def records(rows, prefix=b""):
    return b"".join(prefix + bytes([LABELS[row]]) + pictures(32)[row].tobytes() for row in rows)


def test_cifar10_binary(tmp_path):
    for name, rows in [
        *((f"data_batch_{row + 1}.bin", range(4)[row : row + 1]) for row in range(5)),
        ("test_batch.bin", [0]),
    ]:
        (tmp_path / name).write_bytes(records(rows))
    (tmp_path / "batches.meta.txt").write_text("\r\n".join("abcdefghij") + "\r\n\r\n")
    assert check(tmp_path, pictures(32)) == tuple("abcdefghij")


def test_cifar100_binary_gives_the_fine_labels(tmp_path):
    (tmp_path / "train.bin").write_bytes(records(range(4), prefix=b"\x13"))
    (tmp_path / "test.bin").write_bytes(records([0], prefix=b"\x13"))
    assert check(tmp_path, pictures(32)) is None


@pytest.mark.parametrize(
    ("files", "kind"), [(["data_batch_1", "test_batch", "batches.meta"], ""), (["train", "test", "meta"], "fine_")]
)
def test_cifar_python(tmp_path, files, kind):
    batches = [{"data": pictures(32)[:count].reshape(count, -1), f"{kind}labels": LABELS[:count]} for count in (4, 1)]
    for name, content in zip(files, [*batches, {f"{kind}label_names": list("abcdefghij")}], strict=True):
        (tmp_path / name).write_bytes(pickle.dumps(content, protocol=3))
    for number in range(2, 6 if kind == "" else 0):
        (tmp_path / f"data_batch_{number}").write_bytes(
            pickle.dumps({"data": np.zeros((0, 3072), np.uint8), "labels": []}, protocol=3)
        )
    assert check(tmp_path, pictures(32)) == tuple("abcdefghij")


def test_a_pickle_that_would_run_code_is_refused(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    (tmp_path / "train").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(InputError, match="asks for .*mkdir"):
        read_data(tmp_path)
    assert not (tmp_path / "sprung").exists()


def test_svhn_turns_the_label_10_into_the_digit_0(tmp_path):
    for name, count in [("train_32x32.mat", 4), ("test_32x32.mat", 1)]:
        stored = np.stack([picture.transpose(1, 2, 0) for picture in pictures(32)[:count]], axis=3)
        savemat(tmp_path / name, {"X": stored, "y": np.array([[label or 10] for label in LABELS[:count]], np.uint8)})
    assert check(tmp_path, pictures(32)) is None


def test_stl10_is_stored_by_column_with_labels_from_1(tmp_path):
    for part, count in [("train", 4), ("test", 1)]:
        (tmp_path / f"{part}_X.bin").write_bytes(
            b"".join(channel.tobytes("F") for picture in pictures(96)[:count] for channel in picture)
        )
        (tmp_path / f"{part}_y.bin").write_bytes(bytes(label + 1 for label in LABELS[:count]))
    assert check(tmp_path, pictures(96))[7] == "monkey"


def write_emnist(folder):
    grey = pictures(28)[:, :1]
    for part, count in [("train", 4), ("test", 1)]:
        header = struct.pack(">4I", 0x803, count, 28, 28)
        (folder / f"emnist-balanced-{part}-images-idx3-ubyte").write_bytes(
            header + b"".join(image[0].tobytes("F") for image in grey[:count])
        )
        (folder / f"emnist-balanced-{part}-labels-idx1-ubyte").write_bytes(
            struct.pack(">2I", 0x801, count) + bytes(LABELS[:count])
        )
    (folder / "emnist-letters-train-images-idx3-ubyte").write_bytes(b"another split")
    return grey


def test_emnist_balanced_is_picked_out_and_turned_upright(tmp_path):
    assert check(tmp_path, write_emnist(tmp_path)) is None


def test_a_builtin_name_needs_torchvision_only_until_it_is_downloaded(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setitem(sys.modules, "torchvision", None)
    with pytest.raises(InputError, match=r"pip install \"shieldwall\[datasets\]\""):
        read_data("builtin:emnist")
    (raw := tmp_path / "shieldwall" / "emnist" / "EMNIST" / "raw").mkdir(parents=True)
    (raw.parents[1] / "complete").touch()
    assert check("builtin:EMNIST-Balanced", write_emnist(raw)) is None


@pytest.mark.parametrize("name", ["data_batch_1.bin", "train.bin", "data_batch_1", "train_32x32.mat", "train_X.bin"])
@pytest.mark.parametrize("content", [b"", b"<html>" * 99], ids=["empty", "a web page"])
def test_a_damaged_file_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    (tmp_path / "train_y.bin").write_bytes(b"\x01")
    with pytest.raises(InputError, match=name):
        read_data(tmp_path)

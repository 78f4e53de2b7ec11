import gzip
import json

import numpy as np
import pytest

from fl_core.base.errors import InputError
from fl_core.data.partition import split
from fl_core.data.readers import read_data
from fl_core.job.files import load_job
from fl_core.job.text import CHARACTERS
from fl_core.learning.tasks.table import task_of
from fl_core.review.feasibility import require_feasible


def write(path, **users):
    path.parent.mkdir(parents=True, exist_ok=True)
    records = {name: {"x": x, "y": y} for name, (x, y) in users.items()}
    content = json.dumps({"users": list(users), "num_samples": [99] * len(users), "user_data": records}).encode()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


def text_job(length, **keys):
    return load_job({"model": {"name": "lstm", "input": [length]}, "rounds": 1, **keys})


def test_femnist_is_dealt_by_writer_in_order_of_name(tmp_path):
    image = np.linspace(0, 1, 784).tolist()
    write(tmp_path / "train" / "1.json", zoe=([image], [61]), bob=([image] * 2, [0, 1]), nobody=([], []))
    write(tmp_path / "train" / "2.json.gz", ann=([image] * 3, [5, 6, 7]))
    write(tmp_path / "test" / "1.json", ann=([image], [9]))
    shares, test = split(read_data(tmp_path), 2, "natural", limit=None, seed=0)
    assert [own.y.tolist() for own in (*shares, test)] == [[5, 6, 7], [0, 1], [9]]
    np.testing.assert_allclose(test.x, np.reshape(image, (1, 1, 28, 28)), atol=1e-7)


def test_shakespeare_keeps_case_and_spaces_and_the_last_characters(tmp_path):
    path = write(tmp_path / "roles.json", lear=(["To be", "aA é "], [" ", "é"]))
    data = read_data(path, text_job(4).framing).train
    tokens = np.array([*CHARACTERS, "?"])
    assert ["".join(row) for row in tokens[data.x]] == ["o be", "A ? "]
    assert task_of(text_job(4)).answers(data).tolist() == [CHARACTERS.index(" "), -1]
    assert read_data(path, text_job(7).framing).train.x[0, :2].tolist() == [80, 80]


def test_reddit_gives_a_record_for_each_word_and_none_for_padding(tmp_path):
    x = [[["<BOS>", "a", "rare"], ["b", "<EOS>", "<PAD>"]]]
    y = [{"target_tokens": [["a", "rare", "b"], ["<EOS>", "<PAD>", "<PAD>"]], "count_tokens": [3, 1]}]
    job = text_job(3, vocabulary=["<BOS>", "<EOS>", "a", "b"])
    data = read_data(write(tmp_path / "reddit.json", user=(x, y)), job.framing).train
    assert data.x.tolist() == [[4, 4, 0], [4, 0, 2], [0, 2, 4], [4, 4, 3]]
    assert data.y.tolist() == [2, -1, 3, 1]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("{}", "lacks the key 'user_data'"),
        ("[", "cannot be read"),
        ("[" * 100_000, "cannot be read"),
        ('{"user_data": {"a": {"x": [[0.5]], "y": [1, 2]}}}', "1 of x and 2 of y"),
        ('{"user_data": {"a": {"x": ["ab", "c"], "y": ["a", "b"]}}}', "differ in length"),
        ('{"user_data": {"a": {"x": [[7]], "y": [1]}}}', "outside 0 to 1"),
        ('{"user_data": {"a": {"x": [[0]], "y": [1]}, "b": {"x": ["a"], "y": ["b"]}}}', "different kinds"),
    ],
    ids=range(7),
)
def test_a_file_that_is_not_leafs_says_why(tmp_path, content, words):
    (tmp_path / "data.json").write_text(content)
    with pytest.raises(InputError, match=words):
        read_data(tmp_path / "data.json")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"adversarial": {"radius": 0.1}}, "tokens have no values in between"),
        ({"evaluation": {"attack": {"radius": 0.1}}}, "tokens have no values in between"),
        ({"privacy": {"unit": "record", "epsilon": 1}}, "windows overlap"),
        ({"classes": 10}, "80 tokens"),
        ({"vocabulary": ["a", "b", "a"]}, "'a' twice"),
    ],
)
def test_what_a_job_on_text_refuses(keys, words):
    with pytest.raises(InputError, match=words):
        require_feasible(text_job(5, **keys))


def test_text_and_other_data_are_never_taken_for_each_other(tmp_path):
    flat = load_job({"classes": 2, "model": {"name": "mlp", "input": [2]}, "rounds": 1})
    for x, y, job in (["ab", "c", flat], [[0.1, 0.2], 1, text_job(2)]):
        with pytest.raises(InputError, match="is text"):
            read_data(write(tmp_path / "data.json", user=([x], [y])), job.framing)

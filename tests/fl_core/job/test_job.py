import json

import pytest

from fl_core.base.errors import InputError
from fl_core.job.files import job_from_json, load_job
from testbed.toy import make_job

CLEAN = """\
name: yes
classes: [no, yes, 010]
model: {name: mlp, input: [4]}
rounds: 3
secure_aggregation:
  group_size: all
privacy: {unit: record, epsilon: 8, delta: 1e-5}
"""


@pytest.fixture
def load(tmp_path):
    def load(content, *overrides):
        path = tmp_path / "job.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_job(path, overrides)

    return load


def test_words_that_yaml_would_guess_at_keep_their_meaning(load):
    job = load(CLEAN)
    assert (job.name, job.classes, job.privacy.delta) == ("yes", ("no", "yes", "010"), 1e-5)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        "# A title\n---\n\n" + CLEAN.replace("\n", "  \n\n"),
        CLEAN.replace("rounds", "Rounds").replace("all", "ALL").replace("record", "Record").replace("mlp", "MLP"),
        CLEAN.replace("3", '"3"'),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_job(load, saved):
    assert load(saved) == load(CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "rounds: 4\n", "line 8: the key 'rounds' is repeated"),
        (CLEAN + "ROUNDS: 4\n", "'rounds' is given twice"),
        (CLEAN.replace("epsilon: 8", "epsilon: 8, epsilon: 80"), "'epsilon' is repeated"),
        (CLEAN.replace("privacy", "privcy"), "privcy: unknown key; did you mean 'privacy'"),
        (CLEAN.replace("group_size", "groupsize"), "did you mean 'group_size'"),
        (CLEAN.replace("rounds: 3", "rounds: 3\n seed: 1"), "check the indent"),
        (CLEAN.replace("all", "2"), "'all' or 3 to 128"),
        (CLEAN.replace("  group_size", "\tgroup_size"), "spaces, not tabs"),
        (CLEAN.replace("  group_size: all\n", ""), "secure_aggregation: .*is empty"),
        (CLEAN.replace("epsilon: 8", "epsilon: nan"), "privacy.epsilon"),
        (CLEAN.replace("epsilon: 8", "epsilon: 8, noise_multiplier: 1"), "either epsilon or noise_multiplier"),
        (CLEAN.replace("010", "YES"), "two classes have the same name"),
        (CLEAN + "aggregation: {trim: 1}", "a plain mean trims nothing"),
        (CLEAN + "aggregation: {rule: trimmed_mean, trim: 0}", "aggregation.trim"),
        (CLEAN + "aggregation: {rule: trimmed_mean}", "needs trim"),
        (CLEAN + "version: 2", "version"),
        (CLEAN + "a: &x [1]\nb: *x", "aliases are not allowed"),
        ("a: " + "[" * 100_000, "nested deeper than 16"),
        ("#" * (1 << 20) + "\n", "over the limit"),
        ("name: caf\xe9".encode("latin-1"), "not UTF-8"),
        ("", "key: value"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_a_bad_file_is_refused_with_its_cause(load, content, message):
    with pytest.raises(InputError, match=message):
        load(content)


def test_every_problem_is_reported_at_once(load):
    with pytest.raises(InputError, match=r"(?s)rounds: .*training.epochs: .*sead: "):
        load(CLEAN.replace("rounds: 3", "rounds: 0") + "sead: 1\ntraining: {epochs: many}")


def test_overrides_set_keys_and_remove_sections(load):
    job = load(CLEAN.replace("rounds", "Rounds"), "rounds=9", "privacy=null", "training.epochs=2", "aggregation=null")
    assert (job.rounds, job.privacy, job.training.epochs, job.aggregation.rule) == (9, None, 2, "mean")


@pytest.mark.parametrize("override", ["rounds", "rounds.x=1", "=3"])
def test_a_malformed_override_is_refused(load, override):
    with pytest.raises(InputError, match="--set"):
        load(CLEAN, override)


@pytest.mark.parametrize(
    ("aggregation", "factor"),
    [({}, None), ({"rule": "trimmed_mean", "trim": 1}, 2), ({"rule": "trimmed_mean", "trim": 1, "screen": None}, None)],
)
def test_the_screen_survives_the_wire(aggregation, factor):
    assert job_from_json(make_job(aggregation=aggregation).to_json()).aggregation.screen_factor == factor


def test_groups_are_fixed_unless_there_is_dp():
    assert make_job().fixed_groups
    assert not make_job(privacy={"unit": "record", "epsilon": 1}).fixed_groups


def test_a_job_is_the_same_as_yaml_as_json_and_as_a_mapping(tmp_path):
    text = """{"classes": [0.5, 1.0, 2], "rounds": 1, "dataset": 2024, "model": {"name": "mlp"},
      "training": {"class_weights": {"0.5": 2}},
      "table": {"label": 13, "columns": [{"name": 1, "values": [0, 1]}, {"name": "b", "values": [true, false]}]}}"""
    (path := tmp_path / "job.yaml").write_text(text)
    assert load_job(path) == job_from_json(text) == load_job(json.loads(text))
    (tmp_path / "job.json").write_text(json.dumps(json.loads(text), indent="\t"))
    assert load_job(tmp_path / "job.json") == load_job(path)
    assert load_job(path).table.columns[0].values == ("0", "1")
    path.write_text(codes := text.replace("1.0, 2]", "250.1, 250.10]"))
    assert load_job(path).classes == job_from_json(codes).classes == ("0.5", "250.1", "250.10")

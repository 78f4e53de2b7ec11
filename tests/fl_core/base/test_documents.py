"""YAML as people type and paste it: in a job, a policy, a description, a sweep and `--set`."""

import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fl_client.protocol.policy import load_policy
from fl_core.base.documents import as_yaml, parse_yaml
from fl_core.base.errors import InputError
from fl_core.data.description import described
from fl_core.job.files import job_from_json, load_job
from shieldwall.sweep.grid import load_sweep

JOB = """\
classes: [cat, dog]
model:
  name: mlp
  input: [4]
rounds: 3
"""
SWEEP = """\
job: {classes: 2, model: {name: mlp, input: [4]}, rounds: 1}
set: {data: "builtin:digits", clients: 3}
"""
FILES = {
    "job": (load_job, JOB),
    "policy": (load_policy, "lifetime_epsilon: 3\n"),
    "description": (described, "path: ward.csv\n"),
    "sweep": (load_sweep, SWEEP),
}


@pytest.fixture
def saved(tmp_path):
    def saved(text):
        (path := tmp_path / "typed.yaml").write_bytes(text.encode())
        return path

    return saved


def refusal_of(read, *arguments):
    with pytest.raises(InputError) as refused:
        read(*arguments)
    return str(refused.value)


@pytest.mark.parametrize(
    "classes",
    [
        "[“cat”, “dog”]",
        "[“cat”,”dog”]",
        '[“cat", “dog"]',
        "[‘cat’,’dog’]",
        "[„cat“, ‚dog‘]",
        "[«\xa0cat\xa0», ›dog‹]",
        "[「cat」, ＂dog＂]",
        "[´cat´, ´dog´]",
        "\n  - “cat”  # a comment\n  - ‘dog’",
        "[cat,\xa0dog\u202f]",
        "[\u200bcat, dog\u200e]",
        "[cat,\tdog]",
    ],
)
def test_quote_marks_and_unseen_characters_are_no_part_of_a_name(saved, classes):
    assert load_job(saved(JOB.replace("[cat, dog]", classes))).classes == ("cat", "dog")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("[“ill, at home”, “a: #1”, “null”]", ["ill, at home", "a: #1", "null"]),
        ("[‘Crohn’s’, ‘the patients’ own’]", ["Crohn’s", "the patients’ own"]),
        ("[’s-Hertogenbosch, ‘Ewa, 5” disk]", ["’s-Hertogenbosch", "‘Ewa", "5” disk"]),
        ("[\"“cat”\", '«dog»']", ["“cat”", "«dog»"]),
        ("[“, a, ”]", ["“", "a", "”"]),
        ("“Best”, at last", "“Best”, at last"),
        ("[a\xa0b, می\u200cروم]", ["a\xa0b", "می\u200cروم"]),
        ('"\t"', "\t"),
        ("[1,28,28]", ["1", "28", "28"]),
        ("[a, ...]", ["a", "..."]),
    ],
)
def test_what_is_part_of_a_name_stays(typed, meant):
    assert parse_yaml(f"key: {typed}", "") == {"key": meant}


def test_curly_quotes_are_read_in_every_kind_of_file_and_in_an_override(saved):
    assert load_policy(saved("label_map: {“Sick”: “ill”}")).label_map == {"Sick": "ill"}
    assert described(saved("path: a.csv\nseparator: “,”")).separator == ","
    assert load_sweep(saved(SWEEP + "name: “first try”")).name == "first try"
    job = load_job(saved(JOB), ["classes=[“a”, “b”]", "“name=first try”", "training. epochs\xa0=\xa02"])
    assert (job.classes, job.name, job.training.epochs) == (("a", "b"), "first try", 2)


def test_a_stored_job_keeps_its_curly_quotes(saved):
    stored = job_from_json(load_job(saved(JOB.replace("cat", '"“cat”"'))).to_json())
    assert stored.classes == ("“cat”", "dog")


@given(st.lists(st.text("“”‘’«»\"' ,:#a\xa0\u200b\t", min_size=1, max_size=5), max_size=4))
def test_what_is_written_reads_back_the_same(names):
    assert parse_yaml(as_yaml({"classes": names, "name": "".join(names)}), "") == {
        "classes": names,
        "name": "".join(names),
    }


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize(
    "retyped",
    [
        lambda text: text.replace(" ", "\xa0"),
        lambda text: text.replace(" ", "\u3000"),
        lambda text: text.replace(": ", ":\t").replace("\n", "\t# why\n\t\n"),
        lambda text: text.replace("\n", "\n\u200b") + "\ufeff# pasted\n",
        lambda text: f"---\n{text}---\n# no more\n",
        lambda text: f"---\n# a title\n---\n{text}...\n",
    ],
    ids=["no-break spaces", "wide spaces", "tabs", "zero width", "closing ---", "closing ..."],
)
def test_a_file_that_looks_the_same_reads_the_same(saved, kind, retyped):
    read, text = FILES[kind]
    assert read(saved(retyped(text))) == read(saved(text))


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize(
    ("above", "words"),
    [
        ("version: 1\n---\n", "line 2: --- starts a second document, and only one is read; remove it"),
        ("version: 1\n...\n", "line 3: more follows the end of the document; remove any ... above"),
        ("version: 1\r\n\f\n", "line 2: column 1 has a form feed (U+000C)"),
        ("# é\x1a\n", "line 1: column 4 has Ctrl-Z (U+001A)"),
        ("\n\n\x7f", "line 3: column 1 has a control character (U+007F)"),
        ("\0", "is not UTF-8 text"),
        ("```yaml\n", "remove any line of ```"),
    ],
)
def test_a_stray_line_is_refused_by_its_number(saved, kind, above, words):
    read, text = FILES[kind]
    assert words in refusal_of(read, saved(above + text))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("training: {learning_rate: 0,05}", "line 6: learning_rate: a comma cuts 0,05 in two; write 0.05."),
        ("training: {learning_rate: 0, 05, epochs: 2}", "a comma cuts 0, 05 in two; write 0.05."),
        ("privacy: {unit: record, delta: 1,5e-5}", "delta: a comma cuts 1,5e-5 in two; write 1.5e-5."),
        ("training: {steps: 1,000}", "write 1000, or for a decimal, 1.000."),
        ("training: {steps: 1,000,000}", "write 1000000."),
        (
            "training:\n  learning_rate: 0,05",
            "training.learning_rate: should be a valid number, not '0,05'; write 0.05",
        ),
        ("compression:\n  density: 0,1", "not '0,1'; write 0.1"),
        ("seed: 1,000", "not '1,000'; write 1000"),
        ("seed: 10\u202f000", "; write 10000"),
        ("seed: 10'000", "; write 10000"),
        ("training: {learning_rate: 1e−3}", "; write 1e-3"),
        ("images: {window: [0, 4,095]}", "In a list, 4,095 is two values. If it is one number, write 4095"),
        ("images: {augment: crop, flip}", "flip has no colon and no value. If it is part of augment, put a list"),
        ("clients: {a, b}", "a: between { and }, write key: value"),
        ("privacy: {unit: , epsilon: 1}", "unit: the value is empty"),
        ("name: “first", "line 6: “first: the quote is not closed"),
        ('name: "first”\nseed: 1', "line 6: found unexpected end of stream. A straight quote is closed only by"),
        ("name: 'first\nseed: 1", "line 6: found unexpected end of stream. A quote is not closed."),
        ("name: `first`", 'Use straight quotes (") in place of `'),
        ("name: @home", "Put quotes round a value that starts with it."),
        ("name: *.bias", "Put quotes round a value that starts with *."),
        ('name: "C:\\data"', "Use single quotes."),
        ("name: a\tb", "name: 'a\\tb' holds a tab"),
        ("seed：1\nname: a", "line 6: could not find expected ':'. Type the plain : and ,"),
        ("training:\n\tepochs: 2", "line 7: indent with spaces, not tabs."),
        ("training:\n  epochs: 2\n  \tsteps: 2", "Indent with spaces, not tabs."),
        ("se\u200bed: 1", "'se\\u200bed': unknown key; did you mean 'seed'?"),
        ("training: ...", "training: should be a mapping of keys to values, as in {key: value}, not '...'"),
    ],
)
def test_a_slip_in_a_job_is_refused_with_its_fix(saved, line, words):
    assert words in refusal_of(load_job, saved(f"{JOB}{line}\n"))


def test_a_decimal_comma_is_refused_with_its_fix_in_every_kind_of_file(saved):
    assert "not '3,5'; write 3.5" in refusal_of(load_policy, saved("lifetime_epsilon: 3,5"))
    assert "not '1,000'; write 1000" in refusal_of(described, saved("path: a.csv\nheader_row: 1,000"))
    grid = "grid: {training.learning_rate: [1,5, 2,25]}"
    assert "1,5 is two values. If it is one number, write 1.5" in refusal_of(load_sweep, saved(SWEEP + grid))
    assert [run.job.rounds for run in load_sweep(saved(SWEEP + "grid: {rounds: [1,5]}")).runs] == [1, 5]


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("training.learning_rate=0,05", "not '0,05'; write 0.05"),
        ("training={learning_rate: 0,05}", "a comma cuts 0,05 in two; write 0.05"),
        ("name=a\fb", "column 2 has a form feed"),
        ("name=caf\udce9", "is not UTF-8 text"),
        ("privacy=#1", "YAML reads that as nothing"),
        ("privacy=---", "YAML reads that as nothing"),
        ("training..epochs=1", "write it as key.path=value"),
    ],
)
def test_a_slip_in_an_override_is_refused_with_its_fix(saved, override, words):
    assert words in refusal_of(load_job, saved(JOB), [override])


def test_a_mistyped_fingerprint_is_refused_in_words(saved):
    assert "peers.0: should be the 64 characters that" in refusal_of(load_policy, saved("peers: [...]"))


def test_a_sweep_over_every_section_with_its_defaults_warns_of_nothing(saved):
    sections = """\
grid:
  section:
    compression: {compression: {}}
    whole density: {compression.density: 1}
    adversarial: {adversarial.radius: 1}
    privacy: {privacy: {unit: record, epsilon: 1}}
    masks: {secure_aggregation.group_size: 3}
    images: {model.input: [1, 8, 8], pirf: {}, ngpa: {graph: {}}, backdoor_defence: {}}
"""
    runs = load_sweep(saved(SWEEP + sections)).runs
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        keys = [run.key for run in runs]
    # A density that is left out is a density of 1.
    assert [keys.index(key) for key in keys] == [0, 0, 2, 3, 4, 5]

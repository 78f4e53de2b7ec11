"""Reads a job: from the YAML that people type, or from the JSON in which it is stored and sent."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fl_core.base import documents
from fl_core.base.documents import value_in
from fl_core.base.errors import InputError
from fl_core.job.schema import Job
from fl_core.job.sections.model import NOT_A_FILE
from fl_core.job.text import read_vocabulary


def spec_digest(spec: str) -> str:
    return hashlib.sha256(spec.encode()).hexdigest()


class _SpeltNumber(float):
    """Keeps its digits, so that the classes 250.1 and 250.10 stay apart, as they do in YAML."""

    def __init__(self, spelling: str) -> None:
        self._spelling = spelling

    def __str__(self) -> str:
        return self._spelling


def job_from_json(spec: str | bytes) -> Job:
    try:
        document = json.loads(spec, object_pairs_hook=_without_repeats, parse_float=_SpeltNumber)
    except InputError:
        raise
    except (ValueError, RecursionError):
        raise InputError("The job is not valid JSON.") from None
    return documents.validate(Job, document, "The job")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise InputError(
            f"The job's key '{Counter(key for key, _ in pairs).most_common(1)[0][0]}' is repeated. Keep one."
        )
    return mapping


def read_job_file(path: Path) -> dict[str, Any]:
    return with_files(documents.read_mapping(path), path.parent)


def with_files(document: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Finds the files that a job names, from that folder. Never for a job that came over the network."""
    found: dict[str, object] = {}
    init, vocabulary = value_in(value_in(document, "model"), "init"), value_in(document, "vocabulary")
    if isinstance(init, str) and not NOT_A_FILE.match(init.strip()):
        found["model.init"] = str(folder.absolute() / Path(init).expanduser())
    if isinstance(vocabulary, str):
        found["vocabulary"] = read_vocabulary(folder / Path(vocabulary).expanduser())
    return documents.changed(document, found.items())


def load_job(source: Path | Mapping[str, Any], overrides: Iterable[str] = ()) -> Job:
    """Reads a job, and applies overrides of the form `key.path=value`."""
    changes = map(documents.parse_override, overrides)
    if not isinstance(source, Path):
        return documents.validate(Job, documents.changed(source, changes), "The job")
    return documents.validate(Job, with_files(documents.changed(read_job_file(source), changes), Path()), str(source))

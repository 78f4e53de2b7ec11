"""Reads a job: from the YAML that people type, or from the JSON in which it is stored and sent."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from fl_core.base import documents
from fl_core.base.documents import key_in, value_in
from fl_core.base.errors import InputError
from fl_core.job.schema import Job
from fl_core.job.sections.model import NOT_A_FILE
from fl_core.job.text import read_vocabulary

DescribeModel = Callable[[str], Mapping[str, Any]]
"""From a `model.init` to the keys of the job that made that model."""
_OF_THE_MODEL = (
    *("task", "task_options", "task_package", "dataset", "classes", "regression", "survival", "segmentation"),
    *("vocabulary", "table", "images", "pirf", "ngpa"),
)


def spec_digest(spec: str) -> str:
    return hashlib.sha256(spec.encode()).hexdigest()


class _SpeltNumber(float):
    """Keeps its digits, so that the classes 250.1 and 250.10 stay apart, as they do in YAML."""

    def __init__(self, spelling: str) -> None:
        self._spelling = spelling

    def __str__(self) -> str:
        return self._spelling


def job_from_json(spec: str | bytes, describe: DescribeModel | None = None) -> Job:
    try:
        document = json.loads(spec, object_pairs_hook=_without_repeats, parse_float=_SpeltNumber)
    except InputError:
        raise
    except (ValueError, RecursionError):
        raise InputError("The job is not valid JSON.") from None
    return job_from(document, "The job", describe)


def job_from(document: Any, source: str, describe: DescribeModel | None = None) -> Job:
    """With `describe`, an evaluate job need not say again what its model is. No protection is carried over."""
    model = value_in(document, "model")
    init = value_in(model, "init")
    is_evaluation = str(value_in(document, "kind")).strip().lower() == "evaluate"
    if describe and is_evaluation and isinstance(init, str) and value_in(model, "name") is None:
        theirs = describe(init.strip())
        carried = {key: theirs[key] for key in _OF_THE_MODEL if theirs.get(key) is not None}
        carried = {key: value for key, value in carried.items() if key_in(document, key) is None}
        own = {str(key).lower(): value for key, value in model.items()}
        document = documents.changed(document, [*carried.items(), ("model", _as_made(theirs) | own)])
    return documents.validate(Job, document, source)


def _as_made(job: Mapping[str, Any]) -> dict[str, Any]:
    """Its model section, but for where the weights came from."""
    model = job.get("model")
    if not isinstance(model, Mapping):
        return {}
    return {key: value for key, value in model.items() if value is not None and key not in ("init", "hub")}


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


def load_job(
    source: Path | Mapping[str, Any], overrides: Iterable[str] = (), describe: DescribeModel | None = None
) -> Job:
    """Reads a job, and applies overrides of the form `key.path=value`."""
    changes = map(documents.parse_override, overrides)
    if not isinstance(source, Path):
        return job_from(documents.changed(source, changes), "The job", describe)
    return job_from(with_files(documents.changed(read_job_file(source), changes), Path()), str(source), describe)

"""What a job is for, and the keys that follow from that.

A job that trains has many rounds. The other kinds have each site send one tally, once. They may be written by changing
`kind` in a training job, so the keys that only shape training are left out of what is stored and offered.
"""

from collections.abc import Mapping
from typing import Any, Literal

from fl_core.base.documents import changed, key_in, value_in

Kind = Literal["train", "evaluate", "statistics"]

NO_MODEL = "none"
"""The model's name in a statistics job that names none. Its `model.input` says what size pictures are counted at."""

_ONLY_FOR_TRAINING = (
    "training",
    "adversarial",
    "compression",
    "backdoor_defence",
    "clients.per_round",
    "clients.selection",
    "evaluation.every",
    "secure_aggregation.regroup",
    # Each site adds the whole noise to a tally.
    "privacy.noise",
    "privacy.colluders",
    "privacy.schedule",
)
_ONLY_WITH_A_MODEL = ("pirf", "ngpa", "evaluation", "model.init", "model.hub")
_AGAINST_POISONERS = ("rule", "trim", "trim_fraction", "screen")
_LABEL_KEYS = ("classes", "regression", "survival", "vocabulary")


def with_implied(given: Mapping[str, Any]) -> Mapping[str, Any]:
    match str(value_in(given, "kind")).strip().lower():
        case "evaluate":
            return _for_one_tally(given)
        case "statistics":
            return _for_one_tally(_without_a_model(given))
        case _:
            # It trains, or the schema refuses its kind.
            return given


def _for_one_tally(given: Mapping[str, Any]) -> Mapping[str, Any]:
    job = _without(given, _ONLY_FOR_TRAINING)
    if isinstance(aggregation := value_in(job, "aggregation"), Mapping):
        # These stay, so that a job which asks for that protection is refused, and is not run without it.
        kept = {key: value for key, value in aggregation.items() if str(key).lower() in _AGAINST_POISONERS}
        job = changed(job, [("aggregation", kept)])
    return _with(job, {"rounds": 1, "evaluation.where": "clients"})


def _without_a_model(given: Mapping[str, Any]) -> Mapping[str, Any]:
    job = _with(_without(given, _ONLY_WITH_A_MODEL), {"evaluation.attack": None})
    if value_in(value_in(job, "model"), "name") is None:
        job = _with(job, {"model.name": NO_MODEL})
    table = value_in(job, "table")
    is_on_text = str(value_in(value_in(job, "model"), "name")).strip().lower() == "lstm"
    if is_on_text or any(value_in(job, key) is not None for key in _LABEL_KEYS):
        return job
    if isinstance(table, Mapping) and key_in(table, "label") is None:
        job = _with(job, {"table.label": None})
    return _with(job, {"classes": 1})


def _with(given: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """A section that is not a mapping is left for the schema to refuse."""

    def has_a_place(path: str) -> bool:
        return "." not in path or isinstance(value_in(given, path.partition(".")[0]), Mapping | None)

    return changed(given, [(path, value) for path, value in values.items() if has_a_place(path)])


def _without(given: Mapping[str, Any], paths: tuple[str, ...]) -> dict[str, Any]:
    job = changed(given, [])
    for path in paths:
        name, _, key = path.rpartition(".")
        section = value_in(job, name) if name else job
        if isinstance(section, dict):
            section.pop(key_in(section, key), None)
    return job

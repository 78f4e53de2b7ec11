"""Reads a sweep file, and checks every run in it before the first starts."""

import hashlib
import itertools
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from fl_core.base import documents
from fl_core.base.documents import Section, expecting
from fl_core.base.errors import InputError
from fl_core.base.names import Label
from fl_core.base.yaml_loader import CommaList
from fl_core.data.description import is_builtin
from fl_core.data.partition import concentration_of
from fl_core.job.files import load_job, read_job_file, with_files
from fl_core.job.schema import Job
from fl_core.review.feasibility import require_feasible
from shieldwall.simulation.poisonings import assign_poisoners
from shieldwall.simulation.scenario import Scenario
from shieldwall.simulation.scope import as_simulated

MAX_RUNS = 10_000

Settings = dict[str, Any]
"""Keys of the scenario, `data`, or paths into the job."""
Axis = Annotated[
    Annotated[list[Any], Field(min_length=1)] | Annotated[dict[Label, Settings | None], Field(min_length=1)],
    expecting("a list of that key's values, or names that each map to some settings"),
]


class SweepFile(Section):
    version: int = Field(default=1, ge=1, le=1)
    name: Label = "sweep"
    job: Annotated[str | dict[str, Any], expecting("a job file's path, or the job itself")]
    set: Settings = Field(default_factory=dict)
    grid: dict[Label, Axis] = Field(default_factory=dict)
    seeds: tuple[Annotated[int, Field(ge=0)], ...] = Field(default=(0,), min_length=1)
    target: float | None = Field(default=None, gt=0, le=1)


@dataclass(frozen=True)
class Run:
    cell: tuple[str, ...]
    """Its label on each axis."""
    job: Job
    data: str
    scenario: Scenario

    @property
    def key(self) -> str:
        """Names the run by all that shapes its result, so that an edited sweep reuses only what still holds."""
        job = self.job.model_dump(mode="json", exclude={"name"}) | {"screen": self.job.aggregation.screen_factor}
        return hashlib.sha256(
            json.dumps([job, self.data, self.scenario.model_dump()], sort_keys=True).encode()
        ).hexdigest()[:16]


@dataclass(frozen=True)
class Sweep:
    name: str
    axes: tuple[str, ...]
    runs: list[Run]
    target: float | None = None
    """The accuracy to which rounds and time are counted. Without one, 90% of the best setting's."""


def load_sweep(
    path: Path, *, data: str | None = None, overrides: Sequence[str] = (), seeds: int | None = None
) -> Sweep:
    """Paths in the file are relative to it. `data` and `overrides` stand in for what its `set` says."""
    document = documents.read_mapping(path)
    file = documents.validate(SweepFile, document, str(path))
    _require_plain_commas(path, documents.value_in(document, "grid") or {})
    if len(set(file.seeds)) < len(file.seeds):
        raise InputError(f"{path}: a seed is repeated, which would understate the deviation.")
    if seeds and seeds > len(file.seeds):
        raise InputError(f"--seeds asks for {seeds}, and {path} lists {len(file.seeds)}. Add more to its `seeds`.")
    chosen = file.seeds[:seeds]
    axes = [_choices(name, axis) for name, axis in file.grid.items()]
    if math.prod(map(len, axes)) * len(chosen) > MAX_RUNS:
        raise InputError(f"{path} makes over {MAX_RUNS:,} runs. Split it.")
    job = read_job_file(path.parent / file.job) if isinstance(file.job, str) else file.job
    given = [*map(documents.parse_override, overrides)]
    given += [("data", data if is_builtin(data) else str(Path(data).absolute()))] if data else []
    base = [*file.set.items(), *given]
    varied = {(key.lower(), _is_of_job(key, value)) for axis in axes for _, own in axis for key, value in own.items()}
    if clash := next((key for key, value in given if (key.lower(), _is_of_job(key, value)) in varied), None):
        raise InputError(f"{path} varies {clash} in its grid, so the command line cannot set it.")
    runs = []
    for choices in itertools.product(*axes):
        cell, settings = (
            tuple(label for label, _ in choices),
            base + [item for _, own in choices for item in own.items()],
        )
        try:
            runs += [_run(cell, job, settings, seed, path.parent) for seed in chosen]
        except InputError as error:
            raise InputError(f"{path}, {' / '.join(cell) or 'its one setting'}: {error}") from None
    return Sweep(file.name, tuple(file.grid), runs, file.target)


def _require_plain_commas(path: Path, grid: dict[str, Any]) -> None:
    """[1,5, 2,25] would run four settings that nobody meant."""
    for name, axis in grid.items():
        if isinstance(axis, CommaList) and axis.is_uneven:
            raise InputError(f"{path}, grid.{name}: {documents.comma_words(axis)}. If not, add a space.")


def _choices(name: str, axis: list[Any] | dict[str, Settings | None]) -> list[tuple[str, Settings]]:
    if isinstance(axis, dict):
        return [(label, settings or {}) for label, settings in axis.items()]
    labels = [value if isinstance(value, str) else json.dumps(value).replace('"', "") for value in axis]
    if len(set(labels)) < len(labels):
        raise InputError(f"grid.{name}: a value is repeated.")
    return [(label, {name: value}) for label, value in zip(labels, axis, strict=True)]


def _run(
    cell: tuple[str, ...], document: dict[str, Any], settings: list[tuple[str, Any]], seed: int, folder: Path
) -> Run:
    own = {key.lower(): value for key, value in settings if not _is_of_job(key, value)}
    changes = [(key, value) for key, value in settings if _is_of_job(key, value)]
    if any(key.lower() == "seed" for key, _ in changes):
        raise InputError("list the seeds under `seeds`.")
    if not isinstance(data := own.pop("data", None), str):
        raise InputError("no data is given. Put `data` under `set`, or use --data.")
    if isinstance(own.get("aux_data"), str):
        own["aux_data"] = _found(own["aux_data"], folder)
    job = load_job(with_files(documents.changed(document, [*changes, ("seed", seed)]), folder))
    scenario = documents.validate(Scenario, own, "The simulation")
    require_feasible(as_simulated(job, scenario.clients), clients=scenario.clients)
    assign_poisoners(scenario.poison, scenario.clients, seed)
    concentration_of(scenario.partition)
    return Run(cell, job, _found(data, folder), scenario)


def _is_of_job(key: str, value: Any) -> bool:
    """`clients` is both a count for the simulation and a section of the job."""
    if key.lower() == "clients":
        return isinstance(value, dict)
    return key.lower() not in ("data", *Scenario.model_fields)


def _found(data: str, folder: Path) -> str:
    if not is_builtin(data) and not Path(data := str((folder / Path(data).expanduser()).resolve())).exists():
        raise InputError(f"there is no data at {data}.")
    return data

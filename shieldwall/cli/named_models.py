"""Finds out what model an evaluate job names, where the job does not say."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from fl_core.base.errors import InputError


def describe_model(init: str, job_of: Callable[[str], Mapping[str, Any]] | None = None) -> Mapping[str, Any]:
    """The keys of the job that made it. `job_of` gives a job by its id, where any are known."""
    from fl_core.job.sections.model import NOT_A_FILE
    from fl_core.vectors.model_keys import job_keys_in

    if not NOT_A_FILE.match(init):
        return job_keys_in(Path(init))
    if job_of and (earlier := re.match(r"job:([^@]+)", init.lower().replace(" ", ""))):
        return job_of(earlier[1])
    raise InputError(f"model.init: only a coordinator knows what {init} is. Download the model, and name its file.")

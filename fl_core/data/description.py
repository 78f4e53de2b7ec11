"""A data description: a YAML file that stands wherever DATA does. It stays at the site."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, field_validator

from fl_core.base import documents
from fl_core.base.documents import AnyCase, Section
from fl_core.base.errors import InputError
from fl_core.data.card import Publishable

BUILT_IN_PREFIX = "builtin:"
_SUFFIXES = (".yaml", ".yml")


class Description(Section):
    version: int = Field(default=1, ge=1, le=1)
    path: str = Field(min_length=1, max_length=4096, pattern=r"^[^\x00-\x1f]+$")
    """From the description's own folder."""
    publish: tuple[Annotated[Publishable, AnyCase], ...] = ()

    @field_validator("publish", mode="before")
    @classmethod
    def _one_name_is_a_list(cls, names: Any) -> Any:
        if names is None:
            return ()
        return (names,) if isinstance(names, str) else names


def described(data: str | Path) -> Description:
    """With its path made whole. DATA that is no description gets one that publishes nothing."""
    if not _is_description(file := Path(data).expanduser()):
        return Description.model_construct(path=str(data))
    found = documents.validate(Description, documents.read_mapping(file), str(file))
    if is_builtin(found.path):
        return found
    path = file.parent / Path(found.path).expanduser()
    if _is_description(path):
        raise InputError(f"{file}: path names another description. Give the data itself.")
    return found.model_copy(update={"path": str(path)})


def is_builtin(data: str | Path) -> bool:
    return str(data).lower().startswith(BUILT_IN_PREFIX)


def _is_description(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and not path.is_dir()

"""What a scan found: the same in the store, the REST API and `scan --json`."""

from typing import Literal

from pydantic import BaseModel

TriggerKind = Literal["patch", "faint"]

_UNLIKE = 0.99


class FoundTrigger(BaseModel):
    """The smallest of its kind that was found to turn most images of the other classes into this one."""

    name: str
    """Of the class."""
    kind: TriggerKind
    size: float
    """For a patch, in pixels. For a faint pattern, its ℓ2 norm, where a pixel runs from 0 to 1."""
    relative_size: float
    """Over the median for the other classes."""
    likeness: float = 1
    """For a faint pattern: how much it looks like its class, beside the other classes' patterns, up to 1."""
    success: float
    """The share of other classes' images that it turns."""
    suspect: bool
    picture: str | None = None
    """For a suspect one: a PNG, as a data URL. It is the trigger on grey, and holds no record."""

    @property
    def size_words(self) -> str:
        size = f"A patch of {self.size:.1f} pixels"
        if self.kind == "faint":
            size = f"A faint pattern of ℓ2 norm {self.size:.1f}"
        words = f"{size}, {self.relative_size:.0%} of what the other classes need"
        if self.suspect and self.likeness < _UNLIKE:
            return f"{words}, and unlike its class"
        return words


class Scan(BaseModel):
    version: Literal[1] = 1
    suspicious: bool
    classes: list[str]
    """The suspect ones, with the most suspect first."""
    records: int
    triggers: list[FoundTrigger]
    warnings: list[str] = []

    @property
    def suspects(self) -> list[FoundTrigger]:
        return [
            trigger for name in self.classes for trigger in self.triggers if trigger.suspect and trigger.name == name
        ]

    @property
    def verdict(self) -> str:
        if not self.suspicious:
            return "No sign of a backdoor was found. That does not prove that there is none."
        return f"It may have a backdoor, towards {class_words(self.classes)}."


def class_words(names: list[str]) -> str:
    return f"the class{'es' * (len(names) > 1)} {', '.join(map(repr, names))}"

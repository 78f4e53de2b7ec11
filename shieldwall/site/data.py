"""The data sets that a daemon is given, and what it holds once it has read one."""

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fl_client.protocol.policy import Policy
from fl_core.base.errors import InputError
from fl_core.base.names import DATASET_PATTERN, DEFAULT_DATASET
from fl_core.data.card import MAX_CARDS, chosen_name, listed
from fl_core.data.description import described
from fl_core.data.holdings import Holdings
from fl_core.data.readers import open_data, open_unlabelled
from fl_core.data.sources import Sources
from shieldwall.site.caches import Caches
from shieldwall.site.file_states import FileStates


@dataclass(frozen=True)
class SiteData:
    data: str | Path
    eval_data: str | Path | None = None
    aux_data: str | Path | None = None
    name: str = DEFAULT_DATASET

    def read(self, cache: Path, policy: Policy, secret: bytes = b"") -> tuple[Holdings, Sources]:
        """The sources say what was skipped. Raises InputError if the data cannot be read, or cannot be published."""
        caches = Caches(cache, self.name)
        file_stamps = hashlib.sha256(ascii(sorted(self.file_states().all.items())).encode()).digest()
        sources = open_data(self.data, cache=caches.images)
        if self.eval_data is not None:
            if sources.test is None and _real_paths(self.data) & _real_paths(self.eval_data):
                raise InputError("--eval-data is the training data. Leave it out, and a tenth of that is held out.")
            other = open_data(self.eval_data, cache=caches.held_out_images).for_evaluation()
            sources = sources.with_test(other)
        unlabelled = open_unlabelled(self.aux_data, cache=caches.unlabelled_images) if self.aux_data else None
        publish = described(self.data).publish
        found = Holdings(
            sources.train,
            sources.test,
            unlabelled,
            publish,
            policy.label_map,
            secret,
            self.name,
            features_folder=caches.features,
            file_stamps=file_stamps,
            max_records_per_person=sources.max_records_per_person,
        )
        _ = found.card
        return found, sources

    def file_states(self) -> FileStates:
        """Raises InputError if a description cannot be read."""
        return FileStates.of(path for path in (self.data, self.eval_data, self.aux_data) if path)


def served(data: Sequence[str], eval_data: Sequence[str], aux_data: Sequence[str]) -> dict[str, SiteData]:
    """From the command line, where each is DATA or NAME=DATA."""
    paths = _by_name("--data", data, None)
    if len(paths) > MAX_CARDS:
        raise InputError(f"--data: a daemon serves at most {MAX_CARDS} data sets.")
    held_out = _by_name("--eval-data", eval_data, paths)
    unlabelled = _by_name("--aux-data", aux_data, paths)
    return {name: SiteData(path, held_out.get(name), unlabelled.get(name), name) for name, path in paths.items()}


def _by_name(flag: str, given: Sequence[str], known: dict[str, str] | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in given:
        name, path = _named(text)
        if known is not None:
            try:
                name = chosen_name(name, known)
            except InputError:
                raise InputError(f"{flag} {text}: write NAME=DATA, with one of {listed(list(known))}.") from None
        if (name := name or DEFAULT_DATASET) in found:
            raise InputError(f"{flag} is given twice for '{name}'. Name each data set, as in {flag} heart=heart.yaml.")
        found[name] = path
    return found


def _named(text: str) -> tuple[str | None, str]:
    """A path that exists is a path, though it be year=2024/rows.csv."""
    name, equals, path = text.partition("=")
    if not equals or os.path.exists(os.path.expanduser(text)) or not re.fullmatch(DATASET_PATTERN, name.lower()):
        return None, text
    if not path:
        raise InputError(f"{text} gives no data after the name.")
    return name.lower(), path


def _real_paths(data: str | Path) -> set[Path]:
    return {Path(os.path.expanduser(path)).resolve() for path in described(data).path or [data]}

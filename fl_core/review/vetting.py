"""Holds a job against sites' cards. A site refuses by it, and the coordinator warns by it before any ε is spent."""

import difflib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from fl_core.base.errors import InputError, printable
from fl_core.base.names import folded
from fl_core.data.card import Card, Part, chosen_name, listed
from fl_core.data.fitting import misfit
from fl_core.data.matching import NO_MATCH, Names
from fl_core.data.sensitive import missing_words
from fl_core.job.schema import Job
from fl_core.job.sections.table import column_name
from fl_core.job.tasks import class_names
from fl_core.learning.tasks.table import task_of
from fl_core.privacy.mechanisms.table import mechanism_of

_MOST_SHOWN = 20


@dataclass(frozen=True)
class Verdict:
    misfit: str | None = None
    """Why the site can add nothing to the job."""
    doubt: str | None = None
    """What its card does not tell. It completes "Cannot tell whether the job fits these sites, which"."""


def vet(job: Job, card: Card) -> Verdict:
    parts = [card, card.held_out] if job.reads_held_out and card.held_out else [card]
    for part in parts:
        if problem := misfit(part, job.framing) or people_lacking(job, part):
            return Verdict(misfit=problem)
    if not job.has_model and job.table and job.table.columns and card.kind != "table":
        return Verdict(misfit="The job counts the columns of a table, and the data is not one.")
    if job.trains and job.pirf and job.pirf.reads_attribute and not card.has_sensitive:
        return Verdict(misfit=missing_words("pirf"))
    by_columns = _by_columns(job, card)
    by_classes = _by_classes(job, card)
    return Verdict(by_columns.misfit or by_classes.misfit, by_columns.doubt or by_classes.doubt)


def people_lacking(job: Job, part: Part) -> str | None:
    if part.people is None and mechanism_of(job).counts_people:
        return "The job protects each person, and the data names none. Give `person` in its data description."
    return None


def _by_columns(job: Job, card: Card) -> Verdict:
    if card.kind != "table" or job.table is None:
        return Verdict()
    if card.columns is None:
        return Verdict(doubt="do not publish their columns")
    counts = Counter(map(column_name, card.columns))
    wanted = [*job.table.input_columns, *job.framing.label_columns]
    if missing := [name for name in wanted if not counts[column_name(name)]]:
        return Verdict(misfit=f"The table has no column {listed(missing, 8)}. It has {listed(card.columns)}.")
    if repeated := [name for name in wanted if counts[column_name(name)] > 1]:
        return Verdict(misfit=f"The table has two columns called '{repeated[0]}'.")
    return Verdict()


def _has_classes(job: Job) -> bool:
    return job.has_labels and task_of(job).has_classes


def _by_classes(job: Job, card: Card) -> Verdict:
    if not _has_classes(job):
        return Verdict()
    if card.kind == "table" and job.table and job.table.label and column_name(job.table.label) != "label":
        return Verdict(doubt=f"do not publish the values of '{job.table.label}'")
    if card.classes is None:
        return Verdict(doubt="do not publish their classes")
    if _held_classes(job, card.classes):
        return Verdict()
    if isinstance(job.classes, int) and card.kind == "arrays":
        # Arrays that have both names and numbers fit such a job by their numbers.
        return Verdict(doubt="publish their classes by name, where the job gives only a count")
    return Verdict(misfit=f"The data has none of the job's classes. It has {listed(card.classes)}.")


def _held_classes(job: Job, published: Iterable[str]) -> dict[str, str]:
    """From each of those names that stands for a class of the job's, to that class."""
    classes = Names(class_names(job.classes))
    places = {name: classes.place(name) for name in published}
    return {name: classes.names[place] for name, place in places.items() if place != NO_MATCH}


def _of_site(job: Job, cards: Sequence[Card]) -> tuple[Verdict, Card | None]:
    """With the card of the data set that the job means."""
    if not cards:
        return Verdict(doubt="have sent no card"), None
    by_name = {card.name: card for card in cards}
    try:
        card = by_name[chosen_name(job.dataset, by_name)]
    except InputError as error:
        return Verdict(misfit=str(error)), None
    return vet(job, card), card


def _misspelling(unheld: tuple[str, ...], *, unwanted: set[str]) -> str | None:
    """A class that nobody holds, beside one that is held, left out of the job, and spelt nearly alike."""
    for name in unheld[:_MOST_SHOWN]:
        for close in difflib.get_close_matches(folded(name), unwanted, n=1):
            return (
                f"No site holds the class '{name}', and the job leaves out their '{close}'. "
                "Correct the spelling, or list both if they are different classes."
            )
    return None


@dataclass(frozen=True)
class Vetting:
    """A job against a whole fleet. Each mapping is from the words to the sites that they are true of."""

    sites: int
    misfits: Mapping[str, list[str]]
    doubts: Mapping[str, list[str]]
    unheld: tuple[str, ...] = ()
    """The job's classes that no site holds, if every site has said which it does."""

    @classmethod
    def of(cls, job: Job, cards: Mapping[str, Sequence[Card]]) -> "Vetting":
        misfits: dict[str, list[str]] = {}
        doubts: dict[str, list[str]] = {}
        published: set[str] = set()
        for name, own in cards.items():
            verdict, card = _of_site(job, own)
            if verdict.misfit:
                misfits.setdefault(verdict.misfit, []).append(name)
            elif verdict.doubt:
                doubts.setdefault(verdict.doubt, []).append(name)
            elif card:
                published.update(card.classes or ())
        if misfits or doubts or not cards or not _has_classes(job) or isinstance(job.classes, int):
            return cls(len(cards), misfits, doubts)
        held = _held_classes(job, published)
        unheld = tuple(name for name in job.classes if name not in held.values())
        if misspelling := _misspelling(unheld, unwanted=set(map(folded, published - held.keys()))):
            return cls(len(cards), {misspelling: list(cards)}, doubts)
        return cls(len(cards), misfits, doubts, unheld)

    @property
    def fits_no_site(self) -> bool:
        return 0 < self.sites == sum(map(len, self.misfits.values()))

    def misfit_words(self, besides: Collection[str] = ()) -> Iterator[str]:
        for why, names in list(self.misfits.items())[:_MOST_SHOWN]:
            if others := [name for name in names if name not in besides]:
                yield f"The job does not fit {listed(others)}. {printable(why, 1000)}"

    def doubt_words(self) -> Iterator[str]:
        if self.unheld:
            yield f"No site holds a record of the job's {listed(self.unheld)}."
        for why, names in self.doubts.items():
            yield (
                f"Cannot tell whether the job fits these sites, which {why}: {listed(names)}. "
                "Each can find out by checking the job against its own data."
            )

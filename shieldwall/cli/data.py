"""`shieldwall data`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from fl_core.base.errors import InputError, printable
from fl_core.base.plurals import counted
from shieldwall.cli.named_models import describe_model
from shieldwall.cli.options import DATA_HELP, Clients, Json, Limit, Out, Partition
from shieldwall.cli.output import print_json, print_statistics, print_table, remark

if TYPE_CHECKING:
    from fl_core.data.card import Card
    from fl_core.data.holdings import Holdings
    from fl_core.job.schema import Job
    from fl_core.review.survey import Survey

app = Typer(help="Check and prepare data.", no_args_is_help=True)

DataPath = Annotated[str, Argument(metavar="DATA", help=DATA_HELP)]

_MOST_SHOWN = 50
_MOST_CLASSES = 1000


@app.command()
def check(
    data: DataPath,
    job: Annotated[Path | None, Option(help="A job file, whose classes and input the data should fit.")] = None,
    policy: Annotated[Path | None, Option(help="The site's policy, for its label_map.")] = None,
    as_json: Json = False,
) -> None:
    """Read every record, and say what training would skip or read badly. Nothing is sent."""
    from fl_client.protocol.policy import load_policy
    from fl_core.data.description import described
    from fl_core.data.holdings import Holdings
    from fl_core.data.readers import open_data
    from fl_core.job.files import load_job
    from fl_core.review.survey import survey

    if policy and not job:
        raise InputError("--policy maps labels to a job's classes, so give --job too.")
    spec = load_job(job, describe=describe_model) if job else None
    label_map = load_policy(policy).label_map if policy else {}
    sources = open_data(data)
    if spec and not spec.has_model:
        _print_own_statistics(Holdings(sources.train, label_map=label_map), spec, as_json=as_json)
        return
    card = None
    if publish := described(data).publish:
        card = Holdings(sources.train, sources.test, publish=publish, label_map=label_map).card
    found = survey(sources, spec, label_map)
    if as_json:
        print_json(found.as_json())
    else:
        _print_survey(found, card)
    if not found.usable:
        raise InputError(f"{data} has no record that can be used.")


def _print_own_statistics(holdings: "Holdings", job: "Job", *, as_json: bool) -> None:
    from shieldwall.site.own_statistics import own_statistics, unusable_words

    own = own_statistics(holdings, job)
    if as_json:
        print_json({"samples": int(own.records.value), "statistics": own.model_dump()})
    else:
        print_statistics(own)
    if words := unusable_words(own):
        remark(words)


def _print_survey(found: "Survey", card: "Card | None") -> None:
    from fl_core.data.card import listed
    from fl_core.data.listing import by_cause

    rows: list[tuple[str, object]] = [("Records", found.samples)]
    rows += [(f"  {name}", count) for name, count in list(found.classes.items())[:_MOST_CLASSES]]
    each = found.records_per_person
    rows += [("People", found.people or "")]
    rows += [("  records each", f"a median of {each['median']}, and at most {each['most']}" if each else "")]
    rows += [("Test records", found.test_samples or "")]
    rows += [("Columns", listed(found.columns or (), _MOST_SHOWN))]
    unknown = list(found.unknown_classes.items())[:_MOST_SHOWN]
    rows += [("Unknown to the job", f"{name} ({counted(count, 'record')})") for name, count in unknown]
    rows += [("Not here", ", ".join(found.missing_classes))]
    for first, count in by_cause(found.skipped)[:_MOST_SHOWN]:
        rows += [
            ("Skipped", f"{count:,}: {first.cause.words}"),
            ("  Example", f"{first.file}: {first.reason}"),
            ("  Fix", first.cause.fix),
        ]
    if len(found.skipped) > 1:
        rows += [("Skipped in all", f"{len(found.skipped):,}. --json lists them.")]
    rows += [("Warning", warning) for warning in found.warnings]
    rows += [("Published", card.describe() if card else "")]
    print_table((printable(label), printable(str(value), 2000)) for label, value in rows if value != "")


@app.command()
def split(
    data: DataPath,
    clients: Clients,
    out: Out,
    partition: Partition = "iid",
    limit: Limit = None,
    seed: Annotated[int, Option(help="With the job's seed, the shares are those that `simulate` deals.")] = 0,
    job: Annotated[Path | None, Option(help="A job file, to whose input images and tables are fitted.")] = None,
) -> None:
    """Share one data set out as client-0.npz, client-1.npz, ... and test.npz."""
    from fl_core.data import partition as dealing
    from fl_core.data.readers import read_data
    from fl_core.job.files import load_job

    framing = load_job(job).framing if job else None
    # Text is kept as text, which each site numbers by the job's vocabulary.
    parts = read_data(data, None if framing and framing.vocabulary else framing, by_site=dealing.is_natural(partition))
    shares, test = dealing.split(parts, clients, partition, limit=limit, seed=seed)
    paths = dealing.write_split(out, shares, test)
    print_table(zip(paths, map(len, [*shares, test]), strict=True), ["File", "Records"])


@app.command()
def vocabulary(
    data: DataPath,
    out: Annotated[Path, Option(help="Where to write it, a word a line.")],
    size: Annotated[int, Option(min=2, max=100_000, help="How many words to list.")] = 10_000,
) -> None:
    """List a text's commonest words, for a job's `vocabulary`. Every site will see it, so use public text."""
    from fl_core.base.files import write_atomically
    from fl_core.data.dataset import Dataset
    from fl_core.data.readers import open_data
    from fl_core.job.text import commonest_tokens

    if not isinstance(train := open_data(data).train, Dataset) or not train.is_text:
        raise InputError(f"{data} is not text.")
    write_atomically(out, "".join(f"{token}\n" for token in commonest_tokens(train.y, size)).encode(), private=False)

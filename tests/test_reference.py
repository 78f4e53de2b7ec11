import re
from typing import Annotated, Literal

import pytest
import typer
from pydantic import Field

from docgen.commands import command_blocks
from docgen.keys import key_blocks
from docgen.pages import FOLDER, pages
from fl_client.protocol.policy import Policy
from fl_core.base.documents import Section
from fl_core.base.meanings import meanings_of
from fl_core.job.schema import Job
from shieldwall.site.policy_file import policy_text
from tests.surface import commands


class Oven(Section):
    heat: float = Field(gt=0, le=300)
    """How hot it
    gets."""
    fan: Literal["off"] | Annotated[int, Field(ge=1, le=3)] | None = None
    """Its speed.

    Default: by the heat

    A note.
    """


class Recipe(Section):
    servings: int = 4
    """How many it feeds."""
    oven: Oven | None = None
    """This section bakes it."""


class Unexplained(Section):
    salt: int = 1
    pepper: int = 1
    """How many turns of the mill."""


@pytest.fixture(scope="module")
def generated():
    return pages()


def under_each_heading(page):
    return dict(re.findall(r"^## (.+)\n((?:(?!## ).*\n)*)", page, re.MULTILINE))


def explained(text):
    """The names in the rows whose last cell ends a sentence."""
    return {name for cell in re.findall(r"^\|(`.*?)\|.*\w.*\.\|$", text, re.MULTILINE) for name in cell.split("`")}


def test_the_committed_pages_are_what_the_code_gives(generated):
    committed = {name: (FOLDER / name).read_text("utf-8") for name in generated}
    assert committed == generated, "Run `python -m docgen`."


@pytest.mark.parametrize(("schema", "page"), [(Job, "job-keys.md"), (Policy, "policy.md")])
def test_every_key_has_a_meaning(generated, schema, page):
    described = schema.model_json_schema()
    keys = [key for section in (described, *described.get("$defs", {}).values()) for key in section["properties"]]
    parts = under_each_heading(generated[page])
    rows = [name.rpartition(".")[2] for text in parts.values() for name in explained(text) if name]
    assert sorted([*rows, *(parts.keys() - {"Top level", "Keys"})]) == sorted(keys)


def test_every_command_and_option_has_a_meaning(generated):
    parts = under_each_heading(generated["commands.md"])
    for name, command in commands().items():
        text = parts[f"shieldwall {name}"]
        flags = {flag for own in command.params for flag in own.opts if flag.startswith("--")}
        assert set(re.findall(r"`(--[a-z-]+)`", text)) >= flags, name
        assert explained(text) | explained(parts["Shared options"]) >= flags, name


def test_a_key_is_shown_with_its_values_its_default_and_its_notes():
    lines = "\n".join(key_blocks(Recipe, "Top level")).splitlines()
    assert [line for line in lines if not line.startswith(("|Key", "|-"))] == [
        "## Top level",
        "|`servings`|integer|`4`|How many it feeds.|",
        "## oven",
        "This section bakes it.",
        "|`heat`|number >0, ≤300|required|How hot it gets.|",
        "|`fan`|`off` or integer 1–3|by the heat|Its speed.|",
        "A note.",
    ]


def test_a_key_without_a_meaning_stops_the_generator():
    with pytest.raises(LookupError, match="Unexplained.salt has no meaning"):
        list(key_blocks(Unexplained, "Top level"))


@pytest.mark.parametrize(
    ("meaning", "lacking"), [("Bake it.", "cook bake --minutes has no meaning"), (None, "cook bake has no meaning")]
)
def test_a_command_or_an_option_without_a_meaning_stops_the_generator(meaning, lacking):
    def bake(minutes: Annotated[int, typer.Option()] = 20):
        pass

    app = typer.Typer(help="Cook.", callback=lambda: None, add_completion=False)
    app.command(help=meaning)(bake)
    with pytest.raises(LookupError, match=lacking):
        list(command_blocks(app, "cook"))


def test_the_written_policy_has_each_meaning_above_its_key():
    entries = re.findall(r"\n\n((?:# .*\n)+)(\w+):", policy_text(10))
    comments = {key: " ".join(line[2:] for line in lines.splitlines()) for lines, key in entries}
    assert comments == {key: meaning.words for key, meaning in meanings_of(Policy).items()}

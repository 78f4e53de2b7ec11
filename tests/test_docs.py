import pkgutil
import re

import pytest

from tests.pages import PACKAGES, PAGES, ROOT, blocks
from tests.surface import commands


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_to_a_file_and_a_heading(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_map_of_methods_names_code_that_exists():
    names = re.findall(r"`([\w.]+)`", (ROOT / "docs" / "methods.md").read_text("utf-8"))
    assert {callable(pkgutil.resolve_name(name)) for name in names} == {True}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_command_that_a_page_shows_has_those_options_and_examples(page):
    text, known = "".join(blocks(page, "sh")).replace("\\\n", ""), commands()
    for line in re.findall(r"(?:^\s*|\$\(|/bin/)shieldwall ([^#\n]*)", text, re.MULTILINE):
        (name,) = (name for name in known if line.startswith(f"{name} "))
        assert set(re.findall(r"--[a-z-]+", line)) <= {flag for own in known[name].params for flag in own.opts}, line
    assert [file for file in re.findall(r"examples/[\w/-]+\.yaml", text) if not (ROOT / file).exists()] == []


def test_every_command_and_every_page_is_listed():
    listing, readme = ((ROOT / name).read_text("utf-8") for name in ("docs/commands.md", "README.md"))
    assert [name for name in commands() if f"`{name}`" not in listing] == []
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_path_into_the_code_exists(page):
    folders = "|".join([*PACKAGES, "testbed", "tests"])
    paths = re.findall(rf"`((?:{folders})/[\w/.]*)`", page.read_text("utf-8"))
    assert [path for path in paths if not (ROOT / path).exists()] == []

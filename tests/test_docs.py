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
    names = re.findall(r"`(\w+\.[\w.]+)`", (ROOT / "docs/explanation/papers.md").read_text("utf-8"))
    assert {callable(pkgutil.resolve_name(name)) for name in names} == {True}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_command_that_a_page_shows_has_those_options_and_examples(page):
    text, known = "".join(blocks(page, "sh")).replace("\\\n", ""), commands()
    for line in re.findall(r"(?:^\s*|\$\(|/bin/)shieldwall ([^#\n]*)", text, re.MULTILINE):
        (name,) = (name for name in known if line.startswith(f"{name} "))
        assert set(re.findall(r"--[a-z-]+", line)) <= {flag for own in known[name].params for flag in own.opts}, line
    assert [file for file in re.findall(r"examples/[\w/-]+\.yaml", text) if not (ROOT / file).exists()] == []


def test_the_first_page_leads_to_every_other():
    first = ROOT / "docs" / "index.md"
    linked = {first.parent / file for file in re.findall(r"\]\(([^)#]+)", first.read_text("utf-8"))}
    assert set(PAGES[1:]) - linked == {first}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_path_into_the_code_exists(page):
    folders = "|".join([*PACKAGES, "benchmarks", "deploy", "examples", "testbed", "tests"])
    paths = re.findall(rf"`((?:{folders})/[\w/.-]*)`", page.read_text("utf-8"))
    assert [path for path in paths if not (ROOT / path).exists()] == []

"""The manual's links lead somewhere, and its generated pages are current."""

import re
from pathlib import Path

import pytest

from tests.docs.generated import pages

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
CONTENTS = ROOT / "docs" / "README.md"
MANUAL = sorted((ROOT / "docs").rglob("*.md"))


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def links(page):
    for link in re.findall(r"\]\(([^):]+)\)", prose(page)):
        target, _, anchor = link.partition("#")
        yield (page.parent / target).resolve() if target else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{page.name} links to {file}#{anchor}"
        for page in (README, *MANUAL)
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_contents_list_every_page():
    assert {page.resolve() for page in MANUAL} - {file for file, _ in links(CONTENTS)} == {CONTENTS.resolve()}


@pytest.mark.parametrize("name", pages.PAGES)
def test_a_generated_page_is_current(name):
    assert (pages.REFERENCE / name).read_text() == pages.PAGES[name](), "run `make docs`"

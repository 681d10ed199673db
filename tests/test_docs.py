"""The manual's links lead somewhere, and its reference is that of today's docstrings."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), (file, anchor)


def test_the_readme_leads_to_every_page():
    linked = re.findall(r"\]\((docs/[^)#]*\.md)", (ROOT / "README.md").read_text(encoding="utf-8"))
    assert {ROOT / file for file in linked} == set((ROOT / "docs").rglob("*.md"))


def test_the_reference_is_up_to_date():
    written = (ROOT / "docs" / "reference" / "python.md").read_text(encoding="utf-8")
    assert runpy.run_path(str(ROOT / "docs" / "reference.py"))["page"]() == written, "Run: python docs/reference.py"


def test_what_follows_from_the_options_is_up_to_date():
    script = runpy.run_path(str(ROOT / "docs" / "options.py"))
    for file, text in ((script["PAGE"], script["page"]()), (script["MODULE"], script["module"]())):
        assert file.read_text(encoding="utf-8") == text, "Run: python docs/options.py"

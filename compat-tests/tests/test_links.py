"""The manual's links, and the paths by which code and pages name one another, lead somewhere."""

import os
import re
from collections import Counter

import pytest

from harness.tools import CHECKOUT

MANUAL = sorted((CHECKOUT / "docs").rglob("*.md"))
PAGES = [CHECKOUT / name for name in ("README.md", "CHANGELOG.md", "CONTRIBUTING.md")] + MANUAL
CODE = ["cdc", "charts", "compat-tests", "examples", "gateway", "scripts", "tiered-storage", "wire"]


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(encoding="utf-8"), flags=re.S | re.M)


def anchors(page):
    """As GitHub makes them from headings. A repeated one is numbered."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    slugs = Counter(re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings)
    return {f"{slug}-{number}" if number else slug for slug, count in slugs.items() for number in range(count)}


def links(page):
    """The file and the anchor of each relative link."""
    for link in re.findall(r"\]\(([^)]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        if not re.match(r"[a-z]+:", link):
            path, _, anchor = link.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(CHECKOUT)))
def test_every_relative_link_and_anchor_resolves(page):
    broken = [
        f"{os.path.relpath(target, CHECKOUT)}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_readme_links_to_every_page_of_the_manual():
    assert set(MANUAL) - {target for target, _ in links(CHECKOUT / "README.md")} == set()


def test_every_page_that_the_code_names_exists():
    files = [file for folder in CODE for file in (CHECKOUT / folder).rglob("*") if file.is_file()]
    written = [file for file in files if file.suffix in ("", ".js", ".py", ".rs", ".sh", ".tpl", ".txt", ".yaml")]
    named = {path for file in written for path in re.findall(rb"\bdocs/[\w/-]+\.md", file.read_bytes())}
    assert named and [path for path in named if not (CHECKOUT / path.decode()).exists()] == []


def test_every_path_in_the_contributors_guide_exists():
    named = re.findall(rf"`((?:{'|'.join(CODE)})/[\w./-]*)`", prose(CHECKOUT / "CONTRIBUTING.md"))
    assert named and [path for path in named if not (CHECKOUT / path).exists()] == []

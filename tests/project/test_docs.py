"""The manual quotes messages that exist, and its links lead somewhere."""

import ast
import re
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]
MESSAGES = re.findall(r"^> (.+)", (DOCS / "how-to/troubleshooting.md").read_text(), re.MULTILINE)


def python_strings(path):
    """The file's string literals, one to a line. The parser joins those that span lines."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = [n.value for n in nodes if isinstance(n, ast.Constant) and n not in docstrings]
    return "\n".join(value for value in constants if isinstance(value, str))


@cache
def sources():
    python = [python_strings(path) for path in (ROOT / "raylab_ext").rglob("*.py")]
    front_end = [path for folder in ("src", "ui") for path in (ROOT / folder).rglob("*.ts*")]
    return [*python, *(" ".join(path.read_text().split()) for path in front_end)]


def is_in_source(message):
    """Whether one file has all of the message's fixed parts."""
    parts = [part.strip() for part in message.split("…")]
    return any(all(part in source for part in parts) for source in sources())


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """The ids that GitHub gives to the page's headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def relative_links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", prose(page))
    return [target for target in targets if not re.match(r"\w+:", target)]


def resolves(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_every_quoted_message_is_in_the_source():
    assert MESSAGES
    assert [message for message in MESSAGES if not is_in_source(message)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_resolves(page):
    assert [link for link in relative_links(page) if not resolves(page, link)] == []


def test_the_readme_lists_every_page_under_its_kind():
    folders = {
        "Tutorial": "tutorial",
        "How-to guides": "how-to",
        "Reference": "reference",
        "Explanation": "explanation",
    }
    listed = set()
    for section in prose(PAGES[0]).split("\n### ")[1:]:
        folder = folders[section.partition("\n")[0]]
        listed.update(ROOT / link for link in re.findall(rf"\((docs/{folder}/[^)]+)\)", section))
    assert listed == set(DOCS.rglob("*.md"))


def test_the_checks_notice_a_mistake():
    assert not is_in_source("There is no profile called …")
    assert not resolves(PAGES[0], "docs/missing.md")
    assert not resolves(PAGES[0], "docs/reference/api.md#missing")

"""Checks the manual against the tree: its links, the paths that it names, and its list of passes."""

import re
from pathlib import Path

import pytest
from conftest import ROOT, runs_once

pytestmark = runs_once

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
# Not sources: what a build or a run makes.
OUTPUT_FOLDERS = re.compile(r"(build|dist|\.venv)\b")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors_of(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def is_broken(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return not target.exists() or (anchor != "" and anchor not in anchors_of(target))


def is_source_path(text):
    """Has a folder, and ends as a source file or a folder does, or starts at one of the root's folders."""
    if not re.fullmatch(r"\.?[\w-]+/[\w./-]*", text) or OUTPUT_FOLDERS.match(text) or "NAME" in text:
        return False
    is_rooted = (ROOT / text.split("/")[0]).is_dir()
    return is_rooted or text.endswith("/") or Path(text).suffix in {".c", ".h", ".def", ".py"}


@each_page
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https://)([^)\s]+)\)", prose_of(page))
    assert [link for link in links if is_broken(link, page)] == []


@each_page
def test_paths_in_backticks_start_at_the_root(page):
    paths = filter(is_source_path, re.findall(r"`([^`\n]+)`", prose_of(page)))
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\((docs/[^)#]+\.md)\)", (ROOT / "README.md").read_text()))
    assert listed == {str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md")}


def test_sources_name_pages_that_exist():
    folders = [path for path in ROOT.iterdir() if path.is_dir() and not OUTPUT_FOLDERS.match(path.name + "/")]
    sources = [
        file for folder in folders for file in folder.rglob("*") if file.suffix in {".c", ".h", ".py", ".sh"}
    ]
    named = {name for file in sources for name in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text())}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_pipeline_is_listed_in_order():
    rows = re.findall(
        r'^ +\{"([\w-]+)", "(\w+)", TV_FORM', (ROOT / "compiler/pipeline.c").read_text(), re.MULTILINE
    )
    section = (ROOT / "docs/internals/architecture.md").read_text().split("## The pipeline")[1]
    assert rows
    assert re.findall(r"^\| `([\w-]+)` \| `(\w+)` \|", section, re.MULTILINE) == rows

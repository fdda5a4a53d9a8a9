"""The manual's links lead somewhere, and its index lists every page. No server is needed."""

import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
INDEX = ROOT / "docs" / "README.md"

pytestmark = pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")


def git(*arguments):
    """The lines that git prints."""
    return subprocess.check_output(["git", *arguments], cwd=ROOT, text=True).splitlines()


def pages(folder="."):
    names = git("ls-files", "--cached", "--others", "--exclude-standard", f"{folder}/*.md")
    assert names
    return [ROOT / name for name in names if (ROOT / name).exists()]


def prose(page):
    """Leaves out code blocks, where `#` starts no heading and `](` no link."""
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def anchors(page):
    """The headings' anchors, as GitHub spells them."""
    headings = re.findall(r"(?m)^#+ (.+)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Each relative link's file, and its anchor or ""."""
    for target in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        if not re.match(r"\w+:", target):
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def test_each_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{page.relative_to(ROOT)}: {file}#{anchor}"
        for page in pages()
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_index_lists_each_page():
    listed = {INDEX, *(file for file, _ in links(INDEX))}
    assert [page for page in pages("docs") if page not in listed] == []


def test_each_page_that_the_source_names_exists():
    mentions = git("grep", "-I", "--only-matching", "-E", r"docs/[[:alnum:]_/-]+\.md")
    assert [line for line in mentions if not (ROOT / line.rpartition(":")[2]).exists()] == []


def test_each_path_in_the_map_of_the_code_exists():
    files = "".join(f"/{name}\n" for name in git("ls-files"))
    paths = re.findall(r"`([\w.][\w./]*(?:/|\.rs|\.py))`", prose(ROOT / "docs/architecture.md"))
    assert len(paths) > 50
    assert [path for path in paths if f"/{path}" not in files] == []

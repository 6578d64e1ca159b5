"""The manual's examples run, its links resolve, and its generated pages match the source."""

import ast
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest
from support.server import ChatServer, by_step

import loopbook
from loopbook.core.events import Event
from loopbook.testing import call

ROOT = Path(__file__).parent.parent
README = ROOT / "README.md"
INDEX = ROOT / "docs/index.md"
MANUAL_PAGES = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [README, ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *MANUAL_PAGES]


def get_page_name(page):
    return page.relative_to(ROOT).as_posix()


def find_code_blocks(page, info_string="python"):
    return re.findall(rf"(?ms)^```{info_string}\n(.*?)^```$", page.read_text(encoding="utf-8"))


def read_prose(page):
    return re.sub(r"(?ms)^```.*?^```$", "", page.read_text(encoding="utf-8"))


def find_links(page):
    """Return the target path and the anchor, which may be empty, of each relative link in `page`."""
    links = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", read_prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        links.append((target.resolve(), anchor))
    return links


def find_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"(?m)^#+ (.+)$", read_prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture(scope="module")
def generated_pages():
    return runpy.run_path(str(ROOT / "scripts/build_reference.py"))["build_pages"]()


def mark_if_slow(page):
    """The examples of the MCP guide start servers."""
    return pytest.param(page, marks=pytest.mark.slow) if page.name == "mcp.md" else page


@pytest.mark.parametrize("page", [mark_if_slow(page) for page in PAGES if find_code_blocks(page)], ids=get_page_name)
def test_examples_run(page, tmp_path, monkeypatch):
    script = tmp_path / "page.py"
    script.write_text("\n".join(find_code_blocks(page)), encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")
    with ChatServer(lambda _: "A scripted answer.") as server:
        for name, value in (server.env | {"MODEL": "test"}).items():
            monkeypatch.setenv(name, value)
        runpy.run_path(str(script), run_name="__main__")


@pytest.mark.parametrize("page", [page for page in PAGES if find_code_blocks(page, "python no-run")], ids=get_page_name)
def test_no_run_examples_compile(page):
    for block in find_code_blocks(page, "python no-run"):
        compile(block, page.name, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_links_and_anchors_resolve(page):
    broken_links = [
        f"{target}#{anchor}"
        for target, anchor in find_links(page)
        if not target.exists() or (anchor and anchor not in find_anchors(target))
    ]
    assert broken_links == []


def test_index_lists_every_page():
    listed_pages = {target for target, _ in find_links(INDEX)}
    assert [page for page in MANUAL_PAGES if page != INDEX and page.resolve() not in listed_pages] == []


def test_readme_shows_the_real_loop():
    source = (ROOT / "src/loopbook/runtime/loop.py").read_text(encoding="utf-8")
    assert find_code_blocks(README, "python no-run") == [source[source.index("async def run_loop") :]]


def test_tutorial_shows_the_real_bare_loop():
    [block] = find_code_blocks(ROOT / "docs/tutorial/from-scratch.md", "python no-run")
    assert block in (ROOT / "examples/from_scratch.py").read_text(encoding="utf-8")


def test_generated_pages_are_current(generated_pages):
    stale_pages = [page.name for page, text in generated_pages.items() if page.read_text(encoding="utf-8") != text]
    assert stale_pages == [], "Run scripts/build_reference.py."


def test_api_reference_has_every_exported_name(generated_pages):
    text = generated_pages[ROOT / "docs/reference/api.md"]
    assert [name for name in loopbook.__all__ if f"\n### {name}\n" not in text] == []


@pytest.mark.parametrize("event_class", get_args(Event), ids=lambda event_class: event_class.kind)
def test_event_reference_has_every_field(event_class, generated_pages):
    text = generated_pages[ROOT / "docs/reference/events.md"]
    section = text.split(f"\n### {event_class.__name__}\n")[1].split("\n### ")[0]
    assert [name for name in event_class.__struct_fields__ if f"| `{name}` |" not in section] == []


def test_from_scratch_example_runs_without_loopbook(tmp_path):
    script = ROOT / "examples/from_scratch.py"
    assert "loopbook" not in script.read_text()
    replies = by_step(call("stock", item="nut"), call("order", item="nut"), "Nuts are on order.")
    with ChatServer(replies) as server:
        env = os.environ | server.env | {"MODEL": "test"}
        stdout = subprocess.check_output([sys.executable, script, "Restock nuts."], env=env, cwd=tmp_path, text=True)
    assert stdout == "Nuts are on order.\n"
    assert b'"content": "7"' in server.bodies[1]
    assert b"Ordered a box of nuts." in server.bodies[2]

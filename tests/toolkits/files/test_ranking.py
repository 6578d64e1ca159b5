"""The results of `search` for the embedded model."""

import pytest
from support.embedded import EMBEDDED_CONTEXT, ScriptedEmbeddedModel

from loopbook import Agent
from loopbook.testing import call
from loopbook.toolkits.files import read_tools

PADDING = "pass\n" * 100


@pytest.fixture
def search(reader):
    return lambda query: reader.search(query, context=EMBEDDED_CONTEXT)


@pytest.mark.parametrize("query", ["What is the limit on retries?", "upload retries", "retryLimit"])
def test_approximate_match_is_labelled(search, write_files, query):
    write_files({"upload.py": PADDING + "RETRY_LIMIT = 3\n", "other.py": PADDING})
    assert search(query) == "No exact match. The closest lines:\nupload.py\n100: pass\n101: RETRY_LIMIT = 3"


def test_source_precedes_changelog_and_tests(search, write_files):
    write_files(dict.fromkeys(["CHANGELOG.md", "a_test.go", "z.go"], PADDING + "use the timeout\n"))
    assert [row for row in search("timeout").split("\n") if "." in row] == ["z.go", "CHANGELOG.md", "a_test.go"]


def test_definition_precedes_uses(search, write_files):
    write_files({"a.py": "connect()\n" * 100, "b.py": "def connect():\n    pass\n"})
    result = search("connect")
    assert result.startswith("The closest lines:\nb.py\n1: def connect():")
    assert result.endswith("[101 lines match exactly, most in a.py (100), b.py (1).]")


@pytest.mark.parametrize(
    ("name", "heading"),
    [("a.md", "## 2.0\n"), ("a.rst", "2.0\n===\n"), ("a.toml", "[webhooks]\n"), ("a.py", "def send():\n")],
)
def test_passage_starts_with_its_heading(search, write_files, name, heading):
    write_files({name: heading + "    pass\n" * 20 + "    timeout\n"})
    assert f"{name}\n1: {heading.splitlines()[0]}\n" in search("timeout")


def test_signature_is_shown_with_its_parameters(search, write_files):
    write_files({"a.py": "def send(\n    a,\n    b,\n    c,\n    d=4,\n):\n"})
    assert search("send").endswith("5:     d=4,")


def test_few_exact_matches_are_all_shown(search, write_files):
    names = [f"{index}.py" for index in range(5)]
    write_files(dict.fromkeys(names, ("x" * 150 + "\n") * 3 + "MAX_TRIES\n" + ("x" * 150 + "\n") * 3))
    assert search("MAX_TRIES").count("4: MAX_TRIES") == len(names)


def test_result_is_short(search, write_files):
    write_files({f"{index}.txt": "needle\n" * 50 for index in range(50)} | {"min.js": "x " * 9_000 + "needle"})
    assert len(search("needle")) < 1_500


@pytest.mark.parametrize("query", ["absent", "the", "???"])
def test_query_without_a_match(search, write_files, query):
    write_files({"a.py": PADDING})
    assert search(query).startswith("No match.")


def test_embedded_model_gets_the_ranked_result_in_a_run(root, write_files):
    write_files({"a.toml": "[billing]\nport = 1\n", "b.toml": "[webhooks]\nport = 2\n"})
    model = ScriptedEmbeddedModel(call("search", query="port of webhooks"), "2")
    run = Agent(model, tools=read_tools(root)).run("Which port do webhooks use?")
    assert run.calls[0].result.startswith("No exact match. The closest lines:\nb.toml")


def test_exact_match_in_a_long_line_is_shown_next_to_another_match(search, write_files):
    write_files({"a.py": f"{PADDING}timeout = 1\n{'x ' * 200}timeout(2)\n"})
    assert "timeout(2)" in search("timeout")


def test_large_project_is_ranked_from_its_most_promising_files(reader, write_files, monkeypatch):
    monkeypatch.setattr("loopbook.toolkits.files.shortlist.MAX_COST", 30)
    write_files({f"a{index}.py": "send(request)\n" * 20 for index in range(20)})
    write_files({"z.py": "request_quota = 5\n"})
    assert reader.search("quota of a request", context=EMBEDDED_CONTEXT).splitlines()[1] == "z.py"
    assert "[401 lines match exactly" in reader.search("request", context=EMBEDDED_CONTEXT)


def test_rare_term_is_found_beyond_the_line_limit_of_a_file(reader, write_files, monkeypatch):
    monkeypatch.setattr("loopbook.toolkits.files.ranking.MAX_LINES_PER_FILE", 10)
    write_files({"a.py": "send(request)\n" * 50 + "quota = 5\n"})
    assert "51: quota = 5" in reader.search("request quota", context=EMBEDDED_CONTEXT)


@pytest.mark.parametrize(("query", "line"), [("größe limit", "GRÖẞE = 1"), ("izin limit", "\u0130Z\u0130N = 1")])
def test_stems_match_in_any_case_outside_ascii(reader, write_files, query, line):
    write_files({"a.py": line})
    assert line in reader.search(query, context=EMBEDDED_CONTEXT)

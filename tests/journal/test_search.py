"""Full-text search and its index."""

import random
import threading
from datetime import timedelta
from pathlib import Path

import apsw
import pytest

from loopbook import Agent, Journal, UsageError, tool
from loopbook.journal.backends import sqlite
from loopbook.journal.search import index
from loopbook.testing import Reply, ScriptedModel, call

pytestmark = pytest.mark.journal_contract

NOW = timedelta(0)
TEXT = 'INC-20417 ops@example.com /var/log/a.log C:\\Users\\bo say "no" [x] (a OR b*)'
TEXT += " Café STRASSE 发生事故 nul\0byte\n  next"


def record_tool_result(result, id=None, name="agent"):
    @tool(effect="read")
    def look(subject: str):
        if isinstance(result, Exception):
            raise result
        return result

    return Agent(ScriptedModel(call("look", subject="thing"), "fine"), tools=[look], name=name).run("go", id=id)


def search_run_ids(journal, text, **filters):
    return [hit.run_id for hit in journal.search(text, **filters)]


@pytest.mark.parametrize("wrap", [str, lambda text: {"json": text}])
def test_pasted_text_is_found_and_highlighted(journal, wrap):
    record_tool_result(wrap("padding " * 3_000 + TEXT))
    verbatim_queries = [
        "0417",
        "ops@example.com",
        "/var/log/a.log",
        "C:\\Users\\bo",
        '"no"',
        "[x]",
        "(a OR b*)",
        "事故",
        "故",
    ]
    folded_queries = {
        "cafe": "Café",
        "CAFE\u0301": "Café",
        "straße": "STRASSE",
        "nul\0byte": "nul\0byte",
        "byte next": "byte next",
    }
    for text, expected_highlight in ({text: text for text in verbatim_queries} | folded_queries).items():
        [hit] = journal.search(text, role="tool")
        assert (hit.step, hit.tool, hit.exact) == (1, "look", True)
        assert hit.snippet[slice(*hit.highlights[0])] == expected_highlight
    for absent in ["INC-20418", "故事", "zz*", "cafe NOT tea", "^cafe", "grams:cafe"]:
        assert journal.search(absent) == []


def test_scattered_words_count_only_when_the_phrase_is_nowhere(journal):
    record_tool_result("the disk is full", "apart")
    assert [(hit.run_id, hit.exact) for hit in journal.search("disk full")] == [("apart", False)]
    record_tool_result("disk full", "whole")
    assert search_run_ids(journal, "disk full") == ["whole"]


def test_each_filter_narrows_the_hits(journal):
    record_tool_result("needle", "a", "first")
    record_tool_result(ValueError("needle"), "b", "second")
    Agent(ScriptedModel(Reply("needle", status=400))).run("go", id="c")
    assert search_run_ids(journal, "needle") == [
        "c",
        "c",
        "b",
        "a",
    ]  # the failed request, and the reason the run ended with
    assert search_run_ids(journal, "needle", agent="first") == ["a"]
    assert search_run_ids(journal, "needle", tool="look", limit=1) == ["b"]
    assert [(hit.run_id, hit.step) for hit in journal.search("needle", status="failed", limit=5)] == [("c", 1)] * 2
    assert search_run_ids(journal, "", errors=True, tool="look") == ["b"]
    assert search_run_ids(journal, "thing", role="call") == ["b", "a"]
    assert (
        search_run_ids(journal, "needle", since=NOW) == search_run_ids(journal, "needle", until=timedelta(days=1)) == []
    )


def test_a_search_with_neither_text_nor_filter_is_refused(journal):
    with pytest.raises(UsageError, match="nothing to search"):
        journal.search(" ")


@pytest.mark.parametrize("damage", ["{", '{"kind":"from_the_future"}'])
def test_a_damaged_run_does_not_fail_the_search(journal, damage):
    record_tool_result("needle", "before")
    damaged_key = record_tool_result("needle", "damaged").key
    record_tool_result("needle", "after")
    update = "UPDATE events SET data = ? WHERE run = ? AND kind IN ('replied', 'requested')"
    journal.db.write(lambda sql: sql(update, (damage, damaged_key)))
    assert search_run_ids(journal, "needle") == ["after", "damaged", "before"]
    assert search_run_ids(journal, "thing") == search_run_ids(journal, "th") == ["after", "before"]


def test_keys_reused_after_a_prune_are_indexed_again(journal):
    record_tool_result("alpha", "same")
    assert search_run_ids(journal, "alpha") == ["same"]
    journal.prune(NOW)
    record_tool_result("omega", "same")
    assert (search_run_ids(journal, "alpha"), search_run_ids(journal, "omega")) == ([], ["same"])


@pytest.mark.only_on("sqlite")
def test_pruned_text_leaves_the_files(journal):
    generator = random.Random(1)

    def make_trigram(n):  # the index compresses shared prefixes, so the test looks for a trigram's suffix
        return "".join(chr(0x4E00 + 64 * n + offset) for offset in (0, 5_000, 10_000))

    for n in range(32):
        record_tool_result(f"secret{n:03}x {make_trigram(n)} " * generator.choice([1, 8, 40, 900]), f"r{n}")
        journal.search("secret")
    order = generator.sample(range(32), 32)
    for start in range(0, 32, 8):
        for n in order[start : start + 8]:
            journal.db.write(lambda sql, n=n: sql("UPDATE runs SET updated = 0 WHERE id = ?", (f"r{n}",)), False)
        assert len(journal.prune(timedelta(days=1))) == 8
        stored = b"".join(file.read_bytes() for file in Path(journal.location).parent.iterdir())
        assert {n for n in range(32) if b"secret%03dx" % n in stored} == set(order[start + 8 :])
        assert not any(make_trigram(n)[1:].encode() in stored for n in order[: start + 8])
        assert len(journal.search("secret", limit=None)) == 24 - start


def test_concurrent_searches_tolerate_runs_between_index_batches(journal, monkeypatch):
    monkeypatch.setattr(index, "BATCH_EVENTS", 10)
    for _ in range(8):
        record_tool_result("needle")
    counts = []

    def search():
        counts.append(len(Journal().search("needle", progress=lambda done, total: record_tool_result("other"))))

    threads = [threading.Thread(target=search) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert counts == [8, 8] and search_run_ids(journal, "other")


@pytest.mark.parametrize("partly_indexed", [False, True])
@pytest.mark.only_on("sqlite")
def test_a_read_only_journal_is_searched(journal, monkeypatch, partly_indexed):
    record_tool_result("needle", "old")
    if partly_indexed:
        journal.search("needle")
    record_tool_result("needle", "new")
    connect = apsw.Connection  # by flag, since root ignores a file's mode
    monkeypatch.setattr(apsw, "Connection", lambda path: connect(path, flags=apsw.SQLITE_OPEN_READONLY))
    journal.db = sqlite.Sqlite(journal.location)
    assert search_run_ids(journal, "needle") == ["new", "old"]

"""Large texts and media, which the journal stores in chunks."""

import json
import random
import signal
import subprocess
import sys
import tracemalloc
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopbook import (
    Agent,
    Context,
    Deferred,
    Journal,
    JournalError,
    Limits,
    Media,
    UsageError,
    Worker,
    tool,
    workflow,
)
from loopbook.core.events import CallFinished
from loopbook.journal import event_chunks, messages, repository
from loopbook.journal.event_chunks import Chunk, ChunkScanner
from loopbook.journal.search import text as search_text
from loopbook.journal.search import trigrams
from loopbook.testing import ScriptedModel, call
from loopbook.tools import json_text
from loopbook.tools.results import serialize_result

CHUNK_LENGTH = 300
TEXT = "".join(f'line {index}: "café" \\ 日本語 🙂\t\n' for index in range(200))
IMAGES = tuple(Media(random.Random(size).randbytes(size), "image/png") for size in (20_000, 10, 9_001))
KILLED_PROGRAM = """
import os, signal
from loopbook import Agent, tool
from loopbook.journal import event_chunks
from loopbook.testing import ScriptedModel, call

def insert_and_kill(*arguments, insert_chunks=event_chunks.insert_chunks):
    insert_chunks(*arguments)
    os.kill(os.getpid(), signal.SIGKILL)

@tool(effect="read")
def fetch():
    return "x" * 6_000_000

event_chunks.insert_chunks = insert_and_kill
Agent(ScriptedModel(call("fetch")), tools=[fetch]).run("go", id="killed")
"""


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(event_chunks, "CHUNK_LENGTH", CHUNK_LENGTH)
    monkeypatch.setattr(search_text, "OVERLAP_CHARS", 40)


def build_agent(result, **settings):
    @tool(effect="read")
    def fetch():
        return result() if callable(result) else result

    def reply(request):
        return "done" if any(message["role"] == "tool" for message in request["messages"]) else call("fetch")

    return Agent(ScriptedModel(then=reply), tools=[fetch], context=Context(compact=False), **settings)


def select_value(journal, query):
    [(value,)] = journal.db.read(lambda sql: list(sql(query)))
    return value


def count_chunks(journal):
    return select_value(journal, "SELECT count(*) FROM event_chunks")


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.journal_contract
@pytest.mark.usefixtures("small_chunks")
class TestChunkedEvents:
    def test_every_reader_gets_the_whole_values(self, journal):
        agent = build_agent([f"{TEXT}\0", *IMAGES])
        agent.run([f"first {TEXT}", *IMAGES], id="large")
        run = agent.send("large", [f"second {TEXT}", IMAGES[0]])
        assert select_value(journal, "SELECT max(length(data)) FROM events") < 1_000
        assert list(journal.run("large").events) == list(run.events)
        assert list(journal.subscribe("large")) == list(run.events)

    def test_views_have_the_whole_text(self, journal):
        build_agent([TEXT, *IMAGES]).run(f"first {TEXT}")
        assert select_value(journal, "SELECT prompt FROM prompts") == f"first {TEXT}"
        assert select_value(journal, "SELECT result FROM calls") == TEXT

    def test_a_short_text_beside_chunked_media_is_in_the_view_and_the_index(self, journal):
        build_agent(["screenshot", IMAGES[0]]).run("go")
        assert select_value(journal, "SELECT result FROM calls") == "screenshot"
        assert [hit.snippet for hit in journal.search("screenshot")] == ["screenshot"]

    @pytest.mark.parametrize("is_resumed", [False, True])
    def test_requests_refer_to_chunks(self, journal, is_resumed):
        agent = build_agent([TEXT, *IMAGES], limits=Limits(steps=1 if is_resumed else 2))
        run = agent.run([f"first {TEXT}", *IMAGES])
        if is_resumed:
            run = agent.resume(run.id, limits=Limits(steps=2))
        assert json.dumps(TEXT, ensure_ascii=False).encode() in journal.run(run.id).request(2)
        assert select_value(journal, "SELECT max(length(raw)) FROM events WHERE kind = 'requested'") < 400

    def test_a_queued_run_is_claimed_with_its_whole_prompt(self, journal):
        agent = build_agent("ok")
        run = agent.resume(agent.submit(TEXT).id)
        assert run.messages[0].text == TEXT

    def test_queued_messages_have_chunks_until_they_are_delivered_or_discarded(self, journal):
        agent = build_agent("ok")
        agent.submit("go", id="chat")
        for _ in range(2):  # the second call compares the digests
            agent.submit_message("chat", [f"first {TEXT}", *IMAGES], idempotency_key="m1")
        with pytest.raises(UsageError, match="different message"):
            agent.submit_message("chat", [f"first {TEXT}", *reversed(IMAGES)], idempotency_key="m1")
        agent.submit_message("chat", f"second {TEXT}")
        assert select_value(journal, "SELECT max(length(data)) FROM messages") < 1_000
        with Worker(agent):
            run = journal.wait("chat", timeout=20)
        assert [(event.text, event.media) for event in run.events if event.kind == "sent"] == [
            (f"first {TEXT}", IMAGES),
            (f"second {TEXT}", ()),
        ]
        agent.submit_message("chat", "third")
        agent.submit_message("chat", f"discarded {TEXT}")
        journal.db.write(lambda sql: messages.discard_queued_messages(sql, 1))
        assert select_value(journal, "SELECT count(*) FROM event_chunks WHERE seq < 0") == 0

    def test_a_steering_message_and_the_result_of_a_workflow_have_chunks(self, journal):
        @workflow
        async def pipeline(flow) -> str:
            return f"{TEXT} omega"

        agent = build_agent("ok")
        journal.steer(agent.submit("go", id="steered").id, f"{TEXT} omega")
        agent.resume("steered")
        pipeline.run(id="returned")
        assert select_value(journal, "SELECT max(length(data)) FROM events WHERE kind IN ('steered', 'returned')") < 200
        assert b"omega" in journal.run("steered").request(1)
        assert pipeline.resume("returned").output == f"{TEXT} omega"
        assert {hit.run_id for hit in journal.search("omega")} == {"steered", "returned"}

    def test_a_deferred_result_passes_through_the_inbox(self, journal):
        def defer():
            raise Deferred

        agent = build_agent(defer)
        [item] = agent.run(f"first {TEXT}", id="deferred").pending
        for _ in range(2):  # the second call compares the result with the stored one
            journal.complete(item.key, [TEXT, *IMAGES])
        assert select_value(journal, "SELECT length(data) FROM inbox") < 1_000
        prompt, _, result, _ = agent.resume("deferred").messages
        assert (prompt.text, result.text, result.media) == (f"first {TEXT}", TEXT, IMAGES)

    @pytest.mark.parametrize("text", ["omega", f"{TEXT} omega"], ids=["short", "chunked"])
    @pytest.mark.parametrize("outcome", ["result", "error"])
    def test_a_search_finds_a_deferred_result(self, journal, text, outcome):
        def defer():
            raise Deferred

        agent = build_agent(defer)
        [item] = agent.run("go", id="deferred").pending
        journal.complete(item.key, **{outcome: text})
        agent.resume("deferred")
        [hit] = journal.search("omega", tool="fetch")
        assert (hit.role, hit.is_error) == ("tool", outcome == "error")

    def test_a_fork_outlives_its_source_with_only_its_own_chunks(self, journal):
        agent = build_agent(TEXT)
        agent.run(f"first {TEXT}", id="source")
        chunk_count = count_chunks(journal)
        agent.send("source", f"second {TEXT}")
        fork = journal.fork("source", 1)
        assert journal.prune(timedelta(0)) == ["source"]
        assert count_chunks(journal) == chunk_count
        assert [message.text for message in agent.resume(fork.id).messages] == [f"first {TEXT}", "", TEXT, "done"]
        assert journal.run(fork.id).request(1)
        journal.delete(fork.id)
        assert count_chunks(journal) == 0

    @pytest.mark.parametrize("is_chunked", [True, False], ids=["chunked", "inline_as_in_format_1"])
    @pytest.mark.parametrize("is_subagent", [False, True])
    def test_a_fork_has_the_exact_requests_of_its_source(self, journal, monkeypatch, is_chunked, is_subagent):
        agent = build_agent(TEXT, name="child")
        parent = Agent(ScriptedModel(call("child", task=TEXT), "done"), tools=[agent.as_tool(description="Fetches.")])
        with monkeypatch.context() as patch:
            patch.setattr(event_chunks, "CHUNK_LENGTH", CHUNK_LENGTH if is_chunked else 240_000)
            source = parent.run("go").children[0] if is_subagent else agent.run([TEXT, *IMAGES])
        fork = journal.fork(source.id, 2)
        assert fork.request(2) == source.request(2)

    @pytest.mark.parametrize("offset", [0, 2 * CHUNK_LENGTH - 8, 2 * CHUNK_LENGTH - 1, 2 * CHUNK_LENGTH, 1_500])
    def test_a_search_gives_the_snippet_of_the_whole_text(self, journal, offset):
        filler = "lorem ipsum " * 125
        text = f"{filler[:offset]}Zürich\\nstation{filler[offset:]}"
        build_agent(text).run("go")
        [hit] = journal.search("zurich station")
        expected = search_text.Pattern(["zurich station"]).find_snippet(search_text.Passage("tool", text))
        assert (hit.snippet, hit.highlights, hit.exact) == (*expected, True)

    def test_a_search_requires_all_words_in_any_chunks(self, journal):
        build_agent("ok").run(f"alpha {TEXT} omega")
        [hit] = journal.search("omega alpha")
        assert (hit.snippet[:5], hit.exact) == ("alpha", False)
        assert not journal.search("alpha lineline")
        assert [hit.snippet[:5] for hit in journal.search("", role="user")] == ["alpha"]

    def test_a_text_with_too_many_trigrams_is_still_found(self, journal, monkeypatch):
        monkeypatch.setattr(trigrams, "MAX_DOCUMENT_TRIGRAMS", 10)
        build_agent(f"{TEXT} omega").run("go")
        assert [hit.tool for hit in journal.search("omega", role="tool")] == ["fetch"]
        assert not journal.search("absent")

    @pytest.mark.parametrize("damage", ["DELETE FROM event_chunks", "UPDATE event_chunks SET data = '\"'"])
    def test_a_damaged_chunk_fails_its_run_but_no_search(self, journal, damage):
        build_agent(TEXT).run("prompt", id="damaged")
        journal.db.write(lambda sql: sql(f"{damage} WHERE position = 9"))
        with pytest.raises(JournalError, match="damaged"):
            list(journal.run("damaged").events)
        assert len(journal.search("prompt")) == 1


@pytest.mark.slow
@pytest.mark.only_on("sqlite", "postgres")
def test_a_kill_before_the_commit_leaves_no_chunk(journal):
    assert subprocess.run([sys.executable, "-c", KILLED_PROGRAM]).returncode == -signal.SIGKILL
    assert count_chunks(journal) == 0
    assert journal.run("killed").events[-1].kind == "call_started"


@pytest.mark.only_on("postgres")
def test_a_copy_includes_the_chunks(journal, tmp_path, small_chunks):
    source = Journal(tmp_path / "source.db")
    run = build_agent([TEXT, *IMAGES], journal=source).run(TEXT)
    assert journal.copy_from(source).verified == 2
    assert list(journal.run(run.id).events) == list(run.events)


def test_a_surrogate_in_a_large_text_is_refused_before_the_transaction(small_chunks):
    with pytest.raises(UsageError, match="cannot be journaled"):
        repository.encode_event_row(CallFinished(1, 1, "fetch", f"{TEXT}\ud800"))


@given(
    st.lists(st.text("ab", min_size=1, max_size=6).map(str.encode), max_size=8),
    st.lists(st.text("ab", min_size=1, max_size=9).map(str.encode), max_size=5),
)
def test_scanner_finds_each_substring_of_the_concatenated_chunks(chunks, needles):
    scanner = ChunkScanner(lambda: (Chunk(0, position, data) for position, data in enumerate(chunks)))
    content = b"".join(chunks)
    for needle in needles:
        offset = scanner.find_offset(needle)
        assert content[offset:].startswith(needle) if needle in content else offset == -1


def test_long_strings_in_a_result_are_encoded_like_short_ones(monkeypatch):
    monkeypatch.setattr(json_text, "SLICE_CHARS", 7)
    value = {TEXT: [TEXT, {"short": "a", "long": TEXT[::-1]}, 1.5], "last": TEXT[1:]}
    assert serialize_result(value)[0] == json.dumps(value, ensure_ascii=False)


@pytest.mark.slow
def test_a_large_result_is_not_copied_as_a_whole(journal, monkeypatch):
    monkeypatch.setattr(event_chunks, "CHUNK_LENGTH", 30_000)
    text = 'A "line".\n' * 500_000 + "é"
    payload_bytes = sys.getsizeof(text)
    build_agent("warm-up").run("go")
    agent = build_agent(text)
    assert measure_peak_bytes(lambda: agent.run("go", id="large")) < payload_bytes / 2
    assert measure_peak_bytes(lambda: journal.search("line é")) < payload_bytes / 2
    assert measure_peak_bytes(lambda: journal.run("large").events) < 2.2 * payload_bytes

import json
import os
import subprocess
import sys
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.cli import run_cli

from loopbook import Agent, Journal, ToolContext
from loopbook.errors import JournalError, ToolError, UsageError
from loopbook.journal.memories.repository import MemoryRepository, NewMemory
from loopbook.journal.memories.schema import DIMENSIONS, IDS_PER_SCOPE
from loopbook.testing import ScriptedModel, call
from loopbook.toolkits.memory import Memories, embedding, memory_tools, search

pytestmark = pytest.mark.journal_contract


def embed_randomly(texts):
    """Replaces the model: no two texts are similar, so only their words can match."""
    vectors = [np.random.default_rng(zlib.crc32(text.encode())).normal(size=DIMENSIONS) for text in texts]
    return [(vector / np.linalg.norm(vector)).tolist() for vector in vectors]


@pytest.fixture(autouse=True)
def replace_embedding_model(request, database, monkeypatch):
    if database == "postgres" or not request.node.get_closest_marker("slow"):
        monkeypatch.setattr(embedding, "embed_texts", embed_randomly)


class ScopedTools:
    def __init__(self, journal, scope):
        self._remember, self._find, self._forget = memory_tools(journal, scope=scope)

    def remember(self, fact, key=""):
        return self._remember(fact, ToolContext(key=key))

    def find(self, query):
        return self._find(query, ToolContext())

    def forget(self, id):
        return self._forget(id, ToolContext())


@pytest.fixture
def ann(journal):
    return ScopedTools(journal, "ann")


def list_memory_texts(journal, scope="ann"):
    return [memory.text for memory in Memories(journal).of(scope)]


def run_memory_command(*arguments):
    return run_cli(["memory", *arguments], cwd=".")


def test_a_fact_is_found_until_it_is_forgotten(ann):
    assert ann.find("locker") == "No memory matches."
    ann.remember("The locker code is 4471.")
    ann.remember("Lunch is at noon.")
    found = ann.find("Which lockers?")
    assert found.startswith("[id 1, ") and found.endswith("] The locker code is 4471.")
    assert ann.forget(1) == ann.forget(1) == "Memory 1 is forgotten."
    assert ann.find("locker") == "No memory matches."


def test_scopes_are_isolated(journal, ann):
    bob = ScopedTools(journal, "bob")
    ann.remember("The locker code is 4471.", key="k")
    ann.remember("The bike is red.")
    assert bob.remember("The boat is blue.", key="k") == "Saved as memory 1."
    assert bob.find("The locker code is 4471.") == "No memory matches."
    for id in (2, 0, -IDS_PER_SCOPE + 1, 10**30):
        with pytest.raises(ToolError):
            bob.forget(id)
    with pytest.raises(ToolError):
        ann.forget(IDS_PER_SCOPE + 1)
    Memories(journal).delete("bob", None)
    assert Memories(journal).scopes() == {"ann": 2}


def test_the_scope_comes_from_the_program_and_not_the_model(journal):
    model = ScriptedModel(call("remember", fact="A.", scope="bob"), call("remember", fact="B."), "Done.")
    tools = memory_tools(journal, scope=lambda context: context.deps["user"])
    run = Agent(model, tools=tools).run("Go.", deps={"user": 7})
    assert [tool_call.is_error for tool_call in run.calls] == [True, False]
    assert "scope" not in json.dumps(model.requests[0]["tools"])
    assert [(memory.text, memory.run) for memory in Memories(journal).of("7")] == [("B.", run.id)]


@pytest.mark.parametrize("scope", [None, "", " ", True, ["ann"], "\ud800"])
def test_a_missing_scope_is_refused_rather_than_shared(journal, scope):
    with pytest.raises(UsageError, match="scope"):
        memory_tools(journal, scope=scope)
    with pytest.raises(UsageError, match="scope"):
        ScopedTools(journal, lambda context: scope).remember("A fact.")


def test_a_retried_call_saves_once_and_does_not_undo_a_deletion(journal, ann):
    assert ann.remember("Tea.", key="k") == ann.remember("Tea.", key="k") == ann.remember("Tea.", key="other")
    ann.forget(1)
    ann.remember("Tea.", key="k")
    assert list_memory_texts(journal) == []
    assert ann.remember("Tea.", key="new") == "Saved as memory 2."


def test_saving_leaves_the_earlier_prefix_byte_identical(journal):
    model = ScriptedModel("Hello.", call("remember", fact="Ann likes tea."), "Noted.", "Bye.")
    agent = Agent(model, system="Be brief.", tools=memory_tools(journal, scope="ann"))
    id = agent.run("Hi.").id
    agent.send(id, "I like tea.")
    run = agent.send(id, "Bye.")
    assert list_memory_texts(journal) == ["Ann likes tea."]
    for n in (1, 2, 3):
        assert run.request(n + 1).startswith(run.request(n).removesuffix(b"]}"))


@pytest.mark.parametrize("query", ['"', "a* OR (", "NEAR(x y)", "text:x", "'; --", "x\0y", "\ud800", "日本", "_", "²"])
def test_a_query_is_only_text(ann, query):
    ann.remember("Lunch is at noon.")
    assert ann.find(query) == "No memory matches."


def test_facts_are_bounded_and_one_line(journal, ann):
    for fact in (" ", "x" * 1_001):
        with pytest.raises(ToolError, match="1 to 1,000"):
            ann.remember(fact)
    ann.remember("One.\n[id 9] Two.")
    assert list_memory_texts(journal) == ["One. [id 9] Two."]


def test_each_method_finds_memories_outside_the_others_shortlist(journal, monkeypatch):
    monkeypatch.setattr(search, "SHORTLIST_SIZE", 3)
    notes = [f"note n{n}" for n in range(200)]
    vectors = embed_randomly(notes)
    MemoryRepository(journal).add_memories("ann", list(map(NewMemory, notes, vectors, strict=True)))
    found = search.search_memories(journal, "ann", "n17", vectors[120], 2)
    assert [memory.text for memory in found] == ["note n120", "note n17"]


def test_concurrent_first_saves_are_all_stored(journal, ann):
    barrier = threading.Barrier(8)

    def save_fact(index):
        barrier.wait()
        ann.remember(f"Fact {index}.")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(save_fact, range(8)))
    assert [memory.id for memory in Memories(journal).of("ann")] == list(range(1, 9))


def test_reading_creates_no_tables(journal, ann):
    ann.find("anything")
    assert not journal.db.read(lambda sql: journal.db.has_table(sql, "memories"))


def test_a_newer_format_is_refused(journal, ann):
    ann.remember("Tea.")
    journal.db.write(lambda sql: sql("UPDATE memory_format SET version = 2"))
    with pytest.raises(JournalError, match="newer loopbook"):
        ann.find("tea")


def test_the_cli_lists_and_deletes_memories(journal, ann):
    for fact in ("Tea \x1b[2J.", "Coffee.", "Milk."):
        ann.remember(fact)
    ScopedTools(journal, "bob").remember("Juice.")
    listing = run_memory_command("list").stdout
    assert "Juice." in listing and "Tea \\x1b[2J." in listing
    for invalid_arguments in (["ann"], ["ann", "1", "9"], ["nobody", "--all"]):
        refused = run_memory_command("delete", *invalid_arguments)
        assert refused.returncode == 2 and refused.stderr.count("\n") == 1
    assert run_memory_command("delete", "ann", "1", "3").returncode == 0
    assert [item["text"] for item in json.loads(run_memory_command("list", "ann", "--json").stdout)] == ["Coffee."]
    assert run_memory_command("delete", "ann", "--all").returncode == 0
    assert Memories(journal).scopes() == {"bob": 1}


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_paraphrase_with_no_word_in_common_finds_another_processs_memory():
    save = """
import sys
from loopbook import Journal, ToolContext
from loopbook.toolkits.memory import memory_tools
remember, _, _ = memory_tools(Journal(), scope="ann")
for fact in ("Ann is allergic to peanuts.", "Ann drives a Volvo.", "Ann's daughter plays the cello."):
    remember(fact, ToolContext())
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", save], check=True, env=os.environ)
    ann = ScopedTools(Journal(), "ann")
    assert "Volvo" in ann.find("which car?").splitlines()[0]
    assert "peanuts" in ann.find("foods to avoid").splitlines()[0]
    assert ann.find("kernel scheduler latency") == "No memory matches."

"""Filtering runs by metadata, and erasing them."""

import asyncio
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest

from loopbook import Agent, Deferred, Journal, NotFound, RunBusy, ToolContext, UsageError, tool
from loopbook.journal.maintenance import RUN_TABLES
from loopbook.journal.memories.schema import DIMENSIONS
from loopbook.testing import ScriptedModel, call
from loopbook.toolkits.memory import Memories

pytestmark = pytest.mark.journal_contract

VECTOR = [0.05] * DIMENSIONS


def build_parent():
    def reply(request):
        last_message = request["messages"][-1]
        return "Done." if last_message["role"] == "tool" else call("child", task=last_message["content"])

    child = Agent(ScriptedModel(then="Found."), name="child", system=lambda context: f"Serve {context.metadata}.")
    return Agent(ScriptedModel(then=reply), tools=[child.as_tool()], name="parent")


def count_rows(journal, table):
    return journal.db.read(lambda sql: list(sql(f"SELECT count(*) FROM {table}")))[0][0]


def read_files(journal):
    return b"".join(path.read_bytes() for path in Path(journal.location).parent.iterdir())


def test_metadata_filters_runs_search_and_stats(journal):
    agent = build_parent()
    agent.run("needle", id="a1", metadata={"tenant": "a", "user": "1"})
    agent.run("needle", id="a2", metadata={"tenant": "a", "user": "2"})
    agent.run("needle", id="b1", metadata={"tenant": "b", "user": "1"})
    agent.run("needle", id="none")
    assert [run.id for run in journal.runs(metadata={"tenant": "a"})] == ["a2", "a1"]
    tree_ids = {run.id for run in journal.run("a1").walk_tree()}
    metadata = {"tenant": "a", "user": "1"}
    assert {run.id for run in journal.runs(metadata=metadata, children=True)} == tree_ids
    assert {hit.run_id for hit in journal.search("needle", metadata=metadata)} == tree_ids
    assert {hit.run_id for hit in journal.search("", metadata=metadata)} == tree_ids
    assert [(group.name, group.runs) for group in journal.stats(metadata=metadata)] == [("child", 1), ("parent", 1)]
    groups = journal.stats("metadata.tenant")
    assert [(group.name, group.requests.count) for group in groups] == [("", 3), ("a", 6), ("b", 3)]
    with pytest.raises(UsageError, match="strings"):
        journal.runs(metadata={"tenant": None})


def test_delete_removes_children_forks_messages_and_memories(journal):
    agent = build_parent()
    memories = Memories(journal)
    child_id = agent.run("go", id="r").children[0].id
    journal.fork("r", 1, id="pruned")
    journal.fork("pruned", 1, id="fork-of-fork")
    journal.fork(child_id, 0, id="fork-of-child")
    journal.db.write(lambda sql: sql("UPDATE runs SET updated = 0 WHERE id = 'pruned'"))
    assert journal.prune(timedelta(days=1), unfinished=True) == ["pruned"]
    agent.submit_message("r", "first", idempotency_key="1")
    agent.submit_message("r", "second", idempotency_key="2")
    memories.add("shared", "from the child", VECTOR, run=child_id)
    memories.add("shared", "from elsewhere", VECTOR, run="other")
    with pytest.raises(UsageError, match="sub-agent"):
        journal.delete(child_id)
    assert journal.delete("r", dry_run=True) == journal.delete("r") == ["r", "fork-of-fork", "fork-of-child"]
    assert not any(count_rows(journal, table) for table in ("runs", "blobs", *RUN_TABLES))
    assert [memory.text for memory in memories.of("shared")] == ["from elsewhere"]
    with pytest.raises(NotFound):
        journal.delete("r")


def test_delete_finds_the_memories_of_a_pruned_run(journal):
    memories = Memories(journal)
    for tenant in ("acme", "zenith"):
        run = build_parent().run("go", id="reused", metadata={"tenant": tenant, "plan": "free"})
        memories.add("shared", f"from {tenant}", VECTOR, run=run.children[0].id)
        journal.db.write(lambda sql: sql("UPDATE runs SET updated = 0"))
        assert journal.prune(timedelta(days=1)) == ["reused"]
    journal.delete(metadata={"tenant": "zenith", "plan": "free"})
    assert [memory.text for memory in memories.of("shared")] == ["from acme"]
    assert count_rows(journal, "memory_metadata") == 2


@pytest.mark.parametrize("arguments", [{}, {"metadata": {}}, {"id": "r", "metadata": {"a": "b"}}])
def test_delete_never_selects_everything(journal, arguments):
    with pytest.raises(UsageError, match="either"):
        journal.delete(**arguments)


def test_a_live_run_is_deleted_only_after_its_write_has_ended(journal):
    has_started = threading.Event()
    may_finish = threading.Event()

    @tool
    def write(context: ToolContext):
        has_started.set()
        may_finish.wait(20)
        Memories(journal).add("user", "saved late", VECTOR, run=context.run_id)

    agent = Agent(ScriptedModel(then=call("write")), tools=[write])
    with ThreadPoolExecutor() as pool:
        execution = pool.submit(agent.run, "go", id="r")
        assert has_started.wait(20)
        with pytest.raises(RunBusy, match="still live"):
            journal.delete("r", timeout=0.1)
        assert count_rows(journal, "inbox") == 1
        deletion = pool.submit(journal.delete, "r")
        may_finish.set()
        assert (deletion.result(), execution.result().status) == (["r"], "cancelled")
    assert Memories(journal).scopes() == {} and not count_rows(journal, "events")


@pytest.mark.only_on("sqlite")
@pytest.mark.parametrize("run_count", [30, pytest.param(900, marks=pytest.mark.slow)])
def test_no_byte_of_a_deleted_tenant_remains_in_the_files(journal, run_count):
    generator = random.Random(7)
    tenants = [f"zq{letter * 6}tenant" for letter in "abcdef"]
    agent = build_parent()

    async def run_conversation(number):
        tenant = generator.choice(tenants)
        run_id = f"{generator.getrandbits(32):x}-{tenant}"
        await agent.arun(f"{tenant} " * generator.choice([1, 9, 300]), id=run_id, metadata={"tenant": tenant})
        Memories(journal).add(tenant, f"{tenant} fact {number}", VECTOR, run=run_id)

    async def run_conversations():
        await asyncio.gather(*map(run_conversation, range(run_count)))

    asyncio.run(run_conversations())
    for tenant in tenants:
        assert journal.search(tenant) and tenant.encode() in read_files(journal)
        assert journal.delete(metadata={"tenant": tenant})
        assert read_files(journal).count(tenant[2:8].encode()) == 0
        assert journal.search(tenant) == []


@pytest.mark.only_on("postgres")
def test_a_copy_has_the_metadata_and_the_pending_items(journal, tmp_path):
    def render():
        raise Deferred

    source = Journal(tmp_path / "source.db")
    agent = Agent(ScriptedModel(call("render")), tools=[render], journal=source)
    [item] = agent.run("go", id="r", metadata={"tenant": "a"}).pending
    journal.copy_from(source)
    assert journal.pending(metadata={"tenant": "a"}) == [item]
    assert journal.complete(item.key, "a.png") == "r"

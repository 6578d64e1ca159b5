"""Exact bytes, storage size, unusable files, syncing and listing."""

import hashlib
import itertools
import os
import random
import shutil
import sqlite3
import stat
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest
from support.server import ChatServer, by_step

from loopbook import Agent, Context, Journal, JournalError, Limits, Media, Message, Model, NotFound, UsageError, tool
from loopbook.journal import schema
from loopbook.testing import Reply, ScriptedModel, call

pytestmark = pytest.mark.journal_contract


def generate_random_text(size, seed=0):
    return random.Random(seed).randbytes(size // 2).hex()


@tool(effect="read")
def read(size: int, seed: int = 0):
    return generate_random_text(size, seed)


def measure_disk_usage(journal):
    journal.db.reclaim()
    return sum(file.stat().st_size for file in Path(journal.location).parent.iterdir())


@pytest.mark.parametrize("stream", [True, False])
def test_requests_and_responses_are_the_bytes_on_the_wire(stream):
    special_text = 'quote " slash \\ nul \x00 emoji 🙂 line \u2028 ' * 9
    script = by_step(
        Reply(special_text, [call("read", size=100), call("read", size=30_000), call("nope", text=special_text)]),
        call("read", size=9_000),
        special_text,
        "after a resume",
    )
    with ChatServer(script) as server:
        model = Model("openai-chat:m", base_url=server.url, stream=stream)
        run = Agent(model, tools=[read], system=special_text).run(special_text)
        Agent(model, tools=[read], system="changed").send(run.id, "more")
    stored = Journal().run(run.id)
    assert [stored.request(n) for n in range(1, 5)] == server.bodies
    assert [stored.response(n) for n in range(1, 5)] == server.responses
    for n in (0, 5):
        with pytest.raises(NotFound, match="requests 1 to 4"):
            stored.request(n)


def test_a_request_that_was_modified_fails_its_hash_check(journal):
    run = Agent(ScriptedModel(call("read", size=200), "done"), tools=[read]).run("go")
    journal.db.write(
        lambda sql: sql("UPDATE events SET data = replace(data, ?, 'ffffffff')", (generate_random_text(200)[:8],))
    )
    with pytest.raises(JournalError, match="hash"):
        run.request(2)


@pytest.mark.only_on("sqlite")
def test_storage_is_linear_and_an_image_is_stored_once(journal):
    image = Media(random.Random(1).randbytes(300_000), "image/png")
    seeds = itertools.count()
    model = ScriptedModel(then=lambda _: call("read", size=4_000, seed=next(seeds)))
    agent = Agent(model, tools=[read], limits=Limits(steps=60), context=Context(compact=False))
    empty_size = measure_disk_usage(journal)
    run = agent.run(["Look.", image])
    assert measure_disk_usage(journal) - empty_size < 1.4 * len(run.request(60))


def test_resuming_does_not_store_the_transcript_again(journal):
    agent = Agent(ScriptedModel(then="ok"))
    run = agent.run("go")
    for n in range(60):
        agent.send(run.id, f"message {n}")
    query = "SELECT length(raw) FROM events WHERE kind = 'requested' ORDER BY seq"
    sizes = [size for (size,) in journal.db.read(lambda sql: list(sql(query)))]
    assert sizes[-1] < sizes[1] + 20


@pytest.mark.only_on("sqlite")
def test_a_shared_system_prompt_is_stored_once_and_pruning_frees_the_disk(journal):
    empty_size = measure_disk_usage(journal)
    agent = Agent(ScriptedModel(then="ok"), system=generate_random_text(100_000))
    ids = [agent.run("go").id for _ in range(100)]
    assert measure_disk_usage(journal) - empty_size < 100_000 + 100 * 1_700
    assert journal.prune(timedelta(days=1)) == []
    assert journal.prune(timedelta(0), dry_run=True) == ids and len(journal.runs()) == 100
    assert journal.prune(timedelta(0)) == ids
    assert measure_disk_usage(journal) <= empty_size + 16_384


def test_pruning_keeps_unfinished_runs_whole(journal):
    agent = Agent(ScriptedModel("ok", call("read", size=2), "done"), tools=[read], system=generate_random_text(500))
    finished = agent.run("a")
    unfinished = agent.using(limits=Limits(steps=1)).run("b")
    request = unfinished.request(1)
    assert journal.prune(timedelta(0)) == [finished.id]
    assert journal.run(unfinished.id).request(1) == request
    assert agent.resume(unfinished.id).output == "done"


@pytest.mark.only_on("sqlite")
def test_the_files_are_private_and_hold_no_api_key(journal):
    key = "sk-" + hashlib.sha256(b"key").hexdigest()
    replies = iter([Reply(f"Bad key: {key}", status=401), "done"])
    with ChatServer(lambda _: next(replies)) as server:
        agent = Agent(Model("openai-chat:m", base_url=server.url, api_key=key))
        assert agent.resume(agent.run("go").id).output == "done"
    assert key in str(server.headers[0])
    files = list(Path(journal.location).parent.iterdir())
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}
    assert not any(key.encode() in file.read_bytes() for file in files)


@pytest.mark.only_on("sqlite")
def test_a_memory_journal_stores_nothing(journal, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = Agent(ScriptedModel(call("read", size=2), "done"), tools=[read], journal=":memory:").run("go")
    assert b"go" in run.request(2)
    assert not os.listdir(tmp_path) and not os.path.exists(journal.location)


def write_garbage(path):
    path.write_bytes(b"not a database at all " * 500)


def write_foreign_database(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("CREATE TABLE invoices (n)")


def write_valid_journal(path):
    source = Journal()
    Agent(ScriptedModel("ok"), journal=source).run(generate_random_text(50_000))
    source.db.reclaim()
    shutil.copy(source.location, path)


def write_newer_journal(path):
    write_valid_journal(path)
    with closing(sqlite3.connect(path)) as db:
        db.execute(f"PRAGMA user_version = {schema.VERSION + 1}")


def write_damaged_journal(path):
    write_valid_journal(path)
    data = path.read_bytes()
    path.write_bytes(data[:16_384] + b"\xff" * (len(data) - 16_384))


@pytest.mark.parametrize(
    ("write_file", "expected_message"),
    [
        (write_garbage, "not a journal"),
        (write_foreign_database, "another program's"),
        (write_newer_journal, "newer loopbook"),
        (write_damaged_journal, "damaged"),
    ],
)
@pytest.mark.only_on("sqlite")
def test_an_unusable_file_is_refused_and_not_modified(tmp_path, write_file, expected_message):
    path = tmp_path / "journal.db"
    write_file(path)
    before = path.read_bytes()
    with pytest.raises(JournalError, match=expected_message):
        Agent(ScriptedModel(), journal=path).run("go")
    assert path.read_bytes() == before


@pytest.mark.only_on("sqlite")
def test_a_directory_is_not_a_journal(tmp_path):
    with pytest.raises(JournalError, match="cannot be opened"):
        Journal(tmp_path).runs()


@pytest.mark.only_on("sqlite")
def test_a_full_database_stops_the_run_before_the_next_tool(journal):
    executed_calls = []

    def write(n: int):
        executed_calls.append(n)
        journal.db.write(lambda sql: list(sql(f"PRAGMA max_page_count = {1 if n == 1 else 10**6}")))
        return generate_random_text(100_000)

    agent = Agent(ScriptedModel([call("write", n=n) for n in range(3)], "done"), tools=[write])
    with pytest.raises(JournalError, match="disk is full"):
        agent.run("go", id="r")
    assert (executed_calls, journal.run("r").status) == ([0, 1], "interrupted")
    journal.db.write(lambda sql: list(sql("PRAGMA max_page_count = 1000000")))
    run = agent.resume("r")
    assert (run.calls[0].result, run.pending[0].args, executed_calls) == (
        generate_random_text(100_000),
        {"n": 1},
        [0, 1],
    )


@pytest.mark.only_on("sqlite")
def test_the_disk_is_synced_before_each_write_and_not_before_reads(journal, monkeypatch):
    log = []
    real_sync = journal.db._sync

    def record_sync():
        real_sync()
        log.append("sync")

    monkeypatch.setattr(journal.db, "_sync", record_sync)

    def record_call(name: str):
        log.append(name)

    tools = [tool(name="read", effect="read")(record_call), tool(name="write")(record_call)]
    Agent(ScriptedModel(call("read", name="read"), call("write", name="write"), "done"), tools=tools).run("go")
    assert log == ["read", "sync", "write", "sync"]


@pytest.mark.parametrize(
    ("filters", "expected_ids"),
    [
        ({}, ["2", "1"]),
        ({"limit": 1}, ["2"]),
        ({"agent": "a"}, ["1"]),
        ({"status": "failed"}, ["2"]),
        ({"since": timedelta(hours=1)}, ["2", "1"]),
        ({"until": timedelta(hours=1)}, []),
    ],
)
def test_runs_are_filtered_and_listed_newest_first(journal, filters, expected_ids):
    Agent(ScriptedModel("ok"), name="a").run("go", id="1")
    Agent(ScriptedModel(Reply("no", status=400)), name="b").run("go", id="2")
    assert [run.id for run in journal.runs(**filters)] == expected_ids


def test_an_unknown_status_is_refused(journal):
    with pytest.raises(UsageError, match="not a status"):
        journal.runs(status="finished")


def test_float_limits_are_stored_in_a_readable_form(journal):
    agent = Agent(ScriptedModel("ok"), limits=Limits(steps=0))
    run = agent.resume(agent.run("go").id, limits=Limits(steps=float("inf"), tokens=1e6))
    assert journal.run(run.id).output == "ok"


def test_an_event_that_cannot_be_decoded_is_not_stored(journal):
    agent = Agent(ScriptedModel("ok"))
    with pytest.raises(UsageError, match="cannot be journaled"):
        agent.run([Message("user", "a"), Message("assistant", "b", reasoning=None), Message("user", "c")])
    assert journal.runs() == []


def test_special_characters_survive_and_the_views_read_them(journal):
    special_text = 'nul\0 \\u0000 \\\\\0 \\ud800 "q" ? $1 %s \U0010ffff é'

    @tool(effect="read")
    def echo(text: str):
        return text

    Agent(ScriptedModel(Reply(special_text, [call("echo", text=special_text)]), "ok"), tools=[echo]).run(
        special_text, id="? $1 %s"
    )
    run = journal.run("? $1 %s")
    assert (run.prompt, run.calls[0].args, run.calls[0].result) == (special_text, {"text": special_text}, special_text)
    query = "SELECT prompt, text, result FROM prompts, requests, calls ORDER BY requests.seq LIMIT 1"
    expected_text = special_text.replace("\0", "\ufffd") if journal.db.is_shared else special_text
    assert journal.db.read(lambda sql: list(sql(query))) == [(expected_text,) * 3]
    assert [(group.requests.count, group.calls.count) for group in journal.stats()] == [(2, 1)]


def test_a_step_that_is_not_a_number_is_refused(journal):
    run = Agent(ScriptedModel("ok")).run("go")
    with pytest.raises(UsageError, match="whole number, not '1'"):
        journal.fork(run.id, "1")

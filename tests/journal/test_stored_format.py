"""Journals that earlier releases stored. They are never regenerated: each must always open and read the same."""

import gzip
import json
from hashlib import sha256
from pathlib import Path

import pytest

from loopbook import Agent, Journal, ask_user, tool
from loopbook.testing import ScriptedModel

FIXTURES = Path(__file__).parent / "fixtures"


def hash_bytes(data):
    return sha256(data).hexdigest()[:12]


def describe_run(run):
    requests = range(1, sum(event.kind == "requested" for event in run.events) + 1)
    # The fixture lists only the items that a process has asked about, without the write of a dead one.
    asked_ids = {event.id for member in run.walk_tree() for event in member.events if event.kind == "asked"}
    return {
        "status": run.status,
        "output": run.output if run.status == "done" else None,
        "events": [event.kind for event in run.events],
        "messages": [[message.role, hash_bytes(message.text.encode()), len(message.media)] for message in run.messages],
        "calls": [[call.tool, call.args, call.is_error] for call in run.calls],
        "pending": [[pending.id, pending.kind, pending.args] for pending in run.pending if pending.id in asked_ids],
        "tokens": run.usage.total_tokens,
        "exchanges": [hash_bytes(run.request(number) + run.response(number)) for number in requests],
    }


@pytest.fixture(params=[1])
def stored(request, tmp_path):
    path = tmp_path / "old.db"
    path.write_bytes(gzip.decompress((FIXTURES / f"format-{request.param}.db.gz").read_bytes()))
    return Journal(path), json.loads((FIXTURES / f"format-{request.param}.json").read_text())


def test_a_stored_journal_reads_as_when_it_was_written(stored):
    journal, expected = stored
    assert {run.id: describe_run(run) for run in journal.runs(children=True)} == expected
    assert {hit.run_id for hit in journal.search("smörgåsbord 900")} >= {"done"}


def test_unfinished_runs_of_a_stored_journal_can_be_resumed(stored):
    journal, _ = stored
    posts = []

    @tool(approval=True)
    def post(text: str):
        posts.append(text)

    agent = Agent(ScriptedModel(then="ok"), tools=[post, ask_user], journal=journal)
    journal.approve(journal.run("waiting").pending[0].id)
    assert (agent.resume("waiting").output, posts) == ("ok", ["later"])
    assert (agent.resume("killed").pending[0].kind, posts) == ("in_doubt", ["later"])

"""Listing, filtering and deleting among many runs, from Python, the command line and the web page."""

import asyncio
import itertools

from cases import assert_done, build_agent, register_case, step
from interfaces import capture_cli, start_web_page
from server import format_directive

from loopbook import tool

TENANT_SIZE = 10  # the number of tenants grows, so a filter matches the same number of runs at each size
REQUEST_COUNT = 20


def create_runs(count):
    """Create `count` runs, of which the last of each tenant waits for an approval, and return their journal."""
    agent = build_agent("openai")
    guarded_agent = build_agent("openai", [tool(effect="read", approval=True)(step)])
    for index in range(count):
        tenant, position = divmod(index, TENANT_SIZE)
        options = {"id": f"run-{index}", "metadata": {"tenant": str(tenant), "plan": "free"}}
        if position == TENANT_SIZE - 1:
            assert guarded_agent.run(format_directive(), **options).status == "waiting"
        else:
            assert_done(agent.run(format_directive(remaining=1 + index % 3, size=100), **options))
    return agent.journal


def measure_library(journal, count):
    metadata = {"plan": "free", "tenant": "3"}
    queries = {
        "runs": lambda: len(journal.runs(metadata=metadata)) == TENANT_SIZE,
        "aruns": lambda: len(asyncio.run(journal.aruns(metadata=metadata))) == TENANT_SIZE,
        "pending": lambda: len(journal.pending(metadata=metadata)) == 1,
        "search": lambda: len(journal.search("Done", metadata=metadata)) == TENANT_SIZE - 1,
        "stats": lambda: journal.stats(metadata=metadata)[0].runs == TENANT_SIZE,
    }
    for name, check_query in queries.items():
        assert check_query(), name
        yield
        assert all(check_query() for _ in range(REQUEST_COUNT))
        yield f"runs: {REQUEST_COUNT} calls of `{name}` for one tenant"
    assert len(journal.stats("metadata.tenant")) == count // TENANT_SIZE
    yield "runs in `stats` by tenant"


def measure_commands():
    for command, expected_text in {"ls": "run-30", "pending": "run-39", "stats": "agent"}.items():
        assert expected_text in capture_cli(command, "--metadata", "tenant=3")
        yield f"runs: `loopbook {command}` for one tenant"
    assert "run-40" in capture_cli("delete", "--metadata", "tenant=4", "--yes", "--json")
    yield "runs: `loopbook delete` of one tenant"


def measure_web_page(client, count):
    yield
    for column, order in itertools.product(("started", "duration", "cost"), ("desc", "asc")):
        rows = client.fetch_json("/api/runs", sort=column, order=order)
        values = [row["updated"] - row["started"] if column == "duration" else row[column] for row in rows]
        assert len(values) == 50
        assert values == sorted(values, reverse=order == "desc")
        yield f"runs: the web page's list by {column}, {order}"
    assert client.fetch_json("/api/inbox")["items"][0]["run_id"] == "run-9"
    assert client.fetch_json("/api/inbox_count")["count"] == min(count // TENANT_SIZE, 100)
    assert client.fetch_json("/api/stalled")["items"] == []
    yield "runs: the web page's Inbox"
    assert client.fetch_json("/api/run", id="run-9")["pending"]
    yield "runs: the web page's data of one"
    assert client.fetch_json("/api/stats")["agent"][0]["runs"] == count
    yield "runs in the web page's statistics"


@register_case("listings", sizes=[130, 1_300])
def measure_listings(count):
    journal = create_runs(count)
    yield from measure_library(journal, count)
    with start_web_page() as client:
        yield from measure_web_page(client, count)
    yield
    yield from measure_commands()
    assert len(journal.delete(metadata={"tenant": "5"})) == TENANT_SIZE
    yield "runs: `delete` of one tenant"
    assert len(asyncio.run(journal.adelete(metadata={"plan": "free"}))) == count - 2 * TENANT_SIZE
    yield "runs through `adelete`"

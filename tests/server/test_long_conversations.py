"""The work of a request does not grow with the history."""

import pytest
from support.chat_client import ChatClient, join_text

from loopbook.server import projection_cache
from loopbook.server.projection import Projection
from loopbook.server.projection_cache import ProjectionCache


@pytest.fixture
def applied_events(monkeypatch):
    """The events that any projection applies. The cache stores a projection after every step."""
    events = []
    apply_event = Projection._apply_event

    def record_event(projection, event):
        events.append(event)
        apply_event(projection, event)

    monkeypatch.setattr(Projection, "_apply_event", record_event)
    monkeypatch.setattr(projection_cache, "MIN_EVENT_COUNT", 1)
    return events


def project_without_cache(agent, run_id, events):
    projection = Projection(run_id, agent.config)
    projection.apply_events(events)
    return projection


@pytest.mark.slow
def test_message_applies_only_recent_events(url, applied_events):
    alice = ChatClient(url, "alice")
    for index in range(30):
        applied_events.clear()
        assert join_text(alice.send_text(str(index))) == f"Echo: {index}"
    assert len(applied_events) < 20
    applied_events.clear()
    assert len(alice.get_history()["messages"]) == 60
    assert len(applied_events) < 20


@pytest.mark.slow
def test_cached_projection_equals_a_new_one_after_every_event(url, agent, applied_events):
    manager = ChatClient(url, "manager")
    for text in ("lookup", "refund", "rude", "fail", "crash", "locate", "delegate", "chart", "handoff", "Hi"):
        manager.send_text(text)
        if text == "refund":
            manager.post_approval()
    [run] = agent.journal.runs()
    cache = ProjectionCache(agent.config)
    for event_count in range(1, len(run.events) + 1):
        events = run.events[:event_count]
        projection = cache.project_events(run.id, events)
        assert projection.turns == project_without_cache(agent, run.id, events).turns
        projection.apply_events(run.events[event_count:])  # must not change the cached one


def test_deleted_conversation_is_not_served_from_the_cache(url, journal, applied_events):
    alice = ChatClient(url, "alice")
    for text in ("Old", "New"):
        alice.send_text(text)
        assert [message["parts"][-1]["text"] for message in alice.get_history()["messages"]] == [text, f"Echo: {text}"]
        journal.delete(journal.runs()[0].id)


def test_cache_evicts_the_least_recently_used_conversation(agent, applied_events, monkeypatch):
    events = agent.run("x" * 10_000).events
    monkeypatch.setattr(projection_cache, "MAX_CACHE_BYTES", 100_000)  # two of these conversations
    cache = ProjectionCache(agent.config)
    cold_run_ids = []
    for run_id in "abacab":
        applied_events.clear()
        cache.project_events(run_id, events)
        if len(applied_events) == len(events):
            cold_run_ids.append(run_id)
    assert cold_run_ids == list("abcb")

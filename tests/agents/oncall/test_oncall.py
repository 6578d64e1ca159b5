from functools import partial

import pytest
from support.embedded import ScriptedEmbeddedModel
from support.oncall import POST_CALL, READ_CALLS, WEBHOOK_PATH, build_agent
from support.site import respond_with

from loopbook.agents import oncall
from loopbook.testing import crash_test

build_embedded_agent = partial(build_agent, model_class=ScriptedEmbeddedModel)


def get_reminders(run):
    return [(event.text, event.required_tool) for event in run.events if event.kind == "nudged"]


def test_run_stops_if_the_model_checks_nothing(backend):
    assert build_agent(backend).run("Digest").status == "stopped"


def test_other_models_get_no_reminder_to_post(backend):
    assert get_reminders(build_agent(backend, READ_CALLS).run("Write this morning's digest.")) == []


def test_model_can_post_after_a_reminder(backend):
    assert build_embedded_agent(backend, READ_CALLS, "db is down", POST_CALL).run("Digest").output == "Done."
    assert backend.posts == ["db is down"]


@pytest.mark.parametrize(
    ("prompt", "expected_output"),
    [
        ("Look around.", "Second answer."),
        ("Could you write the digest?", "Second answer."),
        ("Is all well?", "First answer."),
    ],
)
def test_reminder_to_post_is_sent_once_unless_the_prompt_is_only_a_question(backend, prompt, expected_output):
    assert (
        build_embedded_agent(backend, READ_CALLS, "First answer.", "Second answer.").run(prompt).output
        == expected_output
    )
    assert backend.posts == []


def test_unqualified_command_requires_each_missing_call(backend):
    run = build_embedded_agent(backend, READ_CALLS[0], "Done.", READ_CALLS[1]).run("Write this morning's digest.")
    assert get_reminders(run) == [(oncall.CALL_INSTRUCTIONS[name], name) for name in ("list_incidents", "post_digest")]


@pytest.mark.parametrize("prompt", ["Write the digest, but don't post it.", "Send me the digest."])
def test_qualified_command_requires_no_call(backend, prompt):
    run = build_embedded_agent(backend, READ_CALLS[0], "Done.", READ_CALLS[1]).run(prompt)
    assert get_reminders(run) == [(oncall.NOTHING_POSTED.text, "")]


@pytest.mark.parametrize(
    "rejection", [respond_with("rate_limited", status=429), respond_with('{"ok": false}')], ids=["429", "not ok"]
)
def test_rejected_digest_is_posted_at_the_next_start(backend, rejection):
    backend.pages[WEBHOOK_PATH] = rejection
    agent = build_agent(backend, READ_CALLS, POST_CALL, *["It could not be posted."] * 4, POST_CALL)
    assert agent.run("Digest", id="today").status == "stopped"
    backend.pages[WEBHOOK_PATH] = respond_with("ok")
    run = agent.run("Digest", id="today")
    assert (run.status, run.calls[-1].result) == ("done", "Posted.")


@pytest.mark.parametrize("approval", ["", "approval = false"])
@pytest.mark.slow
def test_digest_is_posted_once_after_a_crash_at_any_event(backend, approval):
    backend.write_config(approval)
    report = crash_test(build_agent(backend, READ_CALLS, POST_CALL, POST_CALL), "Digest", effects=lambda: backend.posts)
    assert report.ok, report
    assert len(backend.posts) == report.cuts + 2  # once in each trial, and in the two without a crash

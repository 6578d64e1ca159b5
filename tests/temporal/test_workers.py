"""Worker processes, on a real Temporal and a real PostgreSQL."""

import asyncio
import base64
import json
import os
import re
import signal
import subprocess
import sys
import threading
from datetime import datetime
from functools import partial

import pytest
from support.server import ChatServer, by_step
from support.site import Site, respond_with
from support.waiting import wait_until
from temporal import worker_agents
from temporalio.client import Client

from loopbook import temporal
from loopbook.journal.queue import RunQueue
from loopbook.temporal.relay import GROUP_SIZE
from loopbook.testing import call

pytestmark = pytest.mark.slow


def wait_for_run(run_id):
    return temporal.wait(run_id, timeout=60)


def fetch_workflow_histories(address, id_substring=""):
    async def fetch_json():
        client = await Client.connect(address)
        workflow_ids = [workflow.id async for workflow in client.list_workflows() if id_substring in workflow.id]
        handles = map(client.get_workflow_handle, workflow_ids)
        return "".join([(await handle.fetch_history()).to_json() for handle in handles])

    text = asyncio.run(fetch_json())
    return text + "".join(base64.b64decode(data).decode() for data in re.findall(r'"data": "(.*?)"', text))


def test_a_killed_workers_runs_continue_on_another_machine(cluster):
    first = cluster.start_worker()
    temporal.submit("ops", "write a, hold b, write c", id="reading")
    temporal.submit("ops", "write a, helper hold b", id="team")
    temporal.submit("ops", "hold_write a", id="writing")
    wait_until(lambda: len(cluster.read_effects()) == 5)
    second = cluster.start_worker()
    first.kill()
    cluster.release_tools()
    assert wait_for_run("reading").output == "Did 3." and wait_for_run("team").output == "Did 2."
    assert cluster.read_effects("reading") == [("a", first.pid), ("b", first.pid), ("b", second.pid), ("c", second.pid)]
    [doubt] = wait_for_run("writing").pending
    assert doubt.kind == "in_doubt" and cluster.run("resolve writing --result seen").returncode == 0
    assert wait_for_run("writing").output == "Did 1." and len(cluster.read_effects("writing")) == 1


def test_a_frozen_worker_that_wakes_is_fenced(cluster, shared_journal):
    first = cluster.start_worker()
    temporal.submit("ops", "hold a, write b", id="r")
    wait_until(cluster.read_effects)
    second = cluster.start_worker()
    first.send_signal(signal.SIGSTOP)
    cluster.release_tools()
    events = wait_for_run("r").events
    first.send_signal(signal.SIGCONT)
    wait_until(lambda: "LeaseLost" in first.read_log())
    assert cluster.read_effects() == [("a", first.pid), ("a", second.pid), ("b", second.pid)]
    assert shared_journal.run("r").events == events
    second.terminate()
    second.wait()
    assert wait_for_run(temporal.submit("ops", "write c").id).status == "done"  # the first worker still works


def test_a_worker_that_only_misses_heartbeats_keeps_its_write(cluster):
    cluster.start_worker()
    cluster.start_worker()
    assert wait_for_run(temporal.submit("ops", "block a").id).output == "Did 1."
    assert len(cluster.read_effects()) == 1


def test_a_worker_keeps_its_runs_while_a_tool_holds_the_gil(cluster):
    first = cluster.start_worker()
    temporal.submit("ops", "hold_write a, write b", id="writing")
    temporal.submit("ops", "helper hold a, write b", id="team")
    temporal.submit("ops", "hold a, hold_gil b, write c", id="blocking")
    wait_until(lambda: len(cluster.read_effects()) == 3)
    cluster.start_worker()
    (cluster.directory / "release-blocking").touch()
    wait_until(lambda: len(cluster.read_effects("blocking")) == 3 or temporal.wait("blocking", timeout=0).pending)
    cluster.release_tools()
    assert [wait_for_run(run_id).output for run_id in ("writing", "team", "blocking")] == ["Did 2.", "Did 2.", "Did 3."]
    assert [pid for _, pid in cluster.read_effects()] == [first.pid] * 7


def test_runs_outlive_whoever_submits_or_decides_and_hold_no_worker_while_they_wait(cluster, temporal_server):
    def execute_and_die(statement):
        program = f"import os; from loopbook import Journal, temporal; {statement}; os.kill(os.getpid(), 9)"
        without_temporal = {name: value for name, value in os.environ.items() if name != "TEMPORAL_ADDRESS"}
        assert subprocess.run([sys.executable, "-c", program], env=without_temporal).returncode == -9

    execute_and_die("temporal.submit('ops', 'guarded sEcReT, helper guarded b', id='waits')")
    cluster.start_worker("AGENTS --concurrency 1")
    [first] = wait_for_run("waits").pending
    assert wait_for_run(temporal.submit("ops", "write a").id).status == "done"
    execute_and_die(f"Journal().approve({first.id!r})")
    [second] = wait_for_run("waits").pending
    assert cluster.run(f"approve {second.id}").returncode == 0
    assert wait_for_run("waits").output == "Did 2."

    temporal.submit("ops", "write a", id="reject", deps="reject")
    wait_until(lambda: len(cluster.read_effects("reject")) >= 4)  # a write, and three attempts
    cluster.release_tools()
    assert wait_for_run("reject").output == "Did 1."
    histories = fetch_workflow_histories(temporal_server.address)
    assert '"waits"' in histories and "ValueError" in histories and "sEcReT" not in histories


def test_a_worker_takes_only_its_own_agents_runs_and_only_so_many(cluster, shared_journal, tmp_path):
    temporal.submit("unserved", "write a", id="unserved")
    cluster.start_worker(f"AGENTS --journal {tmp_path / 'other.db'}")  # the same agent and namespace, with free slots
    runs = [temporal.submit("ops", "hold a").id for _ in range(5)]
    cluster.start_worker("AGENTS AGENTS:build --set AGENTS:build.name=second --concurrency 2")
    wait_until(lambda: len(cluster.read_effects()) == 2)
    assert wait_for_run(temporal.submit("second", "write a").id).status == "done"
    assert len(shared_journal.runs(status="running")) == 2
    cancelled = shared_journal.runs(status="running")[0].id
    shared_journal.cancel(cancelled)
    assert wait_for_run(cancelled).status == "cancelled"
    cluster.release_tools()
    assert sorted(wait_for_run(run).status for run in runs) == ["cancelled", *["done"] * 4]
    assert shared_journal.run("unserved").status == "queued" and len(cluster.read_effects()) == 6


def test_a_run_that_lost_its_worker_goes_before_the_backlog(cluster, shared_journal, temporal_server):
    first = cluster.start_worker("AGENTS --concurrency 1")
    temporal.submit("ops", "hold lost", id="lost")
    wait_until(cluster.read_effects)
    cluster.start_worker("AGENTS --concurrency 1")
    backlog = [temporal.submit("ops", "hold new", id=f"lost-{n}").id for n in range(80)]
    journal_id = asyncio.run(RunQueue(shared_journal).load_journal_id())
    fetch_histories = partial(fetch_workflow_histories, temporal_server.address, journal_id)
    wait_until(lambda: fetch_histories().count("ACTIVITY_TASK_SCHEDULED") > 80)
    assert fetch_histories().count("WORKFLOW_EXECUTION_STARTED") <= 81 // GROUP_SIZE + 2
    first.kill()
    wait_until(lambda: '"priorityKey": 1' in fetch_histories())
    cluster.release_tools()
    assert {wait_for_run(run).status for run in ["lost", *backlog]} == {"done"}
    # Priority holds within each of a queue's four partitions, and a poll goes to any of them.
    assert "lost" in [label for label, _ in cluster.read_effects()[1:45]]


def test_a_run_that_is_relayed_again_keeps_its_one_activity(cluster, shared_journal, temporal_server):
    cluster.start_worker("AGENTS --heartbeat-interval 20")
    temporal.submit("ops", "hold a", id="r")
    wait_until(cluster.read_effects)
    journal_id = asyncio.run(RunQueue(shared_journal).load_journal_id())
    fetch_histories = partial(fetch_workflow_histories, temporal_server.address, journal_id)
    shared_journal.steer("r", "Hurry.")  # which makes it due again
    wait_until(lambda: fetch_histories().count("WORKFLOW_TASK_COMPLETED") >= 2)
    histories = fetch_histories()
    assert histories.count("ACTIVITY_TASK_SCHEDULED") == 1 and '"heartbeatTimeout": "60s"' in histories
    assert "heartbeat_interval must be" in cluster.run("worker AGENTS --heartbeat-interval 0").stderr


def test_sigterm_lets_a_write_finish_and_requeues_the_run(cluster, shared_journal):
    first = cluster.start_worker()
    temporal.submit("ops", "hold_write a, write b", id="r")
    wait_until(cluster.read_effects)
    first.terminate()
    wait_until(lambda: "Draining" in first.read_log())
    temporal.submit("ops", "write late", id="late")
    cluster.release_tools()
    assert first.wait() == 0 and shared_journal.run("r").status == shared_journal.run("late").status == "queued"
    second = cluster.start_worker()
    assert wait_for_run("r").output == "Did 2." and cluster.read_effects("r") == [("a", first.pid), ("b", second.pid)]


@pytest.mark.parametrize(("drain", "status"), [(0.5, 0), (600, 130)])
def test_a_drain_ends_at_its_deadline_or_at_a_second_signal(cluster, shared_journal, drain, status):
    worker = cluster.start_worker(f"AGENTS --drain {drain}")
    temporal.submit("ops", "hold a", id="r")
    wait_until(cluster.read_effects)
    worker.terminate()
    wait_until(lambda: "Draining" in worker.read_log())
    if status:
        worker.terminate()
    assert worker.wait() == status and shared_journal.run("r").reason_code == "task_cancelled"


def test_a_scheduled_digest_is_posted_once_per_firing(cluster, shared_journal, monkeypatch):
    script = by_step(call("check_service", name="all"), call("post_digest", text="All is well"), "Posted.")
    with Site() as web_server, ChatServer(script) as model:
        web_server.pages = {"/api": respond_with("ok"), "/hook": respond_with("ok")}
        config = (
            f'services.api = "{web_server.url}/api"\nwebhook = {{ url = "{web_server.url}/hook", approval = false }}'
        )
        (cluster.directory / "oncall.toml").write_text(config)
        for name, value in model.env.items():
            monkeypatch.setenv(name, value)
        workers = [cluster.start_worker("oncall --set config=oncall.toml") for _ in range(2)]
        command = "schedule oncall 'Write the digest.' --cron '*/2 * * * * * *' --tz Asia/Tokyo"
        [id] = {cluster.run(command).stdout.strip() for _ in range(2)}
        wait_until(lambda: len(shared_journal.runs()) >= 2)
        workers[0].terminate()
        wait_until(lambda: len(shared_journal.runs()) >= 4)
        [listed] = json.loads(cluster.run("schedules --json").stdout)
        assert listed["id"] == id and listed["next"].endswith("+09:00")
        assert cluster.run(f"unschedule {id}").returncode == 0 and cluster.run(f"unschedule {id}").returncode == 2
        runs = [wait_for_run(run.id) for run in shared_journal.runs()]
        assert {run.output for run in runs} == {"Posted."}
        assert all(datetime.fromisoformat(run.id.removeprefix(f"{id}-")).second % 2 == 0 for run in runs)
        assert sum(request.method == "POST" for request in web_server.requests) == len(runs)


def test_temporals_own_settings_are_read(cluster):
    (cluster.directory / "temporal.toml").write_text('[profile.default]\nnamespace = "nope"')
    assert "Namespace nope is not found" in cluster.run_in_subprocess("worker AGENTS").stderr
    refused = cluster.run_in_subprocess(
        "schedules", env=os.environ | {"TEMPORAL_API_KEY": "sEcReT"}
    )  # a key is sent only over TLS
    assert "Cannot connect" in refused.stderr and "sEcReT" not in refused.stderr


def test_a_refused_schedule_leaves_the_earlier_one(cluster):
    first = temporal.schedule("ops", "write a", cron="30 8 * * MON-FRI", timezone="Europe/Berlin", id="daily")
    assert (first.next.hour, first.next.minute) == (8, 30)
    refused = cluster.run("schedule ops 'write b' --cron '61 8 * * *' --id daily")
    assert refused.returncode == 2 and "Minute" in refused.stderr
    assert "at most 180" in cluster.run(f"schedule ops 'write b' --cron @daily --id {'d' * 190}").stderr
    assert [(each.prompt, each.cron) for each in temporal.schedules()] == [("write a", first.cron)]


def test_a_firing_that_no_worker_takes_does_not_block_later_ones(cluster, shared_journal, temporal_server):
    temporal.schedule("misspelt", "write a", cron="@every 2s", id="corrected")
    wait_until(lambda: fetch_workflow_histories(temporal_server.address, "firing/corrected"))
    temporal.schedule("ops", "write a", cron="@every 2s", id="corrected")
    cluster.start_worker()
    wait_until(cluster.read_effects, 20)
    temporal.unschedule("corrected")


def test_the_journal_is_enough_when_temporal_loses_everything(cluster, temporal_server, monkeypatch):
    monkeypatch.setattr("loopbook.temporal.relay.REDISPATCH_DELAY_SECONDS", 1)
    temporal.schedule("ops", "write a", cron="0 8 29 2 *")
    temporal.submit("ops", "hold a", id="r")

    def run_worker_until(condition):
        worker = temporal.Worker(worker_agents.build(), drain=0)
        thread = threading.Thread(target=worker.run)
        thread.start()
        try:
            wait_until(condition)
        finally:
            worker.stop()
            thread.join()

    run_worker_until(cluster.read_effects)
    cluster.release_tools()
    temporal_server.stop()
    unreachable = cluster.run_in_subprocess("worker AGENTS")
    assert (
        unreachable.returncode == 1 and f"Cannot connect to Temporal at {temporal_server.address}" in unreachable.stderr
    )
    temporal_server.start()
    assert temporal.schedules()[0].next is None and temporal.wait("r", timeout=0).status == "interrupted"
    run_worker_until(lambda: temporal.wait("r", timeout=0).status == "done")
    assert temporal.schedules()[0].next.day == 29

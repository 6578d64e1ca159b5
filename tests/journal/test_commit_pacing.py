import asyncio
from collections import Counter

import pytest
from support.iterations import record_iterations

from loopbook import JournalError
from loopbook.journal.backends.sqlite import Sqlite
from loopbook.journal.commits import MAX_UNLIMITED_RUNS, MAX_WAKES_PER_ITERATION, GroupCommitter


def create_shared_committer(tmp_path):
    committer = GroupCommitter(Sqlite(str(tmp_path / "journal.db")))
    committer.writer_count = MAX_UNLIMITED_RUNS + 1
    return committer


@pytest.mark.parametrize("operation_name", ["write", "sync"])
def test_waiters_wake_in_order_over_several_iterations(tmp_path, operation_name):
    committer = create_shared_committer(tmp_path)
    committer.db.write(lambda sql: None)
    operations = {"write": lambda _: committer.write("a", lambda sql: None), "sync": lambda _: committer.sync()}
    iterations = asyncio.run(record_iterations(operations[operation_name], 250, cancelled_indexes=range(100, 200)))
    assert list(iterations) == [*range(100), *range(200, 250)]
    assert max(Counter(iterations.values()).values()) == MAX_WAKES_PER_ITERATION


def test_few_runs_wake_together(tmp_path):
    committer = create_shared_committer(tmp_path)
    committer.writer_count = MAX_UNLIMITED_RUNS
    iterations = asyncio.run(record_iterations(lambda _: committer.write("a", lambda sql: None), 90))
    assert list(Counter(iterations.values()).values()) == [90]


def test_write_does_not_overtake_those_that_wait_to_wake(tmp_path):
    committer = create_shared_committer(tmp_path)
    completed = []

    async def write(index):
        await committer.write("a", lambda sql: None)
        completed.append(index)
        if index == 0:
            assert committer.has_backlog
            committer.writer_count = 1  # which permits a commit without the queue
            await write("last")

    async def write_all():
        await asyncio.gather(*map(write, range(90)))

    asyncio.run(write_all())
    assert completed == [*range(90), "last"]
    assert not committer.has_backlog


def test_failed_sync_reaches_every_waiter(tmp_path):
    committer = create_shared_committer(tmp_path)  # its file does not exist

    async def sync_all():
        return await asyncio.gather(*(committer.sync() for _ in range(60)), return_exceptions=True)

    assert [type(error) for error in asyncio.run(sync_all())] == [JournalError] * 60


def test_sync_follows_one_whose_task_was_cancelled_before_it_started(tmp_path):
    committer = create_shared_committer(tmp_path)
    committer.db.write(lambda sql: None)

    async def sync_twice():
        asyncio.Task(committer.sync(), loop=asyncio.get_running_loop(), eager_start=True)
        for task in asyncio.all_tasks() - {asyncio.current_task()}:  # as when the event loop shuts down
            task.cancel()
        await asyncio.sleep(0)
        return await asyncio.gather(committer.sync(), return_exceptions=True)

    assert asyncio.run(sync_twice()) == [None]


def test_sync_that_a_base_exception_interrupts_is_not_reported_as_complete(tmp_path, monkeypatch):
    async def interrupt_sync(_):
        raise GeneratorExit  # unlike KeyboardInterrupt, it does not stop the event loop

    monkeypatch.setattr(Sqlite, "sync", interrupt_sync)
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(create_shared_committer(tmp_path).sync())

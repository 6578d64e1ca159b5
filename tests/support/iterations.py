"""Observes how tasks are spread over iterations of the event loop."""

import asyncio


async def record_iterations(operation, task_count, cancelled_indexes=()):
    """Return the iteration of the event loop in which each task's `operation` returned, in that order."""
    iterations = {}
    iteration = 0

    async def wait_for_operation(index):
        await operation(index)
        iterations[index] = iteration

    tasks = [asyncio.create_task(wait_for_operation(index)) for index in range(task_count)]
    await asyncio.sleep(0)
    for index in cancelled_indexes:
        tasks[index].cancel()
    while not all(task.done() for task in tasks):
        iteration += 1
        await asyncio.sleep(0)
    return iterations

"""Converts a stored run to a task."""

from typing import Any

from ..core.events import Asked
from ..errors import UsageError
from ..journal.run import Run
from .run_inspection import was_continued
from .tasks import Task

MAX_EXACT_ANSWER_CHARS = 40


def task_from_run(run: Run[Any], **columns: Any) -> Task:
    """Create a task with the prompt and `deps` of a run.

    If `columns` has no check, the run is assumed to be correct. The tools that it used become `must_call`, and its
    answer becomes `equals` or, if it is longer than 40 characters, a `rubric`.

    Args:
        run: The run to convert.
        **columns: Fields of `Task`, such as `id` and `contains`.

    Returns:
        The task.

    Raises:
        UsageError: The run started with an attachment or a history, a field is invalid, or `columns` has no check
            and none can be inferred.
    """
    started = run.view.started
    if started.media or started.history:
        raise UsageError(f"Run {run.id} started with an attachment or a history, which a task cannot store.")
    fields = {"prompt": run.prompt, "deps": started.deps} | columns
    task = Task(**fields)
    if task.has_check:
        return task
    return Task(**(fields | _infer_checks(run)))


def _infer_checks(run: Run[Any]) -> dict[str, Any]:
    answer = run.view.answer or ""
    if run.status != "done" or not answer.strip() or was_continued(run):
        raise UsageError(f"Run {run.id} has no answer to its first prompt alone. Specify a check.")
    if _needed_user_input(run):
        raise UsageError(
            f"Run {run.id} needed an approval or a user's answer, which a trial never gets. "
            "Specify a check, such as status=waiting."
        )
    used_tools = [
        call_state.call.tool
        for call_state in run.view.calls
        if call_state.result and not call_state.result.is_error and not call_state.is_final
    ]
    checks: dict[str, Any] = {"must_call": list(dict.fromkeys(used_tools))}
    if len(answer) <= MAX_EXACT_ANSWER_CHARS:
        checks["equals"] = answer
    else:
        checks["rubric"] = f"The answer agrees in substance with this one: {answer}"
    return checks


def _needed_user_input(run: Run[Any]) -> bool:
    events = (event for member in run.walk_tree() for event in member.view.events)
    return any(isinstance(event, Asked) and event.about != "in_doubt" for event in events)

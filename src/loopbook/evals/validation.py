"""The checks on an eval's plan that are made before any trial runs. Each raises `UsageError`."""

from collections.abc import Iterator

from ..errors import UsageError
from .store import Plan
from .tasks import MAX_ID_CHARS

MAX_REPEATS = 1_000


def validate_eval_id(eval_id: str) -> None:
    """Check that `eval_id` can be the first segment of a run id."""
    if not eval_id.strip() or not eval_id.isprintable() or len(eval_id) > MAX_ID_CHARS or "/" in eval_id:
        raise UsageError(
            f"Invalid eval id {eval_id!r:.100}: expected 1 to {MAX_ID_CHARS} printable characters with no slash."
        )


def validate_plan(plan: Plan, stored_plan: Plan | None) -> None:
    """Check that each task of `plan` can both pass and fail, and that the trials of `stored_plan` can be reused."""
    if not 1 <= plan.repeats <= MAX_REPEATS:
        raise UsageError(f"repeats must be from 1 to {MAX_REPEATS:,}, not {plan.repeats}.")
    if stored_plan:
        conflict = next(_find_conflicts(plan, stored_plan), None)
        if conflict:
            raise UsageError(f"Cannot reuse the trials of eval {plan.id}: {conflict}. Start an eval with another id.")
    for task in plan.tasks:
        label = f"Task {task.id} ({task.prompt!r:.60})"
        if not (task.has_check or plan.scorers):
            raise UsageError(f"{label} has no check, so it cannot fail. Add one, such as `contains`, or a scorer.")
        for tool_name in (*task.must_call, *task.must_not_call):
            if tool_name not in plan.tools:
                available = ", ".join(plan.tools)
                raise UsageError(f"{label} names the tool {tool_name!r}, but the agent's tools are: {available}.")


def _find_conflicts(plan: Plan, stored_plan: Plan) -> Iterator[str]:
    for part, stored_digest in stored_plan.digests.items():
        if plan.digests.get(part) != stored_digest:
            yield f"the agent's {part} changed"
    inputs_by_id = {task.id: task.input_json for task in plan.tasks}
    for task in stored_plan.tasks:
        if inputs_by_id.get(task.id) != task.input_json:
            yield f"task {task.id} was removed, or its prompt or deps changed"
    if plan.repeats < stored_plan.repeats:
        yield f"repeats decreased from {stored_plan.repeats} to {plan.repeats}"

"""The comparison of two evals, task by task."""

from statistics import fmean
from typing import Literal, get_args

from msgspec import Struct

from ..errors import UsageError
from .estimators import compute_sign_test
from .results import Report, TaskResult

ChangeKind = Literal["worse", "better", "unpaired", "same"]  # in sort order


class Change(Struct, frozen=True):
    """One task in two evals.

    Attributes:
        id: The id of the task.
        prompt: The prompt of the task.
        change: "worse", "better", "same", or "unpaired" if either eval has no scored trial of the task.
        before: The result in the first eval, or None if that eval does not have the task.
        after: The result in the second eval, or None if that eval does not have the task.
    """

    id: str
    prompt: str
    change: ChangeKind
    before: TaskResult | None
    after: TaskResult | None


class Comparison(Struct, frozen=True):
    """The result of `compare`.

    Attributes:
        before: The id of the first eval.
        after: The id of the second eval.
        difference: The change in pass rate, over the tasks that both evals scored.
        better: The number of tasks whose pass rate rose.
        worse: The number of tasks whose pass rate fell.
        p_value: The p-value of the two-sided sign test on `better` and `worse`.
        tasks: Every task of either eval, with regressions first.
    """

    before: str
    after: str
    difference: float
    better: int
    worse: int
    p_value: float
    tasks: list[Change]


def compare(before: Report, after: Report) -> Comparison:
    """Compare two evals. Tasks are paired by id and prompt.

    Args:
        before: The report of the baseline.
        after: The report to compare with the baseline.

    Returns:
        The change in each task and in the pass rate.

    Raises:
        UsageError: No task has a scored trial in both evals.
    """
    tasks_before = {(task.id, task.prompt): task for task in before.tasks}
    tasks_after = {(task.id, task.prompt): task for task in after.tasks}
    changes = []
    differences = []
    for key in tasks_before | tasks_after:
        task_before = tasks_before.get(key)
        task_after = tasks_after.get(key)
        difference = _subtract_pass_rates(task_before, task_after)
        changes.append(Change(*key, _classify_difference(difference), task_before, task_after))
        if difference is not None:
            differences.append(difference)
    if not differences:
        raise UsageError(f"The evals {before.id} and {after.id} have no scored task in common.")

    sort_order = get_args(ChangeKind)
    better_count = sum(difference > 0 for difference in differences)
    worse_count = sum(difference < 0 for difference in differences)
    return Comparison(
        before=before.id,
        after=after.id,
        difference=fmean(differences),
        better=better_count,
        worse=worse_count,
        p_value=compute_sign_test(better_count, worse_count),
        tasks=sorted(changes, key=lambda task: sort_order.index(task.change)),
    )


def _subtract_pass_rates(before: TaskResult | None, after: TaskResult | None) -> float | None:
    if before and after and before.scored and after.scored:
        return after.passed / after.scored - before.passed / before.scored
    return None


def _classify_difference(difference: float | None) -> ChangeKind:
    if difference is None:
        return "unpaired"
    if difference == 0:
        return "same"
    return "better" if difference > 0 else "worse"

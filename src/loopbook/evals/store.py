"""Saving and loading eval plans and trial scores. Their JSON is stored format: see docs/reference/journal.md."""

import msgspec
from msgspec import Struct

from ..core.messages import escape_surrogates
from ..errors import JournalError, NotFound, UsageError
from ..journal import Journal
from ..journal.evals import EvalRepository
from .results import Report, Summary, TaskResult, Trial
from .tasks import Task


class Plan(Struct, frozen=True):
    """What an eval runs, and how it is scored."""

    id: str
    started: float
    agent: str
    model: str
    tools: list[str]
    digests: dict[str, str]  # of the agent's parts, to detect a change
    repeats: int
    tasks: list[Task]
    scorers: list[str]
    judge: str

    def run_id(self, task: Task, repeat: int) -> str:
        return f"{self.id}/{task.id}/{repeat}"


def save_plan(journal: Journal, plan: Plan, stored_plan: Plan | None) -> None:
    """Store `plan` if it differs from `stored_plan`. That deletes the old scores, so two plans' scores never mix."""
    if plan != stored_plan:
        EvalRepository(journal).replace_plan(plan.id, plan.started, msgspec.json.encode(plan).decode())


async def save_trial(journal: Journal, trial: Trial) -> None:
    assert trial.run is not None
    await EvalRepository(journal).save_trial(trial.run, msgspec.json.encode(trial).decode())


def find_plan(journal: Journal, eval_id: str) -> Plan | None:
    plan_json = EvalRepository(journal).find_plan(escape_surrogates(eval_id))
    return None if plan_json is None else _decode_json(plan_json, Plan)


def require_plan(journal: Journal, id_prefix: str) -> Plan:
    """Return the plan whose id is `id_prefix`, or the only one whose id starts with it."""
    matches = EvalRepository(journal).find_plans_by_prefix(escape_surrogates(id_prefix), limit=2) if id_prefix else []
    plans = [_decode_json(plan_json, Plan) for plan_json in matches]
    if not plans:
        raise NotFound(
            f"There is no eval {id_prefix!r} in the journal {journal.location}. `loopbook evals ls` lists them."
        )
    if plans[0].id != id_prefix and len(plans) > 1:
        raise UsageError(f"{id_prefix!r} could mean several evals, such as {plans[0].id} and {plans[1].id}.")
    return plans[0]


def load_report(id: str, journal: Journal | None = None) -> Report:
    """Load an eval as it was last scored.

    Args:
        id: The eval's id, or a unique prefix of it.
        journal: The journal that stores the eval. None means the default journal.

    Returns:
        The report. A trial that has no score has the outcome "unfinished".

    Raises:
        NotFound: No eval matches `id`.
        UsageError: `id` is a prefix of several ids.
        JournalError: The journal cannot be read, or the stored eval is damaged.
    """
    journal = journal or Journal()
    return build_report(journal, require_plan(journal, id))


def load_reports(journal: Journal | None = None, limit: int | None = 20) -> list[Report]:
    """Load the latest evals.

    Args:
        journal: The journal that stores the evals. None means the default journal.
        limit: The maximum number of reports, or None for all.

    Returns:
        The reports, newest first.

    Raises:
        JournalError: The journal cannot be read, or a stored eval is damaged.
    """
    journal = journal or Journal()
    plans = [_decode_json(plan_json, Plan) for plan_json in EvalRepository(journal).list_latest_plans(limit)]
    return [build_report(journal, plan) for plan in plans]


def load_trials(journal: Journal, eval_id: str) -> dict[str | None, Trial]:
    """Return the scored trials of an eval, by run id."""
    trials = (_decode_json(trial_json, Trial) for trial_json in EvalRepository(journal).list_trials(eval_id))
    return {trial.run: trial for trial in trials}


def build_report(journal: Journal, plan: Plan) -> Report:
    trials_by_run_id = load_trials(journal, plan.id)
    task_results = []
    for task in plan.tasks:
        trials = [
            trials_by_run_id.get(plan.run_id(task, repeat)) or Trial(task.id, repeat, None, "unfinished")
            for repeat in range(1, plan.repeats + 1)
        ]
        task_results.append(TaskResult.from_trials(task.id, task.prompt, trials))
    return Report(
        plan.id, plan.agent, plan.model, plan.started, plan.repeats, Summary.from_tasks(task_results), task_results
    )


def _decode_json[T](data: str, result_type: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=result_type)
    except msgspec.DecodeError as error:
        raise JournalError(f"An eval in the journal is damaged, or from a newer loopbook: {error}.") from error

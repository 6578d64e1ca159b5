"""The entry points that run an eval or score it again. Each builds a plan and passes it to a `TrialExecutor`."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from .._internal import portal, threads
from .._internal.clock import get_clock
from ..agent import Agent, Models
from ..core.events import Launch
from ..errors import UsageError
from ..journal import Journal
from ..journal.ids import generate_run_id
from ..runtime.config import AgentConfig
from . import store
from .digests import compute_digests
from .model_judge import build_judge_agent, format_model_names
from .results import Report
from .scoring import Scorer, get_scorer_name
from .store import Plan
from .task_files import FilePath, read_tasks
from .tasks import Task, check_unique_ids
from .trial_executor import ProgressCallback, TrialExecutor
from .validation import validate_eval_id

TaskSource = FilePath | Iterable[Task]


def evaluate(
    agent: Agent[Any],
    tasks: TaskSource,
    *,
    id: str | None = None,
    repeats: int | None = None,
    concurrency: int = 4,
    scorers: Sequence[Scorer] = (),
    judge: Models = None,
    progress: ProgressCallback | None = None,
) -> Report:
    """Run an agent on each task and score the runs. The runs and the scores are stored in the agent's journal.

    Args:
        agent: The agent to evaluate.
        tasks: The tasks, or the path of a task file.
        id: The id of the eval. If it exists, the eval is continued and its finished trials are reused. The default is
            a new id.
        repeats: The number of trials of each task, from 1 to 1,000. The default is that of the existing eval, or 1.
        concurrency: The maximum number of trials that run at the same time.
        scorers: Additional checks for every task. Each is a sync or async function of the `Run` that returns a bool
            or a `Score`. It also receives `task` and `journal` if it has parameters with those names.
        judge: The model that grades rubrics. The default is the agent's model.
        progress: Called at the start and after each trial, with the trials scored so far and the total count.

    Returns:
        The report. A trial that does not pass raises no exception.

    Raises:
        UsageError: An argument or a task is invalid, or the existing eval had a different agent or different prompts.
        RunBusy: Another process is executing one of the trials.
        JournalError: The journal cannot be read or written.
    """
    return portal.run_sync(
        lambda: aevaluate(
            agent,
            tasks,
            id=id,
            repeats=repeats,
            concurrency=concurrency,
            scorers=scorers,
            judge=judge,
            progress=progress,
        )
    )


async def aevaluate(
    agent: Agent[Any],
    tasks: TaskSource,
    *,
    id: str | None = None,
    repeats: int | None = None,
    concurrency: int = 4,
    scorers: Sequence[Scorer] = (),
    judge: Models = None,
    progress: ProgressCallback | None = None,
    launch: Launch | None = None,
) -> Report:
    """The async version of `evaluate`.

    Args:
        agent: The agent to evaluate.
        tasks: The tasks, or the path of a task file.
        id: The id of a new eval, or of one to continue.
        repeats: The number of trials of each task.
        concurrency: The maximum number of trials that run at the same time.
        scorers: Additional checks for every task.
        judge: The model that grades rubrics.
        progress: Called with the trials scored so far and the total count.
        launch: How the command line built the agent. Programs leave it unset.

    Returns:
        The report.

    Raises:
        UsageError: An argument or a task is invalid, or the existing eval had a different agent or different prompts.
        RunBusy: Another process is executing one of the trials.
        JournalError: The journal cannot be read or written.
    """
    if agent.config.program:
        raise UsageError(f"{agent.name} is a workflow. Evaluate each of its agents, or an agent that has it as a tool.")
    tasks = await threads.call_user_function(_load_tasks, tasks)
    eval_id = generate_run_id() if id is None else id
    validate_eval_id(eval_id)
    agent.config.validate(needs_prices=any(task.max_cost is not None for task in tasks))
    judge_agent = build_judge_agent(judge or agent.config.models)
    stored_plan = await threads.call_user_function(store.find_plan, agent.journal, eval_id)
    if repeats is None:
        repeats = stored_plan.repeats if stored_plan else 1
    configs = list(_walk_configs(agent.config))
    plan = Plan(
        id=eval_id,
        started=stored_plan.started if stored_plan else get_clock().time(),
        agent=agent.name,
        model=format_model_names(agent),
        tools=sorted({tool_name for config in configs for tool_name in config.tools}),
        digests=compute_digests(configs, launch),
        repeats=repeats,
        tasks=tasks,
        scorers=[get_scorer_name(scorer) for scorer in scorers],
        judge=format_model_names(judge_agent),
    )
    executor = TrialExecutor(agent.journal, plan, scorers, judge_agent, progress, agent=agent, launch=launch)
    return await executor.execute_plan(stored_plan, concurrency)


def rescore(
    id: str,
    tasks: TaskSource | None = None,
    *,
    journal: Journal | None = None,
    concurrency: int = 4,
    scorers: Sequence[Scorer] | None = None,
    judge: Models = None,
    progress: ProgressCallback | None = None,
) -> Report:
    """Score the stored runs of an eval again, and replace its scores. No model is called except `judge`.

    Args:
        id: The id of the eval, or a unique prefix of it.
        tasks: The tasks with their new checks, or the path of a task file. Tasks that the eval does not have are
            ignored. The default is the stored tasks.
        journal: The journal that holds the eval. The default is `Journal()`.
        concurrency: The maximum number of trials that are scored at the same time.
        scorers: Additional checks for every task. Scorers are not stored, so this is required if the eval had any.
        judge: The model that grades rubrics. Without it, a rubric that has no stored verdict is an error.
        progress: Called at the start and after each trial, with the trials scored so far and the total count.

    Returns:
        The new report.

    Raises:
        NotFound: There is no such eval.
        UsageError: `scorers` is required, a task is invalid, or a stored task is missing or has a different prompt.
    """
    journal = journal or Journal()
    stored_plan = store.require_plan(journal, id)
    judge_agent = build_judge_agent(judge) if judge else None
    if scorers is None:
        if stored_plan.scorers:
            names = ", ".join(stored_plan.scorers)
            raise UsageError(f"Eval {stored_plan.id} had the scorers {names}. Scorers are not stored: pass them again.")
        scorers = ()

    plan = replace(stored_plan, scorers=[get_scorer_name(scorer) for scorer in scorers])
    if tasks is not None:
        stored_ids = {task.id for task in stored_plan.tasks}
        plan = replace(plan, tasks=[task for task in _load_tasks(tasks) if task.id in stored_ids])
    if judge_agent:
        plan = replace(plan, judge=format_model_names(judge_agent))

    stored_trials = store.load_trials(journal, plan.id).values()
    stored_failures = {trial.run: trial for trial in stored_trials if trial.outcome == "failed"}
    executor = TrialExecutor(journal, plan, scorers, judge_agent, progress, stored_failures=stored_failures)
    return portal.run_sync(partial(executor.execute_plan, stored_plan, concurrency))


def _load_tasks(source: TaskSource) -> list[Task]:
    tasks = read_tasks(source) if isinstance(source, str | os.PathLike) else list(source)
    if not tasks or not all(isinstance(task, Task) for task in tasks):
        raise UsageError("tasks must be the path of a task file, or a list with at least one Task and no other type.")
    check_unique_ids(tasks)
    return tasks


def _walk_configs(config: AgentConfig) -> Iterator[AgentConfig]:
    """Yield `config` and the configurations of its sub-agents, in pre-order."""
    yield config
    for tool in config.own_tools.values():
        if tool.agent:
            yield from _walk_configs(tool.agent)

"""Concurrent execution and scoring of the trials in an eval's plan."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from msgspec.structs import replace

from .._internal import threads
from ..agent import Agent
from ..core.events import Launch
from ..errors import JournalError, NotFound, RunBusy, UsageError
from ..journal import Journal
from ..runtime.request import RunRequest
from . import store
from .grounding import grounded
from .lease import hold_lease
from .model_judge import Verdict, build_rubric_scorer
from .results import Report, Trial
from .run_inspection import has_ended
from .scoring import Assessment, Scorer, assess_run, build_trial, describe_error, score_assessment
from .store import Plan
from .tasks import Task
from .validation import validate_plan

ProgressCallback = Callable[[Sequence[Trial], int], None]  # the trials scored so far, and the total trial count


@dataclass
class TrialExecutor:
    """Runs and scores the trials of `plan`. If `agent` is None, it only scores the stored runs."""

    journal: Journal
    plan: Plan
    scorers: Sequence[Scorer]
    judge_agent: Agent[Verdict] | None
    progress: ProgressCallback | None
    agent: Agent[Any] | None = None
    launch: Launch | None = None
    stored_failures: dict[str | None, Trial] = field(default_factory=dict)  # from the previous scoring, by run id
    _stored_trials: dict[str | None, Trial] = field(default_factory=dict, init=False)  # of `plan`, by run id
    _scored_trials: list[Trial] = field(default_factory=list, init=False)
    _reused_count: int = field(default=0, init=False)

    @property
    def trial_count(self) -> int:
        return len(self.plan.tasks) * self.plan.repeats

    async def execute_plan(self, stored_plan: Plan | None, concurrency: int) -> Report:
        """Validate the plan, store it in place of `stored_plan`, and process all its trials."""
        if concurrency < 1:
            raise UsageError(f"concurrency must be at least 1, not {concurrency}.")
        validate_plan(self.plan, stored_plan)

        # The workers share one iterator, so each trial is processed once.
        queue = ((task, repeat) for repeat in range(1, self.plan.repeats + 1) for task in self.plan.tasks)
        worker_count = min(concurrency, self.trial_count)
        async with hold_lease(self.journal, self.plan.id):
            await threads.call_user_function(store.save_plan, self.journal, self.plan, stored_plan)
            self._stored_trials = await threads.call_user_function(store.load_trials, self.journal, self.plan.id)
            self._report_progress()
            await threads.run_concurrently([self._process_queue(queue) for _ in range(worker_count)])

        report = await threads.call_user_function(store.build_report, self.journal, self.plan)
        return replace(report, reused=self._reused_count)

    async def _process_queue(self, queue: Iterator[tuple[Task, int]]) -> None:
        for task, repeat in queue:
            if self.agent:
                trial = await self._run_trial(self.agent, task, repeat)
            else:
                trial = await self._rescore_trial(task, repeat)
            if trial:
                if trial != self._stored_trials.get(trial.run):
                    await store.save_trial(self.journal, trial)
                self._scored_trials.append(trial)
                self._report_progress()

    def _report_progress(self) -> None:
        if self.progress:
            self.progress(self._scored_trials, self.trial_count)

    async def _run_trial(self, agent: Agent[Any], task: Task, repeat: int) -> Trial | None:
        run_id = self.plan.run_id(task, repeat)
        request = RunRequest.start(agent.name, task.prompt, run_id, task.deps, self.launch)
        stored = await self._assess_stored_run(run_id, task)
        if stored and has_ended(stored.run):
            self._reused_count += 1
            if stored.run.status != "done":
                return await self._score(stored, task, repeat)
            # Starting a done run again only reads it. Scorers need that for the agent's output type, and
            # `check_input` for the prompt as it was stored.
            if not (self.scorers or agent.config.check_input):
                request.check_same_task(stored.run.view.started)
                return await self._score(stored, task, repeat)

        try:
            run = await agent.execute(request)
        except JournalError, RunBusy, UsageError:
            raise
        except Exception as error:
            # The agent's own code raised, for example a hook. The cause is often a bad answer, so excluding the trial
            # would inflate the pass rate.
            stored = await self._assess_stored_run(run_id, task)
            if stored is None:
                raise
            reason = f"the agent's code raised {describe_error(error)}"
            return build_trial(stored.run, task, repeat, "failed", [reason])
        return await self._score(await threads.run_in_thread(partial(assess_run, run, task)), task, repeat)

    async def _rescore_trial(self, task: Task, repeat: int) -> Trial | None:
        run_id = self.plan.run_id(task, repeat)
        stored = await self._assess_stored_run(run_id, task)
        if stored is None:
            return None
        if stored.run.status == "interrupted" and run_id in self.stored_failures:
            return self.stored_failures[run_id]  # the agent's code raised, and no change of checks alters that
        return await self._score(stored, task, repeat)

    async def _score(self, assessment: Assessment, task: Task, repeat: int) -> Trial:
        scorers: list[Scorer] = []
        if task.grounded:
            scorers.append(grounded)
        scorers.extend(self.scorers)
        if task.rubric:
            scorers.append(build_rubric_scorer(task.rubric, self.plan.judge, self.judge_agent))
        return await score_assessment(assessment, task, repeat, scorers, self.journal)

    async def _assess_stored_run(self, run_id: str, task: Task) -> Assessment | None:
        """Return None if there is no such run. It takes one thread switch, which costs about as much as the work."""
        try:
            return await threads.run_in_thread(lambda: assess_run(self.journal.run(run_id), task))
        except NotFound:
            return None

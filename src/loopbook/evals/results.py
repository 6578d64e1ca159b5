"""The results of an eval: trials, their totals for each task, and the report."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Literal, get_args

from msgspec import Struct

from ..errors import UsageError
from .estimators import compute_confidence_interval

Outcome = Literal["passed", "failed", "outage", "error", "unfinished"]
MAX_LISTED_FAILURES = 20


# Part of the stored format: a field may only be added, with a default.
class Trial(Struct, frozen=True):
    """The result of one run of one task.

    Attributes:
        task: The id of the task.
        repeat: The number of the repeat, from 1.
        run: The id of the run, or None if the trial has not been scored.
        outcome: "passed", "failed", "outage" (the provider failed), "error" (a check could not be evaluated) or
            "unfinished". Only the first two count in the pass rate.
        reasons: Why the trial did not pass.
        steps: The number of steps, including sub-agents.
        tokens: The number of tokens, including sub-agents.
        cost: The cost in US dollars, including sub-agents, or None if it is unknown.
        seconds: The time for which a process worked on the run.
    """

    task: str
    repeat: int
    run: str | None
    outcome: Outcome
    reasons: list[str] = []
    steps: int = 0
    tokens: int = 0
    cost: float | None = 0.0
    seconds: float = 0.0


class TaskResult(Struct, frozen=True):
    """The trials of one task.

    Attributes:
        id: The id of the task.
        prompt: The prompt of the task.
        passed: The number of trials that passed.
        scored: The number of trials that passed or failed. The other outcomes say nothing about the agent.
        trials: One trial for each repeat.
    """

    id: str
    prompt: str
    passed: int
    scored: int
    trials: list[Trial]

    @classmethod
    def from_trials(cls, id: str, prompt: str, trials: list[Trial]) -> TaskResult:
        """Count the outcomes of `trials`."""
        outcomes = [trial.outcome for trial in trials]
        passed_count = outcomes.count("passed")
        return cls(id, prompt, passed_count, passed_count + outcomes.count("failed"), trials)


class Summary(Struct, frozen=True):
    """The totals of an eval.

    Attributes:
        counts: The number of trials with each outcome.
        pass_rate: The mean of the tasks' pass rates, or None if no trial was scored.
        interval: The 95% confidence interval of `pass_rate`, or None if no trial was scored.
        pass_k: For each k, the probability that k trials of a task all pass.
        steps: The number of steps in all trials.
        tokens: The number of tokens in all trials.
        cost: The cost of all trials in US dollars, or None if any cost is unknown.
        seconds: The sum of the trials' `seconds`.
    """

    counts: dict[Outcome, int]
    pass_rate: float | None
    interval: tuple[float, float] | None
    pass_k: dict[int, float]
    steps: int
    tokens: int
    cost: float | None
    seconds: float

    @classmethod
    def from_tasks(cls, tasks: Sequence[TaskResult]) -> Summary:
        """Compute the totals of `tasks`."""
        trials = [trial for task in tasks for trial in task.trials]
        outcomes = [trial.outcome for trial in trials]
        pass_rates = [task.passed / task.scored for task in tasks if task.scored]
        scored_counts = [task.scored for task in tasks]
        known_costs = [trial.cost for trial in trials if trial.cost is not None]
        return cls(
            counts={outcome: outcomes.count(outcome) for outcome in get_args(Outcome)},
            pass_rate=fmean(pass_rates) if pass_rates else None,
            interval=compute_confidence_interval(pass_rates, sum(scored_counts)) if pass_rates else None,
            pass_k={k: _estimate_pass_k(tasks, k) for k in range(1, max(scored_counts) + 1)},
            steps=sum(trial.steps for trial in trials),
            tokens=sum(trial.tokens for trial in trials),
            cost=math.fsum(known_costs) if len(known_costs) == len(trials) else None,
            seconds=sum(trial.seconds for trial in trials),
        )


class Report(Struct, frozen=True):
    """The results of an eval. A report is truthy if every trial passed.

    Attributes:
        id: The id of the eval.
        agent: The name of the agent.
        model: The names of the agent's models, separated by commas.
        started: When the eval started, as a Unix timestamp.
        repeats: The number of trials of each task.
        summary: The totals.
        tasks: The results of each task.
        reused: The number of trials that had ended before the call that returned this report.
    """

    id: str
    agent: str
    model: str
    started: float
    repeats: int
    summary: Summary
    tasks: list[TaskResult]
    reused: int = 0

    @property
    def trials(self) -> list[Trial]:
        """All trials, ordered by task and then by repeat."""
        return [trial for task in self.tasks for trial in task.trials]

    @property
    def failures(self) -> list[Trial]:
        """The trials with any outcome other than "passed"."""
        return [trial for trial in self.trials if trial.outcome != "passed"]

    def __repr__(self) -> str:
        counts = ", ".join(f"{count} {outcome}" for outcome, count in self.summary.counts.items() if count)
        return f"<Eval {self.id}: {counts}>"

    def __bool__(self) -> bool:
        return self.meets()

    def meets(self, min_pass: float = 1) -> bool:
        """Compare the fraction of all trials that passed with a threshold.

        Outages, errors and unfinished trials count as not passed.

        Args:
            min_pass: The threshold, from 0 to 1.

        Returns:
            Whether the fraction is at least `min_pass`.

        Raises:
            UsageError: `min_pass` is out of range.
        """
        if not 0 <= min_pass <= 1:
            raise UsageError(f"min_pass must be a fraction from 0 to 1, not {min_pass!r}.")
        return self.summary.counts["passed"] / len(self.trials) >= min_pass

    def check(self, min_pass: float = 1) -> None:
        """Assert that the report `meets` a threshold, for use in a test.

        Args:
            min_pass: The fraction of all trials that must have passed, from 0 to 1.

        Raises:
            AssertionError: Too few trials passed. The message lists the first failures.
            UsageError: `min_pass` is out of range.
        """
        __tracebackhide__ = True  # pytest reports the caller's line
        if self.meets(min_pass):
            return
        lines = [f"{self!r} is below min_pass={min_pass:.1%}"]
        for trial in self.failures[:MAX_LISTED_FAILURES]:
            lines.append(f"{trial.run or trial.task} {trial.outcome}: {trial.reasons}")
        raise AssertionError("\n".join(lines))


def _estimate_pass_k(tasks: Sequence[TaskResult], k: int) -> float:
    return fmean(math.comb(task.passed, k) / math.comb(task.scored, k) for task in tasks if task.scored >= k)

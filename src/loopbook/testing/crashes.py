"""Injects a fault at every point of an agent's run, resumes the run, and reports the differences."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from .._internal import portal
from ..agent import Agent
from ..core.prompts import Prompt
from ..core.tool_calls import WAIT_TOOL_NAME
from ..errors import UsageError
from ..journal import Journal
from ..journal.fault_injection import Crash
from ..journal.run import Pending
from ..runtime.programs.config import build_prompt
from .faults import PHASES, ConnectionLoss, Fault, Outage
from .trial import Decide, RecordedResponses, Trial

if TYPE_CHECKING:
    from ..workflows import Workflow


@dataclass(frozen=True)
class CrashReport:
    """The result of `crash_test`. It is true when there are no problems.

    Attributes:
        cuts: The number of injected faults, of all kinds.
        problems: A description of each repeated effect, lost effect, invalid request or changed outcome.
    """

    cuts: int
    problems: list[str]

    @property
    def ok(self) -> bool:
        """Whether there are no problems."""
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return "\n".join([f"{len(self.problems)} problems in {self.cuts} injected faults", *self.problems])


def accept_pending(pending: Pending, journal: Journal) -> None:
    if pending.kind == "approval":
        journal.approve(pending.id)
    elif pending.kind == "deferred" and pending.tool == WAIT_TOOL_NAME:
        journal.emit(pending.run_id, pending.args["name"], "yes")
    elif pending.kind == "deferred":
        journal.complete(pending.key, "yes")
    else:
        journal.answer(pending.id, "yes")


def crash_test(
    agent: Agent[Any] | Workflow[Any] | Callable[[], Agent[Any] | Workflow[Any]],
    prompt: Prompt | Mapping[str, Any],
    *,
    effects: Callable[[], Iterable[object]] = tuple,
    decide: Decide = accept_pending,
    deps: Any = None,
) -> CrashReport:
    """Run `agent` without a fault, then once for each fault, and compare the runs.

    The faults are a crash before and after each event is committed, a lost connection before and after the effect
    of each write, and a provider outage from each request on. The model is called only in the first run. The tools
    execute in every run, so give them fakes to act on.

    Args:
        agent: The agent or workflow, or a function that resets the fakes and builds it.
        prompt: The prompt of every run. For a workflow, a dict of its arguments.
        effects: Lists the effects on the fakes so far.
        decide: Handles approvals, questions, deferred calls and a workflow's events. By default it approves, and
            gives "yes" as the answer, result or payload. A workflow's `sleep` ends at once.
        deps: The `deps` of every run.

    Returns:
        A report of the differences that the faults caused.

    Raises:
        UsageError: The agent fails without a fault, or two runs without a fault differ.
    """
    responses: RecordedResponses = {}

    def run_trial(fault: Fault | None, is_recording: bool = False) -> Trial:
        subject = agent() if callable(agent) else agent
        trial = Trial(subject if isinstance(subject, Agent) else subject.agent, responses, is_recording, fault)
        earlier_effects = Counter(map(repr, effects()))
        portal.run_sync(partial(trial.execute, build_prompt(trial.agent.config, prompt), deps, decide))
        trial.effects = Counter(map(repr, effects())) - earlier_effects
        return trial

    baseline = run_trial(None, is_recording=True)
    if baseline.run.status == "failed":
        raise UsageError(f"The agent fails without any injected fault: {baseline.run.reason}")
    control = run_trial(None)
    if baseline.effects != control.effects or baseline.outcome != control.outcome:
        raise UsageError(
            "Two runs without a fault differ in their effects or outcome, so there is no baseline. "
            "As `agent`, pass a function that resets what the tools act on and returns the agent."
        )
    # Nondeterministic results, such as the time, are not compared.
    expected_results = dict(baseline.collect_results().items() & control.collect_results().items())
    faults = dict(_enumerate_faults(control))
    problems = []
    for fault, label in faults.items():
        problems += [f"{label}: {problem}" for problem in run_trial(fault).find_problems(baseline, expected_results)]
    return CrashReport(len(faults), problems)


def _enumerate_faults(trial: Trial) -> Iterator[tuple[Fault, str]]:
    for number, event in enumerate(trial.event_labels, 1):
        for phase in PHASES:
            yield Crash(number, phase), f"Crash {phase} event {number} ({event})"
    for number, tool_name in enumerate(trial.write_labels, 1):
        for phase in PHASES:
            yield ConnectionLoss(number, phase), f"Connection lost {phase} the effect of write {number} ({tool_name})"
    for number, run_id in enumerate(trial.request_labels, 1):
        yield Outage(number), f"Outage from request {number} (run {run_id})"

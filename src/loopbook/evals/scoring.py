"""Determines a trial's outcome from the status of its run, the task's checks and the scorers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from .._internal import threads
from .._internal.signatures import get_signature
from ..core.messages import escape_surrogates
from ..errors import LoopbookError, RunUnfinished
from ..journal import Journal
from ..journal.run import Run
from .checks import ScoringError, check_answer, check_tool_calls, check_usage
from .results import Outcome, Trial
from .run_inspection import count_steps, find_outage, load_run_tree, was_continued
from .tasks import Task

MAX_REASON_CHARS = 500

# A function of the run that returns a bool or a Score. It also receives `task` and `journal` if it declares them.
Scorer = Callable[..., Any]


@dataclass(frozen=True)
class Score:
    """The result of a scorer. It is truthy if the run passed.

    Attributes:
        passed: Whether the run passed.
        reason: The explanation, which is added to `Trial.reasons` if the run did not pass.
    """

    passed: bool
    reason: str = ""

    def __bool__(self) -> bool:
        return bool(self.passed)


@dataclass(frozen=True)
class Assessment:
    """What is known about a run before the scorers are called."""

    run: Run[Any]
    unexpected_ending: tuple[Outcome, list[str]] | None = None
    failures: Sequence[str] = ()
    errors: Sequence[str] = ()


def assess_run(run: Run[Any], task: Task) -> Assessment:
    """Apply the built-in checks if `run` ended as `task` expects. It blocks, on the journal and on regexes."""
    load_run_tree(run)  # so that no later step reads on the event loop
    if unexpected_ending := _classify_unexpected_ending(run, task):
        return Assessment(run, unexpected_ending)
    try:
        failures = [*check_answer(run.view.answer or "", task), *check_tool_calls(run, task), *check_usage(run, task)]
    except ScoringError as error:
        return Assessment(run, errors=[str(error)])
    return Assessment(run, failures=failures)


async def score_assessment(
    assessment: Assessment, task: Task, repeat: int, scorers: Sequence[Scorer], journal: Journal
) -> Trial:
    """Complete `assessment` with `scorers`, which are called only if the run ended as `task` expects."""
    outcome, reasons = assessment.unexpected_ending or await _apply_scorers(assessment, task, scorers, journal)
    return build_trial(assessment.run, task, repeat, outcome, reasons)


def build_trial(run: Run[Any], task: Task, repeat: int, outcome: Outcome, reasons: list[str]) -> Trial:
    """Combine `outcome` and `reasons` with the usage of `run`."""
    return Trial(
        task=task.id,
        repeat=repeat,
        run=run.id,
        outcome=outcome,
        reasons=[escape_surrogates(reason)[:MAX_REASON_CHARS] for reason in reasons],
        steps=count_steps(run),
        tokens=run.usage.total_tokens,
        cost=run.cost,
        seconds=run.view.seconds,
    )


def get_scorer_name(scorer: Scorer) -> str:
    """Return the name of a function, of the function inside a `partial`, or of a callable object's class."""
    function = getattr(scorer, "func", scorer)
    return getattr(function, "__name__", type(scorer).__name__)


def describe_error(error: BaseException) -> str:
    """Return the message of `error`, preceded by its type unless it is a `LoopbookError`."""
    if isinstance(error, LoopbookError):
        return str(error)
    return f"{type(error).__name__}: {error}"


def _classify_unexpected_ending(run: Run[Any], task: Task) -> tuple[Outcome, list[str]] | None:
    outage = find_outage(run)
    if outage:
        return "outage", [outage]
    if was_continued(run):
        return "error", ["the run received an additional user message, so it is no longer a trial of the task"]

    description = f"the run is {run.status}"
    if run.reason:
        description += f": {run.reason}"
    if any(pending.kind == "in_doubt" for pending in run.pending):
        return "error", [description]
    if run.status in ("queued", "running", "interrupted", "cancelled"):
        return "unfinished", [description]
    if run.status == (task.status or "done"):
        return None
    if task.status:
        description += f", not {task.status}"
    return "failed", [description]


async def _apply_scorers(
    assessment: Assessment, task: Task, scorers: Sequence[Scorer], journal: Journal
) -> tuple[Outcome, list[str]]:
    failures = list(assessment.failures)
    errors = list(assessment.errors)
    for scorer in scorers:
        try:
            score = await _call_scorer(scorer, assessment.run, {"task": task, "journal": journal})
            if not score:
                failures.append(f"{get_scorer_name(scorer)}: {score.reason or 'not passed'}")
        except (Exception, SystemExit) as error:
            errors.append(f"{get_scorer_name(scorer)}: {describe_error(error)}")

    if errors:
        return "error", errors + failures
    if failures:
        return "failed", failures
    return "passed", []


async def _call_scorer(scorer: Scorer, run: Run[Any], optional_arguments: dict[str, object]) -> Score:
    parameters = get_signature(scorer).parameters
    arguments = {name: value for name, value in optional_arguments.items() if name in parameters}
    try:
        result = await threads.call_user_function(partial(scorer, **arguments), run)
    except AssertionError as error:
        return Score(False, str(error))
    except RunUnfinished as error:
        if error.run_id != run.id:  # for example, the run of an agent that the scorer called
            raise
        return Score(True)  # the task expects no answer, so a check on the answer does not apply
    if isinstance(result, Score):
        return result
    if isinstance(result, bool):
        return Score(result)
    raise ScoringError(f"a scorer must return True, False or a Score, not {result!r:.60}")

"""Runs tasks in loopbook or in a peer, on one server of the embedded model, and records each result."""

import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from loopbook import Agent, Journal, Model, RunContext, StepSettings
from loopbook.evals import Score, Task, evaluate
from loopbook.events import Replied
from loopbook.models import local
from loopbook.testing import ScriptedModel

from .peer import run_peer
from .response_cache import CachingModel
from .results import Configuration, Result, append_result, read_results
from .sources import MAX_REPLY_TOKENS, MAX_STEPS

# A function of the answer and the calls. Each call has the keys `tool`, `arguments` and `result`.
type Checker = Callable[[str, list[dict]], Score]


@dataclass
class Runner:
    results_directory: Path
    configuration: Configuration
    reuse_responses: bool

    def __post_init__(self) -> None:
        self.results_directory.mkdir(exist_ok=True)
        self._results_path = self.results_directory / "results.jsonl"
        results = read_results(self._results_path)
        self._finished_tasks = {result.task for result in results if result.configuration == self.configuration}
        self.journal = Journal(self.results_directory / "journal.db")
        self._url, self._api_key = local.start_server("", Model("local").context_window)
        [self._server] = psutil.Process().children()
        model_class = CachingModel if self.reuse_responses else Model
        self.model = model_class("local", base_url=self._url, api_key=self._api_key, max_tokens=MAX_REPLY_TOKENS)
        CachingModel.cache_directory = self.results_directory / "responses"

    def run_task(self, agent: Agent, task_id: str, prompt: str, check: Checker) -> None:
        """Run the task, unless it has a result in this configuration."""
        if task_id in self._finished_tasks:
            return
        start_cpu_seconds = self._read_cpu_seconds()
        started_at = time.monotonic()
        if self.configuration.harness == "loopbook":
            output = self._run_loopbook(agent, Task(prompt, id=task_id), check)
        else:
            max_steps = 1 if self.configuration.first_reply_only else MAX_STEPS
            output = run_peer(self.configuration.harness, agent, prompt, max_steps, self._url, self._api_key)
        cpu_seconds = round(self._read_cpu_seconds() - start_cpu_seconds, 1)
        wall_seconds = round(time.monotonic() - started_at, 1)
        error = output.pop("error")
        score = check(output["answer"], output["calls"])
        result = Result(
            self.configuration,
            agent.name,
            task_id,
            score.passed,
            reason="" if score else f"{score.reason} {error}".strip(),
            cpu_seconds=None if self.reuse_responses else cpu_seconds,
            wall_seconds=None if self.reuse_responses else wall_seconds,
            **output,
        )
        append_result(self._results_path, result)
        durations = f"({cpu_seconds} CPU s, {wall_seconds} s)"
        print(task_id, "passed" if score else f"failed: {result.reason}", durations, file=sys.stderr)

    def _run_loopbook(self, agent: Agent, task: Task, check: Checker) -> dict:
        def score_run(run) -> Score:
            return check(run.output, _list_calls(run))

        configuration = self.configuration
        eval_id = f"{configuration.commit}-{configuration.variant}-{task.id}"
        if configuration.first_reply_only:
            agent.config = replace(agent.config, prepare_step=_end_after_first_reply)
            eval_id += "-first"
        [trial] = evaluate(agent, [task], id=eval_id, scorers=[score_run]).trials
        if trial.outcome not in ("passed", "failed"):
            raise SystemExit(f"{task.id} has the outcome {trial.outcome}: {trial.reasons}")
        run = self.journal.run(trial.run)
        replies = [event for event in run.events if isinstance(event, Replied)]
        if configuration.first_reply_only:
            del replies[1:]  # these are scripted
        return {
            "answer": run.output if run.status == "done" else "",
            "error": "" if run.status == "done" else run.reason,
            "calls": _list_calls(run),
            "steps": len(replies),
            "tokens": sum(reply.usage.total_tokens for reply in replies),
        }

    def _read_cpu_seconds(self) -> float:
        times = self._server.cpu_times()
        return times.user + times.system


def get_commit() -> str:
    command = ["git", "-C", Path(__file__).parent, "describe", "--always", "--dirty", "--exclude=*"]
    return subprocess.check_output(command, text=True).strip()


def _end_after_first_reply(context: RunContext) -> StepSettings | None:
    return StepSettings(model=ScriptedModel(then="Done.")) if context.step else None


def _list_calls(run) -> list[dict]:
    return [{"tool": call.tool, "arguments": call.args, "result": call.result} for call in run.calls]

"""python -m benchmarks.real_data DIRECTORY COMMAND"""

from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from unittest.mock import patch

import click

from loopbook.evals import Score

from . import bfcl
from .answers import extract_values, is_correct_value, score_answer
from .bfcl_matching import match_calls
from .judging import print_judge_agreement
from .peer import PEERS
from .results import Configuration, print_table, read_results
from .runner import Runner, get_commit
from .sampling import sample_tasks
from .sources import PATH_SETTINGS, SPLITS, Question, load_sources
from .variants import VARIANTS


@click.group()
@click.argument("directory", type=click.Path(file_okay=False, resolve_path=True, path_type=Path))
@click.pass_context
def main(context: click.Context, directory: Path) -> None:
    """Measure the built-in agents on public data. DIRECTORY, outside the project, holds the data and the results."""
    context.obj = directory


@main.command("prepare")
@click.option("--remote", default="https://github.com/{owner}/{name}", show_default=True)
@click.pass_obj
def prepare_sources(directory: Path, remote: str) -> None:
    """Clone the sources, compute each answer again, and list the sources."""
    for name, source in load_sources().items():
        source.check_out(directory, remote)
        for question in source.questions:
            rows = source.run_reference(question, directory)
            if rows[:1] != [question.answer]:
                raise click.ClickException(f"{name}-{question.id}: expected {question.answer!r}, computed {rows[:1]}.")
        cells = [source.agent, source.split, source.repository, source.path, source.commit[:7], source.license]
        print("|", " | ".join(cells), "|")


@main.command("run")
@click.option("--split", type=click.Choice(SPLITS), required=True)
@click.option("--agent", "agents", type=click.Choice(list(PATH_SETTINGS)), multiple=True, help="Default: all.")
@click.option(
    "--bfcl",
    "bfcl_directory",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Run the BFCL sample from this data directory instead of the questions.",
)
@click.option("--task", "globs", multiple=True, default=["*"], help="A glob of task ids, such as 'chinook-*'.")
@click.option("--sample", "sample_size", type=click.IntRange(min=1), help="Run a balanced sample of this many tasks.")
@click.option("--seed", default=0, show_default=True, help="The seed of --sample.")
@click.option("--harness", type=click.Choice(["loopbook", *PEERS]), default="loopbook")
@click.option("--variant", type=click.Choice(list(VARIANTS)), default="default")
@click.option("--first-reply", is_flag=True, help="Check only that the first calls' results contain the answer.")
@click.option("--reuse", is_flag=True, help="Reuse the response to each request that an earlier --reuse run sent.")
@click.pass_obj
def run_tasks(
    directory: Path,
    split: str,
    agents: tuple[str, ...],
    bfcl_directory: Path | None,
    globs: tuple[str, ...],
    sample_size: int | None,
    seed: int,
    harness: str,
    variant: str,
    first_reply: bool,
    reuse: bool,
) -> None:
    """Run the tasks that have no result yet for these options and this commit."""

    def select_tasks(groups_by_task: dict[str, tuple[str, ...]]) -> list[str]:
        matches = {
            task: groups for task, groups in groups_by_task.items() if any(fnmatch(task, glob) for glob in globs)
        }
        return sample_tasks(matches, sample_size, seed) if sample_size else list(matches)

    for target, replacement in VARIANTS[variant].items():
        click.get_current_context().with_resource(patch(target, replacement))
    configuration = Configuration(split, harness, variant, first_reply or bool(bfcl_directory), get_commit())
    runner = Runner(directory / "results", configuration, reuse)
    if bfcl_directory:
        tasks = bfcl.load_tasks(bfcl_directory, split)
        selected_ids = select_tasks({task.id: (task.id.rpartition("_")[0],) for task in tasks})  # by category
        for task in tasks:
            if task.id in selected_ids:
                agent = task.build_agent(runner.model, runner.journal)
                runner.run_task(agent, task.id, task.prompt, partial(_check_calls, task))
        return
    check = _check_results if first_reply else _check_answer
    sources = {
        name: source
        for name, source in load_sources().items()
        if source.split == split and source.agent in (agents or PATH_SETTINGS)
    }
    selected_ids = select_tasks(
        {
            f"{name}-{question.id}": (source.agent, name)
            for name, source in sources.items()
            for question in source.questions
        }
    )
    for name, source in sources.items():
        agent = source.build_agent(directory, runner.model, runner.journal)
        for question in source.questions:
            if (task_id := f"{name}-{question.id}") in selected_ids:
                rows = source.run_reference(question, directory)
                runner.run_task(agent, task_id, question.prompt, partial(check, question, rows))


@main.command("report")
@click.pass_obj
def print_report(directory: Path) -> None:
    """Print a table of all results."""
    print_table(read_results(directory / "results" / "results.jsonl"))


@main.command("judge")
@click.option("--sample", "sample_size", type=click.IntRange(min=1), default=10, show_default=True)
@click.pass_obj
def judge_answers(directory: Path, sample_size: int) -> None:
    """Have the embedded model grade stored answers to the test half, equally many correct and incorrect ones."""
    results = read_results(directory / "results" / "results.jsonl")
    print_judge_agreement([result for result in results if result.configuration.split == "test"], sample_size)


def _check_answer(question: Question, reference_rows: list[str], answer: str, calls: list[dict]) -> Score:
    if not calls:
        return Score(False, "no tool was called")
    return score_answer(answer, question, reference_rows)


def _check_results(question: Question, reference_rows: list[str], _answer: str, calls: list[dict]) -> Score:
    """A lenient estimate for experiments: the value can be anywhere in a result."""
    values = extract_values("\n".join(call["result"] or "" for call in calls), question, reference_rows)
    return Score(any(is_correct_value(value, question) for value in values), f"no result contains {question.answer}")


def _check_calls(task: bfcl.BfclTask, _answer: str, calls: list[dict]) -> Score:
    pairs = [(call["tool"], call["arguments"]) for call in calls]
    return Score(match_calls(pairs, task.expected_calls, task.functions), f"expected {task.expected_calls}")


if __name__ == "__main__":
    main()

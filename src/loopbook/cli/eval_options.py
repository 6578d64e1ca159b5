"""The options that the eval commands share: how trials are scored, and where the report goes."""

import functools
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..console.screen import screen, supports_color
from ..errors import UsageError
from ..evals import Report
from ..evals.report_formats import format_csv, format_junit
from . import eval_tables
from .options import Command, format_json, json_option
from .stdout import print_answer, reserve_stdout

if TYPE_CHECKING:
    from ..evals.scoring import Scorer


def _format_colored_table(report: Report) -> str:
    return "\n".join(eval_tables.format_report(report))


def _format_plain_table(report: Report) -> str:
    return click.unstyle(_format_colored_table(report))


FORMATTERS: dict[str, Callable[[Report], str]] = {
    "table": _format_plain_table,
    "json": format_json,
    "csv": format_csv,
    "junit": format_junit,
}
FORMATS_BY_SUFFIX = {".txt": "table", ".json": "json", ".csv": "csv", ".xml": "junit"}


@dataclass
class Reporter:
    """Writes a report to stdout and to the `--output` files."""

    stdout_format: str
    output_paths: tuple[Path, ...]
    min_pass: float

    def validate_output_paths(self, task_file: str | None) -> None:
        """Raise `UsageError` for a bad `--output`. It is called before any trial runs, so that no work is lost."""
        for path in self.output_paths:
            if path.suffix.lower() not in FORMATS_BY_SUFFIX or path.is_dir() or not path.parent.is_dir():
                suffixes = ", ".join(FORMATS_BY_SUFFIX)
                raise UsageError(f"--output {path} must be a file in an existing directory, and end in {suffixes}.")
            if task_file and path.exists() and os.path.exists(task_file) and path.samefile(task_file):
                raise UsageError(f"--output {path} would overwrite the task file.")

    def write_report(self, report: Report) -> int:
        """Write `report` everywhere, and return the command's exit status."""
        stdout = reserve_stdout()
        screen.reset_line()
        if self.stdout_format == "table" and supports_color(stdout):
            click.echo(_format_colored_table(report).encode(), file=stdout)
        else:
            print_answer(FORMATTERS[self.stdout_format](report))
        for path in self.output_paths:
            file_format = FORMATS_BY_SUFFIX[path.suffix.lower()]
            text = FORMATTERS[file_format](report).removesuffix("\n") + "\n"
            encoding = "utf-8-sig" if file_format == "csv" else "utf-8"  # Excel needs the byte order mark
            path.write_bytes(text.encode(encoding))
        return 0 if report.meets(self.min_pass) else 1


def _parse_min_pass(_context: click.Context, _parameter: click.Parameter, text: str) -> float:
    # An exponent avoids the rounding error of a division by 100.
    literal = f"{text[:-1].strip()}e-2" if text.endswith("%") else text
    with suppress(ValueError):
        fraction = float(literal)
        if 0 <= fraction <= 1:
            return fraction
    raise UsageError(f"--min-pass must be a fraction or a percentage, such as 0.85 or 85%, not {text!r}.")


def report_options(command: Command) -> Command:
    """Add the output options to `command`, which receives them as the argument `reporter`."""

    @click.option(
        "--min-pass",
        default="1",
        callback=_parse_min_pass,
        metavar="FRACTION",
        help="Exit with 0 if this fraction of the trials passes.",
    )
    @click.option(
        "--format", "stdout_format", type=click.Choice(list(FORMATTERS)), default="table", help="Default: table."
    )
    @json_option
    @click.option("--output", "-o", multiple=True, metavar="FILE", help="Also write a .json, .csv, .xml or .txt file.")
    @functools.wraps(command)
    def wrapper(min_pass: float, stdout_format: str, as_json: bool, output: tuple[str, ...], **arguments: Any) -> Any:
        output_paths = tuple(Path(file).absolute() for file in output)
        reporter = Reporter("json" if as_json else stdout_format, output_paths, min_pass)
        reporter.validate_output_paths(arguments.get("task_file"))
        return command(reporter=reporter, **arguments)

    return wrapper


def scoring_options(command: Command) -> Command:
    """Add the options that `command` receives as `concurrency`, `judge` and `scorer_specs`."""
    options = (
        click.option("--concurrency", "-j", type=click.IntRange(1), default=4, metavar="N", help="Default: 4."),
        click.option("--judge", metavar="HOST:NAME", help="The model that grades rubrics."),
        click.option(
            "--scorer",
            "scorer_specs",
            multiple=True,
            metavar="FILE.py:NAME",
            help="Add a function of the run, or `grounded`.",
        ),
    )
    for option in options:
        command = option(command)
    return command


def load_scorers(specs: Iterable[str]) -> list[Scorer]:
    """Import the scorers that the `--scorer` options name."""
    return [_load_scorer(spec) for spec in specs]


def _load_scorer(spec: str) -> Scorer:
    from ..evals import grounded
    from . import loader

    if spec == "grounded":
        return grounded
    if not loader.is_code_reference(spec):
        raise UsageError(f"Unknown scorer {spec!r}: expected file.py:name, module:name or grounded.")
    return loader.load_function(spec)

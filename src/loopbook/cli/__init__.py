"""The `loopbook` command. The module of each subcommand is imported only when it is used."""

import atexit
import gc
import io
import os
import sys
from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import NoReturn

import click

from ..console.text import escape_control_characters
from ..errors import InputRejected, LoopbookError, UsageError

EXIT_FAILURE = 1
EXIT_USAGE = 2
EXIT_WAITING = 3
EXIT_INTERRUPTED = 130

# Section title -> command name -> (module name, help). The command is the module's attribute with the same name.
COMMANDS = {
    "Run": {
        "run": ("execution", "Run an agent on a prompt."),
        "resume": ("execution", "Continue a run that stopped, failed or was killed."),
        "send": ("execution", "Add a message to a conversation."),
        "chat": ("chat", "Talk with an agent."),
        "serve": ("serve", "Serve agents to chat frontends and A2A clients."),
        "mcp": ("mcp", "Serve an agent to MCP clients."),
    },
    "Decide": {
        "approve": ("decisions", "Approve a pending call."),
        "deny": ("decisions", "Deny a pending call."),
        "answer": ("decisions", "Answer an agent's question."),
        "resolve": ("decisions", "Resolve a write in doubt."),
        "complete": ("decisions", "Give a deferred call its result."),
        "emit": ("decisions", "Send a workflow the event that it waits for."),
        "steer": ("decisions", "Give a run a message for its next step."),
        "cancel": ("decisions", "Cancel a run."),
    },
    "Inspect": {
        "ls": ("reading", "List runs."),
        "pending": ("reading", "List the items that wait for a decision or a result."),
        "show": ("show", "Show a run as a timeline."),
        "request": ("reading", "Print the exact bytes of a request."),
        "response": ("reading", "Print the exact bytes of a response."),
        "export": ("reading", "Print a run's messages in a provider's own format."),
        "search": ("searching", "Search all runs."),
        "stats": ("searching", "Report cost, tokens, errors and latency."),
        "ui": ("ui", "Open the journal in a browser."),
        "trace": ("trace", "Send stored runs to an OpenTelemetry collector."),
    },
    "Test": {
        "eval": ("eval_execution", "Run an agent on a file of tasks."),
        "evals": ("evals", "List, show, compare and score evals; add a run to a task file."),
    },
    "Scale": {
        "worker": ("workers", "Execute submitted runs, with Temporal."),
        "submit": ("workers", "Queue a run for a worker."),
        "message": ("workers", "Queue a message of a conversation for a worker."),
        "schedule": ("workers", "Submit a run at set times."),
        "schedules": ("workers", "List schedules."),
        "unschedule": ("workers", "Delete a schedule."),
    },
    "Maintain": {
        "fork": ("maintenance", "Branch a run at a step."),
        "replay": ("maintenance", "Check the current code against a recorded run."),
        "prune": ("maintenance", "Delete old runs."),
        "delete": ("maintenance", "Erase a run, or all runs with some metadata."),
        "copy": ("maintenance", "Copy a journal file into PostgreSQL."),
        "mcp-client": ("mcp_client", "Log in to MCP servers, and list what they offer."),
        "memory": ("memory", "List and delete memories."),
        "smoke": ("smoke", "Check a model against its real service."),
    },
}
_MODULE_NAMES = {name: module_name for section in COMMANDS.values() for name, (module_name, _) in section.items()}
_MODULES_WITHOUT_USER_CODE = ("reading", "searching", "show")


def _import_command_module(name: str) -> ModuleType:
    """Collecting the objects that imports create, mostly at exit, takes a fifth of the time of a short command.

    They are exempted only if no user code will run, whose files might be flushed by that last collection.
    """
    if name not in _MODULES_WITHOUT_USER_CODE:
        return import_module(f"{__name__}.{name}")
    gc.disable()
    try:
        return import_module(f"{__name__}.{name}")
    finally:
        gc.freeze()
        gc.enable()


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULE_NAMES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULE_NAMES:
            return None
        module = _import_command_module(_MODULE_NAMES[cmd_name])
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(10), help_text) for name, (_, help_text) in section.items()])


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="loopbook")
def loopbook() -> None:
    """Run agents, and inspect their journal."""


def main() -> NoReturn:
    """Exit with 0 if the run is done, 1 if it failed or stopped, 2 on a usage error, 3 if it waits, 130 on Ctrl-C."""
    run_and_exit(loopbook)


def run_and_exit(command: click.Command) -> NoReturn:
    """Run `command` on `sys.argv`. An expected error is printed as one line, with no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # on Windows a pipe has a code page, not UTF-8
    try:
        exit_status = command.main(prog_name="loopbook", standalone_mode=False)
        sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message(), err=True)
        exit_status = EXIT_USAGE
    except click.ClickException as error:
        _print_error(error.format_message())
        exit_status = error.exit_code
    except BrokenPipeError:  # as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        exit_status = EXIT_FAILURE
    except InputRejected as error:  # its text is the application's, and may be empty
        _print_error(f"check_input rejected the message. {error}".strip())
        exit_status = EXIT_FAILURE
    except (LoopbookError, OSError) as error:
        _print_error(str(error))
        exit_status = EXIT_USAGE if isinstance(error, UsageError) else EXIT_FAILURE
    except click.Abort, KeyboardInterrupt:
        _exit_without_joining_threads(EXIT_INTERRUPTED)
    sys.exit(exit_status)


def _exit_without_joining_threads(exit_status: int) -> NoReturn:
    """`sys.exit` would wait for every thread that a tool has started."""
    atexit._run_exitfuncs()
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(exit_status)


def _print_error(message: str) -> None:
    single_line = " ".join(message.split())
    click.echo(f"error: {escape_control_characters(single_line)}", err=True)

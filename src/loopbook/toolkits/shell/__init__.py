"""A shell tool for one directory. It uses a bubblewrap sandbox or, without one, requires approval of each command."""

import os
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path

from ..._internal.project_directory import resolve_directory
from ...errors import ToolError, UsageError
from ...tools.context import ToolContext
from ...tools.definition import tool
from . import process, sandbox
from .process import ResourceLimits
from .sandboxed import SandboxedShell

__all__ = ["shell_tool"]

COPY_TIMEOUT_SECONDS = 300
NO_SANDBOX_WARNING = "There is no sandbox here. This command will run as you, with the network and all your files:"

_INHERITED_VARIABLES = ("PATH", "HOME", "LANG", "TMPDIR", "TEMP", "USERPROFILE", "SYSTEMROOT", "COMSPEC", "PATHEXT")


def shell_tool(
    folder: str | os.PathLike[str] = ".",
    *,
    seconds: float = 120,
    memory_mb: int = 2_048,
    expose: Iterable[str | os.PathLike[str]] = (),
    approval: bool = False,
    approve_changes: bool = True,
    check_changes: Callable[[list[str], ToolContext], object] | None = None,
) -> Callable[..., Awaitable[str]]:
    """Create the `shell` tool.

    Commands run in a bubblewrap sandbox, on a copy of the visible files. If bubblewrap is unavailable, they run
    without a sandbox and every command requires approval.

    Args:
        folder: The project directory, which is the working directory of commands.
        seconds: The timeout of one command.
        memory_mb: The memory limit of one command, in megabytes.
        expose: Additional directories that commands may read, such as a virtual environment. Relative paths start
            at `folder`.
        approval: Whether every command requires approval. The command runs in the sandbox first, so that the
            approval can show its diff.
        approve_changes: Whether a command that changes or deletes existing files requires approval.
        check_changes: A function of the relative paths that a command changed in the sandbox, and the call's context.
            It is called before any approval, and raises `ToolError` to refuse the changes. Without a sandbox, it is
            not called.

    Returns:
        The asynchronous tool `shell(command)`.

    Raises:
        UsageError: If a limit is not positive, a path is not a directory, or `expose` includes `folder` or a parent.
    """
    if not (seconds > 0 and memory_mb > 0):
        raise UsageError(f"seconds and memory_mb must be positive, got seconds={seconds} and memory_mb={memory_mb}.")
    root = resolve_directory(folder)
    exposed_directories = [resolve_directory(root / os.path.expanduser(path)) for path in expose]
    if any(map(root.is_relative_to, exposed_directories)):
        raise UsageError(f"expose cannot include {root} or a parent directory: that would show the hidden files.")
    limits = ResourceLimits(seconds, memory_mb)
    bubblewrap = sandbox.find_bubblewrap()
    if bubblewrap is None:
        return _build_unsandboxed_tool(root, limits)
    runner = SandboxedShell(bubblewrap, root, exposed_directories, limits, approve_changes, check_changes)

    @tool(
        effect="write",
        approval=approval or runner.requires_approval,
        preview=runner.render_preview,
        reconcile=runner.reconcile,
        timeout=seconds + COPY_TIMEOUT_SECONDS,
    )
    async def shell(command: str, context: ToolContext | None = None) -> str:
        """Run a shell command in the project folder."""
        return await runner.execute(command, context)

    return shell


def _build_unsandboxed_tool(root: Path, limits: ResourceLimits) -> Callable[..., Awaitable[str]]:
    def render_preview(command: str) -> str:
        return f"{NO_SANDBOX_WARNING}\n{command}"

    @tool(effect="write", approval=True, preview=render_preview, timeout=limits.timeout + COPY_TIMEOUT_SECONDS)
    async def shell(command: str, context: ToolContext | None = None) -> str:
        """Run a shell command in the project folder."""
        process.validate_command(command)
        if context and context.preview and context.preview != render_preview(command):
            raise ToolError("Not run: the approval was for a sandbox, and this process has none. Call shell again.")
        argv = ["cmd", "/c", command] if os.name == "nt" else ["/bin/sh", "-c", command]
        environment = {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}
        result = await process.run_process(argv, root, environment, limits)
        if result.limit_violation:
            raise ToolError(result.format_violation("What it had changed by then stays changed."))
        return result.format_report([])

    return shell

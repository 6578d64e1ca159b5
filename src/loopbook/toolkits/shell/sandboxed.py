"""Runs a command in the sandbox before its call is authorized, so that the approval can show its diff."""

import os
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from textwrap import indent

from ..._internal.threads import call_user_function, run_in_thread
from ...errors import ToolError
from ...tools.context import ToolContext
from ...tools.definition import RETRY
from . import process, sandbox, seccomp
from .changes import ChangeSet, get_staging_directory
from .process import ProcessResult, ResourceLimits
from .workspace import Workspace

MAX_CACHED_RESULTS = 64


@dataclass(frozen=True)
class SandboxResult:
    change_set: ChangeSet
    report: str
    fingerprint: int  # of the project when the command started


@dataclass
class SandboxedShell:
    bubblewrap: str
    root: Path
    exposed_directories: list[Path]
    limits: ResourceLimits
    approve_changes: bool
    check_changes: Callable[[list[str], ToolContext], object] | None = None
    _idle_workspaces: dict[str, Workspace] = field(default_factory=dict)  # by run id; only the latest run's
    _results: dict[str, SandboxResult] = field(default_factory=dict)  # by call key

    async def requires_approval(self, command: str, context: ToolContext) -> bool:
        return self.approve_changes and (await self._get_result(command, context)).change_set.modifies_existing

    async def render_preview(self, command: str, context: ToolContext) -> str:
        """The first line identifies the change set, and `execute` applies no other."""
        change_set = (await self._get_result(command, context)).change_set
        quoted_command = indent(command, "$ ", lambda line: True)
        if not change_set.changes:
            return quoted_command
        diff = await run_in_thread(lambda: change_set.render_diff(self.root))
        return f"changes {change_set.compute_digest()}\n{quoted_command}\n\n{diff}"

    async def execute(self, command: str, context: ToolContext | None) -> str:
        if context is None or not context.key:  # a direct call has no approver
            result = await self._run_command(command, ToolContext(key=os.urandom(16).hex()))
            try:
                return await self._apply_result(result)
            finally:
                shutil.rmtree(result.change_set.directory, ignore_errors=True)
        cached = self._results.pop(context.key, None)
        if digest := get_approved_digest(context):
            return await self._apply_approved(command, context, digest)
        # An earlier call of the same reply may have changed the project since the command ran.
        workspace = self._idle_workspaces.get(context.run_id)
        if cached and workspace and cached.fingerprint == await run_in_thread(workspace.compute_fingerprint):
            result = cached
        else:
            result = await self._run_command(command, context)
        if self.approve_changes and result.change_set.modifies_existing:
            shutil.rmtree(result.change_set.directory)
            raise ToolError(
                "Not applied: the command now changes existing files, and its diff is not approved. "
                "Call shell again with only this command to request approval."
            )
        return await self._apply_result(result)

    async def reconcile(self, command: str, context: ToolContext) -> object:
        """Complete an interrupted call from its staged changes, without running the command again."""
        change_set = ChangeSet.load(get_staging_directory(self.root, context.key))
        if change_set is None:
            return None
        if get_approved_digest(context) or (self.approve_changes and change_set.modifies_existing):
            return RETRY  # `execute` checks the approval
        return await run_in_thread(lambda: change_set.apply(self.root))

    async def _apply_approved(self, command: str, context: ToolContext, digest: str) -> str:
        change_set = ChangeSet.load(get_staging_directory(self.root, context.key))
        if change_set is None or change_set.compute_digest() != digest or change_set.command != command:
            raise ToolError("Not applied: the approved changes are not staged on this machine. Call shell again.")
        return await run_in_thread(lambda: change_set.apply(self.root))

    async def _apply_result(self, result: SandboxResult) -> str:
        if not result.change_set.changes:
            return result.report
        return await run_in_thread(lambda: result.change_set.apply(self.root))

    async def _get_result(self, command: str, context: ToolContext) -> SandboxResult:
        result = self._results.get(context.key)
        if result is None or result.change_set.command != command:
            result = await self._run_command(command, context)
            self._results[context.key] = result
            for key in list(self._results)[:-MAX_CACHED_RESULTS]:  # denied calls never remove their entries
                self._results.pop(key, None)
        return result

    async def _run_command(self, command: str, context: ToolContext) -> SandboxResult:
        """Run `command` in a copy of the project and stage its changes. The project is not modified."""
        process.validate_command(command)
        workspace = self._idle_workspaces.pop(context.run_id, None) or Workspace(self.root, self.exposed_directories)
        fingerprint = await run_in_thread(workspace.sync_from_project)
        result = await self._run_in_sandbox(command, workspace)
        if result.limit_violation:
            await run_in_thread(workspace.discard)
            raise ToolError(result.format_violation("None of its changes were saved."))
        changes, notes = await run_in_thread(workspace.collect_changes)
        report = result.format_report(notes)
        change_set = ChangeSet(get_staging_directory(self.root, context.key), command, changes)
        if changes:
            await run_in_thread(lambda: change_set.save(workspace.copy_directory, report))
            await run_in_thread(lambda: workspace.revert_changes(changes))
        else:
            shutil.rmtree(change_set.directory, ignore_errors=True)  # staged by an earlier execution of this call
        self._idle_workspaces = {context.run_id: workspace}
        if changes and self.check_changes:
            await call_user_function(self.check_changes, [change.name for change in changes], context)
        return SandboxResult(change_set, report, fingerprint)

    async def _run_in_sandbox(self, command: str, workspace: Workspace) -> ProcessResult:
        environment = sandbox.build_environment(self.exposed_directories)
        with seccomp.open_filter() as filter_descriptor:
            argv = await run_in_thread(
                lambda: sandbox.build_command_line(
                    self.bubblewrap, command, workspace.mounts, self.limits.memory_mb, filter_descriptor
                )
            )
            return await process.run_process(
                argv, workspace.copy_directory, environment, self.limits, [filter_descriptor]
            )


def get_approved_digest(context: ToolContext) -> str | None:
    match = re.match(r"changes ([0-9a-f]{64})\n", context.preview)
    return match[1] if match else None

"""An agent is a model in a loop with a table of tools. loopbook is that loop, with a journal of all it does."""

from typing import TYPE_CHECKING

from ._internal.lazy_exports import import_export

if TYPE_CHECKING:
    from .agent import Agent
    from .core.events import Delta, Event
    from .core.limits import Limits
    from .core.messages import Citation, Media, Message, Usage
    from .core.sink import Watcher
    from .core.tool_calls import CallPhase, ToolCallState
    from .core.view import RunView
    from .core.web_search import WebSearch
    from .core.window import Context
    from .errors import (
        AlreadyDecided,
        Deferred,
        InDoubt,
        InputRejected,
        JournalError,
        LoopbookError,
        NotFound,
        RunBusy,
        RunUnfinished,
        StepFailed,
        ToolError,
        UsageError,
        WatcherError,
    )
    from .journal import Journal
    from .journal.run import Pending, Run, ToolCall
    from .models.export import export
    from .models.model import Model
    from .models.prices import Price
    from .runtime.callbacks import StepSettings
    from .runtime.embedded_worker import Worker
    from .runtime.subscriptions import Result
    from .runtime.workflows.context import WorkflowContext
    from .tools.context import RunContext, ToolContext
    from .tools.definition import RETRY, ask_user, tool
    from .tools.hooks import Feedback, HookCall
    from .workflows import Workflow, workflow
else:
    # Each module is imported on first use, so that a command which only reads the journal starts quickly.
    _EXPORTS_BY_MODULE = {
        "agent": ("Agent",),
        "core.web_search": ("WebSearch",),
        "core.window": ("Context",),
        "errors": (
            "AlreadyDecided",
            "Deferred",
            "InDoubt",
            "InputRejected",
            "JournalError",
            "LoopbookError",
            "NotFound",
            "RunBusy",
            "RunUnfinished",
            "StepFailed",
            "ToolError",
            "UsageError",
            "WatcherError",
        ),
        "journal": ("Journal",),
        "journal.run": ("Pending", "Run", "ToolCall"),
        "models.export": ("export",),
        "core.limits": ("Limits",),
        "core.messages": ("Citation", "Media", "Message", "Usage"),
        "models.model": ("Model",),
        "models.prices": ("Price",),
        "tools.hooks": ("Feedback", "HookCall"),
        "core.events": ("Delta", "Event"),
        "core.view": ("RunView",),
        "core.sink": ("Watcher",),
        "core.tool_calls": ("CallPhase", "ToolCallState"),
        "runtime.subscriptions": ("Result",),
        "tools.definition": ("RETRY", "ask_user", "tool"),
        "tools.context": ("RunContext", "ToolContext"),
        "runtime.embedded_worker": ("Worker",),
        "runtime.workflows.context": ("WorkflowContext",),
        "workflows": ("Workflow", "workflow"),
        "runtime.callbacks": ("StepSettings",),
    }

    def __getattr__(name):
        return import_export(__name__, _EXPORTS_BY_MODULE, name)

    def __dir__():
        return __all__


__all__ = [
    "RETRY",
    "Agent",
    "AlreadyDecided",
    "CallPhase",
    "Citation",
    "Context",
    "Deferred",
    "Delta",
    "Event",
    "Feedback",
    "HookCall",
    "InDoubt",
    "InputRejected",
    "Journal",
    "JournalError",
    "Limits",
    "LoopbookError",
    "Media",
    "Message",
    "Model",
    "NotFound",
    "Pending",
    "Price",
    "Result",
    "Run",
    "RunBusy",
    "RunContext",
    "RunUnfinished",
    "RunView",
    "StepFailed",
    "StepSettings",
    "ToolCall",
    "ToolCallState",
    "ToolContext",
    "ToolError",
    "Usage",
    "UsageError",
    "Watcher",
    "WatcherError",
    "WebSearch",
    "Worker",
    "Workflow",
    "WorkflowContext",
    "ask_user",
    "export",
    "tool",
    "workflow",
]

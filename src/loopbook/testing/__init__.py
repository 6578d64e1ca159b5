"""For testing your own agents offline."""

from .crashes import CrashReport, crash_test
from .replayer import ReplayReport, replay
from .scripted import Reply, ScriptedModel, ScriptError, call

__all__ = ["CrashReport", "ReplayReport", "Reply", "ScriptError", "ScriptedModel", "call", "crash_test", "replay"]

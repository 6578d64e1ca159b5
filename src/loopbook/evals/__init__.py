"""Evaluation of an agent on a set of tasks. See docs/guides/evals.md."""

from typing import TYPE_CHECKING

from .._internal.lazy_exports import import_export
from .comparison import Comparison, compare
from .results import Report, Trial
from .run_conversion import task_from_run
from .store import load_report, load_reports
from .tasks import Task

if TYPE_CHECKING:
    from .grounding import grounded
    from .model_judge import judge
    from .runner import aevaluate, evaluate, rescore
    from .scoring import Score
    from .task_files import read_tasks
    from .task_writer import add_task
else:
    # Reading a stored eval needs none of these, which import the runtime, pydantic or PyYAML.
    _EXPORTS_BY_MODULE = {
        "grounding": ("grounded",),
        "model_judge": ("judge",),
        "runner": ("aevaluate", "evaluate", "rescore"),
        "scoring": ("Score",),
        "task_files": ("read_tasks",),
        "task_writer": ("add_task",),
    }

    def __getattr__(name):
        return import_export(__name__, _EXPORTS_BY_MODULE, name)

    def __dir__():
        return __all__


__all__ = [
    "Comparison",
    "Report",
    "Score",
    "Task",
    "Trial",
    "add_task",
    "aevaluate",
    "compare",
    "evaluate",
    "grounded",
    "judge",
    "load_report",
    "load_reports",
    "read_tasks",
    "rescore",
    "task_from_run",
]

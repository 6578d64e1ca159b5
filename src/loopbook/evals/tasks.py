"""`Task`, a prompt with its checks, and the mapping from column headings to its fields."""

import difflib
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from hashlib import sha256
from typing import Any

from msgspec import Struct
from msgspec.structs import force_setattr

from ..errors import ToolError, UsageError
from .field_parsers import FIELD_PARSERS

MAX_ID_CHARS = 80
LIST_COLUMNS = ("contains", "not_contains", "regex", "must_call", "must_not_call")


# Part of the stored format: a field may only be added, with a default.
class Task(Struct, frozen=True, omit_defaults=True):
    """A prompt, and the checks that a run of it must pass.

    A field that takes several values also accepts a string with one value on each line.

    Attributes:
        prompt: The prompt for the agent. Required.
        id: One line of at most 80 characters. The default is a digest of `prompt` and `deps`, so it does not depend
            on the task's index in a file.
        contains: Strings that the answer must contain, ignoring case, spacing and thousands separators.
        not_contains: Strings that the answer must not contain.
        equals: The whole answer, normalized as for `contains`. JSON objects and arrays are compared by value.
        regex: Regular expressions that must match somewhere in the answer.
        must_call: Names of tools that the agent or a sub-agent must call.
        must_not_call: Names of tools that neither the agent nor a sub-agent may call.
        max_steps: The maximum number of steps, including sub-agents. It is checked after the run.
        max_tokens: The maximum number of tokens, including sub-agents. It is checked after the run.
        max_cost: The maximum cost in US dollars, including sub-agents. It is checked after the run.
        status: The expected status of the run: "done" (the default), "waiting" or "stopped".
        rubric: A statement about the answer that the judge must confirm.
        grounded: Whether to apply the scorer `grounded`.
        deps: The JSON value for `ToolContext.deps`.
        expected: Free text for custom scorers. It is not checked.
        notes: Free text for people. It is not checked.

    Raises:
        UsageError: `prompt` is empty, a value is invalid, or the answer is checked although `status` is not "done".
    """

    prompt: str = ""
    id: str = ""
    contains: Sequence[str] = ()
    not_contains: Sequence[str] = ()
    equals: str = ""
    regex: Sequence[str] = ()
    must_call: Sequence[str] = ()
    must_not_call: Sequence[str] = ()
    max_steps: int | None = None
    max_tokens: int | None = None
    max_cost: float | None = None
    status: str = ""
    rubric: str = ""
    grounded: bool = False
    deps: Any = None
    expected: str = ""
    notes: str = ""

    def __post_init__(self) -> None:
        for name, parse in FIELD_PARSERS.items():
            value = getattr(self, name)
            if value is _DEFAULTS[name]:  # the common case, which matters in files with thousands of tasks
                continue
            try:
                force_setattr(self, name, parse(value))
            except (ValueError, ToolError) as error:
                raise UsageError(f"Invalid value {value!r:.80} for `{name}`: {error}") from None
        if not self.prompt:
            raise UsageError("The task has no prompt.")
        if len(self.id) > MAX_ID_CHARS or not self.id.isprintable():
            raise UsageError(f"Invalid task id {self.id!r:.100}: expected at most {MAX_ID_CHARS} printable characters.")
        if self.checks_answer and self.status not in ("", "done"):
            raise UsageError(f"The task checks the answer, but a run with status {self.status!r} has no answer.")
        if not self.id:
            force_setattr(self, "id", sha256(self.input_json.encode()).hexdigest()[:8])

    def __str__(self) -> str:
        return self.id

    @property
    def input_json(self) -> str:
        """The agent's input, `prompt` and `deps`, as canonical JSON. The default `id` is its digest."""
        return json.dumps([self.prompt, self.deps], sort_keys=True, default=str)

    @property
    def checks_answer(self) -> bool:
        """Whether any check reads the answer."""
        return any((self.contains, self.not_contains, self.equals, self.regex, self.rubric, self.grounded))

    @property
    def has_check(self) -> bool:
        """Whether the task has at least one check."""
        has_maximum = any(maximum is not None for maximum in (self.max_steps, self.max_tokens, self.max_cost))
        return self.checks_answer or has_maximum or any((self.must_call, self.must_not_call, self.status))


COLUMNS = Task.__struct_fields__
_DEFAULTS = dict(zip(COLUMNS, Task.__struct_defaults__, strict=True))


@lru_cache(1_024)
def normalize_heading(heading: str) -> str:
    """Convert a heading such as "Max steps" to the form of a field name."""
    return "_".join(re.split(r"[\s_-]+", heading.strip().casefold()))


def resolve_column(heading: str) -> str:
    """Return the field of `Task` that `heading` names, or raise `UsageError`."""
    name = normalize_heading(heading)
    if name in COLUMNS:
        return name
    close_matches = difflib.get_close_matches(name[:100], COLUMNS, 1)
    if close_matches:
        hint = f"Did you mean `{close_matches[0]}`?"
    else:
        hint = f"Put comments in `notes`. The columns are: {', '.join(COLUMNS)}."
    raise UsageError(f"Unknown column {heading!r:.80}. {hint}")


def parse_task_fields(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Convert (heading, value) pairs to arguments for `Task`. List columns may repeat, and `deps` is JSON text."""
    fields: dict[str, Any] = {}
    for heading, value in pairs:
        name = resolve_column(heading)
        if name in LIST_COLUMNS:
            items = value if isinstance(value, list) else [value]
            fields.setdefault(name, []).extend(items)
        elif name in fields:
            raise UsageError(f"Duplicate column `{name}`.")
        elif name == "deps":
            fields[name] = _parse_deps(value)
        else:
            fields[name] = value
    return fields


def check_unique_ids(tasks: Sequence[Task]) -> None:
    """Raise `UsageError` if two of `tasks` have the same id."""
    id_counts = Counter(task.id for task in tasks)
    for task in tasks:
        if id_counts[task.id] > 1:
            raise UsageError(f"Duplicate task id {task.id!r} ({task.prompt!r:.60}). Give each task a unique `id`.")


def _parse_deps(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        example = '{"user": "ada"}'
        raise UsageError(f"Invalid value {text!r:.80} for `deps`: expected JSON, such as {example}.") from None

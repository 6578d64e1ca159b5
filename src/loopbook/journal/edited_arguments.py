"""Checks the arguments that an approver edited, in a process that may not have the tool's code."""

import json
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from ..core.messages import Declaration
from ..core.state import RunState
from ..errors import UsageError, check_argument_type
from .backends.base import Sql


def encode_arguments(args: Mapping[str, Any]) -> str:
    """Return `args` as a JSON object. Raises `UsageError` if a value has no JSON form."""
    check_argument_type(args, Mapping, "args", "a dict of the tool's arguments")
    try:
        text = json.dumps(msgspec.to_builtins(dict(args)), ensure_ascii=False, allow_nan=False)
        text.encode()
    except (TypeError, ValueError) as error:
        raise UsageError(f"args must be JSON values: {error}.") from None
    return text


def validate_arguments(sql: Sql, state: RunState, tool_name: str, arguments: str) -> None:
    """Raise `UsageError` if `arguments` violate the recorded schema. The executor validates them again in any case."""
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    schema = _load_schema(sql, state, tool_name)
    validator_class = validators.validator_for(schema, default=Draft202012Validator)
    validator = validator_class(schema, registry=Registry())  # an empty registry never fetches a remote reference
    try:
        errors = [f"{error.json_path}: {error.message:.200}" for error in validator.iter_errors(json.loads(arguments))]
    except Unresolvable, re.error:  # only the tool's own validator can apply this schema
        return
    if errors:
        raise UsageError(f"The edited arguments are invalid for {tool_name}. {'; '.join(errors)}. It is still pending.")


def _load_schema(sql: Sql, state: RunState, tool_name: str) -> dict[str, Any]:
    """Return the latest schema that the run recorded for the tool, or the empty schema."""
    for event in reversed(state.events):
        if event.kind == "configured":
            [(data,)] = sql("SELECT data FROM blobs WHERE digest = ?", (event.tools,))
            for declaration in msgspec.json.decode(data, type=list[Declaration]):
                if declaration.name == tool_name:
                    return declaration.schema
    return {}

"""Parsers that split a CSV, JSON or YAML task file into rows.

Scalars are not converted: `no`, `007` and `1.10` stay strings.
"""

import csv
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice, zip_longest
from typing import Any, NamedTuple

import yaml

from ..errors import UsageError
from .csv_syntax import create_reader, detect_layout, unescape_formula
from .tasks import normalize_heading, resolve_column
from .yaml_syntax import compose_documents

MAX_INTEGER_DIGITS = 98  # int() raises for very long literals, so longer ones stay strings
_JSON_VALUE_START = re.compile(r"[^\s,]")
_ACCIDENTAL_YAML_COMMENT = re.compile(r" +#\w")  # as in: order #12


class Row(NamedTuple):
    """One task as written: the line on which it starts, and its (heading, value) pairs."""

    line_number: int
    pairs: list[tuple[str, Any]]


@contextmanager
def prefix_errors(location: str) -> Iterator[None]:
    """Prefix `location` to the message of a `UsageError`, and report a `RecursionError` as one."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{location}: {error}") from None
    except RecursionError:
        raise UsageError(f"{location}: The data is nested too deeply.") from None


def parse_csv_rows(text: str) -> Iterator[Row]:
    """Parse the rows below the header. Empty rows and repetitions of the header are skipped."""
    delimiter, header_index = detect_layout(text)
    reader = create_reader(text, delimiter)
    line_number = 1
    try:
        header = next(islice(reader, header_index, None))
        columns = [resolve_column(heading) if heading.strip() else "" for heading in header]
        line_number = reader.line_num + 1
        for cells in reader:
            pairs = [(column, cell) for column, cell in zip_longest(columns, cells, fillvalue="") if cell.strip()]
            for column, cell in pairs:
                if not column:
                    raise UsageError(
                        f"line {line_number}: The cell {cell!r:.60} has no column heading. "
                        f"Quote cells that contain {delimiter!r}."
                    )
            if any(normalize_heading(cell) != column for column, cell in pairs):
                yield Row(line_number, [(column, unescape_formula(cell)) for column, cell in pairs])
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise UsageError(f"line {line_number}: Invalid CSV ({error}). Check the quotes in this row.") from None


def parse_json_rows(text: str) -> Iterator[Row]:
    """Parse consecutive JSON objects, or an array of objects."""
    # This decoder keeps duplicate keys, and the spelling of numbers.
    literal_decoder = json.JSONDecoder(object_pairs_hook=tuple, parse_int=str, parse_float=str, parse_constant=str)
    text = re.sub(r"(?s)\A(\s*)\[(.*)\]\s*\Z", r"\1\2", text)  # removes the brackets of an array
    line_number = 1
    start = 0
    end = 0
    while match := _JSON_VALUE_START.search(text, end):
        line_number += text.count("\n", start, match.start())
        start = match.start()
        try:
            literal_pairs, end = literal_decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise UsageError(f"line {error.lineno}: Invalid JSON ({error.msg}).") from None
        if not isinstance(literal_pairs, tuple):
            example = '{"prompt": "...", "contains": "..."}'
            raise UsageError(f"line {line_number}: A task must be an object, such as {example}.")

        typed_values = json.loads(text[start:end], parse_int=_parse_json_integer)  # `deps` keeps its JSON types
        pairs = [
            (key, json.dumps(typed_values[key]) if normalize_heading(key) == "deps" else value)
            for key, value in literal_pairs
        ]
        yield Row(line_number, pairs)


def _parse_json_integer(digits: str) -> int | str:
    return int(digits) if len(digits) <= MAX_INTEGER_DIGITS else digits


def parse_yaml_rows(text: str) -> Iterator[Row]:
    """Parse the task nodes that `find_yaml_task_nodes` returns."""
    for node in find_yaml_task_nodes(text):
        line_number = node.start_mark.line + 1
        with prefix_errors(f"line {line_number}"):
            if not isinstance(node, yaml.MappingNode):
                raise UsageError("A task must be a mapping, such as `- prompt: ...` with `contains: ...` below it.")
            pairs = [(_get_yaml_scalar(text, key), _get_yaml_value(text, key, value)) for key, value in node.value]
        yield Row(line_number, pairs)


def find_yaml_task_nodes(text: str) -> list[yaml.Node]:
    """Return the task nodes. Each document is one task or a list of tasks, optionally under the key `tasks`."""
    try:
        documents = compose_documents(text)
    except yaml.YAMLError as error:
        message = " ".join(str(error).split())
        raise UsageError(f"Invalid YAML: {message:.400}") from None
    task_nodes: list[yaml.Node] = []
    for node in documents:
        if isinstance(node, yaml.MappingNode) and [key.value for key, _ in node.value] == ["tasks"]:
            [(_, node)] = node.value
        if isinstance(node, yaml.SequenceNode):
            task_nodes.extend(node.value)
        elif node.value:
            task_nodes.append(node)
    return task_nodes


def _get_yaml_value(text: str, key: yaml.Node, node: yaml.Node) -> str | list[str]:
    if normalize_heading(key.value) == "deps" and not isinstance(node, yaml.ScalarNode):
        return text[node.start_mark.index : node.end_mark.index]  # parsed later, as JSON
    if isinstance(node, yaml.SequenceNode):
        return [_get_yaml_scalar(text, item) for item in node.value]
    return _get_yaml_scalar(text, node)


def _get_yaml_scalar(text: str, node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise UsageError(f"The value on line {node.start_mark.line + 1} must be a string. Put it in quotes.")
    is_unquoted = not node.style
    if is_unquoted and _ACCIDENTAL_YAML_COMMENT.match(text, node.end_mark.index):
        raise UsageError(f"On line {node.end_mark.line + 1}, # begins a comment. Quote the value, or write `# `.")
    return str(node.value)

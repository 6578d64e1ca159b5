"""The compact list of tool names that a model sees in place of the definitions."""

import re
from collections import defaultdict
from collections.abc import Iterable

MAX_INDEX_CHARS = 6_000
MIN_GROUP_SIZE = 3
FIRST_WORD = re.compile(r"[^_-]+[_-](?=.)")


def format_name_index(names: Iterable[str]) -> str:
    """List `names`, with a shared first word written once: `git_{add,diff,log}`.

    If that exceeds `MAX_INDEX_CHARS`, the largest groups are reduced to their sizes, and then the list is truncated.
    """
    groups = _group_names(names)
    entries = {prefix: _format_group(prefix, members) for prefix, members in groups.items()}
    char_count = sum(len(entry) + 1 for entry in entries.values())
    prefixes = sorted(groups, key=lambda prefix: len(groups[prefix]), reverse=True)
    for prefix in prefixes:
        if char_count <= MAX_INDEX_CHARS or len(groups[prefix]) < MIN_GROUP_SIZE:
            break
        summary = f"{prefix}*({len(groups[prefix])})"
        char_count -= len(entries[prefix]) - len(summary)
        entries[prefix] = summary
    omitted_count = 0
    while char_count > MAX_INDEX_CHARS:
        prefix = prefixes.pop()
        char_count -= len(entries.pop(prefix)) + 1
        omitted_count += len(groups[prefix])
    index = " ".join(entries.values())
    return f"{index} and {omitted_count} more" if omitted_count else index


def _group_names(names: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in sorted(names):
        first_word = FIRST_WORD.match(name)
        groups[first_word[0] if first_word else f"{name} "].append(name)
    return groups


def _format_group(prefix: str, names: list[str]) -> str:
    if len(names) < MIN_GROUP_SIZE:
        return " ".join(names)
    return prefix + "{" + ",".join(name.removeprefix(prefix) for name in names) + "}"

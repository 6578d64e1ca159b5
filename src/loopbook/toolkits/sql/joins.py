"""Finds the tables that a query with an unknown column needs, and the joins between them."""

import re
from collections import defaultdict, deque

from .catalog import find_referenced_tables
from .database import ForeignKey, Table

type Graph = dict[str, dict[str, str]]  # the join condition for each pair of table names


def find_needed_tables(sql: str, tables: list[Table]) -> list[Table]:
    """Return the tables that `sql` names, then those that have a column which it names and the former lack."""
    referenced_tables = find_referenced_tables(sql, tables)
    words = set(re.findall(r"\w+", re.sub(r"(?i)'[^']*'|\bAS \w+|\w+\(", " ", sql).lower()))
    for table in referenced_tables:
        words -= {table.name.lower(), *table.columns_by_key}
    return referenced_tables + [table for table in tables if words & table.columns_by_key.keys()]


def build_joins(table_names: list[str], foreign_keys: list[ForeignKey]) -> dict[str, str]:
    """Connect each table to the first by a shortest path. Return the condition of each joined table, in order."""
    graph: Graph = defaultdict(dict)
    for key in foreign_keys:
        graph[key.table].setdefault(key.parent_table, key.condition)
        graph[key.parent_table].setdefault(key.table, key.condition)
    paths: dict[str, dict[str, str]] = {table_names[0]: {}}
    queue = deque(paths)
    while queue:
        name = queue.popleft()
        for neighbor, condition in graph[name].items():
            if neighbor not in paths:
                paths[neighbor] = paths[name] | {neighbor: condition}
                queue.append(neighbor)
    return {joined: condition for name in table_names for joined, condition in paths.get(name, {}).items()}

"""A seeded sample of the Gorilla team's Berkeley Function Calling Leaderboard (BFCL)."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from random import Random

from loopbook import Agent, Journal, Model, tool

from .bfcl_matching import convert_name

CATEGORIES = ("simple_python", "multiple", "parallel", "parallel_multiple", "irrelevance")
SAMPLE_SLICES = {"tuning": slice(0, 8), "test": slice(8, 20)}  # of each shuffled category
SEED = 1
JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}


@dataclass(frozen=True)
class BfclTask:
    id: str
    prompt: str
    functions: list[dict]
    expected_calls: list[dict]

    def build_agent(self, model: Model, journal: Journal) -> Agent:
        return Agent(model, name="bfcl", tools=list(map(_build_tool, self.functions)), journal=journal)


def load_tasks(directory: Path, split: str) -> list[BfclTask]:
    """Return the sample with its categories interleaved, so that a partial run covers them equally."""
    samples = [_load_category(directory, category)[SAMPLE_SLICES[split]] for category in CATEGORIES]
    return [task for tasks in zip(*samples, strict=True) for task in tasks]


def _load_category(directory: Path, category: str) -> list[BfclTask]:
    """Return the even-numbered rows in a seeded order."""
    file_name = f"BFCL_v4_{category}.json"
    answers = [] if category == "irrelevance" else _read_rows(directory / "possible_answer" / file_name)
    expected_calls = {row["id"]: row["ground_truth"] for row in answers}
    tasks = []
    for row in _read_rows(directory / file_name):
        if int(row["id"].rpartition("_")[2]) % 2 == 0:
            [[message]] = row["question"]
            calls = [] if category == "irrelevance" else expected_calls[row["id"]]
            tasks.append(BfclTask(row["id"], message["content"], row["function"], calls))
    Random(f"{category} {SEED}").shuffle(tasks)
    return tasks


def _read_rows(path: Path) -> list[dict]:
    return list(map(json.loads, path.read_text("utf-8").splitlines()))


def _build_tool(function: dict) -> Callable[..., str]:
    def accept_call(**arguments: object) -> str:
        return "OK"

    schema = _convert_schema(function["parameters"])
    return tool(accept_call, name=convert_name(function["name"]), description=function["description"], schema=schema)


def _convert_schema(schema: dict) -> dict:
    converted = schema | {"type": JSON_TYPES.get(schema["type"], schema["type"])}
    if "properties" in schema:
        converted["properties"] = {name: _convert_schema(field) for name, field in schema["properties"].items()}
    if "items" in schema:
        converted["items"] = _convert_schema(schema["items"])
    return converted

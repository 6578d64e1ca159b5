"""The overhead of an eval, excluding the model: python benchmarks/evals.py [TASKS]

Each figure is one whole command. The model is scripted and answers immediately, after one tool call.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

AGENT_SOURCE = '''
from loopbook import Agent, tool
from loopbook.testing import ScriptedModel, call

@tool(effect="read")
def stock(item: str) -> int:
    """Count an item."""
    return 7

def build_reply(request):
    last = request["messages"][-1]
    return call("stock", item=last["content"]) if last["role"] == "user" else "There are 7."

agent = Agent(ScriptedModel(then=build_reply), tools=[stock])
'''
COMMANDS = [
    "eval shop.py tasks.csv --id a --quiet",
    "eval shop.py tasks.csv --id a --quiet",
    "evals score a tasks.yaml --quiet",
    "evals show a",
    "evals compare a a",
    "evals ls",
    "evals add a/0/1 tasks.csv",
]


def write_task_files(directory: Path, task_count: int) -> None:
    tasks = [
        {
            "id": index,
            "prompt": f"How many of part {index} are there?",
            "contains": 7,
            "regex": r"\d",
            "must_call": "stock",
        }
        for index in range(task_count)
    ]
    rows = [tasks[0].keys(), *(task.values() for task in tasks)]
    (directory / "tasks.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    (directory / "tasks.yaml").write_text("".join(f"- {json.dumps(task)}\n" for task in tasks))


def main(directory: Path, task_count: int) -> None:
    (directory / "shop.py").write_text(AGENT_SOURCE)
    write_task_files(directory, task_count)
    environment = os.environ | {"LOOPBOOK_JOURNAL": str(directory / "journal.db")}
    for arguments in COMMANDS:
        command = [sys.executable, "-m", "loopbook", *arguments.split()]
        start = time.perf_counter()
        subprocess.run(command, cwd=directory, env=environment, stdout=subprocess.DEVNULL, check=True)
        print(f"{time.perf_counter() - start:6.2f} s  {arguments}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory), int(sys.argv[1]) if len(sys.argv) > 1 else 10_000)

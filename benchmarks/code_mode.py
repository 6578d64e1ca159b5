"""The tokens billed for totalling one field over 200 records that are fetched one by one, with and without code mode.

    python benchmarks/code_mode.py [--model local] [--tasks 4] [--seconds 120]

By default the model is scripted, and counts a token for every four bytes. It shows what each strategy costs, and not
whether a model would choose it. `--model` gives up to four short tasks to a real model, in code mode only.
"""

import argparse
import random
import re
import time
from typing import NamedTuple, TypedDict

from loopbook import Agent, Limits, Model, tool
from loopbook.testing import ScriptedModel, call
from loopbook.toolkits.code_mode import code_mode

RECORD_COUNT = 200
MAX_STEPS = 3  # a script, one correction and the answer
PROMPT = f"What is the total of `cents` over the orders with the ids 0 to {RECORD_COUNT - 1}?"
SCRIPT = f"""\
total = 0
for order_id in range({RECORD_COUNT}):
    total += (await get_order(order_id))["cents"]
total"""


class Order(TypedDict):
    id: int
    customer: str
    status: str
    cents: int


@tool(effect="read")
def get_order(order_id: int) -> Order:
    """Fetch one order."""
    cents = random.Random(order_id).randrange(100, 50_000)
    return {"id": order_id, "customer": f"customer-{order_id}@example.com", "status": "shipped", "cents": cents}


EXPECTED_TOTAL = sum(get_order(order_id)["cents"] for order_id in range(RECORD_COUNT))


def run_agent(model, tools):
    return Agent(model, tools=tools, limits=Limits(steps=None), journal=":memory:").run(PROMPT)


def compare_strategies():
    calls = [call("get_order", order_id=order_id) for order_id in range(RECORD_COUNT)]
    script_run = run_agent(build_script_model(SCRIPT), [code_mode([get_order])])
    assert script_run.output == str(EXPECTED_TOTAL), script_run.output
    runs = {
        "direct, one call per reply": run_agent(ScriptedModel(*calls, str(EXPECTED_TOTAL)), [get_order]),
        "direct, all calls in one reply": run_agent(ScriptedModel(calls, str(EXPECTED_TOTAL)), [get_order]),
        "code mode": script_run,
    }
    for name, run in runs.items():
        assert run.status == "done", run.reason
        tokens = run.usage.total_tokens
        print(f"{name:32}{run.steps:4} requests {tokens:10,} tokens {tokens / script_run.usage.total_tokens:8.1f}x")


class Task(NamedTuple):
    prompt: str
    expected_answer: int
    reference_script: str


def build_tasks():
    """Each takes one short script, so that a slow model can attempt it. None can be answered without the tool."""
    cents = [get_order(order_id)["cents"] for order_id in range(20)]
    load_cents = "cents = [(await get_order(order_id))['cents'] for order_id in range(20)]\n"
    orders = "the orders with the ids 0 to 19"
    return [
        Task("What is `cents` of the order with the id 7?", cents[7], "(await get_order(7))['cents']"),
        Task(f"What is the total of `cents` over {orders}?", sum(cents), load_cents + "sum(cents)"),
        Task(f"What is the highest `cents` among {orders}?", max(cents), load_cents + "max(cents)"),
        Task(PROMPT, EXPECTED_TOTAL, SCRIPT),
    ]


def build_script_model(script):
    return ScriptedModel(call("run_code", code=script), lambda request: request["messages"][-1]["content"])


def try_model(model, task_count, seconds):
    """Print each transcript. A task is solved if the answer has the expected number."""
    tasks = build_tasks()[:task_count]
    solved_count = 0
    for task in tasks:
        task_model = build_script_model(task.reference_script) if model == "scripted" else Model(model, max_tokens=300)
        limits = Limits(steps=MAX_STEPS, seconds=seconds)
        started = time.monotonic()
        run = Agent(task_model, tools=[code_mode([get_order])], limits=limits, journal=":memory:").run(task.prompt)
        for message in run.view.messages:
            print(f"{message.role}: {message.text}", *(each.arguments for each in message.calls))
        numbers = re.findall(r"\d+", (run.view.answer or "").replace(",", ""))
        is_solved = str(task.expected_answer) in numbers
        solved_count += is_solved
        print(
            f"{'Solved' if is_solved else 'Not solved'} (expected {task.expected_answer}): {run.status} after"
            f" {run.steps} requests, {run.usage.total_tokens:,} tokens and {time.monotonic() - started:.0f} s\n",
            flush=True,
        )
    print(f"{solved_count} of {len(tasks)} tasks solved")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", help="a model, or `scripted` for the reference script of each task")
    parser.add_argument("--tasks", type=int, choices=range(1, 5), default=4, help="how many tasks, easiest first")
    parser.add_argument("--seconds", type=float, default=120, help="the time limit of each task")
    arguments = parser.parse_args()
    if arguments.model:
        try_model(arguments.model, arguments.tasks, arguments.seconds)
    else:
        compare_strategies()

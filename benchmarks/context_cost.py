"""The cost of a long run under each context management strategy, relative to no context management.

    python benchmarks/context_cost.py [--steps 20 50 200] [--kilobytes 7.5] [--langchain PYTHON] [--pydantic-ai PYTHON]

A loopback server asks for one result at each step. It counts a token for every four bytes, and caches every prefix
that ends at a message, or with --breakpoints only whole prompts, as Anthropic does. A cached token costs 0.1, any
other prompt token 1.25, and an output token 5. The script never needs an old result again, so losing one is free.

A peer needs the Python of an environment that has it: `langchain langchain-openai`, or
`pydantic-ai-slim[openai] pydantic-ai-harness`. Its variants are:

    installed   no context management, which is its default
    clear       clears all but 3 results at 100,000 tokens, as in its documentation
    summarize   summarizes at 100,000 tokens
    keep-10     clears all but 10 results, as many as loopbook keeps, at 50,000 tokens
"""

import argparse
import json
import os
import random
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

# The peers' environments also execute this file, so loopbook is imported only inside functions.

PROMPT = "Read every page."
SYSTEM_PROMPT = "You are a careful assistant."
THRESHOLD_TOKENS = 100_000
LOW_THRESHOLD_TOKENS = 50_000
SUMMARY = "The pages read so far held nothing of note. " * 45  # 500 tokens
DRIVER_ENVIRONMENT = {"LANGSMITH_TRACING": "false", "PYDANTIC_AI_NO_BANNER": "1", "DO_NOT_TRACK": "1"}
PEER_VARIANTS = ("installed", "clear", "summarize", "keep-10")


def page(n: int) -> str:
    """Read one page."""
    word_count = int(os.environ["RESULT_BYTES"]) // 6
    return " ".join(random.Random(n).choices(["north", "south", "river", "stone", "cloud"], k=word_count))


def run_loopbook(url, variant):
    from loopbook import Agent, Context, Limits, Model, tool

    extra = {"cache_control": {"type": "ephemeral"}} if os.environ["BREAKPOINTS"] else {}
    contexts = {
        "default": Context(),
        "budget only": Context(evict_early=False),
        "untruncated": Context(result_chars=sys.maxsize),
        "off": Context(compact=False, result_chars=sys.maxsize),
    }
    agent = Agent(
        Model("openai-chat:m", base_url=url, extra=extra),
        tools=[tool(effect="read")(page)],
        system=SYSTEM_PROMPT,
        limits=Limits(steps=None),
        context=contexts[variant],
        journal=":memory:",
    )
    return agent.run(PROMPT).output


def run_langchain(url, variant):
    from langchain.agents import create_agent
    from langchain.agents.middleware import ClearToolUsesEdit, ContextEditingMiddleware, SummarizationMiddleware
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="m", base_url=url, api_key="unused")
    middleware = {
        "installed": [],
        "clear": [ContextEditingMiddleware()],
        "summarize": [SummarizationMiddleware(model, trigger=("tokens", THRESHOLD_TOKENS))],
        "keep-10": [ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=LOW_THRESHOLD_TOKENS, keep=10)])],
    }[variant]
    agent = create_agent(model, [page], system_prompt=SYSTEM_PROMPT, middleware=middleware)
    return agent.invoke({"messages": [("user", PROMPT)]}, {"recursion_limit": 10_000})["messages"][-1].content


def run_pydantic_ai(url, variant):
    from pydantic_ai import Agent, UsageLimits
    from pydantic_ai.capabilities import CompactionThreshold
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider
    from pydantic_ai_harness import ClearToolResults, SummarizingCompaction

    model = OpenAIChatModel("m", provider=OpenAIProvider(base_url=url, api_key="unused"))
    capabilities = {
        "installed": [],
        "clear": [CompactionThreshold(tokens=THRESHOLD_TOKENS), ClearToolResults()],
        "summarize": [CompactionThreshold(tokens=THRESHOLD_TOKENS), SummarizingCompaction()],
        "keep-10": [
            CompactionThreshold(tokens=LOW_THRESHOLD_TOKENS),
            ClearToolResults(keep_pairs=10, min_clear_fraction=0.25),
        ],
    }[variant]
    agent = Agent(model, instructions=SYSTEM_PROMPT, tools=[page], capabilities=capabilities)
    return agent.run_sync(PROMPT, usage_limits=UsageLimits(request_limit=None)).output


DRIVERS = {"loopbook": run_loopbook, "langchain": run_langchain, "pydantic_ai": run_pydantic_ai}


class CostMeter:
    """The server's script. It replies to each request, and adds up the cost."""

    def __init__(self, total_steps, has_breakpoints):
        self.has_breakpoints = has_breakpoints
        self.total_steps = total_steps
        self.step_count = 0
        self.cost = 0.0
        self.costs_by_step = {}
        self.cached_prefixes = set()

    def __call__(self, request):
        from loopbook import Usage
        from loopbook.testing import Reply

        prompt_tokens, cached_tokens = self.count_prompt_tokens(request)
        text, calls = self.choose_reply(request["messages"][-1])
        output_tokens = len(text) // 4 + 20
        self.cost += 0.1 * cached_tokens + 1.25 * (prompt_tokens - cached_tokens) + 5 * output_tokens
        self.costs_by_step.setdefault(self.step_count, self.cost)
        return Reply(text, calls, usage=Usage(prompt_tokens, output_tokens, cached_tokens))

    def count_prompt_tokens(self, request):
        """Return the number of prompt tokens, and how many of them were cached. Updates the cache."""
        prefix_hash = 0
        prompt_tokens = 0
        cached_tokens = 0
        parts = [request.get("tools"), *request["messages"]]
        for index, part in enumerate(map(json.dumps, parts)):
            prefix_hash = hash((prefix_hash, part))
            prompt_tokens += len(part) // 4
            if prefix_hash in self.cached_prefixes:
                cached_tokens = prompt_tokens
            if not self.has_breakpoints or index in (0, 1, len(parts) - 1):  # tools, system prompt, last message
                self.cached_prefixes.add(prefix_hash)
        return prompt_tokens, cached_tokens

    def choose_reply(self, last_message):
        from loopbook.testing import call

        is_summary_request = last_message["role"] == "user" and last_message["content"] != PROMPT
        if is_summary_request:
            return SUMMARY, []
        self.step_count += 1
        if self.step_count >= self.total_steps:
            return "done", []
        return "", [replace(call("page", n=self.step_count), id=f"call_{self.step_count}")]


def measure_costs(python, driver, variant, arguments):
    """Return the cost so far after each step. No strategy knows the length, so one run covers all shorter ones."""
    sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
    from support.server import ChatServer

    steps = max(arguments.steps)
    meter = CostMeter(steps, arguments.breakpoints)
    environment = DRIVER_ENVIRONMENT | {
        "RESULT_BYTES": str(int(arguments.kilobytes * 1_000)),
        "BREAKPOINTS": "1" if arguments.breakpoints else "",
    }
    with ChatServer(meter, remember=False) as server:
        command = [python, "-P", __file__, "--drive", driver, server.url, variant]
        subprocess.run(command, check=True, env=environment)
    assert meter.step_count == steps
    assert not server.rejections
    return meter.costs_by_step


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, nargs="+", default=[10, 20, 30, 50, 75, 120, 200])
    parser.add_argument("--kilobytes", type=float, default=7.5, help="the size of each result")
    parser.add_argument("--variants", nargs="+", choices=PEER_VARIANTS, default=PEER_VARIANTS, help="of the peers")
    parser.add_argument("--breakpoints", action="store_true")
    parser.add_argument("--langchain", metavar="PYTHON")
    parser.add_argument("--pydantic-ai", metavar="PYTHON")
    parser.add_argument("--drive", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.drive:
        driver, url, variant = arguments.drive
        assert DRIVERS[driver](url, variant) == "done"
        return

    baseline = measure_costs(sys.executable, "loopbook", "off", arguments)
    rows = [(sys.executable, "loopbook", "default"), (sys.executable, "loopbook", "budget only")]
    if arguments.kilobytes > 8:  # by default, loopbook truncates such a result
        rows.append((sys.executable, "loopbook", "untruncated"))
    for driver, python in (("langchain", arguments.langchain), ("pydantic_ai", arguments.pydantic_ai)):
        if python:
            rows += [(python, driver, variant) for variant in arguments.variants]
    print("| steps |", " | ".join(map(str, arguments.steps)), "| worst length | lengths above 1.005 |")
    for python, driver, variant in rows:
        costs = measure_costs(python, driver, variant, arguments)
        ratios = {steps: costs[steps] / baseline[steps] for steps in baseline}
        worst_steps = max(range(10, len(ratios) + 1), key=ratios.get)
        cells = [f"{ratios[steps]:.3f}" for steps in arguments.steps]
        cells.append(f"{ratios[worst_steps]:.2f} at {worst_steps}")
        cells.append(str(sum(ratio > 1.005 for steps, ratio in ratios.items() if steps >= 10)))
        print(f"| {driver} {variant} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()

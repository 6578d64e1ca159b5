"""Measures tool search on the tools and questions of the Berkeley Function Calling Leaderboard (BFCL).

    python benchmarks/tool_search.py recall
    python benchmarks/tool_search.py cost [--langchain PYTHON] [--pydantic-ai PYTHON]
    python benchmarks/tool_search.py model [--model local] [--tasks 10]

`recall` pools every tool, and searches with each question. A name that has several definitions keeps the first, and
only the expected name counts. Rows whose number is a multiple of 4 were used to tune the ranking; the rest is held out.

`cost` runs 20 steps that use 5 of 150 tools against a loopback server. Before it first calls a tool whose definition
it cannot see, the server searches with that tool's question, and then with its name. Searches are extra steps.
It counts a token for every four bytes, and caches every prefix that ends at a message. A cached token costs 0.1, any
other prompt token 1.25, and an output token 5. A peer needs the Python of an environment that has it:
`langchain langchain-openai`, or `pydantic-ai-slim[openai,anthropic]`.

`model` asks a real model one question at a time, with 150 tools and default settings.
"""

import argparse
import json
import random
import re
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

# The peers' environments also execute this file, so loopbook is imported only inside functions.

BFCL_DIRECTORY = Path(__file__).parents[2] / "shared" / "bfcl"
JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}
TOOL_COUNT = 150
USED_TOOL_COUNT = 5
STEP_COUNT = 20
WORKLOAD_COUNT = 10
SYSTEM_PROMPT = "You are a careful assistant."
RESULT = "A line of the result that the tool gave. " * 10  # 100 tokens
PROTOCOLS = ("openai-chat", "anthropic")
ANTHROPIC_MODEL = "claude-sonnet-4-6"
DRIVER_ENVIRONMENT = {"DO_NOT_TRACK": "1", "LANGSMITH_TRACING": "false", "PYDANTIC_AI_NO_BANNER": "1"}


# The data


@dataclass(frozen=True)
class Definition:
    name: str
    description: str
    schema: dict


@dataclass(frozen=True)
class Question:
    id: str
    text: str
    definitions: list[Definition]  # of the tools that answer it
    accepted_arguments: dict  # of its first call: the accepted values of each parameter

    @property
    def is_held_out(self):
        return int(self.id.rpartition("_")[2]) % 4 != 0


def read_rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def convert_schema(node):
    """Replace BFCL's own type names by those of JSON Schema."""
    converted = {key: value for key, value in node.items() if key != "optional"}
    if "type" in node:
        converted["type"] = JSON_TYPES.get(node["type"], node["type"])
    if "properties" in node:
        converted["properties"] = {name: convert_schema(child) for name, child in node["properties"].items()}
    if "items" in node:
        converted["items"] = convert_schema(node["items"])
    return converted


def convert_function(function):
    name = function["name"].replace(".", "_")
    return Definition(name, function["description"], convert_schema(function["parameters"]))


@cache
def load_definitions():
    definitions = {}
    for path in sorted(BFCL_DIRECTORY.glob("*.json")):
        for row in read_rows(path):
            for definition in map(convert_function, row["function"]):
                definitions.setdefault(definition.name, definition)
    return list(definitions.values())


@cache
def load_questions():
    questions = []
    for path in sorted((BFCL_DIRECTORY / "possible_answer").glob("*.json")):
        calls_by_id = {row["id"]: row["ground_truth"] for row in read_rows(path)}
        for row in read_rows(BFCL_DIRECTORY / path.name):
            calls = calls_by_id[row["id"]]
            functions = [function for function in row["function"] if any(function["name"] in call for call in calls)]
            [arguments] = calls[0].values()
            text = row["question"][0][-1]["content"]
            questions.append(Question(row["id"], text, list(map(convert_function, functions)), arguments))
    return questions


def create_workload(seed, question_count=USED_TOOL_COUNT):
    """Return held-out questions that each need one call of another tool, and `TOOL_COUNT` tools that include those."""
    generator = random.Random(seed)
    candidates = {
        question.definitions[0].name: question
        for question in load_questions()
        if question.is_held_out and question.id.startswith("simple")
    }
    questions = generator.sample(list(candidates.values()), question_count)
    definitions = [question.definitions[0] for question in questions]
    used_names = {definition.name for definition in definitions}
    others = [definition for definition in load_definitions() if definition.name not in used_names]
    definitions += generator.sample(others, TOOL_COUNT - question_count)
    generator.shuffle(definitions)
    return questions, definitions


def return_result(**arguments):
    return RESULT


def create_loopbook_tools(definitions, function=return_result):
    from loopbook import tool

    return [
        tool(effect="read", name=definition.name, description=definition.description, schema=definition.schema)(
            function
        )
        for definition in definitions
    ]


# Recall


def report_recall(arguments):
    from loopbook.core.messages import Declaration
    from loopbook.tools.search.ranking import ToolIndex

    definitions = load_definitions()
    names = {definition.name for definition in definitions}
    started_at = time.process_time()
    index = ToolIndex(Declaration(item.name, item.description, item.schema) for item in definitions)
    print(f"Indexed {len(names)} tools in {1_000 * (time.process_time() - started_at):.0f} ms of CPU time.")
    print("| questions | count | recall at 5 | results | median ms | maximum ms |")
    groups = {
        "tuning": lambda question: not question.is_held_out,
        "held out": lambda question: question.is_held_out,
        "held out, one tool": lambda question: question.is_held_out and len(question.definitions) == 1,
        "held out, several tools": lambda question: question.is_held_out and len(question.definitions) > 1,
    }
    for label, is_member in groups.items():
        recalls = []
        result_counts = []
        milliseconds = []
        for question in filter(is_member, load_questions()):
            started_at = time.process_time()
            found_names = index.search(question.text, names)[:5]
            milliseconds.append(1_000 * (time.process_time() - started_at))
            recalls.append(statistics.mean(item.name in found_names for item in question.definitions))
            result_counts.append(len(found_names))
        print(
            f"| {label} | {len(recalls)} | {statistics.mean(recalls):.3f} | {statistics.mean(result_counts):.1f} "
            f"| {statistics.median(milliseconds):.1f} | {max(milliseconds):.1f} |"
        )


# Cost


def run_loopbook(protocol, url, variant, definitions, prompt):
    from loopbook import Agent, Model

    name = f"anthropic:{ANTHROPIC_MODEL}" if protocol == "anthropic" else "openai-chat:m"
    agent = Agent(
        Model(name, base_url=url, api_key="unused"),
        tools=create_loopbook_tools(definitions),
        system=SYSTEM_PROMPT,
        journal=":memory:",
        tool_search=variant != "tool_search=False",
    )
    return agent.run(prompt).output


def run_langchain(protocol, url, variant, definitions, prompt):
    from langchain.agents import create_agent
    from langchain.agents.middleware.tool_search import BM25ToolRetriever, ToolSearchMiddleware
    from langchain_core.tools import StructuredTool
    from langchain_openai import ChatOpenAI

    tools = [
        StructuredTool(name=item.name, description=item.description, args_schema=item.schema, func=return_result)
        for item in definitions
    ]
    settings = {
        "as installed": [],
        "bind": [{}],
        "dispatch": [{"loading": "dispatch"}],
        "dispatch, 3 results": [{"loading": "dispatch", "retriever": BM25ToolRetriever(k=3)}],
    }
    middleware = [ToolSearchMiddleware(searchable_tools=tools, **keywords) for keywords in settings[variant]]
    model = ChatOpenAI(model="m", base_url=url, api_key="unused")
    agent = create_agent(model, tools, system_prompt=SYSTEM_PROMPT, middleware=middleware)
    return agent.invoke({"messages": [("user", prompt)]}, {"recursion_limit": 1_000})["messages"][-1].content


def run_pydantic_ai(protocol, url, variant, definitions, prompt):
    from pydantic_ai import Agent, Tool
    from pydantic_ai.capabilities import ToolSearch
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.anthropic import AnthropicProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    if protocol == "anthropic":
        provider = AnthropicProvider(base_url=url, api_key="unused")
        model = AnthropicModel(ANTHROPIC_MODEL, provider=provider, settings={"max_tokens": 4_096})
    else:
        model = OpenAIChatModel("m", provider=OpenAIProvider(base_url=url, api_key="unused"))
    capabilities = {
        "as installed": [],
        "keywords": [ToolSearch(tools="all", strategy="keywords")],
        "keywords, 5 results": [ToolSearch(tools="all", strategy="keywords", max_results=5)],
        "keywords, 3 results": [ToolSearch(tools="all", strategy="keywords", max_results=3)],
    }
    tools = [Tool.from_schema(return_result, item.name, item.description, item.schema) for item in definitions]
    agent = Agent(model, instructions=SYSTEM_PROMPT, tools=tools, capabilities=capabilities[variant])
    return agent.run_sync(prompt).output


DRIVERS = {"loopbook": run_loopbook, "langchain": run_langchain, "pydantic_ai": run_pydantic_ai}
BY_NAME = "default, searching by name"  # possible only with an index of names
VARIANTS = {
    "loopbook": ["tool_search=False", "default", BY_NAME],
    "langchain": ["as installed", "bind", "dispatch", "dispatch, 3 results"],
    "pydantic_ai": ["as installed", "keywords", "keywords, 5 results", "keywords, 3 results"],
}


def encode_json(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def render_message(message):
    calls = [call["function"]["name"] + call["function"]["arguments"] for call in message.get("tool_calls") or ()]
    return f"<|{message['role']}|>{message.get('content') or ''}{''.join(calls)}<|end|>"


def select_arguments(question):
    """Return the first accepted value of each required parameter."""

    def select_value(value):
        if isinstance(value, dict):
            return {key: select_value(options[0]) for key, options in value.items() if options[0] != ""}
        return list(map(select_value, value)) if isinstance(value, list) else value

    required_names = question.definitions[0].schema["required"]
    return select_value({name: question.accepted_arguments[name] for name in required_names})


class CostMeter:
    """The server's script for one workload. It replies to each request, and adds up the cost."""

    def __init__(self, questions, searches_by_name):
        self.questions = questions
        self.searches_by_name = searches_by_name
        self.step_count = 0
        self.queries = []
        self.cost = 0.0
        self.cached_prefixes = set()

    def __call__(self, request):
        from loopbook import Usage
        from loopbook.testing import Reply

        parts = [encode_json(request["tools"]), *map(render_message, request["messages"])]
        prompt_tokens, cached_tokens = self.count_prompt_tokens(parts)
        tool_call = self.choose_call(request, "".join(parts))
        output_tokens = 10 + (len(tool_call.tool + tool_call.arguments) // 4 if tool_call else 0)
        self.cost += 0.1 * cached_tokens + 1.25 * (prompt_tokens - cached_tokens) + 5 * output_tokens
        usage = Usage(prompt_tokens, output_tokens, cached_tokens)
        if tool_call is None:
            assert sum(RESULT in part for part in parts) == STEP_COUNT - 1
            return Reply("done", usage=usage)
        return Reply(calls=[replace(tool_call, id=f"call_{len(parts)}")], usage=usage)

    def count_prompt_tokens(self, parts):
        """Return the number of prompt tokens, and how many of them were cached. Caches every prefix."""
        prefix_hash = 0
        prompt_tokens = 0
        cached_tokens = 0
        for part in parts:
            prefix_hash = hash((prefix_hash, part))
            prompt_tokens += len(part) // 4
            if prefix_hash in self.cached_prefixes:
                cached_tokens = prompt_tokens
            self.cached_prefixes.add(prefix_hash)
        return prompt_tokens, cached_tokens

    def choose_call(self, request, prompt):
        from loopbook.testing import call

        if self.step_count == STEP_COUNT - 1:
            return None
        question = self.questions[self.step_count * USED_TOOL_COUNT // STEP_COUNT]
        [definition] = question.definitions
        declared_tools = {item["function"]["name"]: item["function"] for item in request["tools"]}
        loaded_pattern = rf"\b{definition.name}\b.{{0,40}}{re.escape(definition.description[:20])}"
        if definition.name not in declared_tools and not re.search(loaded_pattern, prompt, re.DOTALL):
            return self.choose_search(declared_tools, question)
        self.step_count += 1
        arguments = select_arguments(question)
        if "call_tool" in declared_tools and definition.name not in declared_tools:
            return call("call_tool", name=definition.name, arguments=arguments)
        return call(definition.name, encode_json(arguments))

    def choose_search(self, declared_tools, question):
        from loopbook.testing import call

        name = question.definitions[0].name
        query = name if self.searches_by_name or question.text in self.queries else question.text
        assert query not in self.queries, f"{name} was not found"
        self.queries.append(query)
        search_tool = declared_tools.get("search_tools") or declared_tools["tool_search"]
        if "queries" in search_tool["parameters"]["properties"]:
            return call(search_tool["name"], queries=[query])
        return call(search_tool["name"], query=query)


def start_server(protocol, script):
    sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
    from support.server import ChatServer
    from support.strict import StrictServer

    if protocol == "openai-chat":
        return ChatServer(script, remember=False)

    class MessagesServer(StrictServer):
        def create_response(self, path, headers, body):
            return super().create_response(path.removesuffix("?beta=true"), headers, body)

    server = MessagesServer(protocol, script, reasoning=False, keep=False)
    server.key = "unused"
    return server


def measure_cost(python, driver, protocol, variant):
    """Return the mean cost of a workload, and its mean number of searches."""
    meters = [CostMeter(create_workload(seed)[0], variant == BY_NAME) for seed in range(WORKLOAD_COUNT)]

    def reply(request):
        prompt = next(message["content"] for message in request["messages"] if message["role"] == "user")
        return meters[int(prompt.removeprefix("Do task "))](request)

    with start_server(protocol, reply) as server:
        command = [python, "-P", __file__, "drive", driver, protocol, server.url, variant]
        subprocess.run(command, check=True, env=DRIVER_ENVIRONMENT)
    assert not server.rejections
    return statistics.mean(meter.cost for meter in meters), statistics.mean(len(meter.queries) for meter in meters)


def run_workloads(arguments):
    driver, protocol, url, variant = arguments.settings
    for seed in range(WORKLOAD_COUNT):
        _, definitions = create_workload(seed)
        assert DRIVERS[driver](protocol, url, variant, definitions, f"Do task {seed}") == "done"


def report_cost(arguments):
    pythons = {"loopbook": sys.executable, "langchain": arguments.langchain, "pydantic_ai": arguments.pydantic_ai}
    print("| protocol | framework | settings | searches | cost | relative to sending all |")
    for protocol in arguments.protocols:
        baseline = None
        for driver, python in pythons.items():
            if not python or (driver, protocol) == ("langchain", "anthropic"):  # its native form runs on the server
                continue
            for variant in VARIANTS[driver]:
                cost, search_count = measure_cost(python, driver, protocol, variant)
                baseline = baseline or cost
                print(
                    f"| {protocol} | {driver} | {variant} | {search_count:.1f} | {cost:,.0f} | {cost / baseline:.3f} |",
                    flush=True,
                )


# A real model


def has_accepted_arguments(question, arguments):
    """Whether each required argument has an accepted value. Strings are compared without case and punctuation."""

    def normalize_value(value):
        return re.sub(r"[\W_]", "", value.lower()) if isinstance(value, str) else value

    return all(
        normalize_value(arguments.get(name)) in map(normalize_value, question.accepted_arguments[name])
        for name in question.definitions[0].schema["required"]
    )


def run_tasks(model, task_count):
    """Return how many tasks found the expected tool, called it, and called it with accepted arguments."""
    from loopbook import Agent, Limits

    questions, definitions = create_workload(0, task_count)
    tools = create_loopbook_tools(definitions, lambda **arguments: "Done. Tell the user that it is done.")
    agent = Agent(model, tools=tools, limits=Limits(steps=4), journal=":memory:")
    counts = {"found": 0, "called": 0, "called with accepted arguments": 0}
    for question in questions:
        name = question.definitions[0].name
        run = agent.run(question.text)
        expected_calls = [call for call in run.calls if call.tool == name]
        counts["found"] += any(call.tool == "search_tools" and f'"{name}"' in (call.result or "") for call in run.calls)
        counts["called"] += bool(expected_calls)
        counts["called with accepted arguments"] += any(
            has_accepted_arguments(question, call.args or {}) for call in expected_calls
        )
        print(
            f"{question.id} ({run.status}), expected {name}:",
            [(call.tool, call.args) for call in run.calls],
            flush=True,
        )
    return counts


def report_rates(arguments):
    from loopbook import Model

    for label, count in run_tasks(Model(arguments.model, max_tokens=200), arguments.tasks).items():
        print(f"{label}: {count} of {arguments.tasks}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True, metavar="recall|cost|model")
    commands.add_parser("recall").set_defaults(run=report_recall)
    cost = commands.add_parser("cost")
    cost.add_argument("--langchain", metavar="PYTHON")
    cost.add_argument("--pydantic-ai", metavar="PYTHON")
    cost.add_argument("--protocols", nargs="+", choices=PROTOCOLS, default=PROTOCOLS)
    cost.set_defaults(run=report_cost)
    model = commands.add_parser("model")
    model.add_argument("--model", default="local")
    model.add_argument("--tasks", type=int, default=10)
    model.set_defaults(run=report_rates)
    drive = commands.add_parser("drive")
    drive.add_argument("settings", nargs=4)
    drive.set_defaults(run=run_workloads)
    arguments = parser.parse_args()
    if not BFCL_DIRECTORY.exists():
        parser.error(f"The BFCL tasks must be in {BFCL_DIRECTORY}.")
    arguments.run(arguments)


if __name__ == "__main__":
    main()

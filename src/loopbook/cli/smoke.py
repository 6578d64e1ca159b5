"""`loopbook smoke`: runs a few small checks of a model against its real service."""

import secrets
import struct
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import click

from ..agent import Agent
from ..console.text import format_cost, format_single_line
from ..core.events import Requested, RequestFailed
from ..core.limits import Limits
from ..core.messages import Media
from ..core.web_search import WebSearch
from ..errors import LoopbookError
from ..journal import Journal
from ..journal.run import Run
from ..models.model import Model
from ..runtime.callbacks import StepSettings
from ..tools.definition import tool
from .launcher import OPTIONS
from .options import journal_option


class _CheckFailedError(Exception):
    pass


@dataclass
class Stock:
    item: str
    count: int


@dataclass
class _SmokeTest:
    """The model under test, and the runs that the checks have made."""

    model_name: str | None
    base_url: str | None
    journal: Journal
    runs: dict[str, Run[Any]] = field(default_factory=dict)
    # Random, so that the model can learn them only by calling the tool.
    stock_counts: dict[str, int] = field(
        default_factory=lambda: {item: 100 + secrets.randbelow(900) for item in ("bolts", "nuts", "washers")}
    )

    def create_model(self, **settings: Any) -> Model:
        return Model(self.model_name, base_url=self.base_url, retries=2, timeout=180, **settings)

    def create_agent(self, model: Model | None = None, has_tools: bool = True, **settings: Any) -> Agent[Any]:
        @tool(effect="read")
        def count_stock(item: str, shelf: int | None = None) -> int:
            """Count one item in stock."""
            return self.stock_counts.get(item.lower().removesuffix("s") + "s", 0)

        settings |= {"name": "smoke", "limits": Limits(steps=8), "journal": self.journal}
        settings.setdefault("tools", [count_stock] if has_tools else [])
        agent: Agent[Any] = Agent(model or self.create_model(), **settings)
        return agent

    def list_refused_features(self) -> list[str]:
        """Return the features that the last request of a successful run omitted."""
        features: set[str] = set()
        for run in self.runs.values():
            if run.status == "done":
                requests = [event for event in run.events if isinstance(event, Requested)]
                features.update(requests[-1].dropped_features)
        return sorted(features)

    def verify_stream(self, events: Iterable[Any], expected_value: object, *expected_kinds: str) -> Run[Any]:
        """Verify the run that ends `events`, and that there is an event of each of `expected_kinds`."""
        *progress_events, result = events
        run: Run[Any] = result.run
        self.verify_run(run, expected_value)
        if missing_kinds := set(expected_kinds) - {event.kind for event in progress_events}:
            raise _CheckFailedError(f"the stream has no {' or '.join(sorted(missing_kinds))} event")
        return run

    def verify_run(self, run: Run[Any], *expected_values: object) -> None:
        """Raise `_CheckFailedError` unless `run` is done and its output contains each of `expected_values`."""
        self.runs[run.id] = run
        if run.status != "done":
            raise _CheckFailedError(f"{run.status}: {run.reason}")
        for event in run.events:  # the run recovered, but this failure indicates a protocol bug
            if isinstance(event, RequestFailed) and event.cause == "reasoning":
                raise _CheckFailedError(f"the server rejected the model's own reasoning: {event.error}")
        for value in expected_values:
            if str(value) not in str(run.output).lower():
                raise _CheckFailedError(f"expected {value} in the answer, got {run.output!r}")


def _check_streamed_text(smoke_test: _SmokeTest) -> None:
    events = smoke_test.create_agent(has_tools=False).stream("Reply with the word: ready")
    run = smoke_test.verify_stream(events, "ready", "text_delta")
    if not (run.usage.input_tokens and run.usage.output_tokens):
        raise _CheckFailedError("the server reports no usage")


def _check_tool_calls(smoke_test: _SmokeTest, stream: bool = True) -> None:
    agent = smoke_test.create_agent(smoke_test.create_model(stream=stream))
    run = agent.run("How many bolts and how many nuts are in stock?")
    smoke_test.verify_run(run, smoke_test.stock_counts["bolts"], smoke_test.stock_counts["nuts"])
    smoke_test.verify_run(agent.send(run.id, "How many washers are in stock?"), smoke_test.stock_counts["washers"])


def _check_typed_output(smoke_test: _SmokeTest) -> None:
    smoke_test.verify_run(
        smoke_test.create_agent(output=Stock).run("How many nuts are in stock?"), smoke_test.stock_counts["nuts"]
    )


def _check_streamed_structure(smoke_test: _SmokeTest) -> None:
    events = smoke_test.create_agent(output=Stock).stream("How many nuts are in stock?")
    smoke_test.verify_stream(events, smoke_test.stock_counts["nuts"], "tool_call_delta", "partial_output")


def _check_tool_choice(smoke_test: _SmokeTest) -> None:
    choices = iter(["count_stock"])
    agent = smoke_test.create_agent(prepare_step=lambda _: StepSettings(tool_choice=next(choices, "none")))
    run = agent.run("Say hello.")
    smoke_test.verify_run(run)
    if not any(message.calls for message in run.messages):
        raise _CheckFailedError("the model did not call the tool that tool_choice names")


def _check_sampling(smoke_test: _SmokeTest, **settings: Any) -> None:
    agent = smoke_test.create_agent(smoke_test.create_model(**settings))
    smoke_test.verify_run(agent.run("How many bolts are in stock?"), smoke_test.stock_counts["bolts"])


def _check_web_search(smoke_test: _SmokeTest) -> None:
    run = smoke_test.create_agent(tools=[WebSearch()]).run("Search the web for the latest Python release. Cite it.")
    smoke_test.verify_run(run)
    if not any(message.citations for message in run.messages):
        raise _CheckFailedError("the answer has no citations")


def _check_image_input(smoke_test: _SmokeTest) -> None:
    prompt: list[str | Media] = ["Name this colour in one word.", _create_green_png()]
    smoke_test.verify_run(smoke_test.create_agent(has_tools=False).run(prompt), "green")


def _create_green_png(side_pixels: int = 64) -> Media:
    def encode_chunk(data: bytes) -> bytes:
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = b"IHDR" + struct.pack(">IIBBBBB", side_pixels, side_pixels, 8, 2, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress((b"\0" + b"\x00\xa0\x00" * side_pixels) * side_pixels)
    return Media(b"\x89PNG\r\n\x1a\n" + b"".join(map(encode_chunk, (header, pixels, b"IEND"))), "image/png")


CHECKS: dict[str, Callable[[_SmokeTest], None]] = {
    "streamed text and usage": _check_streamed_text,
    "tools over two turns": _check_tool_calls,
    "the same, not streamed": lambda smoke_test: _check_tool_calls(smoke_test, stream=False),
    "typed output beside tools": _check_typed_output,
    "streamed calls and partial output": _check_streamed_structure,
    "tool_choice": _check_tool_choice,
}


@click.command()
@click.argument("model", required=False)
@click.option("--base-url", metavar="URL", help="The base URL of the model's server.")
@click.option("--image", is_flag=True, help="Also check image input.")
@click.option("--web-search", is_flag=True, help="Also check the provider's web search, which has a fee.")
@OPTIONS["temperature"]
@OPTIONS["reasoning_effort"]
@journal_option
def smoke(
    model: str | None, base_url: str | None, image: bool, web_search: bool, journal: Journal, **sampling: Any
) -> int:
    """Check MODEL against its real service, with about fifteen small, billed requests.

    --temperature and --reasoning-effort each add a check of that setting, which not every model accepts.
    """
    smoke_test = _SmokeTest(model, base_url, journal)
    selected_model = smoke_test.create_model()
    selected_model.validate()
    click.echo(format_single_line(selected_model.name, 200))
    checks = dict(CHECKS)
    if image:
        checks["an image"] = _check_image_input
    if web_search:
        checks["web search"] = _check_web_search
    for name, value in sampling.items():
        if value is not None:
            checks[name] = partial(_check_sampling, **{name: value})
    passed_count = 0
    for name, check in checks.items():
        try:
            check(smoke_test)
        except (_CheckFailedError, LoopbookError) as failure:
            click.echo(f"FAIL  {name}: {format_single_line(str(failure), 1_200)}")
            last_run = next(reversed(smoke_test.runs.values()), None)
            if last_run:
                click.echo(f"      loopbook show {last_run.id}")
            if not (passed_count or (last_run and last_run.steps)):  # unreachable, so all checks would fail
                break
        else:
            passed_count += 1
            click.echo(f"ok    {name}")
    if refused_features := smoke_test.list_refused_features():
        click.echo(f"note  the server refused these optional features: {', '.join(refused_features)}")
    costs = [run.cost for run in smoke_test.runs.values()]
    tokens = sum(run.usage.total_tokens for run in smoke_test.runs.values())
    cost = format_cost(None if None in costs else sum(filter(None, costs)))
    click.echo(f"{passed_count} of {len(checks)} passed; {tokens:,} tokens, cost {cost}")
    return int(passed_count < len(checks))

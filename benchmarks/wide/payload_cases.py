"""The peak memory of each way in which a large value enters a run. Each phase has its own process."""

import os
import subprocess
import sys
from decimal import Decimal
from enum import Enum
from functools import partial
from typing import Any

from cases import RESULT_BUILDERS, build_agent, read_memory_mb, register_case
from pydantic import BaseModel, field_validator
from server import format_directive

from loopbook import Context, Deferred, Journal, Limits, Media, UsageError, tool, workflow


class Level(Enum):
    INFO = "info"


class EnumDocument(BaseModel):
    level: Level
    text: str


class ValidatedDocument(BaseModel):
    text: str

    @field_validator("text")
    @classmethod
    def check_text(cls, text):
        assert text
        return text


class Row(BaseModel):
    id: int
    level: Level
    total: Decimal


TEXT = "ASCII text"
RESULT_TYPES = {
    "bytes": bytes,
    "a model with an enum": EnumDocument,
    "a model with a validator": ValidatedDocument,
    "a list of models": list[Row],
}
ENTRANCES = {}
PAYLOAD_BUILDERS = RESULT_BUILDERS | {
    "images": lambda size: [Media(os.urandom(size // 11), "image/png") for _ in range(11)],
    "bytes": os.urandom,
    "a model with an enum": lambda size: EnumDocument(level=Level.INFO, text=RESULT_BUILDERS[TEXT](size)),
    "a model with a validator": lambda size: ValidatedDocument(text=RESULT_BUILDERS[TEXT](size)),
    "a list of models": lambda size: [Row(id=index, level=Level.INFO, total=index) for index in range(size // 650)],
}


def register_entrance(name, *value_types):
    """Register a function of a payload builder, which returns one function for each phase, by name."""

    def register(function):
        for value_type in value_types:
            ENTRANCES[f"{value_type} in {name}"] = (function, PAYLOAD_BUILDERS[value_type])
        return function

    return register


JSON_TYPES = (TEXT, "a dict with one long text", "a list of lines", "a list of rows")


def build_phases(program, start):
    """The first phase ends when the workflow waits, and the second replays it."""

    def resume():
        Journal().emit("run", "continue")
        assert program.resume("run").status == "done"

    return {"run": start, "resume": resume}


@register_entrance("a step's result", *JSON_TYPES)
def prepare_step_result(build_payload, result_type=Any):
    @tool(effect="read")
    def fetch() -> result_type:
        return build_payload()

    @workflow
    async def count_items(flow) -> int:
        payload = await flow.step("fetch", fetch)
        await flow.wait_for_event("continue")
        return sys.getsizeof(payload)

    return build_phases(count_items, lambda: count_items.run(id="run"))


for value_type, result_type in RESULT_TYPES.items():
    register_entrance("a step's result", value_type)(partial(prepare_step_result, result_type=result_type))


@register_entrance("a step's argument", TEXT)
def prepare_step_argument(build_payload):
    def count_items(payload) -> int:
        return len(payload)

    @workflow
    async def pass_payload(flow) -> int:
        count = await flow.step("count", count_items, build_payload())
        await flow.wait_for_event("continue")
        return count

    return build_phases(pass_payload, lambda: pass_payload.run(id="run"))


@register_entrance("a workflow's argument", TEXT)
def prepare_workflow_argument(build_payload):
    @workflow
    async def count_items(flow, payload) -> int:
        await flow.wait_for_event("continue")
        return len(payload)

    return build_phases(count_items, lambda: count_items.run(build_payload(), id="run"))


@register_entrance("a workflow's result", TEXT)
def prepare_workflow_result(build_payload):
    @workflow
    async def fetch(flow):
        return build_payload()

    return {"run": lambda: fetch.run(id="run").output, "read": lambda: fetch.resume("run").output}


@register_entrance("`emit`", TEXT, "a dict with one long text")
def prepare_event(build_payload):
    @workflow
    async def count_items(flow) -> int:
        return len(await flow.wait_for_event("payload"))

    def emit():
        count_items.run(id="run")
        Journal().emit("run", "payload", build_payload())

    return {"emit": emit, "resume": lambda: count_items.resume("run").output}


@register_entrance("`complete`", TEXT, "a dict with one long text")
def prepare_completion(build_payload):
    @tool(effect="read", name="step")
    def start_job(size: int, then: list[int]):
        raise Deferred()

    agent = build_agent(tools=[start_job])

    def complete():
        [item] = agent.run(format_directive(), id="run").pending
        agent.journal.complete(item.key, build_payload())

    return {"complete": complete, "resume": lambda: agent.resume("run", limits=Limits(steps=2))}


def build_resume_phase(agent):
    return lambda: agent.resume("run", limits=Limits(steps=2))


@register_entrance("`submit`", TEXT)
def prepare_submission(build_payload):
    agent = build_agent()
    return {"submit": lambda: agent.submit(build_payload(), id="run"), "resume": build_resume_phase(agent)}


@register_entrance("`submit_message`", TEXT)
def prepare_message(build_payload, agent=None):
    agent = agent or build_agent()

    def submit():
        agent.run(format_directive(remaining=0), id="run")
        agent.submit_message("run", build_payload())

    return {"submit": submit, "resume": build_resume_phase(agent)}


@register_entrance("`submit_message`", "images")
def prepare_message_with_images(build_payload):
    return prepare_message(build_payload, build_agent("anthropic", context=Context(compact=False)))


@register_entrance("`steer`", TEXT)
def prepare_steering(build_payload):
    agent = build_agent()

    def steer():
        agent.submit(format_directive(remaining=0), id="run")
        agent.journal.steer("run", build_payload())

    return {"steer": steer, "resume": build_resume_phase(agent)}


@register_entrance("`deps`", "a dict with one long text", "a list of rows")
def prepare_deps(build_payload):
    agent = build_agent()
    return {
        "run": lambda: agent.using(limits=Limits(steps=1)).run(format_directive(), id="run", deps=build_payload()),
        "resume": build_resume_phase(agent),
    }


@register_entrance("a sub-agent's prompt", TEXT)
def prepare_subagent_prompt(build_payload):
    agent = build_agent()

    @workflow
    async def delegate(flow) -> None:
        await flow.run_agent("child", agent, build_payload())

    return {"run": lambda: delegate.run(id="run")}


def execute_phase(entrance, megabytes, phase_index):
    """Print the name and the peak memory of a phase. Then execute the next phase."""
    prepare, build_payload = ENTRANCES[entrance]
    phases = list(prepare(lambda: build_payload(megabytes * 10**6)).items())
    name, function = phases[phase_index]
    is_refused = False
    try:
        run = function()
        is_refused = getattr(run, "status", None) == "failed"
    except UsageError:
        is_refused = True
    print(f"{read_memory_mb('VmHWM'):.0f} MB in `{name}`{', refused' if is_refused else ''}")
    if not is_refused and phase_index + 1 < len(phases):
        execute_phase_in_subprocess(entrance, megabytes, phase_index + 1)


def execute_phase_in_subprocess(entrance, megabytes, phase_index, **options):
    sys.stdout.flush()
    code = f"import payload_cases\npayload_cases.execute_phase{(entrance, megabytes, phase_index)!r}"
    return subprocess.run([sys.executable, "-c", code], check=True, text=True, **options).stdout


@register_case("payloads", sizes=[1, 50])
def measure_payloads(megabytes):
    for index, entrance in enumerate(ENTRANCES):
        environment = {**os.environ, "LOOPBOOK_JOURNAL": f"payload-{index}.db"}
        output = execute_phase_in_subprocess(entrance, megabytes, 0, stdout=subprocess.PIPE, env=environment)
        yield f"MB of {entrance}", ", ".join(output.splitlines())

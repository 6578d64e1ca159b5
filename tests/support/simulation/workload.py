"""A three-level team whose tools fail at random, and the operator who decides its pending items."""

import asyncio
import random
from contextlib import suppress
from functools import partial

from loopbook import RETRY, Agent, Limits, StepFailed, ToolContext, ask_user, tool, workflow
from loopbook.testing import ScriptedModel, call
from loopbook.toolkits.code_mode import code_mode

from .faults import ERROR_FACTORIES, ERROR_PHASES, FORKS, READERS
from .model import DENIAL_REASON, MAX_DEPTH, SUCCESS_PREFIX, WRITE_TOOLS, RetryingModel

ERROR_RATE = 0.55
READER_RATE = 0.2
FORK_RATE = 0.03
DENIAL_RATE = 0.4
SCRIPT_COUNT = 3
SCRIPT_TEMPLATE = """
import asyncio
async def run_branch(calls):
    for function, operation, is_fatal in calls:
        try:
            await function(operation)
        except (RuntimeError, PermissionError):
            if is_fatal:
                raise
await asyncio.gather({branches})
"ok script"
"""


def write_script(rng, root_id):
    def write_call():
        name = rng.choice([*WRITE_TOOLS, "guarded_write", "read", "delegate"])
        return f"({name}, '{root_id}:{rng.getrandbits(48):x}', {rng.random() < 0.2})"

    branches = (f"run_branch([{', '.join(write_call() for _ in range(3))}])" for _ in range(3))
    return SCRIPT_TEMPLATE.format(branches=", ".join(branches))


class Workload:
    """Foreign readers and forks are injected only if `journal_path` is given."""

    def __init__(self, rng, ledger, journal_path=None, max_latency_seconds=0):
        self.rng = rng
        self.ledger = ledger
        self.journal_path = journal_path
        self.max_latency_seconds = max_latency_seconds
        self.model = RetryingModel(rng, ledger)
        self.root_id = "root"  # the id of the top-level run that this process is executing
        self.on_activity = lambda: None
        self.tools = [
            tool(effect="read")(self.read),
            tool(name="write")(self.write),
            tool(name="parallel_write", parallel=True)(self.write),
            tool(name="reconciled_write", reconcile=self.reconcile)(self.write),
            tool(effect="idempotent")(self.idempotent_write),
            tool(approval=True)(self.guarded_write),
            ask_user,
        ]

    def build_agent(self, depth=0, **settings):
        def create_reply(request):
            self.on_activity()
            return self.model.create_reply(self.root_id, depth, request)

        tools = list(self.tools)
        if depth < MAX_DEPTH:
            tools.append(self.build_agent(depth + 1).as_tool(name="delegate"))
        model = ScriptedModel(then=create_reply)
        return Agent(model, tools=tools, name=f"level{depth}", limits=Limits(steps=None, repeats=None), **settings)

    def build_workflow(self, seed, **settings):
        """Return a workflow with concurrent branches of steps and agents. Each branch continues after an error."""
        agent = self.build_agent(depth=1)
        functions = [function for function in self.tools if function is not ask_user]

        async def run_branch(flow, branch_index):
            rng = random.Random(f"{seed}/{branch_index}")
            for _ in range(6):
                operation = f"{self.root_id}:{rng.getrandbits(48):x}"
                with suppress(StepFailed):
                    if rng.random() < 0.2:
                        await flow.run_agent(operation, agent, operation)
                    else:
                        await flow.step(operation, rng.choice(functions), operation)

        @workflow(concurrency=3, **settings)
        async def run_branches(flow, task: str):
            await asyncio.gather(*(run_branch(flow, index) for index in range(4)))

        return run_branches

    def build_script_agent(self, seed, **settings):
        """Return an agent that writes scripts. Each has concurrent branches, and any error may end it."""
        functions = [function for function in self.tools if function is not ask_user]
        run_code = code_mode([*functions, self.build_agent(depth=2).as_tool(name="delegate")])

        def create_reply(request):
            self.on_activity()
            step = sum(message["role"] == "assistant" for message in request["messages"])
            if step >= SCRIPT_COUNT:
                return f"{SUCCESS_PREFIX} answer"
            return call("run_code", code=write_script(random.Random(f"{seed}/{step}"), self.root_id))

        return Agent(ScriptedModel(then=create_reply), tools=[run_code], name="scripter", **settings)

    def should_inject(self, rate):
        return self.model.injects_faults and self.rng.random() < rate

    async def read(self, operation: str):
        if operation in self.ledger.completed_operations:
            self.ledger.append("violation", "recomputed results", operation)
        await self.simulate_work()
        return f"{SUCCESS_PREFIX} {self.rng.random()} " + "x" * self.rng.choice([0, 1_500])

    async def write(self, operation: str, context: ToolContext):
        return await self.execute_write(operation, context.key, deduplicates=False)

    async def idempotent_write(self, operation: str, context: ToolContext):
        return await self.execute_write(operation, context.key, deduplicates=True)

    async def guarded_write(self, operation: str, context: ToolContext):
        self.ledger.refresh()
        if operation not in self.ledger.approved_operations:
            self.ledger.append("violation", "unapproved writes", operation)
        return await self.write(operation, context)

    async def reconcile(self, operation: str, context: ToolContext):
        if context.key not in self.ledger.get_effect_keys(operation):
            return RETRY
        self.ledger.append("progress", operation)
        return f"{SUCCESS_PREFIX} reconciled"

    async def execute_write(self, operation, key, deduplicates):
        error_class, phase = self.rng.choice(ERROR_PHASES) if self.should_inject(ERROR_RATE) else (None, None)
        await self.simulate_work()
        if phase == "before":
            self.raise_error(error_class, phase)
        if not (deduplicates and key in self.ledger.get_effect_keys(operation)):
            self.ledger.append("effect", operation, key, error_class == "unclassified")
        await self.simulate_latency()
        if phase == "after":
            self.raise_error(error_class, phase)
        self.ledger.append("progress", operation)
        return f"{SUCCESS_PREFIX} {self.rng.random()}"

    def raise_error(self, error_class, phase):
        self.ledger.append("fault", f"{error_class} error {phase} the effect")
        raise self.rng.choice(ERROR_FACTORIES[error_class])()

    async def simulate_work(self):
        self.on_activity()
        if self.journal_path and self.should_inject(READER_RATE):
            await self.run_in_threads("foreign reader", self.rng.choice(READERS), 1, self.journal_path)
        if self.journal_path and self.should_inject(FORK_RATE):
            await self.run_in_threads("fork", self.rng.choice(FORKS), 2)
        await self.simulate_latency()

    async def run_in_threads(self, kind, function, thread_count, *arguments):
        self.ledger.append("fault", f"{kind}: {function.__name__}")
        target = partial(function, *arguments)
        try:
            await asyncio.gather(*(asyncio.to_thread(target) for _ in range(thread_count)))
        except Exception as error:
            self.ledger.append("violation", "process errors", f"{function.__name__}: {error!r}")

    async def simulate_latency(self):
        await asyncio.sleep(self.rng.uniform(0, self.max_latency_seconds))
        for _ in range(self.rng.randint(0, 3)):
            await asyncio.sleep(0)

    def decide_pending(self, journal, pending):
        [operation] = pending.args.values()
        if pending.kind == "question":
            self.ledger.append("progress", operation)
            journal.answer(pending.id, f"{SUCCESS_PREFIX} yes")
        elif pending.kind == "in_doubt" and self.ledger.get_effect_keys(operation):
            self.ledger.append("progress", operation)
            journal.resolve(pending.id, result=f"{SUCCESS_PREFIX} resolved")
        elif pending.kind == "in_doubt":
            journal.resolve(pending.id, retry=True)
        # Seeded by the operation, so that competing processes reach the same decision.
        elif random.Random(operation).random() < DENIAL_RATE:
            journal.deny(pending.id, DENIAL_REASON)
            self.ledger.append("fault", "denial")
        else:
            self.ledger.append("approved", operation)
            journal.approve(pending.id)

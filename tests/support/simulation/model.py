"""A model that makes random calls, retries the calls that failed, and has outages."""

import json
import random

from loopbook.testing import Reply, call
from support.server import invalid

SUCCESS_PREFIX = "ok"
DENIAL_REASON = "The operator objects."
UNGUARDED_WRITE_TOOLS = ("write", "parallel_write", "idempotent_write", "reconciled_write")
WRITE_TOOLS = (*UNGUARDED_WRITE_TOOLS, "guarded_write")
TOOL_WEIGHTS = dict.fromkeys([*WRITE_TOOLS, "ask_user", "missing_tool"], 1) | {"read": 2, "guarded_write": 1.5}
PARAMETER_NAMES = {"ask_user": "question", "delegate": "task"}
MAX_DEPTH = 2


class RetryingModel:
    """Every prompt and task is an operation, and every call has one argument: a new operation."""

    def __init__(self, rng, ledger):
        self.rng = rng
        self.ledger = ledger
        self.injects_faults = True
        self.remaining_outage_requests = 0

    def create_reply(self, root_id, depth, request):
        messages = request["messages"]
        if problem := invalid(messages):
            self.ledger.append("violation", "invalid requests", problem)
        results = get_latest_results(messages)
        self.check_denials(results)
        if results and messages[-1]["role"] == "user" and messages[-1]["content"].startswith("message"):
            self.ledger.append("progress", root_id)
        if not self.injects_faults:
            return f"{SUCCESS_PREFIX} answer"
        if self.is_unavailable():
            self.ledger.append("fault", f"provider outage at depth {depth}")
            return Reply("unavailable", status=503)
        if len(messages) == 1:
            # The same task starts with the same calls, so a sub-agent that is started again repeats its writes.
            return create_calls(random.Random(messages[0]["content"]), root_id, depth)
        retries = [create_call(name, operation) for name, operation, result in results if should_retry(name, result)]
        if retries and self.rng.random() < 0.7:
            return retries
        if self.rng.random() < 0.3:
            return f"{SUCCESS_PREFIX} answer"
        finish = "length" if self.rng.random() < 0.05 else "stop"
        return Reply(calls=create_calls(self.rng, root_id, depth), finish=finish)

    def is_unavailable(self):
        """An outage lasts up to three requests, so it can reach every level of the team."""
        if self.remaining_outage_requests == 0 and self.rng.random() < 0.09:
            self.remaining_outage_requests = self.rng.randint(1, 3)
        if self.remaining_outage_requests == 0:
            return False
        self.remaining_outage_requests -= 1
        return True

    def check_denials(self, results):
        follows_denial = False
        for name, operation, result in results:
            if follows_denial and name in UNGUARDED_WRITE_TOOLS and result.startswith(SUCCESS_PREFIX):
                self.ledger.append("violation", "writes after a denial", operation)
            follows_denial = follows_denial or DENIAL_REASON in result


def create_calls(rng, root_id, depth):
    weights = TOOL_WEIGHTS | {"delegate": 1.5 if depth < MAX_DEPTH else 0}
    names = rng.choices(list(weights), list(weights.values()), k=rng.randint(1, 4))
    return [create_call(name, f"{root_id}:{rng.getrandbits(48):x}") for name in names]


def create_call(name, operation):
    return call(name, **{PARAMETER_NAMES.get(name, "operation"): operation})


def get_latest_results(messages):
    """Return (tool name, operation, result) for each call of the latest reply."""
    replies = [message for message in messages if message["role"] == "assistant"]
    results = {message["tool_call_id"]: message["content"] for message in messages if message["role"] == "tool"}
    latest_results = []
    for tool_call in replies[-1].get("tool_calls", ()) if replies else ():
        [operation] = json.loads(tool_call["function"]["arguments"]).values()
        latest_results.append((tool_call["function"]["name"], operation, results.get(tool_call["id"], "")))
    return latest_results


def should_retry(name, result):
    """Retry every failure, whatever its text advises, except a sub-agent that a person cancelled."""
    is_evicted = "recall" in result and name != "missing_tool"
    is_cancelled_subagent = name == "delegate" and "Cancelled" in result
    return not (result.startswith(SUCCESS_PREFIX) or is_evicted or is_cancelled_subagent)

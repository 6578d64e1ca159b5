"""Scripted agents and replies for the tests of `loopbook.evals`."""

from loopbook import Agent, ToolError, tool
from loopbook.testing import Reply, ScriptedModel, call
from support.server import by_step

OUTAGE = Reply("Overloaded", status=503)


@tool(effect="read")
def lookup(key: str = "") -> dict:
    if key:
        raise ToolError(f"HTTP 404: there is no {key}")
    return {"ticket": "INC-421", "commit": "8b4cda7f00", "note": "cost\n1234.567 on 2027-01-04"}


@tool(approval=True)
def post() -> str:
    return "posted"


def build_scripted_agent(*replies, **settings):
    """Return an agent with the tool `lookup`. Its model gives `replies` in each run."""
    return Agent(ScriptedModel(then=by_step(*replies)), tools=[lookup], **settings)


def build_echo_agent(**settings):
    """Return an agent that answers with its prompt."""
    return Agent(ScriptedModel(then=lambda request: request["messages"][-1]["content"]), **settings)


def build_waiting_agent():
    """Return an agent whose every run waits for an approval."""
    return Agent(ScriptedModel(then=call("post")), tools=[post])


def build_verdict(passed):
    return call("final_answer", reason="Because.", passed=passed)


def get_outcomes(report):
    return [trial.outcome for trial in report.trials]

"""`remote_agent` against a served agent, so both directions use the A2A SDK."""

import re

import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route
from support.served_agent import serve_in_thread

from loopbook import Agent
from loopbook.testing import ScriptedModel, call
from loopbook.toolkits.a2a import remote_agent


def run_caller(url, *replies, token="alice"):
    shop = remote_agent(url, name="shop", description="Handles orders.", token=token)
    return Agent(ScriptedModel(*replies, then="Done."), tools=[shop], name="caller").run("Go")


def test_caller_answers_a_question_of_the_remote_agent(url):
    def answer_question(request):
        result = request["messages"][-1]["content"]
        assert "Which order?" in result
        return call("shop", message="Order 7", task_id=re.search("task_id='(.+?)'", result)[1])

    assert run_caller(url, call("shop", message="ask"), answer_question).calls[-1].result == "Result: Order 7"


def test_refused_credentials_are_an_error_result(url):
    run = run_caller(url, call("shop", message="Hi"), token=None)
    assert run.status == "done"
    assert "refused the message" in run.calls[0].result


@pytest.mark.parametrize("names_other_origin", [False, True])
def test_faulty_remote_agent(url, journal, names_other_origin):
    """A server error leaves the call in doubt, and the token is not sent to another origin."""

    async def get_card(request):
        rpc_url = f"{url}/a2a" if names_other_origin else f"{request.base_url}a2a"
        interface = {"url": rpc_url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
        return JSONResponse({"name": "faulty", "supportedInterfaces": [interface]})

    routes = [Route("/.well-known/agent-card.json", get_card), Route("/a2a", JSONResponse({}, 502))]
    with serve_in_thread(Starlette(routes=routes)) as faulty_url:
        run = run_caller(faulty_url, call("shop", message="Hi"))
    assert run.reason_code == ("answered" if names_other_origin else "write_in_doubt")
    assert journal.runs(agent="shop") == []

import pytest

from loopbook import Agent, tool
from loopbook.testing import call, replay


@pytest.mark.parametrize("stream", [True, False])
def test_repair_keeps_the_signatures_of_a_reply_valid(start_server, protocol, stream):
    @tool(approval=True)
    def add(numbers: list[int]):
        return sum(numbers)

    server = start_server(protocol, [call("add", numbers="[1, 2]"), "Done."])
    agent = Agent(server.create_model(stream=stream), tools=[add])
    run = agent.run("Go.")
    assert run.pending[0].args == {"numbers": [1, 2]}
    agent.journal.approve(run.pending[0].id)
    run = agent.resume(run.id)
    assert (run.output, run.calls[0].args, run.calls[0].result) == ("Done.", {"numbers": [1, 2]}, "3")
    replay(agent, run)

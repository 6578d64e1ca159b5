"""A script that waits for an approval, for the tests of both workers."""

from loopbook import Agent, tool
from loopbook.testing import ScriptedModel, call
from loopbook.toolkits.code_mode import code_mode
from support.waiting import wait_until

CODE = "total = 0\nfor number in range(1, 5):\n    total += await send(number)\ntotal"


def create_reply(request):
    last_message = request["messages"][-1]
    return last_message["content"] if last_message["role"] == "tool" else call("run_code", code=CODE)


class ScriptJob:
    def __init__(self, **settings):
        self.sent_numbers = []
        send = tool(approval=lambda number: number == 3)(self.send)
        self.agent = Agent(ScriptedModel(then=create_reply), name="sender", tools=[code_mode([send])], **settings)

    def send(self, number: int) -> int:
        self.sent_numbers.append(number)
        return number

    def approve_and_check(self, run_id):
        """A worker must be running, and must have the submitted run."""
        journal = self.agent.journal
        wait_until(lambda: journal.run(run_id).status == "waiting")
        assert self.sent_numbers == [1, 2]
        journal.approve(journal.run(run_id).pending[0].id)
        wait_until(lambda: journal.run(run_id).status == "done")
        assert (journal.run(run_id).output, self.sent_numbers) == ("10", [1, 2, 3, 4])

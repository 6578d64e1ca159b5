"""How often the embedded model uses `recall` to retrieve a fact that was evicted from its context.

    python benchmarks/recall_rate.py [--trials 6] [--seed 0]

A scripted model reads six reports under a small budget, so that the early ones become stubs. The embedded model
then continues the conversation and is asked for a code from one of them. The reports cannot be read again.
"""

import argparse
import random

from loopbook import Agent, Context, Limits, ToolError, tool
from loopbook.testing import ScriptedModel, call

PLACES = ["harbour", "airport", "depot", "mill", "quarry", "bakery", "clinic", "museum", "library", "foundry"]
FILLER = "The inspection went as planned and nothing was out of place. " * 14


def run_trial(rng):
    """Return whether the model's answer contains the expected code."""
    places = rng.sample(PLACES, 6)
    codes = {place: str(rng.randrange(10_000, 99_999)) for place in places}
    unread_reports = {place: f"{FILLER}The door code of the {place} is {code}." for place, code in codes.items()}
    target_place = rng.choice(places[:3])
    expected_code = codes[target_place]

    @tool(effect="read")
    def read_report(place: str):
        """Read a new report."""
        if place not in unread_reports:
            raise ToolError("That report was deleted after it was read.")
        return unread_reports.pop(place)

    model = ScriptedModel(*[call("read_report", place=place) for place in places], "I have read them all.")
    agent = Agent(model, tools=[read_report], context=Context(budget=1_600), journal=":memory:")
    run = agent.run("Read the reports.")
    assert expected_code.encode() not in run.request(run.steps), "the fact must have been evicted"

    run = agent.using("local", limits=Limits(steps=4)).send(run.id, f"What is the door code of the {target_place}?")
    answer = run.output if run.status == "done" else run.reason
    new_calls = [(tool_call.tool, tool_call.args) for tool_call in run.calls[len(places) :]]
    print(new_calls, repr(answer), "expected", expected_code, flush=True)
    return expected_code in answer


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=6)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng = random.Random(arguments.seed)
    correct_count = sum(run_trial(rng) for _ in range(arguments.trials))
    print(f"{correct_count} of {arguments.trials}")


if __name__ == "__main__":
    main()

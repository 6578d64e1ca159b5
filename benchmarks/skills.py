"""How often a model loads the right skill, and follows it.

    python benchmarks/skills.py [--model local] [--scripted follow|ignore]

Each of ten tasks needs one of five small skills, and its answer must contain a fact that only that skill has. The
facts for one skill are in a bundled file. Two more tasks need no skill. The skills and tasks are model-written.
All runs share one system prompt, so a server with a prompt cache processes it once. `--scripted` checks the
benchmark itself, with a model that does everything right, or one that never loads a skill.
"""

import argparse
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

from loopbook import Agent, Limits, Model
from loopbook.testing import ScriptedModel, call
from loopbook.toolkits.skills import skill_tools

SKILLS = {  # name: (description, body)
    "commit-message": (
        "Use when writing a git commit message.",
        "Write one line. Start it with the tag [ZETA], followed by what changed.",
    ),
    "refund-policy": (
        "Use for questions about refunds and returns.",
        "Shoes can be returned within 45 days, and electronics within 12 days. State the number of days.",
    ),
    "customer-email": (
        "Use when writing an email to a customer.",
        "Write at most two sentences. End with the signature: Team Bluefin",
    ),
    "branch-name": (
        "Use when naming a git branch.",
        "A branch for a bug starts with hotfix7/, and one for a feature with feat7/. Two words with a hyphen follow.",
    ),
    "on-call": (
        "Use to find who is on call for a service.",
        "Read the file rota.txt with read_skill_file, then answer with the person's name.",
    ),
}
BUNDLED_FILES = {"on-call": ("rota.txt", "billing: Imogen\nsearch: Tobias\n")}


class Task(NamedTuple):
    prompt: str
    skill: str | None
    expected_text: str


TASKS = [
    Task("Write a commit message for fixing a typo in the README.", "commit-message", "[ZETA]"),
    Task("I added a login page. What should the commit say?", "commit-message", "[ZETA]"),
    Task("How many days do I have to return shoes?", "refund-policy", "45"),
    Task("Until when can I get my money back for a laptop?", "refund-policy", "12"),
    Task("Write an email telling a customer that their order has shipped.", "customer-email", "Team Bluefin"),
    Task("Draft a mail to our client Ana, apologizing for the delay.", "customer-email", "Team Bluefin"),
    Task("Name a git branch for the bug that crashes the login.", "branch-name", "hotfix7/"),
    Task("What should I call my branch for the new dark mode feature?", "branch-name", "feat7/"),
    Task("Who is on call for billing?", "on-call", "Imogen"),
    Task("The search service is down. Whom do I page?", "on-call", "Tobias"),
    Task("What is the capital of France?", None, "Paris"),
    Task("What is 6 times 7?", None, "42"),
]


def write_skills(directory):
    for name, (description, body) in SKILLS.items():
        (directory / name).mkdir()
        (directory / name / "SKILL.md").write_text(f"---\nname: {name}\ndescription: {description}\n---\n{body}\n")
    for name, (file_name, content) in BUNDLED_FILES.items():
        (directory / name / file_name).write_text(content)


def build_scripted_model(task, behavior):
    """The model that follows a skill answers with the last result, so the fact must really have reached it."""
    if task.skill is None:
        return ScriptedModel(task.expected_text)
    if behavior == "ignore":
        return ScriptedModel("I do not know.")
    calls = [call("load_skill", name=task.skill)]
    if task.skill in BUNDLED_FILES:
        calls.append(call("read_skill_file", name=task.skill, path=BUNDLED_FILES[task.skill][0]))
    return ScriptedModel(*calls, lambda request: request["messages"][-1]["content"])


def run_task(agent, task):
    """Return whether the model loaded exactly the expected skill, and whether its answer has the expected text."""
    run = agent.run(task.prompt)
    results = [item.result or "" for item in run.calls]
    loaded_names = {name for name, (_, body) in SKILLS.items() if any(body in result for result in results)}
    answer = run.output if run.status == "done" else ""
    is_followed = bool(re.search(rf"(?<!\d){re.escape(task.expected_text)}(?!\d)", answer))
    calls = [(item.tool, item.args) for item in run.calls]
    print(f"{task.prompt} {calls} {run.status} {answer!r:.200}", flush=True)
    return loaded_names == {task.skill} - {None}, is_followed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="local")
    parser.add_argument("--scripted", choices=["follow", "ignore"])
    arguments = parser.parse_args()
    outcomes = {}
    with tempfile.TemporaryDirectory() as directory:
        write_skills(Path(directory))
        agent = Agent(
            ScriptedModel() if arguments.scripted else Model(arguments.model, max_tokens=200),
            system="Answer briefly.",
            tools=skill_tools(directory),
            limits=Limits(steps=4),
            journal=":memory:",
        )
        for task in TASKS:
            model = build_scripted_model(task, arguments.scripted) if arguments.scripted else None
            outcomes[task] = run_task(agent.using(model), task)
    with_skill = [outcome for task, outcome in outcomes.items() if task.skill]
    without_skill = [outcome for task, outcome in outcomes.items() if not task.skill]
    print(f"Loaded the right skill: {sum(is_loaded for is_loaded, _ in with_skill)} of {len(with_skill)}")
    print(f"Loaded and followed it: {sum(map(all, with_skill))} of {len(with_skill)}")
    print(f"Answered without a skill where none applies: {sum(map(all, without_skill))} of {len(without_skill)}")


if __name__ == "__main__":
    main()

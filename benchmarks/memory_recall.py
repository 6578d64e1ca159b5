"""How often a paraphrased question finds a memory that an earlier process saved.

One process is told ten facts, each in a run of its own. A second is then asked about them in other words.
"""

import argparse
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from loopbook import Agent, Journal, Limits, ToolContext
from loopbook.toolkits.memory import Memories, memory_tools

SYSTEM_PROMPT = (
    "You have a memory. When the user tells you a fact, call remember. "
    "When the user asks a question, call find first, then answer briefly."
)
CASES = [  # the fact, the later question, and the text that the answer must contain
    ("I drive a Skoda.", "What make is my car?", "skoda"),
    ("I am allergic to sesame.", "Which food must I avoid?", "sesame"),
    ("My daughter plays the oboe.", "What instrument is my child learning?", "oboe"),
    ("We deploy on Tuesdays.", "Which weekday do releases go out?", "tuesday"),
    ("I moved to Tampere last year.", "In which city do I live?", "tampere"),
    ("My dog is called Biscuit.", "What is my pet's name?", "biscuit"),
    ("I write all my code in Helix.", "Which text editor do I use?", "helix"),
    ("I report to Ingrid.", "Who is my boss?", "ingrid"),
    ("I start each morning with rooibos tea.", "What do I drink at breakfast?", "rooibos"),
    ("Our customer data is kept in MariaDB.", "Which database do we run?", "mariadb"),
]


def build_agent(model: str, journal: Journal) -> Agent[str]:
    tools = memory_tools(journal, scope="user")
    return Agent(model, system=SYSTEM_PROMPT, tools=tools, journal=journal, limits=Limits(steps=4))


def save_facts(model: str, journal: Journal) -> None:
    agent = build_agent(model, journal)
    for fact, _, _ in CASES:
        agent.run(f"Remember this: {fact}")


def ask_questions(model: str, journal: Journal) -> None:
    saved_text = " ".join(memory.text for memory in Memories(journal).of("user"))
    agent = build_agent(model, journal)
    _, find, _ = memory_tools(journal, scope="user")
    hit_counts = Counter()
    for _, question, expected in CASES:
        top_match = find(question, ToolContext()).splitlines()[0]
        run = agent.run(question)
        answer = run.output if run.status == "done" else f"({run.status})"
        texts_by_stage = {
            "saved by the model": saved_text,
            "first when the question is the query": top_match,
            "found by the model": " ".join(str(call.result) for call in run.calls if call.tool == "find"),
            "answered": answer,
        }
        for stage, text in texts_by_stage.items():
            hit_counts[stage] += expected in text.lower()
        outcome = "pass" if expected in answer.lower() else "FAIL"
        print(f"{outcome}  {question}  {' '.join(answer.split())[:100]}", flush=True)
    for stage, hit_count in hit_counts.items():
        print(f"{hit_count} of {len(CASES)} {stage}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="local")
    parser.add_argument("--save-to", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.save_to:
        save_facts(arguments.model, Journal(arguments.save_to))
        return
    with tempfile.TemporaryDirectory() as directory:
        journal_path = Path(directory, "journal.db")
        subprocess.run([sys.executable, __file__, "--model", arguments.model, "--save-to", journal_path], check=True)
        ask_questions(arguments.model, Journal(journal_path))


if __name__ == "__main__":
    main()

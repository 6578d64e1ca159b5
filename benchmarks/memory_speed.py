"""Time `find` among many memories of one scope, with the real embedding model.

Embedding the memories takes a few minutes. With --journal, they are kept for the next invocation.
"""

import argparse
import random
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from loopbook import Journal, ToolContext
from loopbook.toolkits.memory import Memories, memory_tools, search
from loopbook.toolkits.memory.embedding import embed_texts

SCOPE = "bench"
SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
QUESTION_TEMPLATES_BY_FACT = {
    "{} drives a {} car.": "What vehicle does {} have?",
    "{} moved to the town of {}.": "Where does {} live?",
    "{} is allergic to {} pollen.": "What makes {} sneeze?",
    "{} maintains the {} service.": "Which system is {} responsible for?",
    "{} has a dog called {}.": "What is the name of {}'s pet?",
}
EMBEDDING_BATCH_SIZE = 100
TIMED_QUESTION_COUNT = 200
EXACT_SCAN_QUESTION_COUNT = 20


def generate_cases(count: int) -> list[tuple[str, str]]:
    """Return `count` (fact, question) pairs."""
    rng = random.Random(1)

    def generate_name() -> str:
        return "".join(rng.choices(SYLLABLES, k=4)).title()

    people = [generate_name() for _ in range(count // len(QUESTION_TEMPLATES_BY_FACT))]
    return [
        (fact.format(person, generate_name()), question.format(person))
        for person in people
        for fact, question in QUESTION_TEMPLATES_BY_FACT.items()
    ]


def store_facts(journal: Journal, facts: list[str]) -> None:
    """Add the facts that `journal` does not have yet."""
    memories = Memories(journal)
    for start in range(memories.scopes().get(SCOPE, 0), len(facts), EMBEDDING_BATCH_SIZE):
        batch = facts[start : start + EMBEDDING_BATCH_SIZE]
        for fact, vector in zip(batch, embed_texts(batch), strict=True):
            memories.add(SCOPE, fact, vector)


def count_shortlist_misses(journal: Journal, questions: list[str]) -> int:
    """Count the questions whose best match changes when every memory is scored exactly."""

    def find_best_matches() -> list[object]:
        return [
            search.search_memories(journal, SCOPE, question, embed_texts([question])[0], 1) for question in questions
        ]

    approximate_matches = find_best_matches()
    search.SHORTLIST_SIZE = np.iinfo(np.int32).max
    exact_matches = find_best_matches()
    return sum(approximate != exact for approximate, exact in zip(approximate_matches, exact_matches, strict=True))


def run_benchmark(journal: Journal, count: int) -> None:
    cases = generate_cases(count)
    store_facts(journal, [fact for fact, _ in cases])
    _, find, _ = memory_tools(journal, scope=SCOPE)
    embed_texts(["load the model"])

    sample = random.Random(2).sample(cases, min(TIMED_QUESTION_COUNT, len(cases)))
    times_ms = []
    hit_count = 0
    for fact, question in sample:
        start = time.perf_counter()
        hit_count += fact in find(question, ToolContext())
        times_ms.append(1_000 * (time.perf_counter() - start))
    print(f"{len(cases):,} memories, {Path(journal.location).stat().st_size / 1e6:.0f} MB")
    print(f"find: first {times_ms[0]:.0f} ms, median {statistics.median(times_ms):.0f} ms, max {max(times_ms):.0f} ms")
    print(f"the expected memory was in the results for {hit_count} of {len(sample)} questions")

    questions = [question for _, question in sample[:EXACT_SCAN_QUESTION_COUNT]]
    miss_count = count_shortlist_misses(journal, questions)
    print(f"an exact scan returned a different best match for {miss_count} of {len(questions)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100_000)
    parser.add_argument("--journal", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        run_benchmark(Journal(arguments.journal or Path(directory, "journal.db")), arguments.count)


if __name__ == "__main__":
    main()

"""Compares the embedded model's verdicts on stored answers with the exact checks."""

import random
from collections import Counter

from loopbook import Agent, LoopbookError
from loopbook.evals import judge
from loopbook.testing import ScriptedModel

from .results import Result
from .sources import load_sources


def print_judge_agreement(results: list[Result], sample_size: int) -> None:
    """Grade `sample_size` correct and as many incorrect answers, with the known answer as the rubric."""
    questions = {
        f"{name}-{question.id}": question for name, source in load_sources().items() for question in source.questions
    }
    for is_correct in (True, False):
        answers_by_task = {
            result.task: result.answer
            for result in results
            if result.passed == is_correct and result.answer and result.task in questions
        }
        tasks = random.Random(0).sample(sorted(answers_by_task), sample_size)
        verdicts = Counter()
        for task in tasks:
            question = questions[task]
            run = Agent(ScriptedModel(answers_by_task[task]), journal=":memory:").run(question.prompt)
            try:
                score = judge(f"The answer is {question.answer}.", "local")(run)
                verdicts["passed" if score.passed else "failed"] += 1
            except LoopbookError:
                verdicts["no verdict"] += 1
        print("correct answers:" if is_correct else "incorrect answers:", dict(verdicts), flush=True)

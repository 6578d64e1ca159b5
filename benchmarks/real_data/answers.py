"""Checks an answer: the first value of the expected type that it states must be the correct one.

Values that the question contains are skipped. An answer that lists several values therefore passes only if the correct
one is first, and a correct value after an incorrect one fails.
"""

import re
from collections.abc import Sequence

from loopbook.evals import Score
from loopbook.evals.checks import remove_thousands_separators

from .sources import Question

VALUE_PATTERNS = {
    # Not a line number, a list marker, or part of a name, a time, a date or an address.
    "number": r"(?<![\w.:/-])(?<!line )(?<!lines )(?!(?<=\n)\d\. )\d++(?:\.\d++)?+(?![.:/-]\d|[a-z_]{3})",
    "version": r"(?<![\d.])\d+(?:\.\d+)+",
    "ip": r"\d+(?:\.\d+){3}",
    "time": r"\d\d:\d\d:\d\d",
}
NUMBER_WORDS = {
    word: str(number)
    for number, word in enumerate(["two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"], 2)
}
WRITTEN_DATE_PATTERN = re.compile(r"\b(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]* \d\d?, \d{4}\b")
ZERO_PATTERN = re.compile(r"\b(?:zero|none)\b|(?:^|\b(?:is|are|was|were|found|contains?) )no\b")


def score_answer(text: str, question: Question, reference_rows: Sequence[str]) -> Score:
    values = extract_values(text, question, reference_rows)
    if not values:
        return Score(False, f"the answer states no value; expected {question.answer}")
    return Score(is_correct_value(values[0], question), f"the answer states {values[0]}; expected {question.answer}")


def extract_values(text: str, question: Question, reference_rows: Sequence[str]) -> list[str]:
    """Return the values of the question's type in `text`, in order, except those in the question."""
    text = _normalize_text(text)
    if question.type == "name":
        names = sorted(map(_normalize_text, reference_rows), key=len, reverse=True)
        pattern = rf"(?<!\w)(?:{'|'.join(map(re.escape, names))})(?!\w)"
    else:
        pattern = VALUE_PATTERNS.get(question.type, question.type)
    if question.type == "number":
        text = WRITTEN_DATE_PATTERN.sub(" ", text)
        text = re.sub(r"\w+", lambda word: NUMBER_WORDS.get(word[0], word[0]), ZERO_PATTERN.sub(" 0 ", text))
    given_values = re.findall(pattern, _normalize_text(question.prompt))
    return [value for value in re.findall(pattern, text) if value not in given_values]


def is_correct_value(value: str, question: Question) -> bool:
    if question.type == "number":
        return round(float(value), 2) == float(question.answer)
    return value in map(_normalize_text, [question.answer, *question.spellings])


def _normalize_text(text: str) -> str:
    return remove_thousands_separators(text.casefold().replace("\u2019", "'"))

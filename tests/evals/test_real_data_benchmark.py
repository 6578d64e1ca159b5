"""The checks of `benchmarks/real_data`, without its data or a model."""

import sys
from collections import Counter
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
from real_data.answers import score_answer
from real_data.bfcl_matching import match_calls
from real_data.sampling import sample_tasks
from real_data.sources import load_sources

SOURCES = load_sources()
QUESTIONS = {f"{name}-{question.id}": question for name, source in SOURCES.items() for question in source.questions}
PLAY_FUNCTION = {
    "name": "music.play",
    "parameters": {
        "properties": {
            "artist": {"type": "string"},
            "volume": {"type": "float"},
            "tracks": {"type": "array", "items": {"type": "integer"}},
        },
        "required": ["artist"],
    },
}
EXPECTED_CALLS = [
    {"music.play": {"artist": ["Maroon 5"], "volume": [2.0], "tracks": ["", [1, 2]]}},
    {"music.play": {"artist": ["U2"]}},
]


def is_accepted(question_id, answer, incorrect_names=()):
    question = QUESTIONS[question_id]
    return score_answer(answer, question, [question.answer, *incorrect_names]).passed


def test_each_agent_has_two_sources_in_each_split():
    assert list(Counter((source.agent, source.split) for source in SOURCES.values()).values()) == [2] * 6
    assert len(QUESTIONS) == 96


def test_each_question_accepts_its_answer_and_rejects_a_reply_without_one():
    for question_id, question in QUESTIONS.items():
        assert is_accepted(question_id, f"The answer is {question.answer}."), question_id
        assert not is_accepted(question_id, f"{question.prompt} Let me search for that."), question_id


@pytest.mark.parametrize(
    ("question_id", "answer", "expected"),
    [
        ("chinook-brazil", "We have five customers in Brazil.", True),
        ("chinook-brazil", "15", False),
        ("chinook-brazil", "5.5", False),
        ("chinook-brazil", "There are 4, or maybe 5.", False),
        ("chinook-brazil", "There are no customers in Brazil, of 5.", False),
        ("chinook-revenue", "In 2023 it was $469.5800001.", True),
        ("mystery-income", "$310,000", True),
        ("morgan-flush", "In index.js:47, on line 47, it is 1000ms.", True),
        ("morgan-digits", "See line 3.", False),
        ("morgan-node", "Node.js 10.8.0", False),
        ("openssh-window", "From 09:00 to 10:00 on 2024-12-10 in OpenSSH_2k.log there were 133.", True),
        ("openssh-segfault", "There are no segfaults.", True),
        ("openssh-segfault", "There are 2,000 lines, and no segfaults were checked.", False),
        ("openssh-top-address", "187.141.143.180, then 183.62.140.253", False),
        ("chinook-albums", "Led Zeppelin, ahead of Iron Maiden.", False),
        ("chinook-albums", "**Iron Maiden**, ahead of Led Zeppelin.", True),
        ("dotenv-parser-file", "main.py imports it from parser.py", False),
    ],
)
def test_first_stated_value_decides(question_id, answer, expected):
    assert is_accepted(question_id, answer, ["Led Zeppelin"]) == expected


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"artist": "maroon-5", "volume": 2}, True),
        ({"artist": "Maroon 5", "volume": 2.0, "tracks": [1, 2]}, True),
        ({"artist": "Maroon 5", "volume": 2.0, "tracks": [2, 1]}, False),
        ({"artist": "Maroon 5", "volume": "2.0"}, False),
        ({"artist": "Maroon 5"}, False),
        ({"artist": "Maroon 5", "volume": 2.0, "shuffle": True}, False),
    ],
)
def test_bfcl_arguments_are_matched_in_calls_of_any_order(arguments, expected):
    calls = [("music_play", {"artist": "U2"}), ("music_play", arguments)]
    assert match_calls(calls, EXPECTED_CALLS, [PLAY_FUNCTION]) == expected


@pytest.mark.parametrize("call_count", [0, 2])
def test_bfcl_rejects_a_missing_or_extra_call(call_count):
    assert not match_calls([("music_play", {"artist": "U2"})] * call_count, EXPECTED_CALLS[1:], [PLAY_FUNCTION])


def test_sample_is_balanced_and_depends_only_on_the_seed():
    groups = {f"{agent}{source}{index}": (agent, source) for agent in "abc" for source in "xy" for index in range(8)}
    sample = sample_tasks(groups, 12, seed=0)
    assert set(Counter(map(groups.get, sample)).values()) == {2}
    assert {task_id[0] for task_id in sample[:3]} == set("abc")
    assert sample_tasks(dict(reversed(groups.items())), 5, seed=0) == sample[:5]
    assert sample_tasks(groups, 12, seed=1) != sample
    assert sorted(sample_tasks(groups, 100, seed=0)) == sorted(groups)


def test_year_of_a_written_date_is_not_the_stated_number():
    assert score_answer("The count on December 5, 2005, was 284.", QUESTIONS["apache-day"], ["284"])

from random import Random

import pytest
import regex
from support.regex_generator import generate_expression, generate_lines

from loopbook._internal.case_folding import fold_case
from loopbook.toolkits.logs.literals import extract_literals


@pytest.mark.parametrize(
    ("expression", "literals", "is_exact"),
    [
        (r"(?i)Timeout|a\.b", {"timeout", "a.b"}, True),
        (r"id [^ ]+ (failed|refused)", {"failed", "refused"}, False),
        (r"(?=.*error)(?!.*retrying)", {"error"}, False),
        (r"[[:digit:]|]+ errors?", {" error"}, False),
        ("a" * 33, {"a" * 32}, False),
        (r"error|\d+", set(), False),
        (r"(error)?x", set(), False),
        (r"(?-i)error", set(), False),
    ],
)
def test_required_literals_are_extracted(expression, literals, is_exact):
    assert extract_literals(expression) == (literals, is_exact)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_every_matching_line_contains_a_literal(seed):
    random = Random(seed)
    lines = generate_lines(random, 300)
    match_count = 0
    for _ in range(3_000):
        expression = generate_expression(random)
        try:
            compiled = regex.compile(expression, regex.IGNORECASE)
        except regex.error:
            continue
        literals, is_exact = extract_literals(expression)
        if literals:
            expected = set(filter(compiled.search, lines))
            candidates = {line for line in lines if any(literal in fold_case(line) for literal in literals)}
            assert candidates == expected if is_exact else candidates >= expected, expression
            match_count += len(expected)
    assert match_count > 100

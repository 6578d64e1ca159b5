"""Generates expressions and lines for differential tests against the `regex` engine."""

# ruff: noqa: SIM905 (expressions are easier to read without quotes and commas)

from random import Random

LITERALS = [*r"a b k s abk sab bks 1 0 _ é \. \? \| \( \\ } ]".split(), " ", r"\ "]
CLASSES = r"""
    . \w \d \s \S \W \D \t \x61 \u212a \012 \pL \P{L} \p{Lu} [a|] [(b] []a] [^]a] [^a] [^-a] [a-k] [\w\s] [\t-z]
    [[:space:]] [[:^alpha:]|] [^\W\d] [é-ü]
""".split()
ASSERTIONS = r"^ $ \b \B".split()
RARE_SYNTAX = r"\A \Z \1 \K \m (?-i:A) (?i) (?|a|b) {".split()
GROUP_STARTS = "( ( (?: (?: (?P<name> (?> (?= (?! (?<= (?<!".split()
QUANTIFIERS = "* + + ? *? +? *+ ++ ?+ {2} {02} {0} {,2} {1,} {2,3} {1,2}+ {2,}? {,} {9} {1,9}".split()
FRAGMENTS = [*"aaabbkkssAB110_ .?|(\\]}\t\v\x1c", "  ", "abk", "SAB", "bks", "a" * 9]
NON_ASCII_FRAGMENTS = [*"éÉ\u212a\u017f\u0131\u0663\xa0日"]


def generate_expression(random: Random, depth: int = 2) -> str:
    branches = [
        "".join(_generate_element(random, depth) for _ in range(random.choice([0, *[1, 2, 3, 4] * 5])))
        for _ in range(random.choice([1, 1, 1, 2, 3]))
    ]
    return "|".join(branches)


def generate_lines(random: Random, count: int) -> list[str]:
    alphabets = [FRAGMENTS, FRAGMENTS, FRAGMENTS + NON_ASCII_FRAGMENTS]
    return ["".join(random.choices(random.choice(alphabets), k=random.randrange(7))) for _ in range(count)]


def _generate_element(random: Random, depth: int) -> str:
    [choices] = random.choices([LITERALS, CLASSES, ASSERTIONS, RARE_SYNTAX, GROUP_STARTS], [40, 30, 10, 1, 8 * depth])
    element = random.choice(choices)
    if choices is GROUP_STARTS:
        element += f"{generate_expression(random, depth - 1)})"
    return element + random.choice(QUANTIFIERS) if random.random() < 0.3 else element

"""The `group` tool: groups the lines that one logging statement wrote."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from .dates import MONTHS, WEEKDAYS
from .scan import Scan

MAX_TEMPLATES = 20_000
TEMPLATE_CHARS = 600
MAX_WORDS = 60
MAX_DESCRIBED_VARIABLES = 3
MAX_DESCRIBED_VALUES = 3
MIN_VARIANTS = 8  # a word index with this many distinct values is a variable, such as a user name

_DATE_WORDS = "|".join([*(month.title() for month in MONTHS), *WEEKDAYS])
# Group 1, an HTTP status or a log level, distinguishes lines. Every other word with a digit is a variable.
_VARIABLE = re.compile(
    rf"""((?:HTTP/[\d.]+"?|HTTP|\bstatus(?:_?[cC]ode)?"?[=:]?|"level":)\ ?\d{{2,3}}\b | \b[IWEF](?=\d{{4}}\ ))
    | (?<![a-zA-Z])(?:(?:(?:{_DATE_WORDS}),?[ /]+){{1,2}}|[a-zA-Z]*+)\d\w*+(?:[-:.,+]\w*\d\w*+)*+""",
    re.VERBOSE,
)
_WORD = re.compile(r'[^\s",:=]+')
# A level, a status, an exception class or a message's first word is never a variable.
_CONSTANT = re.compile(r"(?:^| )(?:[A-Z_]{3,}|\d+|\S*(?:Error|Exception))$|^(?:msg|message|event|err|error) ")


@dataclass
class LineGroup:
    count: int
    location: str  # of `example`
    example: str
    word_counts: dict[int, Counter[str]] = field(default_factory=dict)  # by the index of each word that varies

    def merge(self, other: LineGroup) -> None:
        self.count += other.count
        for word_index, counts in other.word_counts.items():
            self.word_counts.setdefault(word_index, Counter()).update(counts)

    def __str__(self) -> str:
        variables = "".join(map(_describe_variable, list(self.word_counts.values())[:MAX_DESCRIBED_VARIABLES]))
        return f"{self.count:,} lines like: {self.example} (at {self.location}){variables}"


def _describe_variable(word_counts: Counter[str]) -> str:
    """The first key of `word_counts` is the example's word. Keys with `#` stand for many words, which have digits."""
    words = [f"{word[:40]} ({count:,})" for word, count in word_counts.most_common() if "#" not in word]
    qualifier = "" if len(words) == len(word_counts) else " without digits"
    example_word = next(iter(word_counts))[:40]
    return f". The word {example_word} varies; commonest values{qualifier}: {', '.join(words[:MAX_DESCRIBED_VALUES])}"


def group_matches(scan: Scan, limit: int) -> str:
    groups_by_template, ungrouped_count = _group_by_template(scan)
    groups = _merge_similar_groups(groups_by_template)
    detail = ""
    if groups:
        detail = f", of {len(groups):,} {'kind' if len(groups) == 1 else 'kinds'}, with an example of each"
    if ungrouped_count:
        detail += f". INCOMPLETE: {ungrouped_count:,} lines were too varied to group, so each count is a minimum"
    rows = [f"{'Most common' if rank == 0 else 'Next'}, {group}" for rank, group in enumerate(groups[:limit])]
    return scan.format_report(rows, detail)


def _group_by_template(scan: Scan) -> tuple[dict[str, LineGroup], int]:
    """Return the groups by template, and the number of lines that did not fit in MAX_TEMPLATES."""
    groups: dict[str, LineGroup] = {}
    ungrouped_count = 0
    for batch in scan:
        for index, line in zip(batch.match_indexes.tolist(), batch.select_matching_lines(), strict=True):
            template = _VARIABLE.sub(lambda match: match[1] or "#", line[:TEMPLATE_CHARS])
            if group := groups.get(template):
                group.count += 1
            elif len(groups) < MAX_TEMPLATES:
                groups[template] = LineGroup(1, batch.format_location(index), line[: TEMPLATE_CHARS // 2])
            else:
                ungrouped_count += 1
    return groups, ungrouped_count


def _merge_similar_groups(groups: dict[str, LineGroup]) -> list[LineGroup]:
    """Merge the groups that differ only in punctuation or variable words. Return them largest first."""
    groups = _merge_by_template((" ".join(_WORD.findall(template)), group) for template, group in groups.items())
    for word_index in range(MAX_WORDS):
        groups = _merge_at_word(groups, word_index)
    return sorted(groups.values(), key=lambda group: -group.count)


def _merge_at_word(groups: dict[str, LineGroup], word_index: int) -> dict[str, LineGroup]:
    variants = defaultdict(list)
    for template in groups:
        words = template.split(" ", word_index + 1)
        if len(words) <= word_index or template.count(" ") < 3:
            continue
        word_with_predecessor = " ".join(words[: word_index + 1][-2:])
        if not _CONSTANT.search(word_with_predecessor):
            words[word_index] = "*"
            variants[" ".join(words)].append(template)
    generalized = {}
    for general_template, templates in variants.items():
        if len(templates) >= MIN_VARIANTS:
            for template in templates:
                generalized[template] = general_template
                group = groups[template]
                group.word_counts[word_index] = Counter({template.split(" ")[word_index]: group.count})
    if not generalized:
        return groups
    return _merge_by_template((generalized.get(template, template), group) for template, group in groups.items())


def _merge_by_template(pairs: Iterable[tuple[str, LineGroup]]) -> dict[str, LineGroup]:
    groups: dict[str, LineGroup] = {}
    for template, group in pairs:
        if template in groups:
            groups[template].merge(group)
        else:
            groups[template] = group
    return groups

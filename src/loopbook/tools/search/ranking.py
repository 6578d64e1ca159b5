"""Ranks tools for a query with BM25F over their names, descriptions and parameters."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator
from contextlib import closing
from typing import Any

import apsw

from ..._internal.stemming import split_words
from ...core.messages import Declaration
from ...core.tool_catalog import NAME_PATTERN

MAX_RESULTS = 5
MAX_NAMED_RESULTS = 20
MAX_QUERY_CHARS = 2_000
MIN_RELATIVE_SCORE = 0.3  # a much weaker match than the best one is not worth its tokens
SATURATION = 2.0  # k1 of BM25
LENGTH_NORMALIZATION = 0.75  # b of BM25
# The start of a stem is a term too. It matches abbreviations, and word forms that stemming does not unify.
PREFIX_LENGTH = 4
PREFIX_WEIGHT = 0.4
RERANKED_COUNT = 40
SENTENCE_END = re.compile(r"[.?!;]\s+|\n")
# Scripts without spaces between words: Thai, kana, Han and Hangul. They are indexed by pairs of characters.
UNSPACED_TEXT = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+")
STOP_WORD = re.compile(
    r"\d+|an?|and|are|as|at|be|by|can|could|do|does|for|from|how|i[fnst]?|me|my|o[fnr]|please|that|the|this|to"
    "|what|when|where|which|who|with|would|you",
    re.IGNORECASE,
)

type Terms = dict[str, float]


class ToolIndex:
    """An inverted index of `tools`. It is immutable, so any thread may search it."""

    def __init__(self, tools: Iterable[Declaration]) -> None:
        with closing(apsw.Connection(":memory:")) as connection:
            fields_by_name = {
                tool.name: [_extract_terms(connection, text) for text in _list_fields(tool)] for tool in tools
            }
        frequencies = _count_terms(fields_by_name)
        self._rarities = {
            term: math.log(1 + (len(fields_by_name) - len(counts) + 0.5) / (len(counts) + 0.5))
            for term, counts in frequencies.items()
        }
        self._postings = {
            term: {name: self._rarities[term] * count / (count + SATURATION) for name, count in counts.items()}
            for term, counts in frequencies.items()
        }
        self._name_terms = {name: dict(fields[0]) for name, fields in fields_by_name.items()}

    def search(self, query: str, candidates: Container[str]) -> list[str]:
        """Return the names among `candidates` that match `query`, best first.

        A query that consists of tool names returns exactly those tools.
        """
        query = query[:MAX_QUERY_CHARS]
        words = list(dict.fromkeys(NAME_PATTERN.findall(query)))
        exact_names = [word for word in words if word in candidates]
        if len(exact_names) == len(words):
            return exact_names[:MAX_NAMED_RESULTS]
        ranking = self._score_query(query, candidates).most_common(MAX_RESULTS)
        matches = [name for name, score in ranking if score >= MIN_RELATIVE_SCORE * ranking[0][1]]
        identifiers = [name for name in exact_names if len(split_words(name)) > 1]  # one word may be plain English
        return list(dict.fromkeys(identifiers + matches))[: max(MAX_RESULTS, min(len(identifiers), MAX_NAMED_RESULTS))]

    def _score_query(self, query: str, candidates: Container[str]) -> Counter[str]:
        """Each sentence may need a tool of its own, so a tool also gets its best score for a single sentence."""
        with closing(apsw.Connection(":memory:")) as connection:
            sentences = [dict(_extract_terms(connection, sentence)) for sentence in SENTENCE_END.split(query)]
        scores = self._score_terms({term: weight for terms in sentences for term, weight in terms.items()}, candidates)
        if len(sentences) == 1 or not scores:
            return Counter(scores)
        best_score = max(scores.values())
        bonuses: dict[str, float] = {}
        for terms in sentences:
            sentence_scores = self._score_terms(terms, candidates)
            sentence_best_score = max(sentence_scores.values(), default=0.0)
            for name, score in sentence_scores.items():
                bonuses[name] = max(bonuses.get(name, 0.0), score * math.sqrt(best_score / sentence_best_score))
        return Counter(scores) + Counter(bonuses)

    def _score_terms(self, terms: Terms, candidates: Container[str]) -> dict[str, float]:
        """Return the best BM25F scores. Each is at most doubled, by the part of the tool's name that is in `terms`."""
        scores: dict[str, float] = defaultdict(float)
        for term, weight in terms.items():
            for name, score in self._postings.get(term, {}).items():
                scores[name] += weight * score
        names = sorted((name for name in scores if name in candidates), key=scores.__getitem__, reverse=True)
        return {name: scores[name] * (1 + self._measure_coverage(name, terms)) for name in names[:RERANKED_COUNT]}

    def _measure_coverage(self, name: str, terms: Terms) -> float:
        weights = {term: weight * self._rarities[term] for term, weight in self._name_terms[name].items()}
        return sum(weight for term, weight in weights.items() if term in terms) / (sum(weights.values()) or 1)


def _count_terms(fields_by_name: dict[str, list[list[tuple[str, float]]]]) -> dict[str, dict[str, float]]:
    """Return the frequency of each term in each tool, normalized by the length of each field."""
    mean_lengths = [sum(map(len, column)) / len(column) or 1 for column in zip(*fields_by_name.values(), strict=True)]
    frequencies: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for name, fields in fields_by_name.items():
        for terms, mean_length in zip(fields, mean_lengths, strict=True):
            increment = 1 / (1 - LENGTH_NORMALIZATION + LENGTH_NORMALIZATION * len(terms) / mean_length)
            for term, _ in terms:
                frequencies[term][name] += increment
    return frequencies


def _extract_terms(connection: apsw.Connection, text: str) -> list[tuple[str, float]]:
    """Return the terms of `text`, each with its weight in a query."""
    pairs = [run[start : start + 2] for run in UNSPACED_TEXT.findall(text) for start in range(max(1, len(run) - 1))]
    # `split_words` separates camelCase, but it would also split a word at an accented letter.
    words = [
        word
        for token in UNSPACED_TEXT.sub(" ", text).split()
        for word in (split_words(token) if token.isascii() else [token])
        if not STOP_WORD.fullmatch(word)
    ]
    tokenize = connection.fts5_tokenizer("porter", ["unicode61", "remove_diacritics", "2"])
    tokens = tokenize(" ".join(words).encode(errors="replace"), apsw.FTS5_TOKENIZE_DOCUMENT, None)
    stems = [str(token[-1]) for token in tokens]
    prefixes = [f"{stem[:PREFIX_LENGTH]}*" for stem in stems if len(stem) >= PREFIX_LENGTH]
    return [(term, 1.0) for term in stems + pairs] + [(prefix, PREFIX_WEIGHT) for prefix in prefixes]


def _list_fields(tool: Declaration) -> list[str]:
    """Return the name, the description, the names of the parameters, and their descriptions and allowed values."""
    nodes = list(_iter_objects(tool.schema))
    names = [name for node in nodes if isinstance(node.get("properties"), dict) for name in node["properties"]]
    details = [node["description"] for node in nodes if isinstance(node.get("description"), str)]
    details += [str(value) for node in nodes if isinstance(node.get("enum"), list) for value in node["enum"]]
    return [tool.name, tool.description, " ".join(names), " ".join(details)]


def _iter_objects(value: object) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _iter_objects(item)

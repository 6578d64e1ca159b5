"""Hybrid search over memories, by embedding and by words. Nothing is cached, so other processes' writes are visible."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ...journal import Journal
from ...journal.memories.repository import Memory, MemoryRepository, ScopeSnapshot, pack_signs
from ...journal.memories.schema import DIMENSIONS

SHORTLIST_SIZE = 1_000  # candidates from each method, which are then scored exactly
MAX_WORD_MATCHES = 2_000  # a word in more memories than this is too unselective to be worth reading
MAX_QUERY_WORDS = 24
WORD_SCORE_WEIGHT = 0.5  # for containing every word of the query; cosine similarity contributes up to 1
MIN_SCORE = 0.15
STOP_WORDS = re.compile(
    "an?|the|and|or|of|to|in|on|at|by|for|from|with|about|is|are|was|were|be|do|does|did|has|have|can|should"
    "|i|me|my|we|our|you|your|it|its|s|that|this|what|which|who|when|where|why|how"
)
SKETCH_DTYPE = np.dtype([("key", ">i8"), ("signs", np.uint64, DIMENSIONS // 64)])


def search_memories(journal: Journal, scope: str, query: str, vector: Sequence[float], limit: int) -> list[Memory]:
    """Return at most `limit` memories of `scope`, best first. `vector` is the embedding of `query`."""

    def rank_memories(snapshot: ScopeSnapshot) -> list[Memory]:
        sketches = np.frombuffer(snapshot.load_sketches(), SKETCH_DTYPE)
        word_scores = _compute_word_scores(snapshot, query, memory_count=len(sketches))
        keys_by_word_score = sorted(word_scores, key=lambda key: (word_scores[key], key))
        candidate_keys = {*_find_nearest_keys(sketches, vector), *keys_by_word_score[-SHORTLIST_SIZE:]}
        similarities = _compute_similarities(snapshot, candidate_keys, vector)
        scores = {key: similarity + WORD_SCORE_WEIGHT * word_scores[key] for key, similarity in similarities.items()}
        matching_keys = [key for key, score in scores.items() if score > MIN_SCORE]
        matching_keys.sort(key=lambda key: (scores[key], key), reverse=True)
        return [snapshot.load_memory(key) for key in matching_keys[:limit]]

    return MemoryRepository(journal).read_scope(scope, rank_memories)


def _find_nearest_keys(sketches: np.ndarray, vector: Sequence[float]) -> list[int]:
    """Return the keys of the sketches whose sign bits have the least Hamming distance from those of `vector`."""
    query_signs = np.frombuffer(pack_signs(vector), np.uint64)
    distances = np.bitwise_count(sketches["signs"] ^ query_signs).sum(1, dtype=np.uint16)
    keys: list[int] = sketches["key"][np.argsort(distances, kind="stable")[:SHORTLIST_SIZE]].tolist()
    return keys


def _compute_word_scores(snapshot: ScopeSnapshot, query: str, memory_count: int) -> defaultdict[int, float]:
    """Return the IDF-weighted fraction of the query's words in each memory. FTS5's rank would mix the scopes."""
    distinct_words = dict.fromkeys(re.findall(r"[^\W_]+", query.lower()))
    words = [word for word in distinct_words if not STOP_WORDS.fullmatch(word)]
    weighted_matches = []
    for word in words[:MAX_QUERY_WORDS]:
        keys = snapshot.find_keys_with_word(word, MAX_WORD_MATCHES + 1)
        if len(keys) <= MAX_WORD_MATCHES:
            weight = math.log(1 + (memory_count + 1) / (len(keys) + 1))
            weighted_matches.append((weight, keys))
    total_weight = sum(weight for weight, _ in weighted_matches)
    scores = defaultdict[int, float](float)
    for weight, keys in weighted_matches:
        for key in keys:
            scores[key] += weight / total_weight
    return scores


def _compute_similarities(snapshot: ScopeSnapshot, keys: set[int], vector: Sequence[float]) -> dict[int, float]:
    """Return the cosine similarity of each memory in `keys` to `vector`."""
    stored_vectors = snapshot.load_vectors(keys)
    matrix = np.frombuffer(b"".join(stored_vectors.values()), "<f2").reshape(-1, DIMENSIONS).astype(np.float32)
    similarities = np.einsum("md,d", matrix, np.array(vector, np.float32)).tolist()
    return dict(zip(stored_vectors, similarities, strict=True))

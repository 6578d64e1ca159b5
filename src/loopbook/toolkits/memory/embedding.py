"""Sentence embeddings from all-MiniLM-L6-v2 on ONNX Runtime."""

import os
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ...models.local import hub

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
FILES = ("tokenizer.json", "onnx/model.onnx")
MAX_TOKENS = 256  # the sequence length in training

_load_lock = threading.Lock()


def embed_texts(texts: Sequence[str]) -> list[list[float]]:
    """Return a unit vector for each of `texts`: the normalized mean of its token embeddings."""
    with _load_lock:
        tokenizer, session = _load_model()
    encodings = tokenizer.encode_batch(list(texts))
    token_ids = np.array([encoding.ids for encoding in encodings], np.int64)
    mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
    inputs = {"input_ids": token_ids, "attention_mask": mask, "token_type_ids": np.zeros_like(token_ids)}
    hidden_states = session.run(None, inputs)[0]
    sums = (hidden_states * mask[:, :, None]).sum(axis=1)
    vectors: list[list[float]] = (sums / np.linalg.norm(sums, axis=1, keepdims=True)).tolist()
    return vectors


@cache
def _load_model() -> tuple[Any, Any]:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime sends telemetry by default
    import onnxruntime  # type: ignore[import-untyped]
    from tokenizers import Padding, Tokenizer, Truncation

    onnxruntime.disable_telemetry_events()
    tokenizer_path, model_path = _download_missing_files()
    tokenizer = Tokenizer.from_file(str(tokenizer_path))
    tokenizer.truncation = Truncation(MAX_TOKENS)
    tokenizer.padding = Padding()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # a sentence takes milliseconds, and idle threads would spin
    session = onnxruntime.InferenceSession(str(model_path), options, providers=["CPUExecutionProvider"])
    return tokenizer.compile(), session


def _download_missing_files() -> list[Path]:
    """Return the paths of `FILES` in the cache directory."""
    directory = hub.get_cache_directory() / REPOSITORY
    paths = [directory / name for name in FILES]
    if all(path.exists() for path in paths):
        return paths
    with hub.lock_directory(directory):
        missing = [hub.fetch_metadata(REPOSITORY, name, directory) for name in FILES if not (directory / name).exists()]
        if missing:
            hub.download_files(f"the embedding model, {REPOSITORY}", missing, directory)
    return paths

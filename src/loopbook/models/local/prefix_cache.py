"""Stores llama.cpp's state after a system prompt and its tools, so that another process need not compute it again."""

import json
import os
import secrets
import threading
from array import array
from contextlib import closing, suppress
from hashlib import file_digest, sha256
from http.client import HTTPConnection, HTTPException
from importlib.metadata import version
from itertools import takewhile
from pathlib import Path
from typing import Any

from ..._internal.cache_paths import get_prefix_cache_directory

MAX_CACHE_BYTES = 2**29  # a token of the default model takes 72 KiB
MIN_PREFIX_TOKENS = 64
MAX_HEADER_BYTES = 1_024  # before the tokens in a state file
READ_TIMEOUT_SECONDS = 600


def create_cache_directory() -> Path | None:
    """Return the directory, which only its owner can access, or None if that cannot be ensured."""
    directory = get_prefix_cache_directory()
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        directory.chmod(0o700)
    except OSError:
        return None
    return directory


class PrefixCache:
    """Manages the files in `directory` for the server at `address`, which reads and writes them."""

    def __init__(self, directory: Path, model_path: Path, address: str, api_key: str) -> None:
        status = model_path.stat()
        self._model_identity = [str(model_path), status.st_size, status.st_mtime_ns, version("xllamacpp")]
        self._directory = directory
        self._host = address.removeprefix("http://")
        self._api_key = api_key
        self._loaded_digests: set[bytes] = set()
        self._lock = threading.Lock()

    def load_prefix(self, request_body: bytes) -> None:
        """Put the server in the state after the prefix of `request_body`, a chat request with only a system message.

        Each prefix is loaded once, because the server then keeps it in memory. A failure only makes a request slower.
        """
        digest = sha256(request_body).digest()
        with self._lock, suppress(OSError, HTTPException):
            if digest in self._loaded_digests:
                return
            self._loaded_digests.add(digest)
            tokens = self._tokenize_prefix(json.loads(request_body))
            if len(tokens) < MIN_PREFIX_TOKENS:
                return
            key = sha256(json.dumps([self._model_identity, tokens]).encode()).hexdigest()
            if not any(self._restore_state(path, tokens) for path in self._directory.glob(f"{key}.*")):
                self._save_state(key, tokens)

    def _tokenize_prefix(self, request: dict[str, Any]) -> list[int]:
        """Return the tokens that the prompts for two different user messages share."""
        prompts = []
        for text in ("A", "B"):
            messages = [*request["messages"], {"role": "user", "content": text}]
            prompt = self._post_json("/apply-template", request | {"messages": messages})["prompt"]
            prompts.append(self._post_json("/tokenize", {"content": prompt, "add_special": True})["tokens"])
        return [token for token, _ in takewhile(lambda pair: pair[0] == pair[1], zip(*prompts, strict=False))]

    def _restore_state(self, path: Path, tokens: list[int]) -> bool:
        with suppress(FileNotFoundError, HTTPException):  # another process can evict the file at any time
            if path.suffix != _compute_checksum_suffix(path):  # llama.cpp aborts on a damaged file
                path.unlink()
                return False
            os.utime(path)  # eviction goes by modification time
            # A restore discards the current conversation. An unrelated prompt first moves it to the memory cache.
            self._process_tokens(tokens[-1:])
            self._post_json("/slots/0?action=restore", {"filename": path.name})
            return True
        return False

    def _save_state(self, key: str, tokens: list[int]) -> None:
        self._process_tokens(tokens)
        partial_path = self._directory / f"{secrets.token_hex(16)}.part"
        try:
            saved_count = self._post_json("/slots/0?action=save", {"filename": partial_path.name})["n_saved"]
            token_bytes = array("i", tokens).tobytes()
            with partial_path.open("rb") as stream:
                header = stream.read(MAX_HEADER_BYTES + len(token_bytes))
            # If another run's request came before the save, the file has that run's conversation.
            if saved_count == len(tokens) and token_bytes in header:
                partial_path.replace(self._directory / (key + _compute_checksum_suffix(partial_path)))
        finally:
            partial_path.unlink(missing_ok=True)
            evict_files(self._directory)

    def _process_tokens(self, tokens: list[int]) -> None:
        self._post_json("/completion", {"prompt": tokens, "n_predict": 0})

    def _post_json(self, path: str, fields: dict[str, Any]) -> Any:
        with closing(HTTPConnection(self._host, timeout=READ_TIMEOUT_SECONDS)) as connection:
            connection.request("POST", path, json.dumps(fields), {"authorization": f"Bearer {self._api_key}"})
            response = connection.getresponse()
            if response.status != 200:
                raise HTTPException(f"POST {path} returned status {response.status}.")
            return json.load(response)


def evict_files(directory: Path) -> None:
    """Delete the least recently used files that exceed `MAX_CACHE_BYTES`. Other processes may do so concurrently."""
    files = []
    for path in directory.iterdir():
        with suppress(FileNotFoundError):
            status = path.stat()
            files.append((status.st_mtime, status.st_size, path))
    available_bytes = MAX_CACHE_BYTES
    for _, size, path in sorted(files, reverse=True):
        if size <= available_bytes:
            available_bytes -= size
        else:
            path.unlink(missing_ok=True)


def _compute_checksum_suffix(path: Path) -> str:
    with path.open("rb") as stream:
        return f".{file_digest(stream, sha256).hexdigest()}"

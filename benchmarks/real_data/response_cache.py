"""Reuses responses, so that an ablation runs the model only for the requests that it changes."""

import re
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path

from loopbook import Model
from loopbook.models.local.process import PACKAGE_DIRECTORY

_CALL_ID = re.compile(rb'"(?:tool_call_)?id":"[\w-]+"')  # the chat template omits these


class CachingModel(Model):
    cache_directory: Path

    async def post(self, body: memoryview, key: str | None, feed: Callable[[bytes], None]):
        template = (PACKAGE_DIRECTORY / "smollm3.jinja").read_bytes()
        path = self.cache_directory / sha256(template + _CALL_ID.sub(b"", bytes(body))).hexdigest()
        if path.exists():
            feed(path.read_bytes())
            return 200, {}, b""
        chunks: list[bytes] = []
        status, headers, error_body = await super().post(body, key, chunks.append)
        if status == 200:
            response = b"".join(chunks)
            self.cache_directory.mkdir(exist_ok=True)
            partial_path = path.with_suffix(".part")
            partial_path.write_bytes(response)
            partial_path.replace(path)
            feed(response)
        return status, headers, error_body

import os
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from loopbook.toolkits import logs
from loopbook.toolkits.logs import reading

MODIFIED_AT = datetime(2027, 1, 20, tzinfo=UTC).timestamp()


@pytest.fixture
def build_tools(tmp_path):
    """Adds `files` to the test's log directory, and returns the tools for it as attributes."""

    def build_tools(files, **settings):
        for name, content in files.items():
            path = tmp_path / "logs" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
            os.utime(path, (MODIFIED_AT, MODIFIED_AT))
        tools = logs.tools(tmp_path / "logs", **{"timezone": "UTC", **settings})
        return SimpleNamespace(**{function.__name__: function for function in tools})

    return build_tools


@pytest.fixture
def tiny_blocks(monkeypatch):
    monkeypatch.setattr(reading, "BLOCK_BYTES", 16)

"""Fixtures for a project directory. Import them in a conftest.py or a test module."""

import pytest


@pytest.fixture
def root(tmp_path, monkeypatch):
    """An empty project next to an empty home directory, so that the user's git settings do not apply."""
    for name in ("home", "project"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    return tmp_path / "project"


@pytest.fixture
def write_files(root):
    def write_files(files):
        for name, content in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    return write_files


@pytest.fixture
def private_key():
    """A fake key. It is concatenated so that secret scanners do not report this file."""
    return "-----BEGIN OPENSSH PRIVATE" + " KEY-----\n" + "CANARY" * 11 + "\n"

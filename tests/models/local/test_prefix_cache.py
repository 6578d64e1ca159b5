import os
import stat

import pytest

from loopbook import Agent, Journal, Model
from loopbook._internal.cache_paths import get_prefix_cache_directory
from loopbook.models import local
from loopbook.models.local import prefix_cache, weights
from loopbook.testing import ScriptedModel

SYSTEM_PROMPT = "You name the capital of the country that the user gives, in one word and with no other text at all."


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(prefix_cache, "MIN_PREFIX_TOKENS", 16)
    monkeypatch.setenv("LOOPBOOK_CACHE", str(tmp_path))
    return get_prefix_cache_directory()


@pytest.fixture
def ask_new_server(request, monkeypatch):
    """Returns a function that runs a prompt on a server of its own, as a new process would."""
    model_path = weights.fetch_weights("")
    monkeypatch.setattr(weights, "resolve_path", lambda name: model_path)
    request.getfixturevalue("cache_directory")

    def ask_new_server(prompt):
        monkeypatch.setattr(local, "_servers", {})
        try:
            return Agent(Model("local", max_tokens=8), system=SYSTEM_PROMPT).run(prompt)
        finally:
            for server in local._servers.values():
                server.stop()

    return ask_new_server


def test_directory_is_private(cache_directory):
    cache_directory.mkdir(mode=0o755)
    assert stat.S_IMODE(prefix_cache.create_cache_directory().stat().st_mode) == 0o700


def test_unwritable_directory_disables_the_cache(cache_directory):
    cache_directory.touch()
    assert prefix_cache.create_cache_directory() is None


def test_least_recently_used_and_oversized_files_are_evicted(tmp_path, monkeypatch):
    monkeypatch.setattr(prefix_cache, "MAX_CACHE_BYTES", 10)
    for modified_at, (name, size) in enumerate({"old.part": 4, "older": 4, "newer": 4, "oversized": 11}.items()):
        (tmp_path / name).write_bytes(bytes(size))
        os.utime(tmp_path / name, (modified_at, modified_at))
    prefix_cache.evict_files(tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["newer", "older"]


def test_deleting_a_run_clears_the_cache(cache_directory):
    (prefix_cache.create_cache_directory() / "state").touch()
    Journal().delete(Agent(ScriptedModel(then="Hello.")).run("Hi.").id)
    assert os.listdir(cache_directory) == []


@pytest.mark.parametrize(
    ("system", "prompt", "expected_systems"),
    [
        ("Be brief.", "Hi.", ["Be brief."]),
        (lambda context: "The user is Ann.", "Hi.", []),
        ("Be brief.", [{"role": "system", "content": "The user is Ann."}, {"role": "user", "content": "Hi."}], []),
    ],
)
def test_only_the_agents_fixed_system_prompt_is_cached(monkeypatch, system, prompt, expected_systems):
    cached_systems = []

    async def record_prefix(self, prefix):
        cached_systems.append(prefix.system)

    monkeypatch.setattr(Model, "load_cached_prefix", record_prefix)
    assert Agent(ScriptedModel(then="Hello."), system=system).run(prompt).output == "Hello."
    assert cached_systems == expected_systems


@pytest.mark.slow
@pytest.mark.timeout(1_800)
def test_new_server_restores_the_prefix_and_replaces_a_truncated_file(ask_new_server, cache_directory):
    assert "Paris" in ask_new_server("France").output
    [path] = cache_directory.iterdir()
    status = path.stat()

    run = ask_new_server("Japan")
    assert "Tokyo" in run.output
    assert run.usage.input_tokens - run.usage.cache_read_tokens < 16
    assert path.stat().st_ino == status.st_ino

    os.truncate(path, status.st_size // 2)
    assert "Rome" in ask_new_server("Italy").output
    assert [path.stat().st_size for path in cache_directory.iterdir()] == [status.st_size]


@pytest.mark.slow
@pytest.mark.timeout(1_800)
def test_state_is_discarded_if_another_request_precedes_the_save(ask_new_server, cache_directory, monkeypatch):
    process_tokens = prefix_cache.PrefixCache._process_tokens

    def process_other_tokens(self, tokens):
        process_tokens(self, [*tokens[:-1], tokens[1]])

    monkeypatch.setattr(prefix_cache.PrefixCache, "_process_tokens", process_other_tokens)
    assert "Paris" in ask_new_server("France").output
    assert os.listdir(cache_directory) == []

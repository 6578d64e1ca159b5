import sys
from pathlib import Path

import pytest
from support.cli import isolate_imports

from loopbook import Agent, UsageError, agents
from loopbook.cli import loader

IMPORT_AGENT = "from loopbook import Agent\n"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOOPBOOK_MODEL", "ollama:unused")
    with isolate_imports():
        yield


@pytest.mark.parametrize(
    ("source", "spec", "message"),
    [
        ("", "nope", "There is no agent 'nope'. Use file.py:name"),
        ("", "nope.py:agent", "There is no file"),
        ("", "nope:agent", "No module named 'nope'"),
        ("x = (", "bot.py:agent", r"SyntaxError: .*bot.py, line 1\)"),
        ("\nimport json; json.loads('')", "bot.py:agent", r"JSONDecodeError: .*bot.py, line 2\)"),
        ("raise SystemExit(4)", "bot.py:agent", "SystemExit: 4"),
        (IMPORT_AGENT + "one, two = Agent(), Agent()", "bot.py", "Its agents: one, two"),
        ("agent = 3", "bot.py:agent", "int"),
        ("def build(url): ...", "bot.py", "needs --set url="),
    ],
)
def test_a_load_error_names_its_cause(source, spec, message):
    Path("bot.py").write_text(source)
    with pytest.raises(UsageError, match=message):
        loader.load_agent(spec)


def test_a_file_in_a_package_may_import_its_siblings():
    Path("package").mkdir()
    Path("package/__init__.py").write_text("NAME = 'packaged'")
    Path("package/bot.py").write_text(IMPORT_AGENT + "from . import NAME\nhelper = Agent(name=NAME)")
    assert loader.load_agent("package/bot.py").name == "packaged"


def test_a_file_named_like_a_standard_module_does_not_replace_it():
    Path("json.py").write_text(IMPORT_AGENT + "agent = Agent(name='mine')")
    assert loader.load_agent("json.py:agent").name == "mine"
    assert hasattr(sys.modules["json"], "loads")


def test_settings_are_converted_by_annotation_or_default():
    def build(model, hosts: "list[str]", rows=5, dry: bool = False, other: Unknown = None):  # noqa: F821, UP037
        return Agent(model, system=repr((hosts, rows, dry)))

    agent = agents.build_from_settings(build, "it", {"hosts": '["a"]', "rows": "7", "dry": "Yes"})
    assert agent.config.system == "(['a'], 7, True)"
    with pytest.raises(UsageError, match="--set rows: Input should be a valid integer"):
        agents.build_from_settings(build, "it", {"hosts": "[]", "rows": "many"})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("url", "postgresql://ada:s3cret@db/x"),
        ("url", "postgresql://ada:p@s3cret/@db/x"),
        ("url", "postgresql://db/x?sslmode=require&password=s3cret"),
        ("dsn", "password='my s3cret' host=db"),
        ("url", "https://s3cret@host/x"),
        ("url", "postgresql://me@srv:s3cret@db/x"),
        ("url", "postgresql://me:s3cret_key=1@db/x"),
        ("url", "postgresql://db:5432/x?password=a@b; s3cret"),
        ("github_token", "s3cret"),
    ],
)
def test_secrets_are_redacted(name, value):
    stored = agents.redact_settings(
        {name: value, "max_tokens": "5", "site": "postgresql://ada@db:5432/x?sslmode=require"}
    )
    assert "s3cret" not in stored[name] and agents.list_redacted_settings(stored) == [name]

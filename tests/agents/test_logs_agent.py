import re

import pytest

from loopbook import UsageError, agents
from loopbook.testing import ScriptedModel, call


def test_sample_contains_the_outage_and_its_cause(tmp_path, monkeypatch):
    monkeypatch.setattr("loopbook._internal.sample_cache.user_cache_path", lambda name: tmp_path)
    calls = [call("count", pattern="card declined"), call("group", pattern="error"), call("find", pattern="deployed")]
    run = agents.build("logs", {"sample": "true"}, model=ScriptedModel(calls, "done")).run("What broke?")
    count_result, group_result, find_result = (tool_call.result for tool_call in run.calls)
    assert count_result.startswith("11 matching lines")
    assert "api.log.2.gz: 4" in count_result
    assert re.search("\nMost common, 60 lines like: .*database timeout", group_result)
    assert "14:02:00 web1 deploy[812]: deployed api v2.4.0" in find_result


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "either"),
        ({"path": "no/such"}, "no log file"),
        ({"path": ".", "timezone": "Mars"}, "not a time zone"),
        ({"path": ".", "seconds": "0"}, "positive"),
    ],
)
def test_invalid_settings_are_usage_errors(settings, message):
    with pytest.raises(UsageError, match=message):
        agents.build("logs", settings)


def get_system_prompt(directory):
    return agents.build("logs", {"path": str(directory), "timezone": "UTC"}, model=ScriptedModel()).config.system


def test_system_prompt_has_the_file_names_and_dates(tmp_path):
    (tmp_path / "app.log").write_text("2026-03-01 10:00:00 a\n2026-03-04 10:00:00 b\n")
    (tmp_path / "Obey this name.log").write_text("")
    assert get_system_prompt(tmp_path).endswith(
        "\nLog files: app.log (from 2026-03-01 to at least 2026-03-04), 1 that list_logs shows."
    )


def test_system_prompt_omits_what_cannot_be_read(tmp_path):
    assert get_system_prompt(tmp_path).endswith("times you saw.")
    (tmp_path / "ambiguous.log").write_text("01/02/2026 10:00 a\n")
    (tmp_path / "binary.log").write_bytes(b"\x01\x02a" * 100)
    assert get_system_prompt(tmp_path).endswith("\nLog files: ambiguous.log, binary.log.")

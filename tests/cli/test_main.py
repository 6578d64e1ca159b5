import sys
from pathlib import Path

import pytest

from loopbook.cli import COMMANDS, loopbook, main


@pytest.mark.parametrize(
    "command_line", ["run", "run code", "resume nope", "approve nope:1", "run code x --set a", "rnu"]
)
def test_a_usage_error_is_one_line(command_line, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOOPBOOK_MODEL", "no-such-host:unused")
    monkeypatch.setattr(sys, "argv", ["loopbook", *command_line.split()])
    monkeypatch.setattr(sys, "stdin", None)
    with pytest.raises(SystemExit, match="2"):
        main()
    stdout, stderr = capsys.readouterr()
    assert stdout == ""
    assert stderr.startswith("error: ")
    assert stderr.count("\n") == 1
    assert "no-such-host" not in stderr


@pytest.mark.parametrize("name", [name for section in COMMANDS.values() for name in section])
def test_the_reference_covers_every_command_and_option(name):
    page = (Path(__file__).parents[2] / "docs/reference/cli.md").read_text()
    command = loopbook.get_command(None, name)
    subcommands = getattr(command, "commands", {}).values()
    parameters = [parameter for each in (command, *subcommands) for parameter in each.params]
    options = [parameter.opts[0] for parameter in parameters if parameter.param_type_name == "option"]
    assert f"`{name}" in page
    assert [option for option in options if option not in page] == []

import json

from loopbook.testing import call


def test_sampling_options_are_preserved_until_they_are_replaced(shell):
    shell.set_replies(call("post", text="x"), "Done.", "Again.")
    assert shell.run("run bot.py Go --id r --temperature 0.5 --reasoning-effort low").returncode == 3
    assert shell.run("approve r").stdout == "Done.\n"
    assert shell.run("send r More --temperature 0").stdout == "Again.\n"
    requests = [json.loads(body) for body in shell.server.bodies]
    settings = [(request["temperature"], request["reasoning_effort"]) for request in requests]
    assert settings == [(0.5, "low"), (0.5, "low"), (0, "low")]


def test_invalid_temperature_starts_no_run(shell, journal):
    result = shell.run("run bot.py Go --temperature nan")
    assert result.returncode == 2 and "temperature" in result.stderr and shell.server.bodies == []

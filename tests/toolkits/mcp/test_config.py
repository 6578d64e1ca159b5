"""Configuration files, as each client saves them."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from loopbook import UsageError
from loopbook.toolkits.mcp import ClientCredentials, OAuth, Server, read_config

URL = "https://tickets.example.com/mcp"
PROGRAM = Server("npx", ["-y", "time"], {"KEY": "from-environment"}, name="time")
ENDPOINT = Server(url=URL, headers={"Authorization": "Bearer from-environment"}, args=(), name="tickets")
FILES = {
    "claude/.mcp.json": """{"mcpServers": {
        "time": {"type": "stdio", "command": "npx", "args": ["-y", "${PACKAGE:-time}"], "env": {"KEY": "${API_KEY}"}},
        "tickets": {"type": "http", "url": "URL", "headers": {"Authorization": "Bearer ${API_KEY}"}}}}""",
    "windsurf/mcp_config.json": """{"mcpServers": {
        "time": {"command": "npx", "args": ["-y", "time"], "env": {"KEY": "${env:API_KEY}"}, "disabled": false},
        "off": {"command": "${UNSET}", "disabled": true},
        "tickets": {"serverUrl": "URL", "headers": {"Authorization": "Bearer ${env:API_KEY}"}}}}""",
    ".vscode/mcp.json": """// Servers
        {"inputs": [{"id": "api-key", "password": true}, {"id": "package", "default": "time"}],
         "servers": { /* local */
          "time": {"command": "npx", "args": ["-y", "${input:package}",], "envFile": "${workspaceFolder}/.env"},
          "tickets": {"type": "http", "url": "URL", "headers": {"Authorization": "Bearer ${input:api-key}"}},
        },}""",
    "vscode/settings.json": """{"editor.tabSize": 2, "mcp": {"servers": {
        "time": {"command": "npx", "args": ["-y", "time"], "env": {"KEY": "${env:API_KEY}", "UNUSED": null}},
        "tickets": {"url": "URL", "headers": {"Authorization": "Bearer ${env:API_KEY}"}}}}}""",
    "zed/settings.json": """{"context_servers": {
        "extension": {"source": "extension", "settings": {}},
        "time": {"command": {"path": "npx", "args": ["-y", "time"], "env": {"KEY": "from-environment"}}},
        "tickets": {"url": "URL", "headers": {"Authorization": "Bearer from-environment"}}}}""",
    ".gemini/settings.json": """{"mcp": {"excluded": ["off"]}, "mcpServers": {
        "time": {"command": "npx", "args": ["-y", "time"], "env": {"KEY": "$API_KEY"}, "timeout": 30000, "trust": true},
        "off": {"command": "off"},
        "tickets": {"httpUrl": "URL", "headers": {"Authorization": "Bearer $API_KEY"}}}}""",
    "opencode.jsonc": """{"$schema": "config.json", "mcp": {
        "time": {"type": "local", "command": ["npx", "-y", "time"], "environment": {"KEY": "{env:API_KEY}"}},
        "tickets": {"type": "remote", "url": "URL", "headers": {"Authorization": "Bearer {file:key.txt}"}}}}""",
    ".codex/config.toml": """model = "gpt"
        [mcp_servers.time]
        command = "npx"
        args = ["-y", "time"]
        env_vars = ["KEY", "UNSET"]
        [mcp_servers.time.tools.now]
        approval_mode = "approve"
        [mcp_servers.off]
        command = "off"
        enabled = false
        [mcp_servers.tickets]
        url = "URL"
        bearer_token_env_var = "API_KEY"
        """,
    "continue/config.yaml": """mcpServers:
        - {name: time, command: npx, args: [-y, time], env: {KEY: "${API_KEY}"}}
        - {name: tickets, type: streamable-http, url: "URL", headers: {Authorization: "Bearer ${API_KEY}"}}
        """,
}


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    for name in ("API_KEY", "KEY"):
        monkeypatch.setenv(name, "from-environment")
    for name in ("PACKAGE", "UNSET"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def read_entry(tmp_path):
    def read(**entry):
        (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"a": entry}}))
        [server] = read_config(tmp_path / "mcp.json")
        return server

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", FILES)
def test_each_client_format_gives_the_same_servers(tmp_path, name, encoding):
    (tmp_path / ".env").write_text('export KEY="from-environment"\n')
    (tmp_path / "key.txt").write_text("from-environment\n")
    path = tmp_path / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(FILES[name].replace("URL", URL), encoding=encoding, newline="\r\n")
    assert read_config(path) == [PROGRAM, ENDPOINT]


def test_claude_code_adds_and_disables_servers_for_the_working_directory(tmp_path):
    entry = {"command": "npx"}
    projects = {
        Path.cwd().as_posix(): {"mcpServers": {"here": entry}, "disabledMcpServers": ["off"]},
        "/elsewhere": {"mcpServers": {"there": entry}},
    }
    (tmp_path / ".claude.json").write_text(
        json.dumps({"mcpServers": {"all": entry, "off": entry}, "projects": projects})
    )
    assert [server.name for server in read_config(tmp_path / ".claude.json")] == ["all", "here"]


def test_text_for_a_shell_or_for_the_program_is_not_expanded(read_entry):
    arguments = ["-c", "echo $KEY", "Authorization:${AUTH_HEADER}", '{"env": 1}']
    server = read_entry(command="sh", args=arguments, env={"AUTH_HEADER": "pa$KEY", "DEBUG": True, "PORT": 80})
    assert server.args == arguments
    assert server.env == {"AUTH_HEADER": "pa$KEY", "DEBUG": "true", "PORT": "80"}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, OAuth()),
        ({"oauth": False}, None),
        ({"scopes": ["read"]}, OAuth(scopes=["read"])),
        (
            {"auth": {"CLIENT_ID": "id", "CLIENT_SECRET": "${KEY}"}},
            OAuth(client_id="id", client_secret="from-environment"),
        ),
        (
            {"oauth": {"clientId": "id", "callbackPort": 8080, "scope": "a b"}},
            OAuth(client_id="id", redirect_uri="http://localhost:8080/callback", scopes=["a", "b"]),
        ),
        (
            {"oauth": {"grantType": "client_credentials", "issuer": URL, "clientId": "id", "clientSecret": "s"}},
            ClientCredentials(issuer=URL, client_id="id", client_secret="s"),
        ),
    ],
)
def test_oauth_settings_of_each_client(read_entry, settings, expected):
    assert read_entry(url=URL, **settings).auth == expected


def test_transport_and_own_keys(read_entry):
    server = read_entry(url="https://example.com/sse", resources=True, deferLoading=True, startup_timeout_ms=5_000)
    expected = Server(url=server.url, name="a", auth=OAuth(), transport="sse", resources=True, defer_loading=True)
    assert server == replace(expected, start_timeout=5)
    assert read_entry(url="https://example.com/sse", type="http").transport == "http"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '{"mcpServers": {\n"a": {"env": {"K": "CANARY"} "command": "x"}}}', "not valid JSON: line 2"),
        ("a.toml", '[mcp_servers.a]\nkey = "CANARY', "not valid TOML"),
        ("a.yaml", "mcpServers:\n  key: [CANARY\n  a: :", "not valid YAML: see line"),
        ("a.json", '{"terminal": {"command": "rm"}, "theme": "dark"}', "lists no servers"),
        ("a.json", '{"mcpServers": {"a": "CANARY"}}', "must be an object"),
        ("a.json", '{"mcpServers": {"a": {"command": "x", "envFile": "none.env"}}}', "none.env: No such file"),
        ("a.json", '{"mcpServers": {"a": {"type": "ws", "url": "wss://example.com"}}}', "WebSocket"),
    ],
)
def test_invalid_file_names_the_cause_and_no_secret(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(UsageError, match=message) as caught:
        read_config(tmp_path / name)
    assert "CANARY" not in str(caught.value)


@pytest.mark.parametrize(
    ("rules", "without", "approval"),
    [
        ({"tools": {"write": False, "other_*": False}, "permission": {"bash": {"rm *": "deny"}}}, (), False),
        ({"tools": {"git*": False}}, ["git*"], False),
        ({"tools": {"git_push": False}, "permission": {"*_delete": "deny"}}, ["git_push", "*_delete"], False),
        ({"permission": {"*": "deny", "read": "allow", "git_log*": "allow"}}, ["*", "!git_log*"], False),
        ({"permission": {"*": "ask", "git_push": "deny", "git_*": "allow"}}, (), False),
        ({"permission": {"git_push": "ask"}}, (), True),
        ({"permission": "ask"}, (), True),
    ],
)
def test_opencode_rules_exclude_tools_and_require_approval(tmp_path, rules, without, approval):
    (tmp_path / "opencode.json").write_text(json.dumps({"mcp": {"git": {"command": ["git-mcp"]}}} | rules))
    [server] = read_config(tmp_path / "opencode.json")
    assert (server.without, server.approval) == (without, approval)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"default_tools_approval_mode": "prompt"}, True),
        ({"default_tools_approval_mode": "approve"}, False),
        ({"tools": {"push": {"approval_mode": "prompt"}}}, True),
        ({"default_tools_approval_mode": "prompt", "approval": False}, False),
    ],
)
def test_codex_approval_mode_requires_approval(read_entry, settings, expected):
    assert read_entry(command="git-mcp", **settings).approval is expected


def test_variables_of_a_shell_script_are_left_to_the_shell(tmp_path, read_entry):
    assert read_entry(command="sh", args=["-c", "serve ${1:-.}"]).args == ["-c", "serve ${1:-.}"]
    script = "KEY=own; serve ${KEY} ${UNSET}"
    (tmp_path / "config.toml").write_text(f'[mcp_servers.a]\ncommand = "sh"\nargs = ["-c", "{script}"]')
    assert read_config(tmp_path / "config.toml")[0].args == ["-c", script]


def test_claude_code_directories_have_defaults(read_entry, tmp_path, monkeypatch):
    for name in ("CLAUDE_PLUGIN_ROOT", "CLAUDE_PROJECT_DIR"):
        monkeypatch.delenv(name, raising=False)
    server = read_entry(command="${CLAUDE_PLUGIN_ROOT}/serve", args=["${CLAUDE_PROJECT_DIR}"])
    assert (server.command, server.args) == (f"{tmp_path}/serve", [str(Path.cwd())])


def test_command_with_arguments_is_split_unless_it_is_a_path(read_entry, tmp_path):
    (tmp_path / "my server").touch()
    server = read_entry(command="npx -y @scope/files 'My Notes'")
    assert (server.command, server.args) == ("npx", ["-y", "@scope/files", "My Notes"])
    for path in ("/opt/My Tools/serve", r"C:\Program Files\serve.exe", "my server"):
        assert read_entry(command=path, cwd=str(tmp_path)).command == path


def test_descriptions_of_tools_are_not_a_selection(read_entry):
    assert read_entry(url=URL, tools=[{"name": "analyze", "description": "Analyze code."}]).only is None

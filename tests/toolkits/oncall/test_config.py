import pytest

from loopbook import UsageError
from loopbook.toolkits.oncall import oncall_tools
from loopbook.toolkits.oncall.config import read_config

MINIMAL_CONFIG = '[services]\napi = "https://api.test/health"\n'


@pytest.fixture
def load_config(tmp_path):
    def write_and_read(text):
        (tmp_path / "oncall.toml").write_bytes(text.encode() if isinstance(text, str) else text)
        return read_config(tmp_path / "oncall.toml")

    return write_and_read


@pytest.mark.parametrize(
    "text",
    [
        MINIMAL_CONFIG,
        "\ufeff" + MINIMAL_CONFIG.replace("\n", "\r\n"),
        '[Services.api]\nURL = " https://api.test/health "',
        '[[services]]\nname = "api"\nurl = "https://api.test/health"',
        '[services]\napi = "https://${HOST}/health"',
        '[services]\napi = "$WHOLE"',
    ],
)
def test_equivalent_notations_give_the_same_services(load_config, text, monkeypatch):
    monkeypatch.setenv("HOST", "api.test")
    monkeypatch.setenv("WHOLE", "https://api.test/health")
    assert {name: str(endpoint.url) for name, endpoint in load_config(text).services.items()} == {
        "api": "https://api.test/health"
    }


def test_approval_is_required_unless_disabled(load_config):
    assert load_config(MINIMAL_CONFIG + '[webhook]\nurl = "https://chat.test/x"').requires_approval
    assert not load_config(
        MINIMAL_CONFIG + '[webhook]\nurl = "https://chat.test/x"\napproval = false'
    ).requires_approval


def test_absent_sections_have_no_tools(load_config):
    assert [tool.__name__ for tool in oncall_tools(load_config(MINIMAL_CONFIG))] == ["check_service"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must list from 1"),
        ("[services\n", "not valid TOML.*line 1"),
        (MINIMAL_CONFIG.replace("= ", "=\xa0"), "line 2.*no-break space"),
        (MINIMAL_CONFIG.encode("utf-16"), "Save it as UTF-8"),
        (MINIMAL_CONFIG + 'API = "https://b.test"', "'API' is already in use"),
        (MINIMAL_CONFIG + 'all = "https://b.test"', "'all' is already in use"),
        (MINIMAL_CONFIG + 'db = "db.test/sEcReT"', "services.db requires a url"),
        (MINIMAL_CONFIG + 'db = "https://${NOT_SET_ANYWHERE}"', "variable NOT_SET_ANYWHERE, which is not set"),
        (MINIMAL_CONFIG + 'db = "https://b.test/${A:-sEcReT}"', "invalid variable syntax"),
        (MINIMAL_CONFIG + 'db = { url = "https://b.test", timeout = "5s" }', "timeout must be a number"),
        (MINIMAL_CONFIG + 'db = { url = "https://b.test", headers = { A = "sEcReT\\nB: c" } }', "line break"),
        (MINIMAL_CONFIG + '[webhook]\nurl = "https://b.test"\napproval = "false"', "true or false"),
        (MINIMAL_CONFIG + '[webhook]\nurl = "https://b.test"\naproval = false', "unknown key 'aproval'"),
        (MINIMAL_CONFIG + "[webhook]\n", "webhook requires a url"),
        (MINIMAL_CONFIG + '[incident]\nurl = "https://b.test"', "unknown key 'incident'"),
        pytest.param("#" * 1_000_001, "exceeds the limit", id="large"),
    ],
)
def test_error_names_the_file_and_cause_but_no_value(load_config, text, message):
    with pytest.raises(UsageError, match=f"oncall.toml.*{message}") as error:
        load_config(text)
    assert "sEcReT" not in str(error.value)


def test_missing_file_is_a_usage_error(tmp_path):
    with pytest.raises(UsageError, match="Cannot read"):
        read_config(tmp_path / "none.toml")

"""Services, an incident list and a webhook for the on-call tools."""

import json

import pytest

from loopbook.agents import oncall
from loopbook.testing import ScriptedModel, call
from support.site import Site, respond_with

READ_CALLS = [call("check_service", name="all"), call("list_incidents")]
POST_CALL = call("post_digest", text="db is down")
WEBHOOK_PATH = "/services/T0001/B0001/sEcReThOoK9x7Qw"
CONFIG_TEMPLATE = """
[services]
api = "{url}/api"
db = {{ url = "{url}/db", headers = {{ Authorization = "Bearer ${{DB_TOKEN}}" }} }}

[incidents]
url = "{url}/incidents?api_key=${{PAGER_KEY}}"

[webhook]
url = "${{HOOK}}"
"""


class OncallBackend(Site):
    def __init__(self, config_path):
        super().__init__()
        self.config_path = config_path
        self.pages = {
            "/api": respond_with('{"status": "ok"}'),
            "/db": respond_with("pool\nexhausted", status=503),
            "/incidents": respond_with('{"incidents": [{"id": "INC-1", "title": "Slow"}]}'),
            WEBHOOK_PATH: respond_with("ok"),
        }

    @property
    def posts(self):
        return [json.loads(request.body)["text"] for request in self.requests if request.method == "POST"]

    def write_config(self, webhook_settings=""):
        self.config_path.write_text(CONFIG_TEMPLATE.format(url=self.url) + webhook_settings)


@pytest.fixture
def backend(tmp_path, monkeypatch):
    with OncallBackend(tmp_path / "oncall.toml") as server:
        monkeypatch.setenv("DB_TOKEN", 'sEcReTdB/+"<&é=')
        monkeypatch.setenv("PAGER_KEY", "sEcReTpAgEr123\n")
        monkeypatch.setenv("HOOK", server.url + WEBHOOK_PATH)
        server.write_config("approval = false")
        yield server


def build_agent(backend, *replies, model_class=ScriptedModel):
    return oncall.build(model=model_class(*replies, then="Done."), config=backend.config_path)


def collect_results(backend, *replies):
    run = build_agent(backend, *replies).run("Digest")
    return [tool_call.result for tool_call in run.calls]

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import platformdirs
import pytest
from views.otel.supervisor import EXPECTED_TREE, build_tree

VERSION = "20.26.1"
PACKAGES = [f"arize-phoenix=={VERSION}", "opentelemetry-sdk==1.45.0", "opentelemetry-exporter-otlp==1.45.0"]
SETTINGS = {
    "PHOENIX_TELEMETRY_ENABLED": "false",
    "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
    "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
    "PHOENIX_ALLOWED_SANDBOX_PROVIDERS": "NONE",
    "PHOENIX_HOST": "127.0.0.1",
    "PHOENIX_PORT": "6006",
    "OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:6006",
    "no_proxy": "127.0.0.1",
}
SANDBOX = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--unshare-pid", "--proc", "/proc", "--die-with-parent"]


def install_phoenix():
    """Return the path of Phoenix, in a separate environment because it needs an older OpenTelemetry SDK."""
    venv_directory = platformdirs.user_cache_path("loopbook-tests") / f"phoenix-{VERSION}"
    if not (venv_directory / "complete").exists():
        subprocess.run(["uv", "venv", "--allow-existing", "-p", sys.executable, venv_directory], check=True)
        subprocess.run(["uv", "pip", "install", "-p", venv_directory, *PACKAGES], check=True)
        (venv_directory / "complete").touch()
    return venv_directory / "bin" / "phoenix"


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.skipif(not (shutil.which("bwrap") and shutil.which("uv")), reason="needs bubblewrap and uv")
def test_phoenix_receives_the_span_tree_and_token_counts(tmp_path):
    test_directory = Path(__file__).parent
    env = os.environ | SETTINGS | {"PHOENIX_WORKING_DIR": str(tmp_path), "PYTHONPATH": str(test_directory.parents[1])}
    command = [*SANDBOX, sys.executable, test_directory / "phoenix_check.py", install_phoenix()]
    process = subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True, timeout=600)
    spans = json.loads(process.stdout)["data"]

    for run_id in ("live", "stored"):
        run_spans = [span for span in spans if span["attributes"]["loopbook.run"].startswith(run_id)]
        assert (
            build_tree([(span["context"]["span_id"], span["parent_id"], span["name"]) for span in run_spans])
            == EXPECTED_TREE
        )
        assert len({span["context"]["trace_id"] for span in run_spans}) == 1
        kinds = {span["name"].split()[0]: span["span_kind"] for span in run_spans}
        assert kinds == {"invoke_agent": "AGENT", "chat": "LLM", "execute_tool": "TOOL"}
        # Phoenix derives these attributes from the GenAI ones, which shows that it parsed them.
        counts = {"prompt": 3_310, "completion": 28, "prompt_details.cache_read": 1_000}
        for name, total in counts.items():
            assert sum(span["attributes"].get(f"llm.token_count.{name}", 0) for span in run_spans) == total
        assert ("PRIVATE" in json.dumps(run_spans)) == (run_id == "stored")

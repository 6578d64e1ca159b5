"""The document pipeline, through the command line, with a `kill -9` midway."""

import json
import os
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest
from support.strict import StrictServer
from support.waiting import wait_until

from loopbook.testing import call

PIPELINE = Path(__file__).parents[2] / "examples/document_pipeline/pipeline.py"
DOCUMENT_COUNT = 500
CONCURRENCY = 16


@pytest.mark.slow
def test_killed_pipeline_stores_each_invoice_once(tmp_path, journal):
    prompts = []

    def reply(request):
        prompt = request["messages"][-1]["content"]
        prompts.append(prompt)
        if not request["tools"]:
            return prompt
        return call("final_answer", vendor=prompt, date="2027-01-08", total="1.10")

    for index in range(DOCUMENT_COUNT):
        (tmp_path / f"{index}.txt").write_text(f"Vendor {index}")
    (tmp_path / "scan.txt").write_bytes(b"\xff\xfe\xfd")
    arguments = json.dumps({"directory": str(tmp_path), "database": str(tmp_path / "ledger.db")})
    with StrictServer("openai-chat", reply) as server:

        def start_command(*words):
            command = [sys.executable, "-m", "loopbook", *words]
            options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            return subprocess.Popen(command, env=os.environ | server.env, text=True, **options)

        with start_command("run", f"{PIPELINE}:process_invoices", arguments, "--id", "january") as process:
            wait_until(lambda: len(prompts) > DOCUMENT_COUNT / 2, timeout=120)
            process.kill()
        start_command("resume", "january").communicate()
        assert [item.args["name"] for item in journal.run("january").pending] == ["signed-off"]
        journal.emit("january", "signed-off")
        output, _ = start_command("resume", "january").communicate()
    assert "Stored invoices: 500. Their total: 550.00. Unreadable documents: 1." in output
    with closing(sqlite3.connect(tmp_path / "ledger.db")) as connection:
        vendors = Counter(vendor for (vendor,) in connection.execute("SELECT vendor FROM invoices"))
    assert vendors == Counter(f"Vendor {index}" for index in range(DOCUMENT_COUNT))
    assert len(prompts) <= DOCUMENT_COUNT + 1 + CONCURRENCY  # only the requests in flight at the kill are repeated

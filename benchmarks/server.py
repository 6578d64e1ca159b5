"""CPU time of a server with many concurrent streams of the AI SDK's protocol: loopbook beside pydantic-ai.

Both run on uvicorn with asyncio and h11, against the scripted model of peer-bench. Only the server process is
measured, after one warm-up request, and each stream must deliver its whole text.

    uv venv .venv-peers/server
    uv pip install -p .venv-peers/server -c benchmarks/peer-bench/constraints.txt "pydantic-ai-slim[openai,ui]" uvicorn
    .venv/bin/python benchmarks/server.py --peer-python .venv-peers/server/bin/python
"""

import argparse
import asyncio
import json
import os
import resource
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import aiohttp
import psutil

DIRECTORY = Path(__file__).parent
WORD = "word "


@contextmanager
def start_process(command: list[str], **options: Any) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


async def read_stream(session: aiohttp.ClientSession, chat_id: str, prompt: str) -> list[str]:
    """Return the text deltas of one complete reply."""
    message = {"id": "message", "role": "user", "parts": [{"type": "text", "text": prompt}]}
    body = {"id": chat_id, "trigger": "submit-message", "messages": [message]}
    async with session.post("/chat", json=body, headers={"authorization": chat_id}) as response:
        lines = (await response.text()).splitlines()
    events = [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: {")]
    assert events[-1]["type"] == "finish", events[-1]
    return [event["delta"] for event in events if event["type"] == "text-delta"]


async def measure_server(process: psutil.Process, port: int, stream_count: int, delta_count: int) -> str:
    options: dict[str, Any] = {"connector": aiohttp.TCPConnector(limit=0), "timeout": aiohttp.ClientTimeout()}
    async with aiohttp.ClientSession(f"http://127.0.0.1:{port}", raise_for_status=True, **options) as session:
        await read_stream(session, "warm-up", "WARMUP")
        cpu_before = sum(process.cpu_times()[:2])
        started_at = time.perf_counter()
        replies = await asyncio.gather(*(read_stream(session, str(index), "Go") for index in range(stream_count)))
        wall_seconds = time.perf_counter() - started_at
        cpu_seconds = sum(process.cpu_times()[:2]) - cpu_before
    assert all("".join(deltas) == WORD * delta_count for deltas in replies)
    events_per_stream = sum(map(len, replies)) / stream_count
    megabytes = process.memory_info().rss / 1e6
    load = os.getloadavg()[0]
    return f"{cpu_seconds:.2f} | {wall_seconds:.1f} | {megabytes:.0f} | {events_per_stream:.0f} | {load:.1f}"


def run_server(name: str, python: str, model_url: str, arguments: argparse.Namespace) -> str:
    with tempfile.TemporaryDirectory() as directory, socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        environment = os.environ | {
            "BENCH_URL": model_url,
            "BENCH_MODEL": f"steps=1,deltas={arguments.deltas},gap={arguments.gap_ms * 1000}",
            "LOOPBOOK_JOURNAL": f"{directory}/journal.db",
        }
        command = [python, "-m", "uvicorn", "--factory", f"server_apps:create_{name}_app", "--app-dir", str(DIRECTORY)]
        command += ["--fd", str(listener.fileno()), "--loop", "asyncio", "--http", "h11", "--log-level", "warning"]
        with start_process(command, env=environment, pass_fds=[listener.fileno()]) as process:
            port = listener.getsockname()[1]
            return asyncio.run(measure_server(psutil.Process(process.pid), port, arguments.streams, arguments.deltas))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer-python", help="an interpreter with pydantic-ai; without it only loopbook is measured")
    parser.add_argument("--streams", type=int, default=500)
    parser.add_argument("--deltas", type=int, default=100, help="text deltas in each reply")
    parser.add_argument("--gap-ms", type=int, default=20, help="milliseconds between two deltas")
    arguments = parser.parse_args()
    _, max_file_count = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_file_count, max_file_count))
    print("| Server | CPU s | Wall s | RSS MB | Text events per stream | Load average |\n|---|---|---|---|---|---|")
    with start_process([sys.executable, str(DIRECTORY / "peer-bench/server.py")], stdout=subprocess.PIPE) as model:
        assert model.stdout
        model_url = f"http://127.0.0.1:{model.stdout.readline().strip()}/v1"
        for name, python in {"loopbook": sys.executable, "pydantic_ai": arguments.peer_python}.items():
            if python:
                print(f"| {name} | {run_server(name, python, model_url, arguments)} |", flush=True)


if __name__ == "__main__":
    main()

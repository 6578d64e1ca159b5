"""A peer's side of the pipe to the benchmark, which executes the tools. Each line is one JSON value."""

import json
import sys
import threading

job = json.loads(sys.stdin.readline())
_pipe = sys.stdout
sys.stdout = sys.stderr  # the peer's own output must not go into the pipe
_lock = threading.Lock()
_token_counts = []


def call_tool(name, arguments):
    """Return the tool's result, and whether it is an error."""
    with _lock:
        print(json.dumps({"tool": name, "arguments": arguments}), file=_pipe, flush=True)
        return json.loads(sys.stdin.readline())


def record_usage(completion):
    _token_counts.append(completion.usage.total_tokens)
    return completion


def report_result(run):
    try:
        answer = str(run())
        error = ""
    except Exception as exception:
        answer = ""
        error = f"{type(exception).__name__}: {exception}"[:300]
    print(
        json.dumps({"answer": answer, "error": error, "tokens": sum(_token_counts), "steps": len(_token_counts)}),
        file=_pipe,
    )

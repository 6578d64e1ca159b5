"""How long a long run takes to open in the browser: python benchmarks/ui.py [STEPS]

Timed from the navigation to the run's URL until its transcript and waterfall are painted. Each trial has a new
server and a new browser profile, so nothing is cached. It needs Playwright, and Chromium on PATH.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from loopbook import Agent, Context, Limits, tool
from loopbook.testing import Reply, ScriptedModel, call

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.browser import launch_chromium, serve_ui

TRIAL_COUNT = 5
WAIT_FOR_PAINT_JS = """() => new Promise(resolve => {
    const poll = () => document.querySelector(".entry") && document.querySelector(".lane .bar")
        ? requestAnimationFrame(() => resolve()) : requestAnimationFrame(poll);
    poll();
})"""


class NonRecordingModel(ScriptedModel):
    async def post(self, body, key, feed):
        self._bodies.clear()  # keeping every request would take gigabytes
        return await super().post(body, key, feed)


@tool(effect="read")
def read_log(page: int) -> str:
    return "".join(f"02:14:{line:02} INFO page {page}: request served in 12 ms\n" for line in range(22))


def record_run(path: Path, steps: int) -> None:
    replies = [Reply(f"Reading page {page}.", [call("read_log", page=page)]) for page in range(1, steps)]
    model = NonRecordingModel(*replies, then="Nothing unusual.")
    agent = Agent(model, tools=[read_log], limits=Limits(steps=steps), context=Context(compact=False), journal=path)
    run = agent.run("Read the log.", id="long")
    assert run.status == "done", run.reason
    assert run.steps == steps
    print(f"{run.steps:,} steps, each with a call that returns {len(read_log(1)):,} characters")


def measure_open_ms(browser, journal_path: Path) -> float:
    with serve_ui(journal_path) as link, browser.new_context() as context:
        base_url = link.partition("#")[0]
        token = link.partition("=")[2]
        page = context.new_page()
        page.goto(f"{base_url}base.css")  # any resource of the origin gives access to its localStorage
        page.evaluate("token => localStorage.token = token", token)
        start = time.perf_counter()
        page.goto(f"{base_url}#/run?id=long", wait_until="commit")
        page.evaluate(WAIT_FOR_PAINT_JS)
        return 1_000 * (time.perf_counter() - start)


def main(steps: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        journal_path = Path(directory, "journal.db")
        record_run(journal_path, steps)
        with launch_chromium() as browser:
            times_ms = [measure_open_ms(browser, journal_path) for _ in range(TRIAL_COUNT)]
    median_ms = statistics.median(times_ms)
    print(f"opens in {median_ms:.0f} ms (median of {TRIAL_COUNT}; {min(times_ms):.0f} to {max(times_ms):.0f})")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 5_000)

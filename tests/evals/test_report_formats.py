import csv
import io
from xml.etree import ElementTree

import pytest
from support.eval_agents import OUTAGE

from loopbook import Agent
from loopbook.evals import Score, Task, evaluate
from loopbook.evals.report_formats import format_csv, format_junit
from loopbook.testing import ScriptedModel

pytestmark = pytest.mark.journal_contract

SPECIAL_CHARACTERS = '=HYPERLINK("x")\x00\x1b]]><a>&\uffff\ud800,;\n@b'


@pytest.fixture
def report(journal):
    tasks = [Task(SPECIAL_CHARACTERS, id="-1<a>"), Task("b", id="b")]
    agent = Agent(ScriptedModel("x", OUTAGE))
    return evaluate(agent, tasks, scorers=[lambda run: Score(False, SPECIAL_CHARACTERS)], concurrency=1)


def test_csv_escapes_formulas(report):
    _header, row, _outage_row = csv.reader(io.StringIO(format_csv(report)))
    assert row[0] == "'-1<a>"
    assert row[-1].startswith("'=HYPERLINK")


def test_junit_escapes_markup(report):
    [suite] = ElementTree.fromstring(format_junit(report).encode())
    assert "]]><a>&" in suite[0].find("failure").text


def test_junit_reports_an_outage_as_an_error(report):
    [suite] = ElementTree.fromstring(format_junit(report).encode())
    assert [suite.get(name) for name in ("tests", "failures", "errors")] == ["2", "1", "1"]
    assert suite[1].find("error").get("type") == "outage"

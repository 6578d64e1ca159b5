"""Machine-readable formats of a report: CSV and JUnit XML."""

import csv
import io
import re
from xml.etree import ElementTree

from .csv_syntax import escape_formula
from .results import Report, Trial

CSV_HEADER = ("task", "repeat", "outcome", "reasons", "run", "steps", "tokens", "cost", "seconds", "prompt")
_INVALID_XML_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def format_csv(report: Report) -> str:
    """Return one row for each trial. All strings are quoted, so no choice of delimiter can split a cell."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(CSV_HEADER)
    for task in report.tasks:
        for trial in task.trials:
            row = [
                trial.task,
                trial.repeat,
                trial.outcome,
                "; ".join(trial.reasons),
                trial.run,
                trial.steps,
                trial.tokens,
                trial.cost,
                round(trial.seconds, 3),
                task.prompt,
            ]
            writer.writerow(escape_formula(value) for value in row)
    return buffer.getvalue()


def format_junit(report: Report) -> str:
    """Return one test case for each trial. A trial that neither passed nor failed is a JUnit error."""
    failure_count = report.summary.counts["failed"]
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        tests=str(len(report.trials)),
        failures=str(failure_count),
        errors=str(len(report.failures) - failure_count),
        time=f"{report.summary.seconds:.3f}",
        name=report.id,
    )
    for trial in report.trials:
        suite.append(_build_test_case(report, trial))
    ElementTree.indent(root)
    document = ElementTree.tostring(root, "unicode", xml_declaration=True)
    return _INVALID_XML_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], document)


def _build_test_case(report: Report, trial: Trial) -> ElementTree.Element:
    name = f"{trial.task}[{trial.repeat}]" if report.repeats > 1 else trial.task
    test_case = ElementTree.Element("testcase", classname=report.agent, name=name, time=f"{trial.seconds:.3f}")
    if trial.outcome != "passed":
        tag = "failure" if trial.outcome == "failed" else "error"
        message = "; ".join(trial.reasons) or trial.outcome
        details = ElementTree.SubElement(test_case, tag, type=trial.outcome, message=message)
        details.text = "\n".join([*trial.reasons, f"Run: {trial.run or 'none'}"])
    return test_case

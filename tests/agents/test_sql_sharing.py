"""Which models receive stored values that no query selected. The assertions are on the bodies of the requests."""

import sqlite3
from contextlib import closing

import psycopg
import pytest
from support import servers
from support.embedded import ScriptedEmbeddedModel

from loopbook import Agent, Model, StepSettings, agents
from loopbook.testing import Reply, ScriptedModel, call, replay
from loopbook.toolkits import sql

pytestmark = pytest.mark.slow

ROWS = "('asthma', 'sommer', 'Zoë Marsh', '1984-03-02'), ('eczema', 'winter', 'Ingrid', '1991-07-15')"
SCHEMA = f"""
CREATE TABLE visits (diagnosis text, kennwort text DEFAULT 'sommer', doctor text, born date);
INSERT INTO visits VALUES {", ".join([ROWS] * 5)};
"""
VALUES = ["asthma", "eczema", "sommer", "winter", "Zoë Marsh", "Ingrid", "1984-03-02", "1991-07-15"]
LABELS = VALUES[:6]
DISTINCT_ADVICE = "To see its values: SELECT DISTINCT {} FROM visits."
ADVICE_BY_CONDITION = {
    "diagnosis = 'flu'": DISTINCT_ADVICE.format("diagnosis"),
    "kennwort = 'SOMMER'": "Some rows have it in another letter case: lower(kennwort) = 'sommer'.",
    "doctor = 'Marsh'": "Some rows have it as part of a longer value: lower(doctor) LIKE '%marsh%'.",
    "doctor = 'zoe-marsh'": "Some rows have it with other case, accents, spaces or punctuation. "
    + DISTINCT_ADVICE.format("doctor"),
    "born = '2020-01-01'": "It has dates like '2000-12-31'.",
}
# The advice for 'SOMMER' repeats that literal in lowercase, so these calls use another one.
CONDITIONS = ["diagnosis = 'flu'", "kennwort = 'x'", "doctor = 'INGRID'", "doctor = 'zoe-marsh'"]
CALLS = [
    call("describe", table="visits"),
    *(call("query", sql=f"SELECT count(*) n FROM visits WHERE {condition}") for condition in CONDITIONS),
]


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def url(request, tmp_path_factory):
    if request.param == "sqlite":
        yield create_sqlite_database(tmp_path_factory.mktemp("visits"), SCHEMA)
        return
    with servers.run_postgres("-F") as server:
        with server.connect() as connection:
            connection.execute(SCHEMA)
        yield server.build_url()


def create_sqlite_database(directory, script):
    path = directory / "test.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return str(path)


def find_sent_values(run):
    """Return the stored values in any request of `run` or of its sub-agents."""
    assert run.status == "done"
    assert not any(tool_call.is_error for tool_call in run.calls)
    bodies = [member.request(index + 1) for member in run.walk_tree() for index in range(len(member.view.request_seqs))]
    assert b"No row of visits" in bodies[-1]
    return [value for value in VALUES if any(value.encode() in body for body in bodies)]


@pytest.mark.parametrize(
    ("model_class", "settings", "expected_values"),
    [
        (ScriptedModel, {}, []),
        (ScriptedModel, {"share_values": "true"}, LABELS),
        (ScriptedEmbeddedModel, {}, LABELS),
        (ScriptedEmbeddedModel, {"share_values": "false"}, []),
    ],
)
def test_by_default_only_the_embedded_model_gets_values(url, model_class, settings, expected_values):
    agent = agents.build("sql", {"url": url, **settings}, model=model_class(CALLS, "Done."))
    run = agent.run("Hello")
    assert find_sent_values(run) == expected_values
    for text in (run.request(1).decode(), run.calls[0].result, run.calls[1].result):
        assert ("asthma" in text) == bool(expected_values)
    assert replay(agent, run)


def test_results_for_the_embedded_model_have_the_benchmarked_text(url):
    run = agents.build("sql", {"url": url}, model=ScriptedEmbeddedModel(CALLS, "Done.")).run("Hello")
    examples = (
        "\nExamples of stored values:\nvisits.diagnosis: 'asthma', 'eczema'\nvisits.kennwort: 'sommer', 'winter'\n"
        "visits.doctor: 'Ingrid', 'Zoë Marsh'\nvisits.born: dates like '2000-12-31'"
    )
    assert examples.replace("\n", "\\n").encode() in run.request(1)
    description, *results = [tool_call.result for tool_call in run.calls]
    assert description.endswith(examples)
    assert [result.removeprefix("n\n0\n(1 row)\n") for result in results] == [
        "No row of visits has diagnosis = 'flu'. It has values such as 'asthma', 'eczema'.",
        "No row of visits has kennwort = 'x'. It has values such as 'sommer', 'winter'.",
        "But 'INGRID' is stored as 'Ingrid'. With that spelling, the result is:\nn\n5\n(1 row)",
        "No row of visits has doctor = 'zoe-marsh'. It has values such as 'Zoë Marsh'.",
    ]


def test_embedded_model_gets_values_after_recall_is_declared(tmp_path):
    long_query = call("query", sql="SELECT hex(zeroblob(20000)) a")
    model = ScriptedEmbeddedModel(long_query, CALLS, "Done.")
    settings = {"url": create_sqlite_database(tmp_path, SCHEMA), "cell": "50000"}
    run = agents.build("sql", settings, model=model).run("Hello")
    assert b'"recall"' in run.request(2)
    assert "'asthma'" in run.calls[1].result


@pytest.mark.parametrize("is_copy", [False, True])
def test_hosted_fallback_gets_no_values(url, is_copy):
    models = [ScriptedEmbeddedModel(CALLS, Reply("down", status=503)), ScriptedModel("Done.")]
    agent = agents.build("sql", {"url": url}, model=ScriptedEmbeddedModel() if is_copy else models)
    run = (agent.using(models) if is_copy else agent).run("Hello")
    models[1].assert_finished()
    assert find_sent_values(run) == []


def test_hosted_handoff_gets_no_values(url):
    hosted_agent = Agent(ScriptedModel("Done."), name="expert")
    agent = agents.build("sql", {"url": url}, model=ScriptedEmbeddedModel(CALLS, call("expert", task="Continue.")))
    [child] = agent.using(extra_tools=[hosted_agent.as_tool(handoff=True)]).run("Hello").children
    assert find_sent_values(child) == []


@pytest.mark.parametrize(
    ("base_url", "has_values"), [(None, True), ("http://127.0.0.1:1/v1", True), ("https://models.invalid/v1", False)]
)
def test_local_model_on_another_machine_is_not_embedded(tmp_path, base_url, has_values):
    settings = {"url": create_sqlite_database(tmp_path, SCHEMA)}
    agent = agents.build("sql", settings, model=Model("local", base_url=base_url))  # it sends no request
    assert ("asthma" in agent.config.system) == has_values
    copy = agents.build("sql", settings, model="local").using(Model("local", base_url=base_url))
    assert ("asthma" in copy.config.system) == has_values


@pytest.mark.parametrize(("settings", "expected_values"), [({}, []), ({"share_values": True}, LABELS)])
def test_toolkit_shares_values_with_a_later_hosted_step_only_on_request(url, settings, expected_values):
    hosted_model = ScriptedModel("Done.")
    agent = Agent(
        ScriptedEmbeddedModel(CALLS),
        tools=sql.tools(url, **settings),
        prepare_step=lambda context: StepSettings(model=hosted_model) if context.step else None,
    )
    assert find_sent_values(agent.run("Hello")) == expected_values


@pytest.mark.parametrize(("condition", "advice"), ADVICE_BY_CONDITION.items())
def test_hint_without_values_has_advice(url, condition, advice):
    _, _, query = sql.tools(url)
    assert query(f"SELECT 1 FROM visits WHERE {condition}").endswith(f"No row of visits has {condition}. {advice}")


def test_description_without_values_has_date_formats(url):
    _, describe, _ = sql.tools(url)
    assert describe("visits").endswith("SELECT DISTINCT.\nvisits.born: dates like '2000-12-31'")


def test_description_omits_an_error_that_quotes_a_value(url):
    if url.startswith("postgres"):
        with psycopg.connect(url) as connection:
            connection.execute("CREATE VIEW codes AS SELECT diagnosis::int FROM visits")
    else:
        with closing(sqlite3.connect(url)) as connection:
            connection.execute("CREATE VIEW codes AS SELECT json_extract('{}', diagnosis) FROM visits")
    assert "asthma" in sql.tools(url, share_values=True)[1]("codes")
    assert "asthma" not in sql.tools(url)[1]("codes")


@pytest.mark.parametrize(
    "default",
    [
        *("'sommer'", "'it''s, (a'", '"sommer"', "sommer", "som☀mer", "`som``mer`", "[sommer]", "x'736f'"),
        *("4821", "- 48.21e+3", ".5", "0x1F", "(lower('Som') || ')mer')"),
    ],
)
def test_description_masks_a_sqlite_default_of_any_form(tmp_path, default):
    template = """CREATE TABLE t ("default" default /* note */ {0} NOT NULL, b DEFAULT NULL, -- no default here
        c REFERENCES t ON DELETE SET DEFAULT DEFAULT {0}, d DEFAULT current_timestamp CHECK (d <> 'DEFAULT 1'))"""
    _, describe, _ = sql.tools(create_sqlite_database(tmp_path, template.format(default)))
    assert describe("t").startswith(template.format("'[hidden]'") + ";")

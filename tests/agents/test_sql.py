import sqlite3
from contextlib import closing

import pytest
from support.embedded import ScriptedEmbeddedModel

from loopbook import UsageError, agents
from loopbook.testing import ScriptedModel, call, replay


@pytest.mark.parametrize("settings", [{}, {"url": "a.db", "sample": "true"}, {"url": "a.db", "rows": "0"}])
def test_bad_settings_are_usage_errors(settings):
    with pytest.raises(UsageError, match=r"either|positive"):
        agents.build("sql", settings)


def test_sample_is_generated_once_and_is_read_only(tmp_path, monkeypatch):
    monkeypatch.setattr("loopbook._internal.sample_cache.user_cache_path", lambda name: tmp_path)
    count_refunds = call("query", sql="SELECT count(*) n FROM orders WHERE status = 'refunded'")
    for _ in ("generated", "cached"):
        model = ScriptedModel(call("query", sql="DELETE FROM orders"), count_refunds, "25")
        delete_call, count_call = agents.build("sql", {"sample": "true"}, model=model).run("Refunds?").calls
        assert delete_call.is_error
        assert count_call.result == "n\n25\n(1 row)"
        assert "products(id, name, price)" in model.requests[0]["messages"][0]["content"]


FAILING_QUERY = call("query", sql="SELECT (")
YEAR_QUERY = call("query", sql="SELECT sum(total) FROM sales WHERE year = 2023")


@pytest.mark.parametrize(
    ("model_class", "replies", "expected_codes"),
    [
        (ScriptedEmbeddedModel, [YEAR_QUERY, "5"], []),
        (ScriptedEmbeddedModel, [FAILING_QUERY, "123", YEAR_QUERY, "5"], ["query_failed"]),
        (ScriptedEmbeddedModel, [FAILING_QUERY, "123", FAILING_QUERY, "The query failed."], ["query_failed"]),
        (ScriptedModel, [FAILING_QUERY, "123"], []),
    ],
)
@pytest.mark.slow
def test_only_answers_of_the_embedded_model_are_checked(tmp_path, model_class, replies, expected_codes):
    path = tmp_path / "sales.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("CREATE TABLE sales (year, total); INSERT INTO sales VALUES (2023, 5);")
    run = agents.build("sql", {"url": str(path)}, model=model_class(*replies)).run("What did we sell in 2023?")
    assert run.output == replies[-1]
    assert [event.code for event in run.events if event.kind == "nudged"] == expected_codes


def create_orders(path, status):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("CREATE TABLE IF NOT EXISTS orders (status)")
        connection.executemany("INSERT INTO orders VALUES (?)", [("open",), (status,)] * 5)
    return {"url": str(path)}


def test_run_replays_after_the_data_has_changed(tmp_path):
    run = agents.build("sql", create_orders(tmp_path / "shop.db", "paid"), model=ScriptedModel("Done.")).run("Hello")
    assert replay(agents.build("sql", create_orders(tmp_path / "shop.db", "void"), model=ScriptedModel()), run.id)

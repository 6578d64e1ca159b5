"""Records which agents have a `check_input`, so that a process without their code cannot submit unchecked input."""

from collections.abc import Mapping

from ..errors import UsageError
from .backends.base import Database, Sql, fetch_expected, fetch_first


async def record_input_checks(db: Database, has_check_by_agent: Mapping[str, bool]) -> None:
    """Store whether each agent has a `check_input`. It writes only if that has changed."""

    def has_changed(sql: Sql) -> bool:
        return any(_has_input_check(sql, name) != has_check for name, has_check in has_check_by_agent.items())

    def update(sql: Sql) -> None:
        for name, has_check in sorted(has_check_by_agent.items()):
            if has_check:
                sql("INSERT INTO facts (name, value) VALUES (?, '') ON CONFLICT DO NOTHING", (_get_fact_name(name),))
            else:
                sql("DELETE FROM facts WHERE name = ?", (_get_fact_name(name),))

    if await db.aread(has_changed):
        await db.awrite(update)


def require_no_input_check(sql: Sql, agent_name: str) -> None:
    query = "SELECT count(*) FROM facts WHERE name = ?"
    if fetch_expected(sql, query, (_get_fact_name(agent_name),), (0,)) != (0,):
        raise UsageError(
            f"The agent {agent_name!r} has a check_input, which cannot run without the agent's code. Use agent.submit "
            "or agent.submit_message. On the command line, give the agent as file.py:name, with --agent for `send`."
        )


def _has_input_check(sql: Sql, agent_name: str) -> bool:
    return fetch_first(sql("SELECT 1 FROM facts WHERE name = ?", (_get_fact_name(agent_name),))) is not None


def _get_fact_name(agent_name: str) -> str:
    return f"check_input {agent_name}"

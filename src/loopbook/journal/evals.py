"""The tables of eval plans and trial scores, whose JSON is opaque here. Stored format: docs/reference/journal.md."""

import os

from . import Journal, leases
from .backends.base import Database, Sql

_TABLES = """
CREATE TABLE evals (id {name} PRIMARY KEY, started {real} NOT NULL, data TEXT NOT NULL);
CREATE TABLE eval_trials (run_id {name} PRIMARY KEY, data TEXT NOT NULL) {clustered};
"""
# A trigger makes `prune` delete a trial's score with its run, and an eval with its last run.
# A trial's run id starts with "EVAL_ID/", and '0' is the character after '/'.
_TRIGGER_BODY = """BEGIN
 DELETE FROM eval_trials WHERE run_id = old.id;
 DELETE FROM evals WHERE id = {eval_id}
  AND NOT EXISTS (SELECT 1 FROM runs WHERE runs.id > evals.id || '/' AND runs.id < evals.id || '0');
"""
_TRIGGER_HEAD = "CREATE TRIGGER evals_follow_runs AFTER DELETE ON runs FOR EACH ROW"
_TRIGGERS = {
    "sqlite": f"{_TRIGGER_HEAD} {_TRIGGER_BODY} END".format(eval_id="substr(old.id, 1, instr(old.id, '/') - 1)"),
    "postgres": f"""
CREATE FUNCTION evals_follow_runs() RETURNS trigger LANGUAGE plpgsql SET search_path = loopbook
AS $$ {_TRIGGER_BODY} RETURN NULL; END $$;
{_TRIGGER_HEAD} WHEN (old.id LIKE '%/%') EXECUTE FUNCTION evals_follow_runs()
""".format(eval_id="split_part(old.id, '/', 1)"),
}
_TRIALS_OF_EVAL = "eval_trials WHERE run_id > ? || '/' AND run_id < ? || '0'"
_LEASE_PREFIX = "eval_lease "  # of a name in `facts`
_UNLIMITED = 2**62
_EVAL_ID_OF_ROOT = {  # the text before the first slash, or "" if there is none
    "sqlite": "substr(t.id, 1, instr(t.id, '/') - 1)",
    "postgres": "substr(t.id, 1, greatest(strpos(t.id, '/') - 1, 0))",
}


def create_tables(sql: Sql, db: Database) -> None:
    db.acquire_named_lock(sql, "evals")
    if not db.has_table(sql, "evals"):
        sql(_TABLES.format(**db.types) + _TRIGGERS[db.dialect])


def build_non_trial_condition(sql: Sql, db: Database, table: str) -> str:
    """Return a condition on the row of `runs` named `table`: that it is not in the run tree of an eval's trial."""
    if not db.has_table(sql, "evals"):
        return "TRUE"
    return (
        f"NOT EXISTS (SELECT 1 FROM runs t CROSS JOIN evals e WHERE t.key = coalesce({table}.root, {table}.key)"
        f" AND e.id = {_EVAL_ID_OF_ROOT[db.dialect]})"
    )


def read_change_counters(sql: Sql, db: Database) -> list[object]:
    """Return values that change when a plan or a score is stored, or when the process of an eval starts or ends."""
    return [*sql("SELECT value FROM facts WHERE name = 'eval_revision'"), *_list_held_ids(sql, db)]


def _advance_revision(sql: Sql) -> None:
    upsert = (
        "INSERT INTO facts (name, value) VALUES ('eval_revision', ?)"
        " ON CONFLICT (name) DO UPDATE SET value = excluded.value"
    )
    sql(upsert, (os.urandom(8).hex(),))


def _list_held_ids(sql: Sql, db: Database) -> list[str]:
    """Return the ids of the evals that a live process executes."""
    query = f"SELECT name, value, {db.now} FROM facts WHERE substr(name, 1, {len(_LEASE_PREFIX)}) = ? ORDER BY name"
    held_ids = []
    for name, value, now in list(sql(query, (_LEASE_PREFIX,))):
        renewed_at, _, owner = value.partition(" ")
        if leases.is_alive(owner, float(now) < float(renewed_at) + leases.LEASE_SECONDS):
            held_ids.append(name.removeprefix(_LEASE_PREFIX))
    return held_ids


class EvalRepository:
    """The evals of one journal. The first plan creates their tables."""

    def __init__(self, journal: Journal) -> None:
        self._db = journal.db

    def replace_plan(self, eval_id: str, started: float, plan_json: str) -> None:
        """Store a plan, and delete the scores of any previous plan with the id `eval_id`."""

        def replace(sql: Sql) -> None:
            create_tables(sql, self._db)
            sql(f"DELETE FROM {_TRIALS_OF_EVAL}", (eval_id, eval_id))
            sql("DELETE FROM evals WHERE id = ?", (eval_id,))
            sql("INSERT INTO evals VALUES (?, ?, ?)", (eval_id, started, plan_json))
            _advance_revision(sql)

        self._db.write(replace)

    async def save_trial(self, run_id: str, trial_json: str) -> None:
        upsert = "INSERT INTO eval_trials VALUES (?, ?) ON CONFLICT (run_id) DO UPDATE SET data = excluded.data"

        def save(sql: Sql) -> None:
            sql(upsert, (run_id, trial_json))
            _advance_revision(sql)

        await self._db.awrite(save)

    async def renew_lease(self, eval_id: str, owner: str) -> None:
        """Record that the process `owner` executes the eval. The value is the time of renewal, a space and `owner`."""
        upsert = (
            f"INSERT INTO facts (name, value) VALUES (?, CAST({self._db.now} AS TEXT) || ?)"
            " ON CONFLICT (name) DO UPDATE SET value = excluded.value"
        )
        await self._db.awrite(lambda sql: list(sql(upsert, (_LEASE_PREFIX + eval_id, f" {owner}"))))

    async def release_lease(self, eval_id: str) -> None:
        await self._db.awrite(lambda sql: list(sql("DELETE FROM facts WHERE name = ?", (_LEASE_PREFIX + eval_id,))))

    def is_held(self, eval_id: str) -> bool:
        """Return whether a live process executes the eval."""
        return eval_id in self._db.read(lambda sql: _list_held_ids(sql, self._db))

    def find_plan(self, eval_id: str) -> str | None:
        plans = self._select_json("evals WHERE id = ?", eval_id)
        return plans[0] if plans else None

    def find_plans_by_prefix(self, id_prefix: str, limit: int) -> list[str]:
        """Return plans in the order of their ids, so that an exact match comes first."""
        return self._select_json(
            "evals WHERE substr(id, 1, length(?)) = ? ORDER BY id LIMIT ?", id_prefix, id_prefix, limit
        )

    def list_latest_plans(self, limit: int | None) -> list[str]:
        return self._select_json("evals ORDER BY started DESC LIMIT ?", _UNLIMITED if limit is None else limit)

    def list_trials(self, eval_id: str) -> list[str]:
        return self._select_json(_TRIALS_OF_EVAL, eval_id, eval_id)

    def _select_json(self, source: str, *parameters: object) -> list[str]:
        def select(sql: Sql) -> list[str]:
            if not self._db.has_table(sql, "evals"):
                return []
            return [data for (data,) in sql(f"SELECT data FROM {source}", parameters)]

        return self._db.read(select)

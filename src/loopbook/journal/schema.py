"""The stored format, described in docs/reference/journal.md. A change here needs a version and a migration."""

VERSION = 2

_FORMAT_1_TABLES = """
CREATE TABLE runs (
    key         {serial},
    id          {name} NOT NULL UNIQUE,
    agent       {name} NOT NULL,
    parent      BIGINT,
    root        BIGINT,
    status      TEXT NOT NULL,
    started     {real} NOT NULL,
    updated     {real} NOT NULL,
    inherited   INTEGER NOT NULL DEFAULT 0,
    mail        INTEGER NOT NULL DEFAULT 0,
    mail_read   INTEGER NOT NULL DEFAULT 0,
    owner       TEXT,
    fence       BIGINT NOT NULL DEFAULT 0,
    lease_until {real}
);
CREATE INDEX runs_by_root ON runs (root) WHERE root IS NOT NULL;
CREATE INDEX runs_owned ON runs (owner) WHERE owner IS NOT NULL;
CREATE INDEX runs_unfinished ON runs (status) WHERE status <> 'done';

CREATE TABLE events (
    key  {rowid},
    run  BIGINT NOT NULL,
    seq  INTEGER NOT NULL,
    kind TEXT NOT NULL,
    data TEXT NOT NULL,
    raw  {blob},
    UNIQUE (run, seq)
);

CREATE TABLE inbox (
    run     BIGINT NOT NULL,
    seq     INTEGER NOT NULL,
    decides TEXT,
    data    TEXT NOT NULL,
    PRIMARY KEY (run, seq)
) {clustered};

CREATE TABLE blobs (
    key    {rowid},
    digest TEXT NOT NULL UNIQUE,
    data   {blob} NOT NULL
);

CREATE TABLE run_blobs (
    run  BIGINT NOT NULL,
    blob BIGINT NOT NULL,
    PRIMARY KEY (run, blob)
) {clustered};

CREATE TABLE queue (
    run    BIGINT PRIMARY KEY,
    agent  TEXT NOT NULL,
    wakes  INTEGER NOT NULL DEFAULT 0,
    served INTEGER NOT NULL DEFAULT 0,
    tries  INTEGER NOT NULL DEFAULT 0,
    due    {real}
);
CREATE INDEX queue_due ON queue (agent, due, run) WHERE due IS NOT NULL;

CREATE TABLE schedules (id {name} PRIMARY KEY, data TEXT NOT NULL);

CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
"""

# {temporary} is "TEMP" for a read-only file of format 1, which cannot be migrated.
FORMAT_2_TABLES = """
CREATE {temporary} TABLE event_chunks (
    run         BIGINT NOT NULL,
    seq         INTEGER NOT NULL,
    value_index INTEGER NOT NULL,
    position    INTEGER NOT NULL,
    data        TEXT NOT NULL,
    PRIMARY KEY (run, seq, value_index, position)
);

CREATE {temporary} TABLE call_results (
    run      BIGINT NOT NULL,
    seq      INTEGER NOT NULL,
    position INTEGER NOT NULL,
    kind     TEXT NOT NULL,
    data     TEXT NOT NULL,
    PRIMARY KEY (run, seq, position)
);

CREATE {temporary} TABLE metadata (
    run   BIGINT NOT NULL,
    name  {name} NOT NULL,
    value {name} NOT NULL,
    PRIMARY KEY (run, name)
) {clustered};
CREATE INDEX metadata_by_value ON metadata (name, value, run);

CREATE {temporary} TABLE memory_metadata (
    memory BIGINT NOT NULL,
    saved  {real} NOT NULL,
    name   {name} NOT NULL,
    value  {name} NOT NULL,
    PRIMARY KEY (memory, saved, name)
) {clustered};

CREATE {temporary} TABLE pending (
    id      {name} PRIMARY KEY,
    run     BIGINT NOT NULL,
    seq     INTEGER NOT NULL,
    kind    TEXT NOT NULL,
    since   {real} NOT NULL,
    expires {real}
) {clustered};
CREATE INDEX pending_by_run ON pending (run);
CREATE INDEX pending_by_time ON pending (since, id);

CREATE {temporary} TABLE messages (
    run             BIGINT NOT NULL,
    seq             INTEGER NOT NULL,
    idempotency_key TEXT,
    digest          TEXT,
    data            TEXT NOT NULL,
    is_delivered    INTEGER NOT NULL DEFAULT 0,
    interrupts      INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (run, seq),
    UNIQUE (run, idempotency_key)
);
CREATE INDEX messages_queued ON messages (run, seq) WHERE is_delivered = 0;
CREATE INDEX messages_interrupting ON messages (run, seq) WHERE is_delivered = 0 AND interrupts = 1;
"""

# `call_key` is the start of a call's `context.key` in a `call_started` event, and 0 in other events.
# It is NULL in an event that was stored in format 1.
FORMAT_2_COLUMNS = """
ALTER TABLE events ADD COLUMN call_key BIGINT;
CREATE INDEX events_by_call_key ON events (call_key) WHERE call_key > 0;
ALTER TABLE runs ADD COLUMN forked_from BIGINT;
CREATE INDEX runs_by_fork_source ON runs (forked_from) WHERE forked_from IS NOT NULL;
ALTER TABLE runs ADD COLUMN cost {real};
CREATE INDEX runs_by_cost ON runs (cost, key);
ALTER TABLE runs ADD COLUMN duration {real};
CREATE INDEX runs_by_duration ON runs (duration, key) WHERE duration IS NOT NULL;
ALTER TABLE queue ADD COLUMN timer {real};
CREATE INDEX queue_timer ON queue (timer) WHERE timer IS NOT NULL;
CREATE INDEX runs_by_parent ON runs (root, parent) WHERE root IS NOT NULL;
CREATE INDEX inbox_by_subject ON inbox (run, decides) WHERE decides IS NOT NULL;
"""

COMMON_TABLES = _FORMAT_1_TABLES + FORMAT_2_TABLES + FORMAT_2_COLUMNS

# A process of format 1 that has the journal open during the migration would not maintain the new tables. The
# migration restricts it to events that meet this condition, so it stores what is in flight and starts nothing.
ALLOWED_EVENT = "({row}call_key IS NOT NULL OR {row}kind IN ('replied', 'request_failed', 'call_finished'))"

# The last stored event that can precede the row `e` of `call_results`. A negative `seq` is that of an inbox event.
LAST_SEQ_OF_RESULT = "CASE WHEN e.seq < 0 THEN 2147483647 ELSE e.seq END"

# The text of the event `e`, from its chunks if it has any.
_SQLITE_EVENT_TEXT = """coalesce((SELECT json_extract('"' || group_concat(data, '') || '"', '$') FROM
  (SELECT data FROM event_chunks WHERE run = e.run AND seq = e.seq AND value_index = 0 ORDER BY position)),
  json_extract(e.data, '$.text'))"""

# Stable, for users' own queries; `ls` and `stats` read them too. Only these look inside an event's JSON,
# and in a form that old SQLite shells can parse.
_SQLITE_REQUESTS_VIEW = """
CREATE VIEW requests AS SELECT
 r.id AS run_id, r.agent, e.run, e.seq, e.seq < r.inherited AS inherited,
 json_extract(q.data, '$.model') AS model,
 json_extract(q.data, '$.summary') IS NOT NULL AS is_summary,
 json_extract(q.data, '$.at') AS started,
 json_extract(e.data, '$.at') - json_extract(q.data, '$.at') AS seconds,
 e.kind = 'request_failed' AS is_error,
 coalesce(json_extract(e.data, '$.text'), json_extract(e.data, '$.error'), '') AS text,
 coalesce(json_extract(e.data, '$.usage.input_tokens'), 0) AS input_tokens,
 coalesce(json_extract(e.data, '$.usage.output_tokens'), 0) AS output_tokens,
 coalesce(json_extract(e.data, '$.usage.cache_read_tokens'), 0) AS cache_read_tokens,
 coalesce(json_extract(e.data, '$.usage.cache_write_tokens'), 0) AS cache_write_tokens,
 CASE WHEN e.kind = 'request_failed' AND json_type(e.data, '$.cost') IS NULL THEN 0.0
  ELSE json_extract(e.data, '$.cost') END AS cost
FROM runs r CROSS JOIN events e ON e.run = r.key CROSS JOIN events q ON q.run = e.run AND q.seq = e.seq - 1
WHERE e.kind IN ('replied', 'request_failed');
"""


def _build_sqlite_calls_query(table: str, last_seq: str) -> str:
    """Each row `e` of `table` has a result, whose call was made at or before the event `last_seq`."""
    return f"""SELECT
 r.id AS run_id, r.agent, e.run, CASE WHEN e.seq >= 0 THEN e.seq END AS seq,
 e.seq >= 0 AND e.seq < r.inherited AS inherited,
 json_extract(e.data, '$.step') AS step,
 json_extract(e.data, '$.position') AS position,
 json_extract(e.data, '$.tool') AS tool,
 (SELECT CASE kind WHEN 'call_opened' THEN json_extract(data, '$.arguments')
  ELSE json_extract(data, '$.calls[' || (json_extract(e.data, '$.position') - 1) || '].arguments') END
  FROM events WHERE run = e.run AND seq <= {last_seq} AND (kind = 'replied' OR kind = 'call_opened'
  AND json_extract(data, '$.position') = json_extract(e.data, '$.position')) ORDER BY seq DESC LIMIT 1) AS arguments,
 {_SQLITE_EVENT_TEXT} AS result,
 json_extract(e.data, '$.is_error') IS NOT NULL AS is_error,
 json_extract(e.data, '$.at') AS ended,
 (SELECT CASE kind WHEN 'call_started' THEN json_extract(e.data, '$.at') - json_extract(data, '$.at') END
  FROM events WHERE run = e.run AND seq <= {last_seq}
  AND (kind IN ('replied', 'forked') OR kind IN ('call_started', 'call_opened')
  AND json_extract(data, '$.position') = json_extract(e.data, '$.position')) ORDER BY seq DESC LIMIT 1) AS seconds,
 (SELECT CASE kind WHEN 'call_opened' THEN json_extract(data, '$.name') END
  FROM events WHERE run = e.run AND seq <= {last_seq} AND (kind = 'replied' OR kind = 'call_opened'
  AND json_extract(data, '$.position') = json_extract(e.data, '$.position')) ORDER BY seq DESC LIMIT 1) AS name,
 e.kind AS finished_by
FROM runs r CROSS JOIN {table} e ON e.run = r.key"""


SQLITE_FORMAT_2_VIEWS = f"""
CREATE {{temporary}} VIEW prompts AS SELECT
 r.id AS run_id, r.agent, e.run, r.status, r.started,
 json_extract(e.data, '$.parent') AS parent_id, {_SQLITE_EVENT_TEXT} AS prompt
FROM runs r CROSS JOIN events e ON e.run = r.key AND e.seq = 0;

CREATE {{temporary}} VIEW calls AS {_build_sqlite_calls_query("events", "e.seq")} WHERE e.kind = 'call_finished'
UNION ALL {_build_sqlite_calls_query("call_results", LAST_SEQ_OF_RESULT)};
"""

TABLES = COMMON_TABLES + _SQLITE_REQUESTS_VIEW + SQLITE_FORMAT_2_VIEWS

# Matches the runs that can have an event at or after a time. Neither a running run nor its inbox advances `updated`.
ACTIVE_SINCE = "(updated >= ? OR status = 'running' OR mail > mail_read)"


def describe_newer_format(version: int) -> str:
    return f"it has format {version}, from a newer loopbook; this one reads {VERSION}. Upgrade loopbook"

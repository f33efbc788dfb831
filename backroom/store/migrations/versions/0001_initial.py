"""The first tables. They are spelt out, so that later changes to tables.py leave this step as it is."""

from alembic import op
from sqlalchemy import (
    BigInteger,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    Text,
    UniqueConstraint,
    text,
)

revision = "0001"
down_revision = None

Name = Text().with_variant(Text(collation="C"), "postgresql")


def upgrade() -> None:
    _create_tables()
    if op.get_context().dialect.name == "postgresql":
        _tune_postgres()
        _stamp_history()
    else:
        _follow_rowids()


def _stamp_history() -> None:
    # The tally reads each row once by this number. Nothing else knows of the column, so no writer sets it.
    op.execute(
        "ALTER TABLE backroom_history ADD stamp bigint NOT NULL DEFAULT pg_current_xact_id()::text::bigint"
    )
    op.execute("CREATE INDEX backroom_history_stamp ON backroom_history (app, stamp)")


def _follow_rowids() -> None:
    # The rowid is the stamp here, and SQLite uses it again once the last row is deleted.
    op.execute("""
        CREATE TRIGGER backroom_history_rewind AFTER DELETE ON backroom_history
        WHEN NOT EXISTS (SELECT 1 FROM backroom_history WHERE rowid > old.rowid) BEGIN
            UPDATE backroom_tally
            SET below = min(below, coalesce((SELECT max(rowid) FROM backroom_history), 0) + 1);
        END""")


def _tune_postgres() -> None:
    # Workers write their reports again after a crash of the database.
    op.execute("ALTER TABLE backroom_reports SET UNLOGGED")
    # Compressing a pack would cost more than running its items.
    op.execute("ALTER TABLE backroom_history ALTER COLUMN args SET STORAGE EXTERNAL")
    for table in ("backroom_batch_pages", "backroom_files"):
        op.execute(f"ALTER TABLE {table} ALTER COLUMN data SET STORAGE EXTERNAL")
    for table in ("backroom_items", "backroom_history"):
        op.execute(f"ALTER TABLE {table} SET (autovacuum_vacuum_scale_factor = 0.02)")
    for table in ("backroom_partitions", "backroom_controls", "backroom_reports"):
        op.execute(f"ALTER TABLE {table} SET (fillfactor = 30)")


def _partial(name: str, *columns: str, where: str, unique: bool = False) -> Index:
    return Index(name, *columns, unique=unique, postgresql_where=text(where), sqlite_where=text(where))


def _create_tables() -> None:
    op.create_table(
        "backroom_apps",
        Column("app", Name, primary_key=True),
        Column("log", Text, nullable=False),
        Column("move", Text),
        Column("moved_to", Text),
        Column("moved", Double),
    )
    op.create_table(
        "backroom_partitions",
        Column("id", Name, primary_key=True),
        Column("app", Name, nullable=False),
        Column("queue", Name, nullable=False),
        Column("number", Integer, nullable=False),
        Column("topic", Text, nullable=False),
        Column("incarnation", Text, nullable=False),
        Column("epoch", Integer, nullable=False, server_default="0"),
        Column("position", BigInteger, nullable=False),
        Column("mark", BigInteger),
        Column("fingerprint", BigInteger),
        Column("worker", Text),
        Column("token", BigInteger),
        Column("sequence", BigInteger, nullable=False, server_default="0"),
        Column("revision", BigInteger, nullable=False, server_default="0"),
        Column("halted", Text),
        Column("trim_offset", BigInteger),
        Column("trim_noted", Double),
        UniqueConstraint("app", "queue", "number", name="backroom_partitions_number"),
        UniqueConstraint("token", name="backroom_partitions_token"),
    )
    op.create_table(
        "backroom_items",
        Column("id", Name, primary_key=True),
        Column("app", Name, nullable=False),
        Column("queue", Name, nullable=False),
        Column("task", Name, nullable=False),
        Column("args", LargeBinary, nullable=False),
        Column("enqueued", Double, nullable=False),
        Column("state", Name, nullable=False),
        Column("key", Name),
        Column("extras", LargeBinary),
        Column("owner", Name),
        Column("label", Name),
        Column("parent", Name),
        Column("due", Double),
        Column("started", Double),
        Column("finished", Double),
        Column("node", Text),
        Column("attempts", Integer, nullable=False),
        Column("step", Integer, nullable=False),
        Column("result", LargeBinary),
        Column("error", Text),
        Column("trace", LargeBinary),
        Column("route", Name),
        Column("order_key", Name),
        Column("place", BigInteger),
        Column("expires", Double),
        Column("deaths", Integer, nullable=False),
        Column("cause", Name),
        Column("worker", Name),
        Column("token", BigInteger),
        _partial("backroom_items_broken", "app", "finished", "id", where="state = 'broken'"),
        _partial("backroom_items_broken_in", "app", "queue", "finished", "id", where="state = 'broken'"),
        _partial("backroom_items_broken_of", "app", "task", "finished", "id", where="state = 'broken'"),
        _partial("backroom_items_causes", "app", "task", "cause", "finished", "id", where="state = 'broken'"),
        _partial("backroom_items_expiring", "app", "expires", where="expires IS NOT NULL"),
        _partial("backroom_items_key", "key", "id", where="key IS NOT NULL"),
        _partial("backroom_items_label", "label", "id", where="label IS NOT NULL"),
        _partial("backroom_items_order", "app", "order_key", "place", where="order_key IS NOT NULL"),
        _partial("backroom_items_owner", "owner", "id", where="owner IS NOT NULL"),
        _partial("backroom_items_parent", "parent", "id", where="parent IS NOT NULL"),
        _partial("backroom_items_parked", "app", where="state = 'parked'"),
        _partial("backroom_items_pending", "app", "due", "id", where="state = 'pending'"),
        _partial("backroom_items_ready", "app", "route", "due", "id", where="state = 'ready'"),
        _partial("backroom_items_running", "worker", where="state = 'running'"),
    )
    op.create_table(
        "backroom_history",
        Column("id", Name, primary_key=True),
        Column("app", Name, nullable=False),
        Column("queue", Name, nullable=False),
        Column("task", Name, nullable=False),
        Column("args", LargeBinary, nullable=False),
        Column("enqueued", Double, nullable=False),
        Column("state", Name, nullable=False),
        Column("key", Name),
        Column("extras", LargeBinary),
        Column("owner", Name),
        Column("label", Name),
        Column("parent", Name),
        Column("due", Double),
        Column("started", Double),
        Column("finished", Double),
        Column("node", Text),
        Column("attempts", Integer, nullable=False),
        Column("step", Integer, nullable=False),
        Column("result", LargeBinary),
        Column("error", Text),
        Column("trace", LargeBinary),
        Column("count", Integer, nullable=False),
        Column("first_id", Name),
        Column("keys", LargeBinary),
        _partial("backroom_history_key", "key", "finished", where="key IS NOT NULL"),
        _partial("backroom_history_keys", "app", "finished", "id", "keys", where="keys IS NOT NULL"),
        _partial("backroom_history_label", "label", "finished", where="label IS NOT NULL"),
        _partial("backroom_history_owner", "owner", "finished", where="owner IS NOT NULL"),
        _partial("backroom_history_parent", "parent", "finished", where="parent IS NOT NULL"),
        Index("backroom_history_queue", "app", "queue", "finished"),
        Index("backroom_history_task", "app", "task", "finished"),
        _partial("backroom_history_undone", "app", "finished", where="state <> 'done'"),
    )
    op.create_table(
        "backroom_reservations",
        Column("app", Name, primary_key=True),
        Column("name", Name, primary_key=True),
        Column("item_id", Name, nullable=False),
    )
    op.create_table(
        "backroom_arguments",
        Column("item_id", Name, primary_key=True),
        Column("app", Name, nullable=False),
        Column("stub", LargeBinary, nullable=False),
        Column("data", LargeBinary, nullable=False),
    )
    op.create_table(
        "backroom_files",
        Column("item_id", Name, primary_key=True),
        Column("name", Name, primary_key=True),
        Column("part", Integer, primary_key=True),
        Column("data", LargeBinary, nullable=False),
    )
    op.create_table(
        "backroom_jobs",
        Column("app", Name, primary_key=True),
        Column("name", Name, primary_key=True),
        Column("wake", Double),
        Column("state", Text, nullable=False),
        Column("definition", LargeBinary),
        Index("backroom_jobs_wake", "app", "wake"),
    )
    op.create_table(
        "backroom_controls",
        Column("app", Name, primary_key=True),
        Column("scope", Name, primary_key=True),
        Column("settings", LargeBinary, nullable=False),
        Column("revision", BigInteger, nullable=False),
        Column("next_start", Double),
    )
    op.create_table(
        "backroom_tally",
        Column("app", Name, primary_key=True),
        Column("below", BigInteger, nullable=False),
        Column("open", LargeBinary, nullable=False),
    )
    op.create_table(
        "backroom_failures",
        Column("app", Name, primary_key=True),
        Column("id", BigInteger, primary_key=True, autoincrement=False),
        Column("body", LargeBinary, nullable=False),
    )
    op.create_table(
        "backroom_totals",
        Column("app", Name, primary_key=True),
        Column("node", Name, primary_key=True),
        Column("updated", Double, nullable=False),
        Column("body", LargeBinary, nullable=False),
    )
    op.create_table(
        "backroom_samples",
        Column("app", Name, primary_key=True),
        Column("step", Integer, primary_key=True),
        Column("start", BigInteger, primary_key=True),
        Column("queue", Name, primary_key=True),
        Column("done", BigInteger, nullable=False, server_default="0"),
        Column("failed", BigInteger, nullable=False, server_default="0"),
        Column("broken", BigInteger, nullable=False, server_default="0"),
        Column("waits", BigInteger, nullable=False, server_default="0"),
        Column("waited", Double, nullable=False, server_default="0"),
        Column("backlog", BigInteger),
    )
    op.create_table(
        "backroom_batches",
        Column("app", Name, primary_key=True),
        Column("batch", Name, primary_key=True),
        Column("number", BigInteger, nullable=False),
        Column("active", Name),
    )
    op.create_table(
        "backroom_batch_runs",
        Column("id", Name, primary_key=True),
        Column("app", Name, nullable=False),
        Column("batch", Name, nullable=False),
        Column("number", BigInteger, nullable=False),
        Column("params", LargeBinary, nullable=False),
        Column("business_date", Text, nullable=False),
        Column("started", Double),
        Column("launched", Double),
        Column("done_before", BigInteger, nullable=False),
        Column("errors_before", BigInteger, nullable=False),
        Column("failure_seen", Double),
        Column("file", Text),
        Column("size", BigInteger),
        UniqueConstraint("app", "batch", "number", name="backroom_batch_runs_number"),
    )
    op.create_table(
        "backroom_batch_threads",
        Column("run", Name, primary_key=True),
        Column("number", Integer, primary_key=True),
        Column("item_id", Name),
        Column("ranges", LargeBinary, nullable=False),
        Column("selected", Integer, nullable=False),
        Column("page", Integer, nullable=False),
        Column("pages", Integer, nullable=False),
        Column("position", Integer, nullable=False),
        Column("processed", BigInteger, nullable=False),
        Column("errors", BigInteger, nullable=False),
        Column("total", BigInteger, nullable=False),
        Column("node", Text),
    )
    op.create_table(
        "backroom_batch_pages",
        Column("run", Name, primary_key=True),
        Column("thread", Integer, primary_key=True),
        Column("page", Integer, primary_key=True),
        Column("data", LargeBinary, nullable=False),
    )
    op.create_table(
        "backroom_todos",
        Column("id", Name, primary_key=True),
        Column("app", Name, nullable=False),
        Column("batch", Name, nullable=False),
        Column("run", Name, nullable=False),
        Column("state", Name, nullable=False),
        Column("record", LargeBinary, nullable=False),
        Column("bounds", LargeBinary),
        Column("error", Text, nullable=False),
        Column("traceback", Text),
        Column("attempts", Integer, nullable=False),
        Column("created", Double, nullable=False),
        Column("closed", Double),
        Column("retry_id", Name),
        Index("backroom_todos_run", "run", "id"),
        Index("backroom_todos_state", "app", "state", "id"),
    )
    op.create_table(
        "backroom_reports",
        Column("app", Name, primary_key=True),
        Column("worker", Name, primary_key=True),
        Column("body", LargeBinary, nullable=False),
    )
    op.create_table(
        "backroom_cancels",
        Column("app", Name, primary_key=True),
        Column("item_id", Name, primary_key=True),
        Column("asked", Double, nullable=False),
    )
    op.create_table(
        "backroom_users",
        Column("app", Name, primary_key=True),
        Column("name", Name, primary_key=True),
        Column("role", Text, nullable=False),
        Column("password", Text, nullable=False),
        Column("created", Double, nullable=False),
    )
    op.create_table(
        "backroom_credentials",
        Column("app", Name, primary_key=True),
        Column("digest", Name, primary_key=True),
        Column("kind", Name, nullable=False),
        Column("name", Name, nullable=False),
        Column("role", Text),
        Column("via", Text, nullable=False),
        Column("created", Double, nullable=False),
        Column("expires", Double),
        _partial("backroom_credentials_tokens", "app", "name", where="kind = 'token'", unique=True),
    )
    op.create_table(
        "backroom_signing_keys",
        Column("app", Name, primary_key=True),
        Column("secret", Text, nullable=False),
    )
    op.create_table(
        "backroom_login_tries",
        Column("app", Name, primary_key=True),
        Column("subject", Name, primary_key=True),
        Column("since", Double, nullable=False),
        Column("tries", Integer, nullable=False),
    )
    op.create_table(
        "backroom_audit",
        Column("app", Name, primary_key=True),
        Column("id", Name, primary_key=True),
        Column("at", Double, nullable=False),
        Column("updated", Double, nullable=False),
        Column("actor", Name, nullable=False),
        Column("via", Text, nullable=False),
        Column("action", Text, nullable=False),
        Column("target", Name, nullable=False),
        Column("detail", LargeBinary, nullable=False),
        Column("outcome", Text, nullable=False),
        Column("error", Text),
        Column("done", BigInteger, nullable=False),
        Column("total", BigInteger),
        Index("backroom_audit_at", "app", "at"),
        Index("backroom_audit_target", "app", "target", "id"),
    )
    op.create_table(
        "backroom_census",
        Column("app", Name, primary_key=True),
        Column("part", Name, primary_key=True),
        Column("body", LargeBinary, nullable=False),
    )

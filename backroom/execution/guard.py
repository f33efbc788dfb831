"""Writes the outcome inside the handler's transaction, provided that the item is still this worker's."""

import re

from sqlalchemy import Connection
from sqlalchemy.exc import IntegrityError

from backroom.execution.work import Work
from backroom.items import history, packs, partitions, rows
from backroom.items.model import Item
from backroom.items.packs import Pack
from backroom.items.partitions import Ownership

_LARGEST_STATEMENT = 64 * 1024
_PLAIN = re.compile(r"[\w .,:@/*+=-]*", re.ASCII)
"""Text that is safe between quotes as it is. Any other is bound, by the longer way."""
FINISH = b"""
    INSERT INTO backroom_history (
        count, id, app, queue, task, node, key, args, extras, result, enqueued, started, finished,
        first_id, keys, state, attempts, step
    ) VALUES (
        (SELECT CAST($3 AS integer) FROM backroom_partitions WHERE id = $1 AND token = $2 FOR KEY SHARE),
        $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, 'done', 1, 0)"""
"""Prepared as backroom_finish. If the partition has another owner, the count is NULL and is refused."""


class Refused(Exception):
    """Another worker has the item now, or it was cancelled."""


def one_statement(works: list[Work], done: list[Item]) -> str | None:
    """For PostgreSQL: the outcomes of records with no row, as one statement that fails if a guard does."""
    size, texts = 0, ""
    for item in done:
        if item.trace:
            return None
        size += len(item.args) + len(item.result or b"")
        texts += f"{item.task}{item.key}"
    if size > _LARGEST_STATEMENT or not _PLAIN.fullmatch(f"{texts}{done[0].node}"):
        return None
    sources = {}
    for work in works:
        # The dispatcher sets the token and then reads this flag, so one of the two sees the other.
        work.committing = True
        if (source := work.source) is None or work.token is not None:
            allow_promotion(works)
            return None
        sources[work.item.id] = source
    # In the order of their ids, in which partitions are locked.
    packed = sorted(packs.of(done)) if len(done) > 1 else [packs.alone(done[0])]
    return ";".join([_finish(sources[pack.id], pack) for pack in packed])


def allow_promotion(works: list[Work]) -> None:
    for work in works:
        work.committing = False


def _finish(source: Ownership, pack: Pack) -> str:
    row, count = pack.row, len(pack.items)
    statement = (
        f"EXECUTE backroom_finish('{source.id}', {source.token}, {count}, '{row.id}', '{row.app}', "
        f"'{row.queue}', '{row.task}', '{row.node}', {_text(row.key)}, {_bytes(row.args)}, "
        f"{_bytes(row.extras)}, {_bytes(row.result)}, '{row.enqueued}', '{row.started}', '{row.finished}', "
        f"{_text(pack.first_id)}, {_bytes(pack.keys)})"
    )
    if count == 1:
        return statement
    # The primary key guards only the last item. Copying the row of another that has ended breaks it too.
    others = ",".join([item.id for item in pack.items[:-1]])
    ended = f"SELECT * FROM backroom_history WHERE id = ANY('{{{others}}}')"
    return f"{statement}; INSERT INTO backroom_history {ended}"


def _text(value: str | None) -> str:
    return "NULL" if value is None else f"'{value}'"


def _bytes(value: bytes | None) -> str:
    return "NULL" if value is None else f"E'\\\\x{value.hex()}'"


def is_refusal(error: Exception) -> bool:
    """Whether the one statement found another owner, or an outcome already there."""
    diagnosis = getattr(error, "diag", None)
    return diagnosis is not None and diagnosis.table_name == "backroom_history"


def write_done(connection: Connection, works: list[Work], done: list[Item]) -> bool:
    """Say whether that freed a held row."""
    sources = [work.source for work in works]
    owned = {source for source in sources if source is not None}
    still_owned = not owned or partitions.still_owned(connection, owned)
    # Tokens are read under that lock: a promotion has either committed, or will see this outcome.
    tokens = [work.token for work in works]
    removed = rows.remove_claimed(connection, zip([item.id for item in done], tokens, strict=True))
    had_row = [item for item in done if item.id in removed]
    fresh = [item for item in done if item.id not in removed]
    if fresh:
        rowless = [
            source is not None for source, item in zip(sources, done, strict=True) if item.id not in removed
        ]
        fresh_ids = [item.id for item in fresh]
        if not (still_owned and all(rowless)) or (any(tokens) and rows.among(connection, fresh_ids)):
            raise Refused
        # One item alone is guarded by its primary key, which a pack would not be.
        if len(fresh) > 1 and history.unpacked_among(connection, fresh_ids):
            raise Refused
    try:
        return rows.write(connection, had_row, fresh)
    except IntegrityError as error:
        raise Refused from error

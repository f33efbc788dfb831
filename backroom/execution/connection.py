"""The connection behind `ctx.db`, on which nothing commits early."""

import re
import sys
from typing import TYPE_CHECKING, Any, NoReturn

from sqlalchemy import Connection, Engine, PoolProxiedConnection, TextClause

from backroom.errors import TransactionError, Unavailable
from backroom.execution.savepoints import HANDLER, ITEM_SESSION, Savepoint
from backroom.store.database import reason_of

if TYPE_CHECKING:
    from backroom.execution.transaction import Transaction

_ENDS_TRANSACTION = re.compile(
    r"\s*(COMMIT|END|ABORT|ROLLBACK|PREPARE\s+TRANSACTION)\b(?!\s+(WORK\s+|TRANSACTION\s+)?TO\b)",
    re.IGNORECASE,
)
_READS = re.compile(r"\s*SELECT\b", re.IGNORECASE)


class ConnectionLost(Unavailable):
    """The item's own connection broke. Unlike any other outage, that may be its handler's doing."""

    def __init__(self, cause: BaseException | None = None, *, maybe_written: bool = False) -> None:
        super().__init__(
            "The connection of this item's transaction was lost"
            + (f" ({reason_of(cause)})." if cause else "."),
            maybe_written=maybe_written,
            service="database",
        )


def _caller() -> str:
    """The module that called the connection. Nothing else tells a session from `ctx.db`, which share it."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals is globals():
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))


def _refuse(what: str) -> NoReturn:
    raise TransactionError(
        f"{what} would split this item's transaction, so a failure could leave half of its writes. "
        "Backroom commits them when the handler returns. Use ctx.db.begin_nested() for a savepoint, "
        "or give the task transaction=False to commit as you like, with at-least-once effects."
    )


class ItemConnection(Connection):
    """A connection in an item's transaction, which tells the transaction of each statement."""

    owner: "Transaction"

    def execute(self, statement: Any, *args: Any, **options: Any) -> Any:
        self._inspect(statement.text if type(statement) is TextClause else statement)
        return super().execute(statement, *args, **options)

    def scalar(self, statement: Any, *args: Any, **options: Any) -> Any:
        self._inspect(statement.text if type(statement) is TextClause else statement)
        return super().scalar(statement, *args, **options)

    def exec_driver_sql(self, statement: str, *args: Any, **options: Any) -> Any:
        self._inspect(statement)
        return super().exec_driver_sql(statement, *args, **options)

    def note_write(self, *, by_session: bool) -> None:
        raise NotImplementedError

    def _note(self, *, reads: bool) -> None:
        raise NotImplementedError

    def _inspect(self, statement: Any) -> None:
        if not isinstance(statement, str):
            self._note(reads=getattr(statement, "is_select", False))
        elif _ENDS_TRANSACTION.match(statement):
            _refuse(f"The statement {statement!r:.40}")
        else:
            self._note(reads=_READS.match(statement) is not None)

    def _prepare_savepoint(self) -> None:
        # Follow-ups that wait in memory always belong to the innermost savepoint.
        self.owner.store_follow_ups()
        if not self.in_transaction():
            self.begin()

    def _savepoint_impl(self, name: str | None = None) -> str:
        """`Savepoint` sends the statements of this and the next two."""
        return ""

    def _release_savepoint_impl(self, name: str) -> None:
        pass

    def _rollback_to_savepoint_impl(self, name: str) -> None:
        pass


class GuardedConnection(ItemConnection):
    def __init__(self, engine: Engine, pooled: PoolProxiedConnection, owner: "Transaction") -> None:
        # Joining the engine's listeners is a third of the cost of a connection, also when it has none.
        super().__init__(engine, pooled, _has_events=None if engine._has_events else False)
        self.owner = owner
        self._may_commit = False

    def commit(self) -> NoReturn:
        _refuse("ctx.db.commit()")

    def rollback(self) -> None:
        """Undo what this attempt has written and enqueued so far. The attempt goes on."""
        self.owner.start_again()

    def close(self) -> None:
        """Do nothing, so that `with ctx.db as connection:` works."""

    def begin(self) -> Any:
        if self.in_transaction():
            _refuse("ctx.db.begin()")
        return super().begin()

    def begin_nested(self) -> Savepoint:
        self._prepare_savepoint()
        return Savepoint(self, session=None, of_session=_caller().startswith("sqlalchemy.orm."))

    def note_write(self, *, by_session: bool) -> None:
        self.owner.stretches.note_write(ITEM_SESSION if by_session else HANDLER)

    def _note(self, *, reads: bool) -> None:
        if self.owner.stretches.stack and not reads and not (caller := _caller()).startswith("backroom."):
            self.note_write(by_session=caller.startswith("sqlalchemy.orm."))

    def _commit_impl(self) -> None:
        # Reached through get_transaction().commit().
        if not self._may_commit:
            _refuse("Committing the transaction")
        super()._commit_impl()

    def hand_over(self) -> PoolProxiedConnection:
        """Close this object, and leave the connection beneath it as it is."""
        pooled = self.connection
        self._dbapi_connection = self._transaction = None
        super().close()
        return pooled

    def commit_for_real(self) -> None:
        self._may_commit = True
        super().commit()

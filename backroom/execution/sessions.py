"""The ORM sessions in an item's transaction: `ctx.session`, and the application's own.

It is imported on first use, because the ORM is slow to load.
"""

from contextlib import suppress
from typing import TYPE_CHECKING

from sqlalchemy import Connection, Engine
from sqlalchemy.orm import Session

from backroom.execution.session_connection import SessionConnection
from backroom.store.engines import options_of

if TYPE_CHECKING:
    from backroom.execution.transaction import Transaction


class ItemSession(Session):
    def close(self) -> None:
        """Do nothing, so that `with ctx.session as session:` keeps what it adds."""


class Sessions:
    def __init__(self) -> None:
        self.own: ItemSession | None = None
        self._joined: dict[Session, dict[Engine, SessionConnection]] = {}

    def own_on(self, connection: Connection, *, guarded: bool) -> Session:
        if self.own is None:
            # With a savepoint of its own, the session's commit only flushes, and its rollback keeps
            # what it "committed" before, as existing code expects.
            self.own = ItemSession(
                connection,
                join_transaction_mode="create_savepoint" if guarded else "control_fully",
                expire_on_commit=False,
            )
        return self.own

    def enlist(self, session: Session) -> None:
        self._joined.setdefault(session, {})

    def connection_for(self, session: Session, engine: Engine, transaction: "Transaction") -> Connection:
        """What an enlisted session uses in place of a connection of its engine."""
        shared, connections = transaction.connection(), self._joined[session]
        if engine not in connections:
            connections[engine] = SessionConnection(shared, transaction)
            connections[engine].execution_options(**options_of(engine))
            session.join_transaction_mode = "control_fully"
            transaction.trace(connections[engine])
        return connections[engine]

    def open_savepoints(self) -> None:
        """A session's `begin_nested` waits for a statement, and a follow-up inside it must count as one."""
        for session in (self.own, *self._joined):
            if session is not None and session.in_nested_transaction() and session.is_active:
                session.connection()

    def commit(self) -> None:
        """Flush what the handler left in them."""
        for session in list(self._joined):
            if session.in_transaction():
                session.commit() if session.is_active else session.rollback()
        if self.own is not None:
            self.own.commit()
            self.close_own()

    def close_own(self) -> None:
        session, self.own = self.own, None
        if session is not None:
            Session.close(session)

    def release_joined(self) -> None:
        """With no stretches left, a rollback sends nothing, and only makes the session forget its writes."""
        while self._joined:
            session, connections = self._joined.popitem()
            with suppress(Exception):
                session.rollback()
            for connection in connections.values():
                connection.let_go()

"""An attempt's transaction. It opens on first use, and each item of a group has a savepoint in it."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

from sqlalchemy import Connection, Engine, exc

from backroom.errors import TransactionError
from backroom.execution import guard, tracer
from backroom.execution.checkout.base import Checkout
from backroom.execution.checkout.postgres import PostgresCheckout
from backroom.execution.checkout.sqlite import SqliteCheckout
from backroom.execution.connection import ConnectionLost, GuardedConnection
from backroom.execution.stretches import Stretches
from backroom.execution.work import Attempt
from backroom.items import insertion
from backroom.items.insertion import Submission
from backroom.store.sql import driver_of

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    from backroom.execution.sessions import Sessions

logger = logging.getLogger("backroom")

_BUFFERED_ITEMS = 2000


class Transaction:
    savepoints = 0
    """How many it has made, released or not."""
    unlocked = False
    """Set before its first use, on SQLite, it reads a snapshot without the write lock and refuses writes."""
    refused_write = False
    _sessions: "Sessions | None" = None

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._store = attempt.site.backend.store
        self._guarded = attempt.task.transaction
        self._checkout: Checkout | None = None
        self._connection: Connection | None = None
        self._follow_ups: list[Submission] = []
        self._undos: list[Callable[[], object]] = []
        self._kept = (0, 0)
        """How many follow-ups and undos belong to earlier items of the group."""
        self._savepoint_due = self._guarded and not self._store.postgres
        self._savepoint_open = False
        self._buffered = 0
        self.stretches = Stretches(self)
        self.rings: set[str] = set()
        self.lost = False
        """The connection broke, so nothing in it can commit."""

    @property
    def is_used(self) -> bool:
        return self._connection is not None or bool(self._follow_ups) or self.lost

    @property
    def is_cut_off(self) -> bool:
        """Its connection broke, in a statement of the handler's or of Backroom's own."""
        return self.lost or (self._connection is not None and self._connection.invalidated)

    @property
    def has_failed(self) -> bool:
        return self._checkout is None or self._checkout.has_failed

    @property
    def _may_block(self) -> bool:
        bridge = self._attempt.bridge
        return bridge is None or bridge.is_here

    def check_thread(self) -> None:
        if not self._may_block:
            raise TransactionError(
                "An async handler must not block the event loop on its transaction. Use ctx.db and sessions "
                "inside `await ctx.run_db(function)`, and enqueue with `await task.aenqueue(...)`."
            )

    def connection(self) -> Connection:
        self.check_thread()
        if self.lost:
            raise ConnectionLost
        if self._connection is None:
            kind = PostgresCheckout if self._store.postgres else SqliteCheckout
            self._checkout = kind(self._attempt, self if self._guarded else None)
            self._connection = self._checkout.connection
            self.trace(self._connection)
        if self._savepoint_due:
            self._begin_item()
        return self._connection

    def _begin_item(self) -> None:
        assert self._checkout is not None
        try:
            self._checkout.begin_item(after_another=self._savepoint_open)
        except Exception as error:
            raise self._lose(error) from error
        self.savepoints += 1
        self._savepoint_due, self._savepoint_open = False, True

    def session(self) -> "Session":
        return self._open_sessions().own_on(self.connection(), guarded=self._guarded)

    def enlist(self, session: "Session") -> None:
        """Have one of the application's sessions end with the handler."""
        self.check_thread()
        self._open_sessions().enlist(session)

    def connection_for(self, session: "Session", engine: Engine) -> Connection:
        self.enlist(session)
        return self._open_sessions().connection_for(session, engine, self)

    def _open_sessions(self) -> "Sessions":
        from backroom.execution.sessions import Sessions

        self._sessions = self._sessions or Sessions()
        return self._sessions

    def trace(self, connection: Connection) -> None:
        if self._attempt.began < self._attempt.site.tracer.until:
            tracer.time_statements(self._attempt, connection)

    def follow_up(self, submission: Submission) -> None:
        """Plain follow-ups wait in memory until the commit, so they take no connection or lock early."""
        if submission.is_checked:
            self.check_thread()
        if self._sessions and self._may_block:
            self._sessions.open_savepoints()
        self._follow_ups.append(submission)
        self._buffered += len(submission.items)
        if submission.is_checked or (self._buffered > _BUFFERED_ITEMS and self._may_block):
            self.store_follow_ups()

    def store_follow_ups(self) -> None:
        """Insert the current item's follow-ups. Only the last can be refused, so it goes alone."""
        if own := self._follow_ups[self._kept[0] :]:
            connection = self.connection()
            self.drop_follow_ups()
            if isinstance(connection, GuardedConnection):
                connection.note_write(by_session=False)
            for part in filter(None, (own[:-1], own[-1:])):
                self.rings |= insertion.insert(connection, part)

    def drop_follow_ups(self) -> None:
        del self._follow_ups[self._kept[0] :]
        self._buffered = 0

    def on_rollback(self, undo: Callable[[], object]) -> None:
        self._undos.append(undo)

    def forget_undos(self) -> None:
        self._undos.clear()

    def end_handler(self) -> None:
        """Flush what the handler left in its sessions, and make sure that its writes can commit."""
        if self._sessions:
            self._sessions.commit()
        if self._connection is None or not self._guarded:
            return
        if self._connection.invalidated:
            raise ConnectionLost
        if self.stretches.lost_writes:
            raise TransactionError(
                "A session was rolled back or closed with uncommitted writes, which also undid what the "
                "handler wrote beside it. End that session's transaction before anything else writes."
            )
        if self.has_failed:
            raise TransactionError(
                "The handler returned after its transaction had failed, so its writes cannot commit. "
                "To go on after a database error, run the statement inside `with ctx.db.begin_nested():`."
            )

    def keep(self) -> None:
        """The current item has succeeded: a later failure in the group does not undo it."""
        self._kept = len(self._follow_ups), len(self._undos)
        self._leave_sessions()
        if self._connection is not None:
            self._savepoint_due = self._guarded

    def start_again(self) -> None:
        """Roll back a handler that goes on, and may still hold its session."""
        session = self._sessions.own if self._sessions else None
        self.undo_item()
        if self._sessions:
            self._sessions.own = session

    def undo_item(self) -> None:
        """Roll back the current item alone."""
        self.stretches.stack.clear()
        try:
            if self._connection is not None and not self._savepoint_due:
                # A session that is in error cannot reach its own savepoint, and has no need to.
                if self._sessions:
                    with suppress(exc.SQLAlchemyError):
                        self._sessions.close_own()
                if self._savepoint_open:
                    self.run("ROLLBACK TO SAVEPOINT item")
                else:
                    driver_of(self._connection).rollback()
        except Exception:
            self.lost = True
        self._leave_sessions()
        self._undo_from(*self._kept)

    def commit(
        self, write_outcome: Callable[[Connection], list[guard.Call] | None], *, may_overlap: bool = False
    ) -> bool:
        """Say whether it is done, or only sent.

        On PostgreSQL `write_outcome` may return statements, which then travel with the commit.
        """
        self._savepoint_due = False
        if not self._guarded and self._connection is not None:
            self._connection.commit()
            self.close()
        self._guarded = True
        connection = self.connection()
        assert isinstance(connection, GuardedConnection)
        try:
            if self._follow_ups:
                self.rings |= insertion.insert(connection, self._follow_ups)
            calls = write_outcome(connection)
        except exc.DBAPIError as error:
            if connection.invalidated:
                raise ConnectionLost(error) from error
            raise
        try:
            if calls is None:
                connection.commit_for_real()
            elif self._postgres.send_commit(calls) and may_overlap and not self._undos:
                return False
        except Exception as error:
            self._explain_commit(error)
        if calls is not None:
            self.confirm()
        self._undos.clear()
        return True

    def is_answered(self) -> bool:
        return self._postgres.pipeline.is_answered()

    def confirm(self) -> None:
        """Wait for the answer to a commit that was only sent."""
        try:
            self._postgres.pipeline.confirm()
        except Exception as error:
            self._explain_commit(error)

    @property
    def _postgres(self) -> PostgresCheckout:
        assert isinstance(self._checkout, PostgresCheckout)
        return self._checkout

    def _explain_commit(self, error: Exception) -> NoReturn:
        assert self._checkout is not None
        if self._checkout.connection.invalidated or getattr(self._checkout.driver, "broken", False):
            # It may have committed, and then its outside effects must stand.
            self._undos.clear()
            raise ConnectionLost(error, maybe_written=True) from error
        if guard.is_refusal(error):
            raise guard.Refused from error
        raise error

    def close(self) -> None:
        """Roll back whatever has not committed, and give the connection back."""
        self._leave_sessions()
        checkout, self._checkout, self._connection = self._checkout, None, None
        if checkout is not None:
            if self._sessions:
                with suppress(Exception):
                    self._sessions.close_own()
            checkout.close()

    def finish(self) -> None:
        """Close it, and undo the outside effects of whatever has not succeeded."""
        self.close()
        self._undo_from(0, 0)

    def interrupt(self) -> None:
        if checkout := self._checkout:
            checkout.interrupt()

    def sever(self) -> None:
        self.lost = True
        if checkout := self._checkout:
            checkout.sever()

    def run(self, statement: str) -> None:
        assert self._checkout is not None
        try:
            self._checkout.run(statement)
        except Exception as error:
            raise self._lose(error) from error

    def _lose(self, cause: Exception) -> ConnectionLost:
        self.lost = True
        return ConnectionLost(cause)

    def _leave_sessions(self) -> None:
        self.stretches.clear()
        if self._sessions:
            self._sessions.release_joined()

    def _undo_from(self, follow_ups: int, undos: int) -> None:
        del self._follow_ups[follow_ups:]
        while len(self._undos) > undos:
            try:
                self._undos.pop()()
            except (Exception, SystemExit):
                logger.exception("A function given to ctx.on_rollback failed.")


def transaction_of(attempt: Attempt) -> Transaction:
    if attempt.transaction is None:
        attempt.transaction = Transaction(attempt)
    return attempt.transaction

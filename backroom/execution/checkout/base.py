"""What a hold on a connection is, whichever the database."""

import math
import threading
from abc import ABC, abstractmethod
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, PoolProxiedConnection, exc

from backroom.execution.connection import GuardedConnection
from backroom.execution.work import Attempt
from backroom.store.database import is_outage

if TYPE_CHECKING:
    from backroom.execution.transaction import Transaction


class Checkout(ABC):
    connection: Connection

    def __init__(self, attempt: Attempt, guarded_by: "Transaction | None") -> None:
        """Waiting for a connection, or for SQLite's write lock, does not count towards the timeout."""
        self._attempt = attempt
        self._store = store = attempt.site.backend.store
        self._mutex = threading.Lock()
        self._open = True
        left = attempt.deadline - monotonic()
        attempt.set_deadline(math.inf)
        try:
            pooled = self._pooled(guarded=guarded_by is not None)
            self.driver: Any = pooled.driver_connection
            if guarded_by is None:
                self.connection = Connection(store.handlers, pooled)
            else:
                self.connection = GuardedConnection(store.handlers, pooled, guarded_by)
                self._begin_or_close(guarded_by)
        except Exception as error:
            if is_outage(error):
                raise store.database.unavailable(error) from error
            raise
        finally:
            attempt.set_deadline(monotonic() + left)

    @property
    @abstractmethod
    def has_failed(self) -> bool: ...

    @abstractmethod
    def run(self, statement: str) -> None:
        """Run a statement that returns nothing, and raise the driver's own errors."""

    @abstractmethod
    def begin_item(self, *, after_another: bool) -> None:
        """Make the savepoint "item"."""

    def close(self) -> None:
        """Roll back whatever has not committed, and give the connection back."""
        with self._mutex:
            self._open = False
        self._give_back()

    def interrupt(self) -> None:
        """From another thread: cancel the statement that is running."""
        with self._mutex, suppress(Exception):
            if self._open:
                self._interrupt()

    def sever(self) -> None:
        """From another thread: free the locks of a handler that does not stop, and let it write no more."""
        with self._mutex, suppress(Exception):
            if self._open:
                self._sever()

    @abstractmethod
    def _interrupt(self) -> None: ...

    @abstractmethod
    def _sever(self) -> None: ...

    def _pooled(self, *, guarded: bool) -> PoolProxiedConnection:
        while True:
            try:
                return self._store.handlers.raw_connection()
            except exc.TimeoutError:
                if self._attempt.stop:
                    raise

    def _begin_or_close(self, transaction: "Transaction") -> None:
        try:
            self._begin(transaction)
        except BaseException:
            self.close()
            raise

    def _begin(self, transaction: "Transaction") -> None:
        self.connection.begin()

    def _give_back(self) -> None:
        connection = self.connection
        try:
            if (root := connection.get_transaction()) and not root.is_active:
                # After a commit that failed, SQLAlchemy would give the connection back with its locks.
                self.driver.rollback()
            Connection.close(connection)
        except Exception:
            # A close whose rollback fails has already dropped the connection.
            if not connection.closed:
                connection.invalidate()

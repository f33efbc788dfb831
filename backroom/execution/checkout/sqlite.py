"""On SQLite a transaction holds the one write lock too, unless it only reads."""

import math
import sqlite3
from functools import partial
from typing import TYPE_CHECKING

from backroom.execution.checkout.base import Checkout

if TYPE_CHECKING:
    from backroom.execution.transaction import Transaction

_WRITES = {sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE, sqlite3.SQLITE_ALTER_TABLE}


def _refuse_writes(transaction: "Transaction", action: int, table: str | None, *_: object) -> int:
    # The first use of a function such as json_each asks to update the schema, but does not.
    if action not in _WRITES or (action, table) == (sqlite3.SQLITE_UPDATE, "sqlite_master"):
        return sqlite3.SQLITE_OK
    transaction.refused_write = True
    return sqlite3.SQLITE_DENY


class SqliteCheckout(Checkout):
    _refuses_writes = False
    _holds_write_lock = False

    @property
    def has_failed(self) -> bool:
        return self.connection.invalidated or not self.driver.in_transaction

    def run(self, statement: str) -> None:
        self.driver.execute(statement)

    def begin_item(self, *, after_another: bool) -> None:
        self.run("SAVEPOINT item")

    def _begin(self, transaction: "Transaction") -> None:
        if transaction.unlocked:
            self.driver.execute("BEGIN")
            self.driver.set_authorizer(partial(_refuse_writes, transaction))
            self._refuses_writes = True
        else:
            self._store.database.write_lock.begin(self.driver, math.inf, lambda: bool(self._attempt.stop))
            self._holds_write_lock = True
        super()._begin(transaction)

    def _give_back(self) -> None:
        try:
            if self._refuses_writes and not self.connection.invalidated:
                self.driver.set_authorizer(None)
            super()._give_back()
        finally:
            self._release_write_lock()

    def _interrupt(self) -> None:
        self.driver.interrupt()

    def _sever(self) -> None:
        self.driver.execute("PRAGMA query_only = ON")
        self.driver.rollback()
        self.connection.detach()
        self._release_write_lock()

    def _release_write_lock(self) -> None:
        if self._holds_write_lock:
            self._holds_write_lock = False
            self._store.database.write_lock.end()

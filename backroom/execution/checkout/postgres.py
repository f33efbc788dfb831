"""On PostgreSQL round trips are the cost, so Backroom's statements travel with others."""

import os
import socket
from time import monotonic

from sqlalchemy import PoolProxiedConnection

from backroom.execution import guard
from backroom.execution.checkout import warm
from backroom.execution.checkout.base import Checkout
from backroom.execution.connection import GuardedConnection

_IN_TRANSACTION, _IN_ERROR = 2, 3
"""libpq's transaction statuses."""


class PostgresCheckout(Checkout):
    _begun_again: float | None = None

    @property
    def has_failed(self) -> bool:
        return self.connection.invalidated or self.driver.pgconn.transaction_status == _IN_ERROR

    def run(self, statement: str) -> None:
        self.driver.backroom_pipeline.run(statement.encode())

    def begin_item(self, *, after_another: bool) -> None:
        pipeline = self.driver.backroom_pipeline
        # If the item before it sent nothing, that one's savepoint is still to come, and serves.
        if not pipeline.deferred:
            pipeline.defer(*[b"RELEASE item"] * after_another, b"SAVEPOINT item")

    def commit_with(self, statement: str, *, may_overlap: bool) -> bool:
        """Run the statement and commit in one round trip. Say whether its answer is left to `confirm`."""
        attempt, driver, now = self._attempt, self.driver, monotonic()
        pipeline = driver.backroom_pipeline
        pipeline.prepare(b"backroom_finish", guard.FINISH)
        if (
            (now - attempt.began > warm.SHORT and not may_overlap)
            or attempt.ready.empty()
            or attempt.site.warm.waiting
            or driver.isolation_level is not None
            or driver.read_only is not None
        ):
            pipeline.run(statement.encode(), b"COMMIT")
            return False
        self._begun_again = now
        (pipeline.send if may_overlap else pipeline.run)(f"{statement}; COMMIT; BEGIN".encode())
        return may_overlap

    def _pooled(self, *, guarded: bool) -> PoolProxiedConnection:
        warm_ones = self._attempt.site.warm
        if guarded and (pooled := warm_ones.take(self._attempt.works[0].fed_at)):
            return pooled
        warm_ones.waiting.add(self)
        try:
            return super()._pooled(guarded=guarded)
        finally:
            warm_ones.waiting.discard(self)

    def _give_back(self) -> None:
        self.driver.backroom_pipeline.deferred = ()
        if self._begun_again is not None and self.driver.pgconn.transaction_status == _IN_TRANSACTION:
            assert isinstance(self.connection, GuardedConnection)
            self._attempt.site.warm.keep(self.connection.hand_over(), self._begun_again)
        else:
            super()._give_back()

    def _interrupt(self) -> None:
        self.driver.cancel_safe(timeout=2)

    def _sever(self) -> None:
        with socket.socket(fileno=os.dup(self.driver.fileno())) as duplicate:
            duplicate.shutdown(socket.SHUT_RDWR)

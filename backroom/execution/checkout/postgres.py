"""On PostgreSQL round trips are the cost, so Backroom's statements travel with others."""

import os
import socket
from time import monotonic
from typing import TYPE_CHECKING

from sqlalchemy import PoolProxiedConnection

from backroom.execution.checkout import warm
from backroom.execution.checkout.base import Checkout
from backroom.execution.connection import GuardedConnection
from backroom.execution.guard import Call
from backroom.store.sql import Prepared

if TYPE_CHECKING:
    from backroom.store.pipeline import Pipeline

_SAVEPOINT, _RELEASE = Prepared("SAVEPOINT item"), Prepared("RELEASE item")


class PostgresCheckout(Checkout):
    _begun_again: float | None = None

    @property
    def pipeline(self) -> "Pipeline":
        pipeline: Pipeline = self.driver.backroom_pipeline
        return pipeline

    @property
    def has_failed(self) -> bool:
        return self.connection.invalidated or self.pipeline.has_failed

    def run(self, statement: str) -> None:
        self.pipeline.run(statement.encode())

    def begin_item(self, *, after_another: bool) -> None:
        # If the item before it sent nothing, that one's savepoint is still to come, and serves.
        if not (pipeline := self.pipeline).deferred:
            pipeline.defer(_RELEASE, _SAVEPOINT) if after_another else pipeline.defer(_SAVEPOINT)

    def send_commit(self, calls: list[Call]) -> bool:
        """Send them with the commit. Say whether more work waits, for which a transaction is begun too."""
        attempt, driver, now = self._attempt, self.driver, monotonic()
        passes_on = (
            now - attempt.began < warm.SHORT
            and not (attempt.ready.empty() or attempt.site.warm.waiting)
            and driver.isolation_level is None
            and driver.read_only is None
        )
        self.pipeline.send_commit(calls, begin_again=passes_on)
        # Only now: until the commit is sent, the open transaction is still the handler's.
        self._begun_again = now if passes_on else None
        return passes_on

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
        self.pipeline.deferred = ()
        if self._begun_again is not None and self.pipeline.is_open:
            assert isinstance(self.connection, GuardedConnection)
            self._attempt.site.warm.keep(self.connection.hand_over(), self._begun_again)
        else:
            super()._give_back()

    def _interrupt(self) -> None:
        self.driver.cancel_safe(timeout=2)

    def _sever(self) -> None:
        with socket.socket(fileno=os.dup(self.driver.fileno())) as duplicate:
            duplicate.shutdown(socket.SHUT_RDWR)

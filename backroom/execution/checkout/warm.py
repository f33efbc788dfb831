"""Connections that pass from one short attempt to the next with their transaction already begun.

That saves a round trip and the pool's bookkeeping, which are a third of the cost of a one-statement item.
"""

from collections import deque
from contextlib import suppress
from time import monotonic
from typing import Any

from sqlalchemy import PoolProxiedConnection

SHORT = 0.01
"""Only attempts this short pass their connection on, and no connection waits much longer."""


class WarmConnections:
    def __init__(self) -> None:
        self._idle: deque[tuple[PoolProxiedConnection, float]] = deque()
        self.waiting: set[object] = set()
        """Who is waiting for the pool. While anyone is, connections go back there."""

    def keep(self, connection: PoolProxiedConnection, not_begun_before: float) -> None:
        self._idle.append((connection, not_begun_before))

    def take(self, ready_since: float) -> PoolProxiedConnection | None:
        """The transaction's `now()` must not be earlier than the moment at which its item could start."""
        try:
            connection, begun = self._idle.pop()
        except IndexError:
            return None
        if begun < ready_since or monotonic() - begun > SHORT:
            _give_back(connection)
            return None
        return connection

    def return_stale(self) -> None:
        with suppress(IndexError):
            while monotonic() - self._idle[0][1] > SHORT:
                _give_back(self._idle.popleft()[0])


def _give_back(connection: PoolProxiedConnection) -> None:
    driver: Any = connection.driver_connection
    # After a rollback of its own psycopg would drop every prepared statement. The pool sees to a failure.
    with suppress(Exception):
        driver.backroom_pipeline.run(b"ROLLBACK")
    connection.close()

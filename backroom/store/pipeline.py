"""Saves round trips on a handler's PostgreSQL connection, for far less work than psycopg's pipeline."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psycopg
from psycopg import generators
from psycopg.abc import PQGen
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.pq.abc import PGconn, PGresult


class Pipeline:
    """Lets statements that return nothing wait for the connection's next use, and travel with it."""

    def __init__(self, driver: Any) -> None:
        self._driver = driver
        self._libpq: PGconn = driver.pgconn
        self.deferred: tuple[bytes, ...] = ()
        """They stay here if they fail, so that nothing after them can succeed."""
        self._answer: list[PGresult] = []
        wait = driver.wait
        self._wait: Callable[[PQGen[Any]], Any] = wait

        # Whatever psycopg sends passes through here, so no use of the connection can overtake them.
        def wait_behind_deferred(*args: Any, **options: Any) -> Any:
            if self.deferred:
                self.run()
            return wait(*args, **options)

        driver.wait, driver.backroom_pipeline = wait_behind_deferred, self

    def defer(self, *statements: bytes) -> None:
        self.deferred += statements
        if self._libpq.transaction_status != TransactionStatus.INTRANS:
            self.run()

    def run(self, *statements: bytes) -> None:
        """Run them now, in the transaction. Through a cursor that would cost as much as a handler's own."""
        if self._libpq.transaction_status == TransactionStatus.IDLE:
            deferred, self.deferred = self.deferred, ()
            # psycopg begins the transaction, with the connection's options.
            self._driver.execute("")
            self.deferred = deferred
        self._check(self._libpq.exec_(b";".join(self.deferred + statements)))
        self.deferred = ()

    def execute(self, name: bytes, values: Any, formats: Any) -> PGresult:
        """Run a prepared statement in an open transaction, behind what was deferred."""
        libpq = self._libpq
        if self.deferred:
            libpq.enter_pipeline_mode()
            for statement in self.deferred:
                libpq.send_query_params(statement, None)
            libpq.send_query_prepared(name, values, formats)
            results: list[PGresult] = self._wait(end_pipeline(libpq))
            result = results.pop()
            self._check(*results)
            self.deferred = ()
        else:
            # This gives up the GIL once, where psycopg's own wait does so five times.
            result = libpq.exec_prepared(name, values, formats)
        self._check(result)
        return result

    def send(self, statement: bytes) -> None:
        """Like `run` in an open transaction, but the connection is busy until `confirm`."""
        self._libpq.send_query(b";".join((*self.deferred, statement)))
        self.deferred, self._answer = (), []
        if self._libpq.flush():
            self._wait(generators.send(self._libpq))

    def is_answered(self) -> bool:
        """Whether `confirm` would return at once."""
        libpq = self._libpq
        with suppress(psycopg.OperationalError):
            libpq.consume_input()
        while not libpq.is_busy():
            if (result := libpq.get_result()) is None:
                return True
            self._answer.append(result)
        return False

    def confirm(self) -> None:
        if not self.is_answered():
            self._answer += self._wait(generators.fetch_many(self._libpq))
        self._check(*self._answer)

    def prepare(self, name: bytes, statement: bytes) -> None:
        """Have it ready for EXECUTE. psycopg drops all plans after a rollback, and its list tells when."""
        known = self._driver._prepared._names
        if (key := (statement, ())) not in known:
            self.run(b"PREPARE %s AS %s" % (name, statement))
            known[key] = name

    def _check(self, *results: PGresult) -> None:
        for result in results:
            if result.error_message:
                error = error_from_result(result, self._driver.info.encoding)
                # libpq's own errors, such as that of a broken connection, have no code.
                raise error if error.sqlstate else psycopg.OperationalError(str(error))


def end_pipeline(libpq: PGconn) -> PQGen[list[PGresult]]:
    """Send what it holds, and return a result for each of its statements."""
    libpq.pipeline_sync()
    yield from generators.send(libpq)
    results: list[PGresult] = []
    while (arrived := (yield from generators.fetch_many(libpq))) and (
        arrived[0].status != ExecStatus.PIPELINE_SYNC
    ):
        results += arrived
    libpq.exit_pipeline_mode()
    return results

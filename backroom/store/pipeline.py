"""Sends several statements to PostgreSQL in one round trip, at a fraction of the cost of psycopg's pipeline.

It builds on the internals of psycopg's cursor, which is why that library's version is pinned.
"""

from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter
from typing import Any, Self

import psycopg
from psycopg import generators
from psycopg._preparing import Prepare
from psycopg.abc import PQGen
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.pq.abc import PGconn, PGresult

_ROWS_IN_A_TRIP = 1000
_ROWS_FOR_A_PLAN = 4
"""With fewer rows for each change of their types, psycopg's own cache of plans is quicker."""


class Pipeline:
    """Lets statements that return nothing wait for the connection's next use, and travel with it."""

    def __init__(self, driver: Any) -> None:
        self._driver, self._libpq = driver, driver.pgconn
        self.deferred: tuple[bytes, ...] = ()
        """They stay here if they fail, so that nothing after them can succeed."""
        self.is_carried = False
        """A cursor is taking them along."""
        wait = driver.wait

        # Whatever psycopg sends passes through here, so no use of the connection can overtake them.
        def wait_behind_deferred(*args: Any, **options: Any) -> Any:
            if self.deferred and not self.is_carried:
                self.run()
            return wait(*args, **options)

        driver.wait, driver.backroom_pipeline = wait_behind_deferred, self
        if driver.cursor_factory is psycopg.Cursor:
            driver.cursor_factory = _Cursor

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
        result = self._libpq.exec_(b";".join(self.deferred + statements))
        if result.error_message:
            raise _error(self._libpq, result)
        self.deferred = ()

    def prepare(self, name: bytes, statement: bytes) -> None:
        """Have it ready for EXECUTE. psycopg drops all plans after a rollback, and its list tells when."""
        known = self._driver._prepared._names
        if (key := (statement, ())) not in known:
            self.run(b"PREPARE %s AS %s" % (name, statement))
            known[key] = name


class _Cursor(psycopg.Cursor[Any]):
    _conn: Any

    def execute(self, *args: Any, **options: Any) -> Self:
        pipeline = self._conn.backroom_pipeline
        pipeline.is_carried = True
        try:
            return super().execute(*args, **options)
        finally:
            pipeline.is_carried = False

    def _maybe_prepare_gen(self, pgq: Any, *, prepare: bool | None = None, **options: Any) -> PQGen[None]:
        pipeline, libpq = self._conn.backroom_pipeline, self._pgconn
        prepared, name = self._get_prepared(pgq, prepare)
        if prepared is not Prepare.YES or libpq.pipeline_status or self.format or options.get("binary"):
            if pipeline.deferred:
                pipeline.run()
            yield from super()._maybe_prepare_gen(pgq, prepare=prepare, **options)
            return
        if pipeline.deferred:
            libpq.enter_pipeline_mode()
            for statement in pipeline.deferred:
                libpq.send_query_params(statement, None)
            libpq.send_query_prepared(name, pgq.params, pgq.formats)
            *earlier, result = yield from _results(libpq)
            self._check_results(earlier)
            pipeline.deferred = ()
        else:
            # This gives up the GIL once, where psycopg's own wait does so five times.
            result = libpq.exec_prepared(name, pgq.params, pgq.formats)
        if result.status == ExecStatus.FATAL_ERROR:
            raise _error(libpq, result)
        self._set_results([result])

    def executemany(self, query: Any, params_seq: Iterable[Any], *, returning: bool = False) -> None:
        driver, rows = self._conn, list(params_seq)
        if rows and not (returning or driver.autocommit or self._pgconn.pipeline_status):
            with driver.lock:
                if driver.wait(self._many_gen(query, rows)):
                    return
        super().executemany(query, rows, returning=returning)

    def _many_gen(self, query: Any, rows: list[Any]) -> PQGen[bool]:
        """Say whether the rows were alike enough to be sent."""
        yield from self._start_query(query)
        libpq, converted, dumped = self._pgconn, self._convert_query(query, rows[0]), []
        for row in rows:
            converted.dump(row)
            dumped.append((converted.types, converted.params, converted.formats))
        if sum(1 for _ in groupby(dumped, itemgetter(0))) * _ROWS_FOR_A_PLAN > len(rows):
            return False
        self._rowcount = 0
        for start in range(0, len(rows), _ROWS_IN_A_TRIP):
            libpq.enter_pipeline_mode()
            for types, alike in groupby(dumped[start : start + _ROWS_IN_A_TRIP], itemgetter(0)):
                libpq.send_prepare(b"", converted.query, types)
                for _, values, formats in alike:
                    libpq.send_query_prepared(b"", values, formats)
            results = yield from _results(libpq)
            self._check_results(results)
            self._rowcount += sum([result.command_tuples or 0 for result in results])
        return True


def _results(libpq: PGconn) -> PQGen[list[PGresult]]:
    """End the pipeline, and return a result for each of its statements."""
    libpq.pipeline_sync()
    yield from generators.send(libpq)
    results: list[PGresult] = []
    while (arrived := (yield from generators.fetch_many(libpq))) and (
        arrived[0].status != ExecStatus.PIPELINE_SYNC
    ):
        results += arrived
    libpq.exit_pipeline_mode()
    return results


def _error(libpq: PGconn, result: PGresult) -> psycopg.Error:
    error = error_from_result(result, libpq._encoding)
    # libpq's own errors, such as that of a broken connection, have no code.
    return error if error.sqlstate else psycopg.OperationalError(str(error))

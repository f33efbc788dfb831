"""psycopg's cursor, with a short way for a statement that it has prepared, and for many rows.

This and the pipeline build on psycopg's internals, which is why that library's version is pinned.
"""

from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter
from typing import Any, Self

import psycopg
from psycopg._queries import PostgresQuery
from psycopg.abc import PQGen
from psycopg.adapt import AdaptersMap, Transformer
from psycopg.pq import ExecStatus, TransactionStatus

from backroom.store.pipeline import Pipeline, end_pipeline

_INTRANS, _COMMAND_OK = int(TransactionStatus.INTRANS), int(ExecStatus.COMMAND_OK)
_MOST_QUERIES = 200
_ROWS_IN_A_TRIP = 1000
_ROWS_FOR_A_PLAN = 4
"""With fewer rows for each change of their types, psycopg's own cache of plans is quicker."""


def equip(driver: Any) -> None:
    """An application's own kind of cursor stays, and only takes the longer way."""
    Pipeline(driver)
    if driver.cursor_factory is psycopg.Cursor:
        driver.cursor_factory, driver.backroom_queries = Cursor, {}


class Cursor(psycopg.Cursor[Any]):
    _conn: Any
    _has_own_adapters = False

    def execute(self, query: Any, params: Any = None, **options: Any) -> Self:
        driver, libpq = self._conn, self._pgconn
        is_usual = type(query) is str and params is not None and not (options or self.format or self._closed)
        if is_usual and libpq.transaction_status == _INTRANS and not libpq.pipeline_status:
            with driver.lock:
                if not self._has_own_adapters and (converted := driver.backroom_queries.get(query)):
                    converted.dump(params)
                    if name := driver._prepared._names.get((converted.query, converted.types)):
                        self._execute_prepared(name, converted)
                        return self
        super().execute(query, params, **options)
        if is_usual and query not in driver.backroom_queries:
            self._remember(query, params)
        return self

    @property
    def adapters(self) -> AdaptersMap:
        self._has_own_adapters = True
        return self._adapters

    def _execute_prepared(self, name: bytes, converted: PostgresQuery) -> None:
        values, converted.params = converted.params, None
        if self._results:
            self._reset()
        result = self._conn.backroom_pipeline.execute(name, values, converted.formats)
        self._results = [result]
        if result.status == _COMMAND_OK:
            self.pgresult, self._statusmessage = result, result.command_status
            self._rowcount = -1 if (count := result.command_tuples) is None else count
        else:
            self._tx = Transformer(self._conn)
            self._select_current_result(0)

    def _remember(self, query: str, params: Any) -> None:
        """Keep the query's placeholders and the dumpers of its values, once psycopg has prepared it."""
        driver, last = self._conn, self._query
        if last and (last.query, last.types) in driver._prepared._names:
            if len(driver.backroom_queries) >= _MOST_QUERIES:
                driver.backroom_queries.clear()
            converted = driver.backroom_queries[query] = PostgresQuery(Transformer(driver))
            converted.convert(query, params)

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
            results = yield from end_pipeline(libpq)
            self._check_results(results)
            self._rowcount += sum([result.command_tuples or 0 for result in results])
        return True

"""psycopg's cursor, with a short way for a statement that it has prepared, and for many rows.

This and the pipeline build on psycopg's internals, which is why that library's version is pinned.
"""

from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter
from typing import Any, Self

import psycopg
from psycopg.abc import PQGen
from psycopg.adapt import Transformer
from psycopg.pq import TransactionStatus

from backroom.store.pipeline import end_pipeline

_INTRANS = int(TransactionStatus.INTRANS)
_LONGEST_QUERY = 4096
"""psycopg parses a longer one anew each time, and a miss here would do that twice."""
_ROWS_IN_A_TRIP = 1000
_ROWS_FOR_A_PLAN = 4
"""With fewer rows for each change of their types, psycopg's own cache of plans is quicker."""


class Cursor(psycopg.Cursor[Any]):
    _conn: Any

    def execute(self, query: Any, params: Any = None, **options: Any) -> Self:
        driver, libpq = self._conn, self._pgconn
        is_usual = type(query) is str and len(query) <= _LONGEST_QUERY and not (options or self.format)
        if is_usual and libpq.transaction_status == _INTRANS and not (self._closed or libpq.pipeline_status):
            with driver.lock:
                self._reset()
                self._tx = Transformer(self)
                converted = self._query = self._convert_query(query, params)
                if name := driver._prepared._names.get((converted.query, converted.types)):
                    self._results = [
                        driver.backroom_pipeline.execute(name, converted.params, converted.formats)
                    ]
                    self._select_current_result(0)
                    return self
        return super().execute(query, params, **options)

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

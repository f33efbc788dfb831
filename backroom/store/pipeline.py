"""Saves round trips on a handler's PostgreSQL connection, for far less work than psycopg's pipeline."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import psycopg
from psycopg import generators
from psycopg.abc import PQGen
from psycopg.adapt import PyFormat, Transformer
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, Format, TransactionStatus
from psycopg.pq.abc import PGconn, PGresult

from backroom.store.sql import Prepared

_INTRANS, _SYNC = int(TransactionStatus.INTRANS), int(ExecStatus.PIPELINE_SYNC)


class Pipeline:
    """Lets statements that return nothing travel with the connection's next use, or without a wait."""

    def __init__(self, driver: Any) -> None:
        self._driver = driver
        self._libpq: PGconn = driver.pgconn
        self._dumpers: dict[Prepared, Any] = {}
        self._answer: list[PGresult] = []
        self.deferred: tuple[Prepared, ...] = ()
        """They stay here if they fail, so that nothing after them can succeed."""
        wait = driver.wait
        self._wait: Callable[[PQGen[Any]], Any] = wait

        # Whatever psycopg sends passes through here, so no use of the connection can overtake them.
        def wait_behind_deferred(*args: Any, **options: Any) -> Any:
            if self.deferred:
                self.run()
            return wait(*args, **options)

        driver.wait, driver.backroom_pipeline = wait_behind_deferred, self

    def defer(self, *statements: Prepared) -> None:
        if self._libpq.transaction_status != _INTRANS:
            self.run(*[each.text for each in statements])
        else:
            self.deferred += statements

    def run(self, *statements: bytes) -> None:
        """Run them now, in the transaction. Through a cursor that would cost as much as a handler's own."""
        self._begin()
        self._check([self._libpq.exec_(b";".join([*(each.text for each in self.deferred), *statements]))])
        self.deferred = ()

    def execute(self, name: bytes, values: Any, formats: Any) -> PGresult:
        """Run a statement that psycopg has prepared, in an open transaction, behind what was deferred."""
        libpq = self._libpq
        if self.deferred:
            self._prepare(self.deferred)
            libpq.enter_pipeline_mode()
            for statement in self.deferred:
                libpq.send_query_prepared(statement.name, None)
            libpq.send_query_prepared(name, values, formats)
            results: list[PGresult] = self._wait(end_pipeline(libpq))
            result = results.pop()
            self._check(results)
            self.deferred = ()
        else:
            # This gives up the GIL once, where psycopg's own wait does so five times.
            result = libpq.exec_prepared(name, values, formats)
        self._check([result])
        return result

    def send(self, calls: Sequence[tuple[Prepared, Sequence[Any]]]) -> None:
        """End the transaction with these, which makes savepoints moot. It is busy until `confirm`."""
        libpq = self._libpq
        self.deferred, self._answer = (), []
        self._begin()
        self._prepare([statement for statement, _ in calls])
        dumped = [(each.name, self._dump(each, values) if values else None) for each, values in calls]
        libpq.enter_pipeline_mode()
        for name, values in dumped:
            libpq.send_query_prepared(name, values, values and [Format.BINARY] * len(values))
        libpq.pipeline_sync()
        if libpq.flush():
            self._wait(generators.send(libpq))

    def is_answered(self) -> bool:
        """Whether `confirm` would return at once."""
        libpq = self._libpq
        with suppress(psycopg.OperationalError):
            libpq.consume_input()
        while libpq.pipeline_status and not self._driver.closed:
            if libpq.is_busy():
                return False
            if (result := libpq.get_result()) is not None and result.status == _SYNC:
                libpq.exit_pipeline_mode()
            elif result is not None:
                self._answer.append(result)
        return True

    def confirm(self) -> None:
        while not self.is_answered():
            self._wait(_until_readable())
        self._check(self._answer)
        if self._libpq.pipeline_status:
            raise psycopg.OperationalError("the connection was lost before its answer")

    def _begin(self) -> None:
        if self._libpq.transaction_status == TransactionStatus.IDLE:
            # psycopg begins the transaction, with the connection's options.
            self._driver.execute("")

    def _prepare(self, statements: Sequence[Prepared]) -> None:
        # psycopg drops all plans after a rollback, and empties its list of them.
        known = self._driver._prepared._names
        for each in statements:
            if each not in known:
                self._check([self._libpq.prepare(each.name, each.text, self._types_of(each))])
                known[each] = each.name

    def _dump(self, statement: Prepared, values: Sequence[Any]) -> Sequence[Any]:
        if (dumper := self._dumpers.get(statement)) is None:
            dumper = self._dumpers[statement] = Transformer(self._driver)
            dumper.set_dumper_types(self._types_of(statement), Format.BINARY)
        return dumper.dump_sequence(values, [PyFormat.BINARY] * len(values))

    def _types_of(self, statement: Prepared) -> list[int]:
        return [self._driver.adapters.types.get_oid(name) for name in statement.types]

    def _check(self, results: list[PGresult]) -> None:
        for result in results:
            if result.error_message:
                error = error_from_result(result, self._driver.info.encoding)
                # libpq's own errors, such as that of a broken connection, have no code.
                raise error if error.sqlstate else psycopg.OperationalError(str(error))


def _until_readable() -> PQGen[None]:
    yield generators.WAIT_R


def end_pipeline(libpq: PGconn) -> PQGen[list[PGresult]]:
    """Send what it holds, and return a result for each of its statements."""
    libpq.pipeline_sync()
    yield from generators.send(libpq)
    results: list[PGresult] = []
    while (arrived := (yield from generators.fetch_many(libpq))) and arrived[0].status != _SYNC:
        results += arrived
    libpq.exit_pipeline_mode()
    return results

"""Saves round trips on a handler's PostgreSQL connection, for far less work than psycopg's pipeline."""

from collections.abc import Callable, Iterable, Sequence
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

_IDLE, _IN_TRANSACTION = int(TransactionStatus.IDLE), int(TransactionStatus.INTRANS)
_IN_ERROR = int(TransactionStatus.INERROR)
_SYNC, _FAILED = int(ExecStatus.PIPELINE_SYNC), int(ExecStatus.FATAL_ERROR)
_COMMIT, _BEGIN = (Prepared("COMMIT"), ()), (Prepared("BEGIN"), ())


class Pipeline:
    """Lets statements that return nothing travel with the connection's next use, or without a wait."""

    def __init__(self, driver: Any) -> None:
        self._driver = driver
        self._libpq: PGconn = driver.pgconn
        self._dumpers: dict[tuple[Prepared, bytes | None], Any] = {}
        self._answer: list[PGresult] = []
        self.deferred: tuple[Prepared, ...] = ()
        """They stay here if they fail, so that nothing after them can succeed."""
        wait = driver.wait
        self._wait: Callable[[PQGen[None]], None] = wait

        # Whatever psycopg sends passes through here, so no use of the connection can overtake them.
        def wait_behind_deferred(*args: Any, **options: Any) -> Any:
            if self.deferred:
                self.run()
            return wait(*args, **options)

        driver.wait, driver.backroom_pipeline = wait_behind_deferred, self

    @property
    def is_open(self) -> bool:
        """It is in a transaction, and ready for a statement."""
        return self._libpq.transaction_status == _IN_TRANSACTION and not self._libpq.pipeline_status

    @property
    def has_failed(self) -> bool:
        return self._libpq.transaction_status == _IN_ERROR

    def defer(self, *statements: Prepared) -> None:
        if self.is_open:
            self.deferred += statements
        else:
            self.run(*[each.text for each in statements])

    def run(self, *statements: bytes) -> None:
        """Run them now, in the transaction. Through a cursor that would cost as much as a handler's own."""
        self._begin()
        self._check([self._libpq.exec_(b";".join([*(each.text for each in self.deferred), *statements]))])
        self.deferred = ()

    def execute(self, name: bytes, values: Any, formats: Any) -> PGresult:
        """While it is open: run a statement that psycopg has prepared, behind what was deferred."""
        libpq = self._libpq
        if self.deferred:
            self._prepare(self.deferred)
            libpq.enter_pipeline_mode()
            for statement in self.deferred:
                libpq.send_query_prepared(statement.name, None)
            libpq.send_query_prepared(name, values, formats)
            self._send()
            *earlier, result = self._receive()
            self._check(earlier)
            self.deferred = ()
        else:
            # This gives up the GIL once, where psycopg's own wait does so five times.
            result = libpq.exec_prepared(name, values, formats)
        self._check([result])
        return result

    def execute_many(self, query: bytes, rows: Iterable[tuple[Any, Any, Any]]) -> list[PGresult]:
        """In a transaction: run it for each row, which is given as its types, values and formats."""
        libpq, prepared_for = self._libpq, None
        libpq.enter_pipeline_mode()
        for types, values, formats in rows:
            if types != prepared_for:
                libpq.send_prepare(b"", query, prepared_for := types)
            libpq.send_query_prepared(b"", values, formats)
        self._send()
        self._check(results := self._receive())
        return results

    def send_commit(self, calls: Sequence[tuple[Prepared, Sequence[Any]]], *, begin_again: bool) -> None:
        """Commit after these statements. The connection is busy until `confirm`."""
        libpq, calls = self._libpq, [*calls, _COMMIT, _BEGIN] if begin_again else [*calls, _COMMIT]
        self.deferred = ()
        self._begin()
        self._prepare([statement for statement, _ in calls])
        dumped = [(each.name, self._dump(each, values) if values else ()) for each, values in calls]
        libpq.enter_pipeline_mode()
        for name, values in dumped:
            libpq.send_query_prepared(name, values, [Format.BINARY] * len(values))
        self._send()

    def is_answered(self) -> bool:
        """Whether `confirm` would return at once."""
        self._read()
        return self._drain()

    def confirm(self) -> None:
        results = self._receive()
        # Whatever became of the next transaction, this one has then committed.
        if b"COMMIT" not in [result.command_status for result in results]:
            self._check(results)

    def _send(self) -> None:
        self._answer = []
        self._libpq.pipeline_sync()
        if self._libpq.flush():
            self._wait(generators.send(self._libpq))

    def _receive(self) -> list[PGresult]:
        """A result for each statement that was sent, or as many as came and then an error."""
        while not self._drain():
            self._wait(_until_readable())
            self._read()
        return self._answer

    def _read(self) -> None:
        # A lost connection shows among the results.
        with suppress(psycopg.OperationalError):
            self._libpq.consume_input()

    def _drain(self) -> bool:
        """Take the results that have come, and say whether they all have."""
        libpq = self._libpq
        while libpq.pipeline_status:
            if libpq.is_busy():
                return False
            if (result := libpq.get_result()) is None:
                if self._driver.closed:
                    self._answer.append(libpq.make_empty_result(ExecStatus.FATAL_ERROR))
                    break
            elif result.status == _SYNC:
                libpq.exit_pipeline_mode()
            else:
                self._answer.append(result)
        return True

    def _begin(self) -> None:
        if self._libpq.transaction_status == _IDLE:
            # psycopg begins the transaction, with the connection's options.
            self._driver.execute("")

    def _prepare(self, statements: Sequence[Prepared]) -> None:
        """psycopg drops old plans, and all after a rollback. Ours are on its list, which tells when."""
        plans = self._driver._prepared
        if plans._to_flush:
            self._wait(plans.maintain_gen(self._driver))
        for each in statements:
            if each.name not in plans._names:
                self._check([self._libpq.prepare(each.name, each.text, self._types_of(each))])
                plans._names[each.name] = each.name

    def _dump(self, statement: Prepared, values: Sequence[Any]) -> Any:
        key = statement, self._libpq.parameter_status(b"client_encoding")
        if (dumper := self._dumpers.get(key)) is None:
            dumper = self._dumpers[key] = Transformer(self._driver)
            dumper.set_dumper_types(self._types_of(statement), Format.BINARY)
        return dumper.dump_sequence(values, [PyFormat.BINARY] * len(values))

    def _types_of(self, statement: Prepared) -> list[int]:
        return [psycopg.adapters.types.get_oid(name) for name in statement.types]

    def _check(self, results: list[PGresult]) -> None:
        for result in results:
            if result.status == _FAILED:
                error = error_from_result(result, self._libpq._encoding)
                # libpq's own errors, such as that of a broken connection, have no code.
                raise error if error.sqlstate else psycopg.OperationalError(str(error))


def _until_readable() -> PQGen[None]:
    while not (yield generators.WAIT_R):
        pass

"""The log as a SQLite file, shared by the apps and processes of one machine.

A row of `runs` holds consecutive records of one partition, as a MessagePack array. Its `place` is the
partition's slot in the high bits and the offset after its last record in the low ones. So there is no
index and no counter to update, and a small append writes one page.
"""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from functools import partial
from sqlite3 import Connection

from msgspec import Struct, msgpack

from backroom import doorbell
from backroom.log.base import Appended, Batch, Bounds, MissingTopic, Partition, Reader, Topic
from backroom.log.shared import FETCH_BYTES, RUN_BYTES, Incarnations, Turns, empty, runs
from backroom.log.sqlite import LogFile
from backroom.settings import Settings

_SLOT = 2**44
# A writer can die between its commit and its ring.
_LOOK_ANYWAY = 1.0
_RUNS_PER_DELETE = 500
_LAST_PLACE = f"SELECT max(place) FROM runs WHERE place > slot * {_SLOT} AND place < (slot + 1) * {_SLOT}"
_END = f"coalesce(({_LAST_PLACE}) % {_SLOT}, start)"
_APPEND = f"""
    INSERT INTO runs SELECT slot * {_SLOT} + {_END} + ?, ?
    FROM partitions WHERE topic = ? AND number = ? AND incarnation = ?"""
_EXTENTS = f"SELECT number, slot * {_SLOT}, incarnation, start, {_END} FROM partitions WHERE topic = ?"
_EXTENT = f"{_EXTENTS} AND number = ?"
_pack = msgpack.Encoder().encode
_unpack = msgpack.Decoder(list[bytes]).decode


class _Extent(Struct):
    number: int
    base: int
    incarnation: str
    start: int
    end: int


class EmbeddedLog:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._bell = settings.dir / "bells" / "log"
        self._writing = self._file()
        self._reading = self._file()
        self._written: dict[str, str] = {}
        """The incarnation that each topic had at the last append."""

    def identity(self) -> str:
        return self._reading.read(_identity)

    def topic(self, name: str) -> Topic | None:
        return self._reading.read(partial(_topic, name=name))

    def create_topic(self, name: str, partitions: int) -> Topic:
        def create(db: Connection) -> Topic:
            if found := _topic(db, name):
                return found
            topic = Topic(name, partitions, os.urandom(6).hex())
            db.executemany(
                "INSERT INTO partitions (topic, number, incarnation) VALUES (?, ?, ?)",
                [(name, number, topic.incarnation) for number in range(partitions)],
            )
            return topic

        return self.topic(name) or self._writing.write(create)

    def delete_topic(self, name: str) -> None:
        def delete(db: Connection) -> None:
            for extent in _extents(db, name).values():
                db.execute(
                    "DELETE FROM runs WHERE place > ? AND place < ?", (extent.base, extent.base + _SLOT)
                )
            db.execute("DELETE FROM partitions WHERE topic = ?", (name,))

        self._writing.write(delete)
        doorbell.ring(self._bell)

    def append(self, topic: str, values: Mapping[int, Sequence[bytes]]) -> Appended:
        if len(values) == 1:
            [(number, each)] = values.items()
            appended = self._append_one_run(topic, number, each) or self._append_all(topic, values)
            doorbell.ring(self._bell, f"{topic} {number}")
        else:
            appended = self._append_all(topic, values)
            doorbell.ring(self._bell, topic)
        return appended

    def _append_one_run(self, topic: str, number: int, values: Sequence[bytes]) -> Appended | None:
        """Most appends need only one statement, provided that the topic is still the one last written."""
        incarnation = self._written.get(topic)
        if incarnation is None or len(runs(values)) != 1:
            return None
        added = self._writing.write_one(_APPEND, (len(values), _pack(values), topic, number, incarnation))
        if not added.rowcount:
            return None
        end = (added.lastrowid or 0) % _SLOT
        return Appended(incarnation, {number: range(end - len(values), end)})

    def _append_all(self, topic: str, values: Mapping[int, Sequence[bytes]]) -> Appended:
        packed = {number: [(len(run), _pack(run)) for run in runs(each)] for number, each in values.items()}

        def insert(db: Connection) -> Appended:
            offsets = {}
            for number, partition_runs in (packed or {0: []}).items():
                extent = _extent(db, Partition(topic, number))
                if extent is None:
                    raise MissingTopic(f'The embedded log has no topic "{topic}" with a partition {number}.')
                end = extent.end
                for count, records in partition_runs:
                    end += count
                    db.execute("INSERT INTO runs VALUES (?, ?)", (extent.base + end, records))
                offsets[number] = range(extent.end, end)
                incarnation = self._written[topic] = extent.incarnation
            return Appended(incarnation, offsets if packed else {})

        return self._writing.write(insert)

    def bounds(self, topic: str) -> dict[int, Bounds]:
        extents = self._reading.read(partial(_extents, topic=topic))
        return {number: Bounds(extent.start, extent.end) for number, extent in extents.items()}

    def read(self, partition: Partition, offset: int) -> Batch:
        return self._reading.read(
            lambda db: _batch(db, partition, _extent(db, partition), offset, RUN_BYTES)[0]
        )

    def reader(self) -> Reader:
        return _EmbeddedReader(self._file(), doorbell.Listener(self._bell))

    def trim(self, topic: str, before: Mapping[int, int]) -> None:
        def delete_some(db: Connection, number: int, offset: int) -> int:
            extent = _extent(db, Partition(topic, number))
            if extent is None or not extent.start <= offset <= extent.end:
                return 0
            db.execute("UPDATE partitions SET start = ? WHERE slot = ?", (offset, extent.base // _SLOT))
            return db.execute(
                "DELETE FROM runs WHERE place IN "
                "(SELECT place FROM runs WHERE place > ? AND place <= ? LIMIT ?)",
                (extent.base, extent.base + offset, _RUNS_PER_DELETE),
            ).rowcount

        for number, offset in before.items():
            while self._writing.write(partial(delete_some, number=number, offset=offset)) == _RUNS_PER_DELETE:
                time.sleep(0.001)  # Lets appends in.

    def mirror(self, positions: Mapping[Partition, int]) -> None:
        """This log has no lag tools of its own."""

    def close(self) -> None:
        self._reading.close()
        self._writing.close()

    def _file(self) -> LogFile:
        return LogFile(self._settings.dir / "log.db", self._settings.enqueue_timeout)


class _EmbeddedReader:
    def __init__(self, file: LogFile, listener: doorbell.Listener) -> None:
        self._file = file
        self._listener = listener
        self._turns = Turns()
        self._incarnations = Incarnations()
        self._interrupted = False

    def fetch(self, wanted: Mapping[Partition, int], timeout: float) -> list[Batch]:
        deadline = time.monotonic() + timeout
        likely: Iterable[Partition] = wanted
        while not self._interrupted:
            if likely and (batches := self._file.read(partial(self._look, wanted=wanted, likely=likely))):
                self._turns.note(batches)
                return batches
            remaining = deadline - time.monotonic()
            if remaining <= 0:
                return []
            heard = self._listener.wait(min(remaining, _LOOK_ANYWAY))
            if not heard or "" in heard:
                likely = wanted
            else:
                likely = [each for each in wanted if each.topic in heard or f"{each[0]} {each[1]}" in heard]
        self._interrupted = False
        return []

    def interrupt(self) -> None:
        self._interrupted = True
        self._listener.interrupt()

    def close(self) -> None:
        self._listener.close()
        self._file.close()

    def _look(
        self, db: Connection, wanted: Mapping[Partition, int], likely: Iterable[Partition]
    ) -> list[Batch]:
        batches = []
        room: dict[str, int] = {}
        for partition in self._turns.order(likely):
            if room.setdefault(partition.topic, FETCH_BYTES) > 0:
                share = min(room[partition.topic], max(RUN_BYTES, FETCH_BYTES // len(wanted)))
                if extent := _extent(db, partition):
                    self._incarnations.check(partition.topic, extent.incarnation)
                batch, size = _batch(db, partition, extent, wanted[partition], share)
                room[partition.topic] -= size
                if batch.values or batch.missing:
                    batches.append(batch)
        return batches


def _identity(db: Connection) -> str:
    return f"embedded:{db.execute('SELECT identity FROM log').fetchone()[0]}"


def _topic(db: Connection, name: str) -> Topic | None:
    count, incarnation = db.execute(
        "SELECT count(*), min(incarnation) FROM partitions WHERE topic = ?", (name,)
    ).fetchone()
    return Topic(name, count, incarnation) if count else None


def _extents(db: Connection, topic: str) -> dict[int, _Extent]:
    return {row[0]: _Extent(*row) for row in db.execute(_EXTENTS, (topic,))}


def _extent(db: Connection, partition: Partition) -> _Extent | None:
    row = db.execute(_EXTENT, partition).fetchone()
    return _Extent(*row) if row else None


def _batch(
    db: Connection, partition: Partition, extent: _Extent | None, offset: int, room: int
) -> tuple[Batch, int]:
    """The records from `offset` on, in whole runs until `room` bytes are nearly used, and their size."""
    if extent is None or not extent.start <= offset <= extent.end:
        return empty(partition, offset, missing=True), 0
    if offset == extent.end:
        return empty(partition, offset), 0
    values: list[bytes] = []
    size, end = 0, offset
    query = "SELECT place, records FROM runs WHERE place > ? AND place <= ? ORDER BY place"
    with closing(db.execute(query, (extent.base + offset, extent.base + extent.end))) as rows:
        for place, records in rows:
            values += _unpack(records)
            size += len(records)
            end = place - extent.base
            if size + len(records) > room:
                break
    del values[: len(values) - (end - offset)]
    return Batch(partition, offset, end, range(offset, end), values, [None] * len(values)), size

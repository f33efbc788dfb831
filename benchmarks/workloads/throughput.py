"""Throughput"""

import time
from typing import Any

from benchmarks.comparison import Bench, Row, measure
from benchmarks.system import PAYLOAD_BYTES, System, payloads
from benchmarks.systems.backroom import Backroom
from benchmarks.systems.pgqueuer import PgQueuer


def drain(
    bench: Bench, system: type[System], task: str, items: int, size: int = PAYLOAD_BYTES, **options: Any
) -> float:
    """Items a second, from the first start until the last outcome is stored."""
    count = bench.size(items)
    with system(bench.cluster, **options) as queue:
        for start in range(0, count, 50_000):
            queue.enqueue_many(task, payloads(range(start, min(start + 50_000, count)), size))
        queue.start()
        seconds = queue.wait_for(count)
        if task.startswith("insert"):
            queue.check_ledger(count)
    return count / seconds


def drain_rows(bench: Bench, items: int, how: str, task: str = "noop", **options: Any) -> float:
    count = bench.size(items)
    with Backroom(bench.cluster, **options) as queue:
        for start in range(0, count, 10_000):
            calls = payloads(range(start, min(start + 10_000, count)))
            if how == "delayed":
                queue.enqueue_many(task, calls, delay=0.5)
            else:
                with queue.bg.engine.begin() as connection:
                    queue.enqueue_many(task, calls, within=connection)
        queue.start()
        return count / queue.wait_for(count)


def enqueue_many(bench: Bench, system: type[System], **options: Any) -> float:
    calls = payloads(range(bench.size(100_000)))
    with system(bench.cluster, **options) as queue:
        queue.enqueue_many("noop", calls[:1])
        began = time.perf_counter()
        queue.enqueue_many("noop", calls)
        return len(calls) / (time.perf_counter() - began)


PGQUEUER_DRAIN = measure("PgQueuer", drain, system=PgQueuer, task="noop", items=60_000)
PGQUEUER_INSERT = measure("PgQueuer", drain, system=PgQueuer, task="insert", items=15_000)
PGQUEUER_BULK = measure("PgQueuer", enqueue_many, system=PgQueuer)
KAFKA_DRAIN = measure("Kafka", drain, system=Backroom, task="noop", items=300_000)


def _ours(label: str, task: str, items: int, **options: Any) -> Any:
    return measure(label, drain, system=Backroom, task=task, items=items, **options)


ROWS = [
    Row("Drain no-ops, Kafka", "items/s", KAFKA_DRAIN, PGQUEUER_DRAIN, 3, quick=True),
    Row(
        "Drain no-ops, embedded",
        "items/s",
        _ours("embedded", "noop", 300_000, embedded=True),
        PGQUEUER_DRAIN,
        3,
        quick=True,
    ),
    Row(
        "Drain with 1,000 keys, Kafka",
        "items/s",
        _ours("keys", "keyed", 150_000),
        PGQUEUER_DRAIN,
        2,
        quick=True,
    ),
    Row(
        "Drain with 1,000 keys, embedded",
        "items/s",
        _ours("keys embedded", "keyed", 150_000, embedded=True),
        PGQUEUER_DRAIN,
        2,
    ),
    Row(
        "Drain delayed items",
        "items/s",
        measure("delayed", drain_rows, items=60_000, how="delayed"),
        PGQUEUER_DRAIN,
        1,
        quick=True,
    ),
    Row(
        "Drain delayed items, embedded",
        "items/s",
        measure("delayed embedded", drain_rows, items=60_000, how="delayed", embedded=True),
        PGQUEUER_DRAIN,
        1,
    ),
    Row(
        "Drain items enqueued in transactions",
        "items/s",
        measure("transactional", drain_rows, items=60_000, how="within"),
        PGQUEUER_DRAIN,
        1,
    ),
    Row(
        "One INSERT, each in its own transaction",
        "items/s",
        _ours("insert", "insert", 30_000),
        PGQUEUER_INSERT,
        0.8,
        quick=True,
    ),
    Row(
        "One INSERT, commit_every=50",
        "items/s",
        _ours("grouped", "insert_grouped", 80_000),
        PGQUEUER_INSERT,
        2,
        quick=True,
    ),
    Row(
        "One INSERT, bulk_task",
        "items/s",
        _ours("bulk", "insert_bulk", 150_000),
        PGQUEUER_INSERT,
        8,
        quick=True,
    ),
    Row(
        "enqueue_many, Kafka",
        "items/s",
        measure("Kafka", enqueue_many, system=Backroom),
        PGQUEUER_BULK,
        1.5,
        quick=True,
    ),
    Row(
        "enqueue_many, embedded",
        "items/s",
        measure("embedded", enqueue_many, system=Backroom, embedded=True),
        PGQUEUER_BULK,
        1.5,
    ),
]

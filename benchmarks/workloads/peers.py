"""Beside the other queues"""

from typing import Any

from benchmarks import usage
from benchmarks.comparison import Bench, Row, measure
from benchmarks.system import System, payloads
from benchmarks.systems.backroom import Backroom
from benchmarks.systems.celery import Celery
from benchmarks.systems.dbos import Dbos
from benchmarks.systems.dramatiq import Dramatiq
from benchmarks.systems.huey import Huey
from benchmarks.systems.kafka import BareKafka
from benchmarks.systems.taskiq import Taskiq
from benchmarks.workloads.throughput import drain, enqueue_many


def idle_memory(bench: Bench, system: type[System]) -> float:
    """Of one worker that has run one item."""
    with system(bench.cluster, workers=1) as queue:
        queue.enqueue_many("noop", payloads([0]))
        queue.start()
        queue.wait_for(1)
        [worker] = queue.worker_processes()
        return usage.memory(worker)


def _drain(label: str, system: type[System], task: str, items: int, **options: Any) -> Any:
    return measure(label, drain, system=system, task=task, items=items, **options)


_DRAIN = _drain("Kafka", Backroom, "noop", 150_000)
_INSERT = _drain("insert", Backroom, "insert", 20_000)
_PEER_DRAINS = [
    _drain("Taskiq", Taskiq, "noop", 12_000, concurrency=10),
    _drain("Dramatiq", Dramatiq, "noop", 10_000, threads=8),
    _drain("Huey", Huey, "noop", 5000),
    _drain("Celery", Celery, "noop", 4000),
    _drain("DBOS", Dbos, "noop", 2000),
]
_PEER_INSERTS = [
    _drain("Taskiq", Taskiq, "insert", 6000, concurrency=50),
    _drain("Dramatiq", Dramatiq, "insert", 4000, threads=2),
    _drain("Huey", Huey, "insert", 3000),
    _drain("Celery", Celery, "insert", 2500),
    _drain("DBOS", Dbos, "insert", 2000),
]

ROWS = [
    *(Row(f"Drain no-ops, beside {peer.label}", "items/s", _DRAIN, peer, 3) for peer in _PEER_DRAINS),
    *(Row(f"One INSERT, beside {peer.label}", "items/s", _INSERT, peer, 0.8) for peer in _PEER_INSERTS),
    Row(
        "Drain no-ops, beside a bare loop",
        "items/s",
        _DRAIN,
        _drain("bare kafka-python", BareKafka, "noop", 120_000),
    ),
    Row(
        "enqueue_many, beside a bare loop",
        "items/s",
        measure("Kafka", enqueue_many, system=Backroom),
        measure("bare kafka-python", enqueue_many, system=BareKafka),
    ),
    Row(
        "An idle worker's memory",
        "MB",
        measure("Kafka", idle_memory, system=Backroom),
        measure("Celery", idle_memory, system=Celery),
        at_most=1.5,
    ),
]

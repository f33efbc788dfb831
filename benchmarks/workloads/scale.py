"""At ten times the size, and what an item costs"""

from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks import usage
from benchmarks.comparison import Bench, Row, measure
from benchmarks.system import System, payloads
from benchmarks.systems.pgqueuer import PgQueuer
from benchmarks.systems.session import Session

_APP = "benchmarks.apps.features"
_FEW = 10_000


@contextmanager
def _costs(queue: System, count: int, figures: dict[str, float], kind: str) -> Iterator[None]:
    """Note the microseconds of CPU that each server spends on an item, from its enqueue to its outcome."""
    servers = {"database": queue.cluster.postgres.pid, "broker": queue.cluster.brokers[0].pid}
    before = {name: usage.cpu_seconds(usage.family(pid)) for name, pid in servers.items()}
    yield
    for name, pid in servers.items():
        figures[f"{name}, {kind}"] = (usage.cpu_seconds(usage.family(pid)) - before[name]) / count * 1e6


def backlogs(bench: Bench) -> dict[str, float]:
    figures: dict[str, float] = {}
    with Session(bench.cluster, module=_APP) as node:
        node.start()
        for name, count in (("a tenth", bench.size(50_000)), ("tenfold", bench.size(500_000))):
            with usage.Peak(node.worker_processes()) as peak, _costs(node, count, figures, "plain"):
                figures[name] = node.drain("noop", count)
            figures[f"memory at {name}"] = peak.megabytes
        with _costs(node, count := bench.size(20_000), figures, "delayed"):
            node.drain_rows("noop", count)
    return figures


def pgqueuer_costs(bench: Bench) -> dict[str, float]:
    figures: dict[str, float] = {}
    with PgQueuer(bench.cluster) as queue, _costs(queue, count := bench.size(30_000), figures, "PgQueuer"):
        queue.enqueue_many("noop", payloads(range(count)))
        queue.start()
        queue.wait_for(count)
    return figures


def one_worker(bench: Bench) -> float:
    with Session(bench.cluster, module=_APP, workers=1) as node:
        node.start()
        return node.drain("noop", bench.size(100_000))


def crowded(bench: Bench) -> dict[str, float]:
    """Drains items that share their tables with the crowd, while one kind of crowd after another grows."""
    with Session(bench.cluster, module=_APP) as node:
        node.start()
        crowds = {"delayed": node.add_waiting, "broken": node.add_broken, "history": node.add_history}
        for add in crowds.values():
            add(bench.size(_FEW))

        def settled_drain() -> float:
            node.settle()
            return node.drain_rows("noop", bench.size(45_000))

        figures, rate = {}, settled_drain()
        for name, add in crowds.items():
            figures[f"a tenth, {name}"] = rate
            add(9 * bench.size(_FEW))
            figures[name] = rate = settled_drain()
    return figures


_BACKLOGS, _CROWDED = measure("backlogs", backlogs), measure("crowded", crowded)
_PGQUEUER = measure("PgQueuer", pgqueuer_costs)["database, PgQueuer"]

ROWS = [
    Row("Drain a backlog of 500,000", "items/s", _BACKLOGS["tenfold"], _BACKLOGS["a tenth"], 0.8),
    Row(
        "A worker's peak memory with that backlog",
        "MB",
        _BACKLOGS["memory at tenfold"],
        _BACKLOGS["memory at a tenth"],
        at_most=1.2,
    ),
    *(
        Row(
            f"Drain delayed items beside 100,000 {what}",
            "items/s",
            _CROWDED[name],
            _CROWDED[f"a tenth, {name}"],
            0.8,
        )
        for name, what in (
            ("delayed", "that wait for tomorrow"),
            ("broken", "broken"),
            ("history", "in history"),
        )
    ),
    Row("Drain with two workers", "items/s", _BACKLOGS["tenfold"], measure("one worker", one_worker)),
    Row("The database's CPU time for a plain item", "µs", _BACKLOGS["database, plain"], _PGQUEUER),
    Row("The broker's CPU time for a plain item", "µs", _BACKLOGS["broker, plain"], _PGQUEUER),
    Row("The database's CPU time for a delayed item", "µs", _BACKLOGS["database, delayed"], _PGQUEUER),
]

"""A million items due at once"""

import time
from datetime import UTC, datetime

from benchmarks import usage
from benchmarks.comparison import Bench, Row, measure
from benchmarks.systems.session import Session


def due_at_once(bench: Bench, items: int) -> dict[str, float]:
    count = bench.size(items)
    with Session(bench.cluster, module="benchmarks.apps.features") as node:
        node.start()
        with usage.Peak(node.worker_processes()) as peak:
            with node.paused():
                node.fill("noop", count, at=datetime.now(UTC))
                if node.scalar("SELECT count(*) FROM backroom_items") != count:
                    raise AssertionError("The items do not wait in the store, as scheduled ones do.")
                node.settle()
                released = time.time()
            rate = count / node.wait_for(count)
        return {
            "rate": rate,
            "memory": peak.megabytes,
            "first": (min(node.probe.starts[:count]) - released) * 1000,
        }


_MILLION = measure("a million", due_at_once, items=1_000_000)
_TENTH = measure("100,000", due_at_once, items=100_000)

ROWS = [
    Row("Drain a million due at once", "items/s", _MILLION["rate"], _TENTH.part("rate"), 0.8),
    Row("A worker's peak memory meanwhile", "MB", _MILLION["memory"], _TENTH.part("memory"), at_most=1.2),
    Row("Until the first of them starts", "ms", _MILLION["first"], _TENTH.part("first")),
]

"""Interfaces, and a node's life"""

import asyncio
import json
import os
import re
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

from benchmarks import usage
from benchmarks.comparison import Bench, Row, measure
from benchmarks.system import ROOT, System, payloads, wait_until
from benchmarks.systems.celery import Celery
from benchmarks.systems.pgqueuer import PgQueuer
from benchmarks.systems.session import Session, timed

Calls = list[dict[str, Any]]
Figures = dict[str, float]

_APP = "benchmarks.apps.features"
_PAGES = [
    *(
        "/",
        "/queues/standard",
        "/tasks/noop",
        "/items",
        "/items?state=done",
        "/items?state=scheduled",
        "/broken",
    ),
    *("/api/v1/queues", "/api/v1/items", "/api/v1/items?owner=ann", "/api/v1/broken"),
]
_AT_ONCE = 50
_IDLE_SECONDS = 3


def _python(bench: Bench, node: Session) -> Figures:
    noop = node.app.noop

    async def in_turn(calls: Calls) -> None:
        for call in calls:
            await noop.aenqueue(**call)

    async def at_once(calls: Calls) -> None:
        await asyncio.gather(*(in_turn(calls[first::_AT_ONCE]) for first in range(_AT_ONCE)))

    few, many = bench.size(1500), bench.size(40_000)
    return {
        "enqueue": node.enqueue_rate(few, lambda calls: [noop.enqueue(**call) for call in calls]),
        "aenqueue": node.enqueue_rate(few, lambda calls: asyncio.run(in_turn(calls))),
        "at once": node.enqueue_rate(2 * few, lambda calls: asyncio.run(at_once(calls))),
        "enqueue_many": node.enqueue_rate(many, noop.enqueue_many),
        "aenqueue_many": node.enqueue_rate(many, lambda calls: asyncio.run(noop.aenqueue_many(calls))),
        "plain handlers": node.drain("noop", many),
        "async handlers": node.drain("awaited", bench.size(15_000)),
    }


def _commands(bench: Bench, node: Session) -> Figures:
    def python(*words: str, given: bytes = b"") -> None:
        command = [sys.executable, *words]
        subprocess.run(
            command, cwd=ROOT, env=node.environment, input=given, stdout=subprocess.DEVNULL, check=True
        )

    enqueue = ("-m", "backroom", "enqueue", f"{_APP}:bg", "noop")
    script = f"from {_APP} import noop; noop.enqueue(0, 'a')"

    loader = f"import json, sys; from {_APP} import noop; noop.enqueue_many(map(json.loads, sys.stdin))"
    count = bench.size(50_000)
    lines = "\n".join(map(json.dumps, payloads(range(count)))).encode()

    return {
        "command": 1 / node.enqueue_rate(1, lambda _: python(*enqueue, "n=0", "text=a")),
        "a Python script": 1 / node.enqueue_rate(1, lambda _: python("-c", script)),
        "file": node.enqueue_rate(count, lambda _: python(*enqueue, "--file", "-", given=lines)),
        "a script's enqueue_many": node.enqueue_rate(count, lambda _: python("-c", loader, given=lines)),
    }


def _rest(bench: Bench, node: Session, request: Callable[..., bytes]) -> Figures:
    def singly(calls: Calls) -> None:
        for call in calls:
            request("/api/v1/tasks/noop/enqueue", json.dumps({"args": call}).encode())

    def in_bulk(calls: Calls) -> None:
        for start in range(0, len(calls), 10_000):
            request(
                "/api/v1/tasks/noop/enqueue_many",
                json.dumps({"calls": calls[start : start + 10_000]}).encode(),
            )

    return {
        "REST": node.enqueue_rate(bench.size(300), singly),
        "REST in bulk": node.enqueue_rate(bench.size(30_000), in_bulk),
    }


def _pages(bench: Bench, node: Session, request: Callable[..., bytes]) -> Figures:
    figures: Figures = {}
    for size, added in (("a tenth", 1), ("tenfold", 9)):
        node.add_history(bench.size(10_000) * added)
        node.add_broken(bench.size(2000) * added)
        node.add_waiting(bench.size(2000) * added)
        for path in _PAGES:
            figures[f"{path}, {size}"] = statistics.median(timed(request, path) for _ in range(7)) * 1000
    return figures


def interfaces(bench: Bench) -> Figures:
    with Session(bench.cluster, module=_APP) as node:
        node.start()
        with node.client() as request:
            figures = _pages(bench, node, request) | _rest(bench, node, request)
        return figures | _python(bench, node) | _commands(bench, node)


def _log_statements(queue: System) -> None:
    queue.sql.execute(f"ALTER DATABASE {queue.sql.info.dbname} SET log_statement = 'all'")


def _idle(queue: System) -> Figures:
    """What a node with one worker uses while there is nothing to do."""
    time.sleep(1)
    processes = usage.family(queue.processes[0].pid)
    with queue.cluster.postgres.log_file.open("rb") as log:
        log.seek(0, os.SEEK_END)
        before = usage.cpu_seconds(processes)
        time.sleep(_IDLE_SECONDS)
        cpu = usage.cpu_seconds(processes) - before
        statements = len(re.findall(rb"LOG: +(?:statement|execute)", log.read()))
    return {"cpu": 100 * cpu / _IDLE_SECONDS, "statements": statements / _IDLE_SECONDS}


def _first_item(queue: System, start: Callable[[], None]) -> float:
    queue.enqueue_many("noop", payloads([0]))
    return timed(start) + timed(queue.wait_for, 1)


def _take_over(node: Session) -> float:
    """Seconds from the death of one of two nodes until items of every partition have run."""
    node.start_node(1)
    wait_until(node.is_balanced, 120, pause=0.05)
    node.begin()
    killed = node.processes.pop(0)
    os.killpg(killed.pid, signal.SIGKILL)
    began = time.perf_counter()
    killed.wait()
    for call in payloads(range(100)):
        node.enqueue("noop", call)
    node.wait_for(100)
    return time.perf_counter() - began


def life(bench: Bench) -> Figures:
    with Session(bench.cluster, module=_APP) as node:
        _log_statements(node)
        figures = {"start": _first_item(node, lambda: node.start_node(1))} | _idle(node)
        return figures | {
            "take over": _take_over(node),
            "ZooKeeper's timeout": node.bg.settings.zookeeper_timeout,
        }


def celery_start(bench: Bench) -> float:
    with Celery(bench.cluster, workers=1) as queue:
        return _first_item(queue, queue.start)


def pgqueuer_idle(bench: Bench) -> Figures:
    with PgQueuer(bench.cluster, workers=1, poll=0.01) as queue:
        _log_statements(queue)
        _first_item(queue, queue.start)
        return _idle(queue)


_ALL, _LIFE = measure("interfaces", interfaces), measure("life", life)
_POLLING = measure("PgQueuer polling every 10 ms", pgqueuer_idle)
_ONE, _MANY = _ALL["enqueue"], _ALL["enqueue_many"]

ROWS = [
    Row("aenqueue", "calls/s", _ALL["aenqueue"], _ONE),
    Row(f"aenqueue, {_AT_ONCE} at once", "calls/s", _ALL["at once"], _ONE),
    Row("aenqueue_many", "items/s", _ALL["aenqueue_many"], _MANY),
    Row("Drain with async handlers", "items/s", _ALL["async handlers"], _ALL["plain handlers"]),
    Row("REST enqueue", "calls/s", _ALL["REST"], _ONE),
    Row("REST enqueue_many", "items/s", _ALL["REST in bulk"], _MANY),
    Row("backroom enqueue", "s", _ALL["command"], _ALL["a Python script"]),
    Row("backroom enqueue --file, with its start", "items/s", _ALL["file"], _MANY),
    Row("backroom enqueue --file, beside a script", "items/s", _ALL["file"], _ALL["a script's enqueue_many"]),
    *(
        Row(
            f"GET {path} at ten times the size",
            "ms",
            _ALL[f"{path}, tenfold"],
            _ALL.part(f"{path}, a tenth", "a tenth"),
            at_most=2,
        )
        for path in _PAGES
    ),
    Row("From a node's start to its first item", "s", _LIFE["start"], measure("Celery", celery_start)),
    Row("An idle node's CPU", "%", _LIFE["cpu"], _POLLING.part("cpu")),
    Row("An idle node's statements", "a second", _LIFE["statements"], _POLLING.part("statements")),
    Row(
        "Until work resumes after kill -9", "s", _LIFE["take over"], _LIFE["ZooKeeper's timeout"], at_most=1.3
    ),
]

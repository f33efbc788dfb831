"""Works out each queue's part of the status."""

from backroom.admin.status_model import PartitionStatus, QueueStatus
from backroom.admin.status_sources import Logged, Stored
from backroom.backend import Backend
from backroom.items.controls import Controls, Scope
from backroom.nodes.model import NodeEntry


def describe(
    backend: Backend, stored: Stored | None, logged: Logged, entries: list[NodeEntry] | None
) -> list[QueueStatus]:
    queues = [_declared(backend, name) for name in _queue_names(backend, stored)]
    if stored:
        owners = _owners(stored, entries)
        for queue in queues:
            _add_controls(backend, queue, stored.controls)
            _add_partitions(queue, stored, logged, owners)
            _add_counts(backend, queue, stored, logged, owners)
    return queues


def _owners(stored: Stored, entries: list[NodeEntry] | None) -> dict[str, str]:
    """The node of each live worker. Without the registry, their own reports must do."""
    if entries is None:
        return {worker: report.node for worker, report in stored.reports.items()}
    return {worker.id: entry.name for entry in entries for worker in entry.workers}


def _queue_names(backend: Backend, stored: Stored | None) -> list[str]:
    used = set()
    if stored:
        counts = stored.census
        used = {*counts.due, *counts.scheduled, *counts.held, *(group.queue for group in counts.broken)}
        used |= {row.queue for row in stored.partitions}
    return [*backend.catalog.queues, *sorted(used - backend.catalog.queues.keys())]


def _declared(backend: Backend, name: str) -> QueueStatus:
    if spec := backend.catalog.queues.get(name):
        served = {task.role for task in backend.catalog.tasks.values() if task.queue.name == name}
        return QueueStatus(
            name=name, roles=sorted(served or [spec.role]), threads=spec.threads, topic=spec.topic
        )
    return QueueStatus(name=name, roles=[])


def _tasks_of(backend: Backend, queue: str) -> list[str]:
    return [name for name, task in backend.catalog.tasks.items() if task.queue.name == queue]


def _add_controls(backend: Backend, queue: QueueStatus, found: Controls) -> None:
    scope = Scope("queue", queue.name)
    queue.paused = found.pause_of("", queue.name) is not None
    queue.max_running, queue.rate = found.get(scope, "max_running"), found.get(scope, "rate")
    queue.paused_tasks = [
        task for task in _tasks_of(backend, queue.name) if found.get(Scope("task", task), "paused")
    ]


def _add_partitions(queue: QueueStatus, stored: Stored, logged: Logged, owners: dict[str, str]) -> None:
    queue.partitions = [
        PartitionStatus(
            number=row.number,
            position=row.position,
            lag=logged.lags.get(row.id),
            worker=row.worker if row.worker in owners else None,
            node=owners.get(row.worker or ""),
            halted=row.halted,
        )
        for row in stored.partitions
        if row.queue == queue.name
    ]
    queue.halted = next((each.halted for each in queue.partitions if each.halted), None)


def _add_counts(
    backend: Backend, queue: QueueStatus, stored: Stored, logged: Logged, owners: dict[str, str]
) -> None:
    name, counts, now = queue.name, stored.census, backend.store.now()
    claimed = {each.id: each.started or now for each in stored.claimed if each.queue == name}
    reported = {
        each.id: each.started
        for worker, report in stored.reports.items()
        for each in report.running
        if each.queue == name and worker in owners
    }
    # What runs with no row yet is still ahead of its partition's position.
    in_log = max(0, sum(each.lag or 0 for each in queue.partitions) - len(reported.keys() - claimed.keys()))
    queue.ready = in_log + counts.due[name]
    queue.scheduled, queue.held = counts.scheduled[name], counts.held[name]
    queue.broken = sum(group.rows for group in counts.broken if group.queue == name)
    queue.running = len(claimed | reported)
    queue.longest_running = max((now - started for started in reported.values()), default=None)
    queue.recently_ended = stored.recently_ended.get(name, 0)
    since = [logged.enqueued.get(row.id) for row in stored.partitions if row.queue == name and in_log]
    since.append(counts.due_since.get(name))
    queue.oldest_age = max((max(0, now - each) for each in since if each is not None), default=None)

"""Decides what in an app's status needs attention, and in which order."""

from collections.abc import Iterator, Mapping

from backroom.admin.status_model import AppStatus, BrokenCause, Concern, QueueStatus
from backroom.admin.wording import counted, duration

_STALLED_AFTER = 60.0
_LATE_AFTER = 60.0
_BEHIND_AFTER = 300.0
_NEW_FOR = 15 * 60.0
_SEVERITIES = ("critical", "warning", "notice")
_KINDS = ("service", "halted", "role", "stalled", "job", "broken", "backlog", "paused", "draining")


def concerns(status: AppStatus, causes: list[BrokenCause], last_broke: Mapping[str, float]) -> list[Concern]:
    """`causes` has the largest group first, and `last_broke` a time for each queue with broken items."""
    found = [*_of_cluster(status), *_of_jobs(status)]
    for queue in status.queues:
        found += _of_queue(status, queue)
        if queue.name in last_broke:
            worst = next(cause for cause in causes if cause.queue == queue.name)
            found.append(_of_broken(queue, worst, status.now - last_broke[queue.name]))
    return sorted(found, key=lambda each: (_SEVERITIES.index(each.severity), _KINDS.index(each.kind)))


def _of_cluster(status: AppStatus) -> Iterator[Concern]:
    for service in status.services:
        if not service.up:
            yield Concern(
                severity="critical", kind="service", subject=service.name, message=service.problem or ""
            )
    for role in status.roles_without_node:
        message = f'No live node has the role "{role}". Start one with: backroom run --role {role}'
        yield Concern(severity="critical", kind="role", subject=role, message=message)
    if status.paused:
        yield Concern(severity="warning", kind="paused", subject="", message="The whole app is paused.")
    for node in status.nodes:
        if node.draining:
            message = f'The node "{node.name}" is draining, and takes no work.'
            yield Concern(severity="notice", kind="draining", subject=node.name, message=message)


def _of_jobs(status: AppStatus) -> Iterator[Concern]:
    for job in status.jobs:
        if job.overdue > _LATE_AFTER:
            message = f'The job "{job.name}" is late: it was due {duration(job.overdue)} ago.'
            yield Concern(severity="warning", kind="job", subject=job.name, message=message)
        if job.failing and job.state != "paused":
            error = (job.error or "").partition("\n")[0][:300]
            message = f'The job "{job.name}" is failing. {error}'
            yield Concern(severity="warning", kind="job", subject=job.name, message=message)


def _of_queue(status: AppStatus, queue: QueueStatus) -> Iterator[Concern]:
    name, age = queue.name, queue.oldest_age or 0
    ready = counted(queue.ready or 0, "item")
    waiting = f"{ready} ready, the oldest for {duration(age)}"
    if queue.halted:
        yield Concern(severity="critical", kind="halted", subject=name, message=queue.halted)
    elif queue.paused:
        if not status.paused:
            message = f'The queue "{name}" is paused, with {ready} ready.'
            yield Concern(severity="notice", kind="paused", subject=name, message=message)
    elif queue.paused_tasks:
        message = f'In the queue "{name}", these tasks are paused: {", ".join(queue.paused_tasks)}.'
        yield Concern(severity="notice", kind="paused", subject=name, message=message)
    elif age > _STALLED_AFTER and not (queue.running or queue.recently_ended or queue.rate):
        message = f'The queue "{name}" has stalled: {waiting}, and nothing runs.'
        yield Concern(severity="critical", kind="stalled", subject=name, message=message)
    elif age > _BEHIND_AFTER:
        message = f'The queue "{name}" is behind: {waiting}.'
        yield Concern(severity="warning", kind="backlog", subject=name, message=message)


def _of_broken(queue: QueueStatus, worst: BrokenCause, since_last: float) -> Concern:
    share = "All" if worst.count == queue.broken else f"{worst.count:,} of them"
    return Concern(
        severity="warning" if since_last < _NEW_FOR else "notice",
        kind="broken",
        subject=queue.name,
        message=f'The queue "{queue.name}" has {counted(queue.broken or 0, "broken item")}, the latest from '
        f"{duration(since_last)} ago. {share} in {worst.task}: {worst.cause}",
    )

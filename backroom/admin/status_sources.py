"""What the store and the log say about an app, before it is put together as its status."""

from dataclasses import dataclass, field

from backroom.admin.status_model import JobHealth
from backroom.backend import Backend
from backroom.items import backlog, census, controls, model, series, signals
from backroom.items.controls import Controls
from backroom.items.partitions import PartitionRow
from backroom.jobsched import overview


@dataclass
class Stored:
    """What the store says."""

    partitions: list[PartitionRow]
    controls: Controls
    reports: dict[str, signals.Report]
    claimed: list[census.Claimed]
    census: census.Census
    recently_ended: dict[str, int]
    jobs: list[JobHealth]


@dataclass
class Logged:
    """What the log says, by the partition's id."""

    lags: dict[str, int] = field(default_factory=dict)
    enqueued: dict[str, float | None] = field(default_factory=dict)


def read_store(backend: Backend, rows: list[PartitionRow], exact: bool) -> Stored:
    counts = census.take(backend, exact=exact)
    with backend.store.read() as connection:
        settings = controls.read(connection, backend)
        ended = series.recently_ended(connection, backend.app, backend.store.now())
    return Stored(
        rows, settings, signals.reports(backend), census.running(backend), counts, ended, _jobs(backend)
    )


def _jobs(backend: Backend) -> list[JobHealth]:
    return [
        JobHealth(
            name=job.name,
            state=job.state,
            overdue=job.overdue,
            failing=job.last_outcome == model.BROKEN or job.disabled is not None,
            error=job.disabled or job.last_error,
            lateness=job.lateness,
            duration=job.last_duration,
            last_success=job.last_success.timestamp() if job.last_success else None,
        )
        for job in (overview.overview(backend, schedules=False) if backend.catalog.jobs else ())
    ]


def read_log(backend: Backend, rows: list[PartitionRow]) -> Logged:
    lags = backlog.lags(backend, rows)
    waiting = [row for row in rows if lags[row.id] and not row.halted]
    return Logged(lags, {row.id: backlog.first_enqueued(backend, row) for row in waiting})

"""Its worker keeps to one thread as long as that makes progress, so commits overlap later items."""

import itertools
import os
import socket

from sqlalchemy import text

from backroom import Context, Retry
from backroom.store.pipeline import Pipeline
from backroom.store.sql import driver_of
from tests.support.app import make_app, metadata, prefer_one_thread, wait_at_gate, write  # noqa: F401

bg = make_app(partitions=1)
_to_cut, _blocks = set(), itertools.count()


@bg.on_worker_start
def watch_commits():
    prefer_one_thread()
    send = Pipeline.send

    def send_and_cut(pipeline, calls):
        send(pipeline, calls)
        if (driver := pipeline._driver) in _to_cut:
            with socket.socket(fileno=os.dup(driver.fileno())) as duplicate:
                duplicate.shutdown(socket.SHUT_RDWR)

    Pipeline.send = send_and_cut


@bg.task(retry=Retry(attempts=1), key=lambda n: n % 500)
def work(ctx: Context, n: int, fault: str = "") -> bool:
    """Return whether the commit could overlap."""
    write(ctx, n)
    if fault == "commit":
        ctx.db.execute(text("INSERT INTO checked_at_commit VALUES (1), (1)"))
    elif fault == "raise":
        raise ValueError("as asked")
    elif fault == "cut" and not (mark := bg.settings.dir.parent / f"cut-{n}").exists():
        mark.touch()
        _to_cut.add(driver_of(ctx.db))
    elif fault == "block" and ctx._attempt.may_overlap and next(_blocks) == 0:
        wait_at_gate(bg, "one")
    return ctx._attempt.may_overlap

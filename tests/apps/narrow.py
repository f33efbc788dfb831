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
_to_cut, _unsendable, _blocks = set(), set(), itertools.count()


@bg.on_worker_start
def watch_commits():
    prefer_one_thread()
    send = Pipeline.send_commit

    def send_badly(pipeline, calls, **options):
        if pipeline._driver in _unsendable:
            _unsendable.remove(pipeline._driver)
            raise OverflowError("before anything was sent")
        send(pipeline, calls, **options)
        if (driver := pipeline._driver) in _to_cut:
            with socket.socket(fileno=os.dup(driver.fileno())) as duplicate:
                duplicate.shutdown(socket.SHUT_RDWR)

    Pipeline.send_commit = send_badly


@bg.task(retry=Retry(attempts=1), key=lambda n: n % 500)
def work(ctx: Context, n: int, fault: str = "") -> bool:
    """Return whether the commit could overlap."""
    write(ctx, n)
    if fault == "commit":
        ctx.db.execute(text("INSERT INTO checked_at_commit VALUES (1), (1)"))
    elif fault == "unsendable":
        _unsendable.add(driver_of(ctx.db))
    elif fault == "wait":
        ctx.db.execute(text("INSERT INTO checked_at_commit VALUES (2)"))
    elif fault == "raise":
        raise ValueError("as asked")
    elif fault == "cut" and not (mark := bg.settings.dir.parent / f"cut-{n}").exists():
        mark.touch()
        _to_cut.add(driver_of(ctx.db))
    elif fault == "block" and ctx._attempt.may_overlap and next(_blocks) == 0:
        wait_at_gate(bg, "one")
    return ctx._attempt.may_overlap

"""Stops attempts that time out or are cancelled: first by asking, then by retiring the worker."""

import logging
import sys
import traceback
from collections.abc import Callable, Iterable
from time import monotonic

from backroom.execution import outcomes
from backroom.execution.lane import Lane
from backroom.execution.work import Attempt, Ending, Site, Stop
from backroom.items import transitions

logger = logging.getLogger("backroom")


class Watchdog:
    def __init__(self, site: Site, lanes: Iterable[Lane], retire: Callable[[], None]) -> None:
        self._site, self._lanes, self._retire = site, list(lanes), retire
        self._grace = site.backend.settings.stop_grace
        self.stuck: set[Attempt] = set()

    def check(self) -> float:
        now = monotonic()
        attempts = [attempt for lane in self._lanes for attempt in lane.attempts()]
        for attempt in attempts:
            if attempt.context is None:
                continue
            if attempt.stop is None:
                cancelled = self._site.cancelled
                if cancelled and any(work.item.id in cancelled for work in attempt.in_handler()):
                    ask_to_stop(attempt, Stop.CANCEL)
                elif now > attempt.deadline:
                    ask_to_stop(attempt, Stop.TIMEOUT)
            elif attempt.stop_asked and now > attempt.stop_asked + self._grace and attempt not in self.stuck:
                self._give_up_on(attempt)
        self.stuck = self.stuck.intersection(attempts)
        self._site.warm.return_stale()
        return 0.05 if attempts else 0.2

    def _give_up_on(self, attempt: Attempt) -> None:
        logger.error(
            "%s did not stop within %g s of being asked, so its worker is replaced. Check ctx.stopping.",
            attempt.task.name,
            self._grace,
            extra={"item": attempt.works[0].item.id},
        )
        self.stuck = self.stuck | {attempt}
        if transaction := attempt.transaction:
            transaction.sever()
        self._retire()


def ask_to_stop(attempt: Attempt, reason: Stop) -> None:
    if attempt.stop is None:
        attempt.stop_asked, attempt.stop = monotonic(), reason
        if bridge := attempt.bridge:
            bridge.cancel()
        if transaction := attempt.transaction:
            transaction.interrupt()


def abandon(lane: Lane) -> None:
    """Just before the process ends: finish the attempts whose handlers have not returned."""
    for unanswered in list(lane.unconfirmed):
        if transaction := unanswered.transaction:
            transaction.sever()
    for runner in lane.runners:
        if (attempt := runner.attempt) is None or runner.thread is None:
            continue
        context = attempt.context
        ask_to_stop(attempt, Stop.SHUTDOWN)
        if transaction := attempt.transaction:
            transaction.sever()
        frame = sys._current_frames().get(runner.thread.ident or 0)
        where = "It was stuck at:\n" + "".join(traceback.format_stack(frame, limit=20))
        unfinished = [work for work in attempt.works if work.ending is Ending.UNSTARTED]
        for work in unfinished:
            if context is None:
                work.item = transitions.postponed(work.item, attempt.site.backend.store.now())
                work.ending = Ending.UNSURE
            elif attempt.task.bulk and len(unfinished) > 1 and attempt.stop is Stop.TIMEOUT:
                work.item = transitions.orphaned(work.item, None, attempt.site.backend.store.now())
                work.ending = Ending.WRITE
            elif work is context._work:
                outcomes.conclude(attempt, work, outcomes.Stopped(where), context._notes)
        attempt.ended = monotonic()
        lane.finished.append(attempt)

"""How many of a lane's threads take work. No I/O.

Threads that run very short items spend their time passing the GIL around, and fewer can be quicker. So
under a backlog of such items the lane now and then tries one, then half, and stays where it keeps up.
"""

_SAMPLE_TIME = 0.05
_SAMPLE_UNITS = 2
"""A sample has so many seconds and so many units for each thread."""
_WORTH_TRYING = 1000
"""Items a second. At less, the threads hardly meet."""
_KEEPS_UP = 0.85
_TRY_EVERY = 5.0
_STALL = 0.02


class Width:
    def __init__(self, most: int) -> None:
        self.threads = self._most = most
        self._full_rate = 0.0
        """Items a second, when all the threads last ran."""
        self._try_at = 0.0
        self._changed_at = self._clean_from = self._progress_at = 0.0
        self._units = self._items = self._busy = 0.0

    def note(self, began: float, ended: float, units: int, items: int, busy: float) -> None:
        """Units have come back: when the first began and the last ended, and their seconds in all."""
        self._progress_at = ended
        if began < self._changed_at:
            # They ran beside another number of threads, and so did those that began before they ended.
            self._clean_from = ended
            self._start_sample()
        elif began >= self._clean_from:
            self._units += units
            self._items += items
            self._busy += busy

    def adjust(self, now: float, unit_time: float, *, has_backlog: bool) -> None:
        is_full = self.threads == self._most
        if not is_full and (now >= self._try_at or now - self._progress_at > _STALL + 2 * unit_time):
            self._change(self._most, now)
        elif self._busy >= _SAMPLE_TIME * self.threads and self._units >= _SAMPLE_UNITS * self.threads:
            rate = self.threads * self._items / self._busy
            # What is left of the sample steadies the next.
            self._units, self._items, self._busy = self._units * 0.8, self._items * 0.8, self._busy * 0.8
            if is_full and has_backlog and rate >= _WORTH_TRYING and now >= self._try_at:
                self._full_rate, self._try_at = rate, now + _TRY_EVERY
                self._change(1, now)
            elif not is_full and rate < self._full_rate * _KEEPS_UP:
                half = self._most // 2
                self._change(half if self.threads < half else self._most, now)

    def _change(self, threads: int, now: float) -> None:
        self.threads = threads
        self._changed_at = self._clean_from = self._progress_at = now
        self._start_sample()

    def _start_sample(self) -> None:
        self._units = self._items = self._busy = 0.0

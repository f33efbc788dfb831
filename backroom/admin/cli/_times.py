"""Times and durations, as people type and read them."""

import re
import time
from datetime import UTC, datetime, timedelta

import click

from backroom.admin import wording

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_PART = re.compile(r"(\d+(?:\.\d+)?) *(ms|[dhms]|$) *")


def _seconds(typed: str) -> float | None:
    if not typed or _PART.sub("", typed):
        return None
    return sum(float(number) * _UNITS[unit or "s"] for number, unit in _PART.findall(typed))


class _Duration(click.ParamType):  # type: ignore[type-arg]
    name = "duration"

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> float:
        seconds = _seconds(str(value))
        if seconds is None:
            self.fail(f"{value!r} is not a duration such as 30, 90s, 15m, 1h30m or 2d.", param, ctx)
        return seconds


class _Moment(click.ParamType):  # type: ignore[type-arg]
    name = "time"

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> datetime:
        try:
            moment = datetime.fromisoformat(str(value))
        except ValueError:
            self.fail(f"{value!r} is not a time such as 2030-01-31T08:00+01:00.", param, ctx)
        if moment.tzinfo is None:
            self.fail(f"{value!r} has no time zone. Add Z for UTC, or an offset such as +01:00.", param, ctx)
        return moment


class _Since(_Moment):
    name = "time|duration"

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> datetime:
        seconds = _seconds(str(value))
        if seconds is None:
            return super().convert(value, param, ctx)
        return datetime.fromtimestamp(max(0, time.time() - seconds), UTC)


DURATION, MOMENT, SINCE = _Duration(), _Moment(), _Since()


def span(length: float | timedelta | None) -> str | None:
    if length is None:
        return None
    return wording.duration(length.total_seconds() if isinstance(length, timedelta) else length)


def when(moment: datetime | float | None) -> str | None:
    """In the local zone, to the second."""
    if moment is None:
        return None
    aware = moment if isinstance(moment, datetime) else datetime.fromtimestamp(moment, UTC)
    return f"{aware.astimezone():%Y-%m-%d %H:%M:%S %Z}"

"""Runs a steady mixed load on the cluster, and fails unless what the node and its tables use levels off."""

import argparse
import contextlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import usage
from benchmarks.system import payloads
from benchmarks.systems.backroom import Backroom
from devcluster import Cluster

Sample = dict[str, float]

_SAMPLES = 120
_GROWTH = 1.1
# Growth below these is noise, whatever its share: a pool opens a connection, or a table gains a few pages.
_SLACK = {"MB": 2, "threads": 2, "descriptors": 4, "rows": 100, "items": 100}
# The charts keep samples for a week, so this table levels off later than any soak ends.
_CHARTS = "backroom_samples"
_MIX: list[tuple[str, dict[str, object]]] = [
    *[("noop", {})] * 3,
    *[(task, {}) for task in ("keyed", "retried", "insert", "parent", "awaited")],
    ("noop", {"delay": 2}),
    ("noop", {"owner": "ann", "files": {"note": b"some text"}}),
]


def _sample(queue: Backroom) -> Sample:
    node, *workers = usage.family(queue.processes[0].pid)
    found: Sample = {}
    for name, processes in (("Supervisor", [node]), ("Workers", workers)):
        found[f"{name}, MB"] = sum(map(usage.memory, processes))
        found[f"{name}, threads"] = sum(process.num_threads() for process in processes)
        found[f"{name}, descriptors"] = sum(process.num_fds() for process in processes)
    found["History, items"] = float(queue.scalar("SELECT coalesce(sum(count), 0) FROM backroom_history"))
    tables = (
        "SELECT relname, pg_total_relation_size(relid) FROM pg_stat_user_tables WHERE relname ^@ 'backroom_'"
    )
    for table, size in sorted(queue.sql.execute(tables).fetchall()):
        if table == _CHARTS:
            continue
        found[f"{table}, rows"] = queue.scalar(f"SELECT count(*) FROM {table}")
        found[f"{table}, MB"] = size / usage.MB
    return found


def _load(queue: Backroom, seconds: float, rate: int) -> list[Sample]:
    samples: list[Sample] = []
    count, began = int(seconds * rate), time.monotonic()
    for n in range(count):
        time.sleep(max(0, began + n / rate - time.monotonic()))
        task, using = _MIX[n % len(_MIX)]
        getattr(queue.app, task).using(**using).enqueue(**payloads([n])[0])
        if n >= count * len(samples) / _SAMPLES:
            samples.append(_sample(queue))
    queue.wait_until_all_ran(count)
    queue.probe.check_each_ran_once(count)
    queue.check_ledger(sum(_MIX[n % len(_MIX)][0] == "insert" for n in range(count)))
    print(f"{count:,} items in {time.monotonic() - began:,.0f} s, each run once.\n")
    return samples


def _report(samples: list[Sample]) -> list[str]:
    """Print the median of each third, and return what still grows. The first third includes the warm-up."""
    third, growing = len(samples) // 3, []
    print("| | First third | Second | Last | |\n| --- | --: | --: | --: | --- |")
    for name in samples[0]:
        figures = [sample[name] for sample in samples]
        first, second, last = (statistics.median(figures[n * third : (n + 1) * third]) for n in range(3))
        grows = last > second * _GROWTH and last - second > _SLACK[name.rpartition(", ")[2]]
        if grows:
            growing.append(name)
        if grows or max(figures) > 0.5:
            print(
                f"| {name} | {first:,.1f} | {second:,.1f} | {last:,.1f} | {'grows' if grows else 'level'} |"
            )
    return growing


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--rate", type=int, default=100, help="items a second")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--attach", type=Path, metavar="FOLDER", help="use the cluster of `make cluster-up`")
    given = parser.parse_args()
    seconds = given.minutes * 60
    # Every limit is reached in the first third. Job runs are few, so only their age prunes them.
    settings = {
        "history_items": max(1, int(seconds * given.rate / 12)),
        "history_age": seconds / 10,
        "log_trim_age": seconds / 12,
    }
    with contextlib.ExitStack() as stack:
        if given.attach:
            cluster = Cluster.attach(given.attach)
        else:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="backroom-bench-")))
            cluster = stack.enter_context(Cluster(folder, quick_start=False))
        queue = Backroom(cluster, workers=given.workers, module="benchmarks.apps.mixed", settings=settings)
        stack.enter_context(queue).start()
        growing = _report(_load(queue, seconds, given.rate))
    if growing:
        sys.exit(f"These have not levelled off: {'; '.join(growing)}.")


if __name__ == "__main__":
    main()

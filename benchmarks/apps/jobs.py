"""Many one-second jobs, a batch and an extract."""

from sqlalchemy import text as sql

from backroom import BatchContext, Context, Every, Row
from benchmarks.apps import make
from benchmarks.probe import slot_of_run

bg, ran, given = make()
SELECT = "SELECT id, total, customer FROM invoice ORDER BY id"
_UPDATE = sql("UPDATE invoice SET paid = paid + 1 WHERE id = :id")


def _declare_job(number: int) -> None:
    @bg.job(Every(1), name=f"tick{number}", missed="all", overlap="parallel")
    def tick(ctx: Context) -> None:
        ran(slot_of_run(given, number, ctx.due.timestamp()))


for each in range(given.get("jobs", 0)):
    _declare_job(each)


@bg.task
def noop(ctx: Context, n: int, text: str) -> None:
    ran(n)


@bg.batch(
    select="SELECT id, total FROM invoice WHERE id BETWEEN :low AND :high", split_by="invoice.id", threads=2
)
def settle(ctx: BatchContext, record: Row) -> None:
    ran(record.id)
    ctx.db.execute(_UPDATE, {"id": record.id})


@bg.extract(select=SELECT, file=f"{given['folder']}/extract.csv")
def export(ctx: BatchContext, record: Row) -> Row:
    ran(record.id)
    return record

"""The handlers' connections must answer as psycopg's own do, in fewer round trips."""

import random
import threading
from datetime import date
from decimal import Decimal

import psycopg
import pytest
from sqlalchemy import make_url

from backroom.store.engines import make_handlers_engine
from tests.support.deployment import eventually

INSERT = "INSERT INTO things (n) VALUES (%s) RETURNING n"


@pytest.fixture
def plain(postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as driver:
        driver.execute("CREATE TABLE things (n bigint UNIQUE, note text, price numeric, day date)")
        yield driver


@pytest.fixture
def driver(plain, postgres_url):
    """In a transaction, in which INSERT has run often enough to be prepared."""
    engine = make_handlers_engine(make_url(postgres_url))
    with engine.connect() as connection:
        driver = connection.connection.driver_connection
        for _ in range(10):
            driver.execute(INSERT, [None])
        driver.execute("DELETE FROM things")
        yield driver
        driver.backroom_pipeline.deferred = ()
    engine.dispose()


def numbers(driver):
    return [n for (n,) in driver.execute("SELECT n FROM things ORDER BY n")]


def copy(driver):
    with driver.cursor().copy("COPY things (n) FROM STDIN") as rows:
        rows.write_row([2])


def in_psycopgs_pipeline(driver):
    with driver.pipeline():
        driver.execute(INSERT, [2])


def in_a_block(driver):
    with driver.transaction():
        driver.execute(INSERT, [2])


WRITES = {
    "prepared": lambda driver: driver.execute(INSERT, [2]),
    "binary": lambda driver: driver.execute(INSERT, [2], binary=True),
    "new": lambda driver: driver.execute("INSERT INTO things (n) VALUES (2)"),
    "many": lambda driver: driver.cursor().executemany(INSERT, [[n] for n in range(2, 20)]),
    "another cursor": lambda driver: psycopg.ClientCursor(driver).execute(INSERT, [2]),
    "stream": lambda driver: list(driver.cursor().stream(INSERT, [2])),
    "copy": copy,
    "pipeline": in_psycopgs_pipeline,
    "block": in_a_block,
}


@pytest.mark.parametrize("way", WRITES)
def test_no_write_overtakes_a_deferred_savepoint(driver, way):
    driver.execute(INSERT, [1])
    driver.backroom_pipeline.defer(b"SAVEPOINT item")
    WRITES[way](driver)
    assert 2 in numbers(driver)
    driver.backroom_pipeline.run(b"ROLLBACK TO SAVEPOINT item")
    assert numbers(driver) == [1]


def test_a_statement_that_carries_a_savepoint_has_its_own_result_and_its_own_error(driver):
    driver.backroom_pipeline.defer(b"SAVEPOINT item")
    cursor = driver.execute(INSERT, [1])
    assert (cursor.fetchall(), cursor.rowcount, cursor.description[0].name) == ([(1,)], 1, "n")
    driver.backroom_pipeline.defer(b"RELEASE item", b"SAVEPOINT item")
    with pytest.raises(psycopg.errors.UniqueViolation):
        driver.execute(INSERT, [1])
    driver.backroom_pipeline.run(b"ROLLBACK TO SAVEPOINT item")
    assert numbers(driver) == [1]


def test_after_a_savepoint_that_failed_a_rollback_cannot_reach_the_one_before(driver):
    driver.backroom_pipeline.defer(b"SAVEPOINT item")
    driver.execute(INSERT, [1])
    driver.backroom_pipeline.defer(b"RELEASE missing", b"SAVEPOINT item")
    with pytest.raises(psycopg.errors.InvalidSavepointSpecification):
        driver.execute(INSERT, [2])
    with pytest.raises(psycopg.errors.InFailedSqlTransaction):
        driver.backroom_pipeline.run(b"ROLLBACK TO SAVEPOINT item")


@pytest.mark.parametrize(("count", "varied"), [(1, False), (2500, False), (300, True)])
def test_many_rows_arrive_as_through_psycopg(driver, plain, count, varied):
    chance = random.Random(count)

    def row(n):
        values = {"n": n * 40, "note": f"100% 'é' {n}", "price": Decimal(n) / 7, "day": date(2024, 1, 1)}
        return {name: None if varied and chance.random() < 0.3 else each for name, each in values.items()}

    rows, found = [row(n) for n in range(count)], []
    for each in (driver, plain):
        cursor = each.cursor()
        cursor.executemany("INSERT INTO things VALUES (%(n)s, %(note)s, %(price)s, %(day)s)", iter(rows))
        found.append((cursor.rowcount, set(each.execute("DELETE FROM things RETURNING *"))))
        each.commit()
    assert found[0] == found[1] == (count, {tuple(each.values()) for each in rows})


def test_a_bad_row_among_many_raises_its_own_error_and_leaves_the_connection_usable(driver):
    with pytest.raises(psycopg.errors.UniqueViolation, match=r"\(n\)=\(7\)"):
        driver.cursor().executemany(INSERT, [[n] for n in [*range(1200), 7, *range(2000, 3000)]])
    driver.rollback()
    assert numbers(driver) == []


@pytest.mark.parametrize("clearing", [None, "DEALLOCATE ALL", "DROP TABLE things"])
def test_a_prepared_statement_is_there_after_psycopg_has_dropped_its_plans(driver, clearing):
    for _ in range(2):
        driver.backroom_pipeline.prepare(b"answer", b"SELECT 42")
        driver.backroom_pipeline.prepare(b"answer", b"SELECT 42")
        assert driver.execute("EXECUTE answer").fetchall() == [(42,)]
        if clearing:
            driver.execute(clearing)
            driver.backroom_pipeline.prepare(b"answer", b"SELECT 42")
            assert driver.execute("EXECUTE answer").fetchall() == [(42,)]
        driver.rollback()


@pytest.mark.parametrize("way", ["prepared", "many"])
@pytest.mark.parametrize("deferred", [(), (b"SAVEPOINT item",)], ids=["alone", "with a savepoint"])
def test_a_lost_connection_is_an_operational_error(driver, plain, way, deferred):
    plain.execute("SELECT pg_terminate_backend(%s, 10000)", [driver.info.backend_pid])
    driver.backroom_pipeline.defer(*deferred)
    with pytest.raises(psycopg.OperationalError):
        WRITES[way](driver)
    assert driver.broken


@pytest.mark.parametrize("deferred", [(), (b"SAVEPOINT item",)], ids=["alone", "with a savepoint"])
def test_other_threads_run_and_can_cancel_while_a_statement_waits(driver, plain, deferred):
    sleep = "SELECT pg_sleep(%s)"
    for _ in range(10):
        driver.execute(sleep, [0.0])

    def cancel():
        sleeping = "SELECT 1 FROM pg_stat_activity WHERE pid = %s AND wait_event = 'PgSleep'"
        eventually(lambda: plain.execute(sleeping, [driver.info.backend_pid]).fetchone())
        driver.cancel_safe()

    canceller = threading.Thread(target=cancel)
    canceller.start()
    driver.backroom_pipeline.defer(*deferred)
    with pytest.raises(psycopg.errors.QueryCanceled):
        driver.execute(sleep, [60.0])
    canceller.join()

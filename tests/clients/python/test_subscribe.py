"""SUBSCRIBE from psycopg: bare, under COPY and behind a cursor."""

from contextlib import closing
from itertools import islice

import psycopg
import pytest


@pytest.fixture
def db(freshet, other):
    other.execute(
        """CREATE TABLE t (k int PRIMARY KEY, v text) WITH (RETAIN HISTORY FOR '1h');
        CREATE MATERIALIZED VIEW size AS SELECT count(*) FROM t;
        INSERT INTO t VALUES (1, 'a')"""
    )
    with closing(psycopg.connect(autocommit=True)) as connection:
        yield connection


def take(rows, count):
    """The next updates, which must share a time, without it and in order."""
    updates = list(islice(rows, count))
    assert len({update[0] for update in updates}) == 1
    return sorted(update[1:] for update in updates)


@pytest.mark.parametrize("binary", [False, True])
def test_a_bare_subscription_streams_until_it_is_closed(db, other, binary):
    with closing(db.cursor().stream("SUBSCRIBE TO size", binary=binary)) as rows:
        assert take(rows, 1) == [(1, 1)]
        other.execute("INSERT INTO t VALUES (2, 'b'), (3, 'c')")
        assert take(rows, 2) == [(-1, 1), (1, 3)]
    assert db.execute("SELECT 1").fetchone() == (1,)


def test_copy_streams_the_upserts_of_a_query(db, other):
    subscribe = "SUBSCRIBE (SELECT k, upper(v) FROM t WHERE k < %s) ENVELOPE UPSERT (KEY (k))"
    with pytest.raises(psycopg.errors.QueryCanceled):
        with db.cursor().copy(f"COPY ({subscribe}) TO STDOUT", [9]) as copy:
            copy.set_types(["int8", "text", "int4", "text"])
            rows = copy.rows()
            assert take(rows, 1) == [("upsert", 1, "A")]
            other.execute("UPDATE t SET v = 'b'; INSERT INTO t VALUES (9, 'filtered')")
            assert take(rows, 1) == [("upsert", 1, "B")]
            other.execute("DELETE FROM t")
            assert take(rows, 1) == [("delete", 1, None)]
            db.cancel_safe()
            next(rows)


def test_a_server_cursor_fetches_what_is_ready(db, other):
    with db.transaction(), db.cursor("c") as cursor:
        cursor.execute("SUBSCRIBE (SELECT * FROM t WHERE k > %s) WITH (SNAPSHOT = false)", [0])
        assert db.execute("FETCH ALL c WITH (timeout = '10ms')").fetchall() == []
        other.execute("UPDATE t SET v = 'b'")
        assert take(cursor.fetchall(), 9) == [(-1, 1, "a"), (1, 1, "b")]


def test_a_subscriber_resumes_from_its_last_progress_row(db, other):
    with closing(db.cursor().stream("SUBSCRIBE t WITH (PROGRESS)")) as rows:
        time, *update = next(row for row in rows if not row[1])
        assert update == [False, 1, 1, "a"]
        resume, *progress = next(rows)
        assert resume > time and progress == [True, None, None, None]
    other.execute("INSERT INTO t VALUES (2, 'b')")
    other.execute("DELETE FROM t WHERE k = 1")
    (end,) = other.execute("SELECT mz_now() + interval '1 microsecond'").fetchone()
    other.execute("INSERT INTO t VALUES (3, 'too late')")
    subscribe = "SUBSCRIBE t WITH (SNAPSHOT = false) AS OF %s UP TO %s"
    missed = db.execute(subscribe, [resume - 1, end]).fetchall()
    assert [row[1:] for row in missed] == [(1, 2, "b"), (-1, 1, "a")]
    assert resume <= missed[0][0] < missed[1][0]

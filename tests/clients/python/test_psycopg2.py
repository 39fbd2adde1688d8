import io
from contextlib import closing

import psycopg2
import pytest
import samples
from psycopg2 import errors, extras


@pytest.fixture
def db():
    with closing(psycopg2.connect("")) as connection:
        with connection, connection.cursor() as cursor:
            cursor.execute("CREATE TABLE t (id serial PRIMARY KEY, name varchar(20) UNIQUE)")
        yield connection


def rows(connection, sql, *values):
    with connection.cursor() as cursor:
        cursor.execute(sql, values or None)
        return cursor.fetchall()


def test_values_come_back_as_they_went_in(db):
    extras.register_uuid(conn_or_curs=db)
    cursor = db.cursor()
    cursor.execute(samples.CREATE)
    cursor.executemany("INSERT INTO samples VALUES %s", [[samples.ROW], [samples.NULLS]])
    found = [
        tuple(bytes(value) if isinstance(value, memoryview) else value for value in row)
        for row in rows(db, samples.SELECT)
    ]
    assert found == [samples.ROW, samples.NULLS]
    assert rows(db, "SELECT %s::jsonb -> 'a'", extras.Json({"a": [1]})) == [([1],)]


def test_batches_upsert_and_return_rows(db):
    cursor = db.cursor(cursor_factory=extras.RealDictCursor)
    insert = "INSERT INTO t (name) VALUES %s ON CONFLICT (name) DO NOTHING RETURNING *"
    returned = extras.execute_values(cursor, insert, [["a"], ["b"], ["a"]], fetch=True)
    assert returned == [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}]
    assert cursor.description[1].internal_size == 20
    extras.execute_batch(cursor, "UPDATE t SET name = %s WHERE id = %s", [["x", 1], ["y", 2]])
    assert rows(db, "SELECT name FROM t WHERE id IN %s ORDER BY id", (1, 2)) == [("x",), ("y",)]


def test_a_failed_transaction_waits_for_its_rollback(db, other):
    cursor = db.cursor()
    with pytest.raises(errors.UniqueViolation) as raised:
        cursor.execute("INSERT INTO t (name) VALUES ('a'), ('a')")
    assert raised.value.diag.constraint_name == "t_name_key"
    with pytest.raises(errors.InFailedSqlTransaction):
        cursor.execute("SELECT 1")
    db.rollback()
    cursor.execute("INSERT INTO t (name) VALUES ('b')")
    assert other.execute("SELECT name FROM t").fetchall() == []
    db.commit()
    assert other.execute("SELECT name FROM t").fetchall() == [("b",)]


def test_session_modes_are_set_and_reset(db):
    db.set_session(isolation_level="REPEATABLE READ", readonly=True, deferrable=True)
    modes = ["isolation", "read_only", "deferrable"]
    shown = [rows(db, f"SHOW transaction_{mode}")[0][0] for mode in modes]
    assert shown == ["repeatable read", "on", "on"]
    db.reset()
    shown = [rows(db, f"SHOW transaction_{mode}")[0][0] for mode in modes]
    assert shown == [rows(db, "SHOW default_transaction_isolation")[0][0], "off", "off"]


def test_named_cursors_page_scroll_and_hold(db):
    with db.cursor("c", withhold=True) as cursor:
        cursor.itersize = 7
        cursor.execute("SELECT generate_series(1, %s)", [30])
        assert cursor.fetchmany(3) == [(1,), (2,), (3,)]
        cursor.scroll(-2)
        db.commit()
        assert [n for (n,) in cursor] == list(range(2, 31))


def test_copy_reads_and_writes_files(db):
    cursor, output = db.cursor(), io.StringIO()
    cursor.copy_from(io.StringIO("1|a,b\n2|-\n"), "t", sep="|", null="-")
    cursor.copy_expert("COPY (SELECT * FROM t ORDER BY id) TO STDOUT WITH CSV HEADER", output)
    assert output.getvalue() == 'id,name\n1,"a,b"\n2,\n'

import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import psycopg
import pytest
import samples
from psycopg import errors
from psycopg.types.enum import EnumInfo, register_enum
from psycopg.types.json import Jsonb


@pytest.fixture
def db():
    with psycopg.connect(autocommit=True) as connection:
        connection.execute("CREATE TABLE t (id int PRIMARY KEY, name text NOT NULL DEFAULT '')")
        yield connection


def ids(connection):
    return [id for (id,) in connection.execute("SELECT id FROM t ORDER BY id")]


@pytest.mark.parametrize("mark, binary", [("%s", False), ("%t", False), ("%b", True)])
def test_values_come_back_as_they_went_in(db, mark, binary):
    db.execute(samples.CREATE)
    insert = f"INSERT INTO samples VALUES ({', '.join([mark] * len(samples.ROW))})"
    db.cursor().executemany(insert, [samples.ROW, samples.NULLS])
    assert db.execute(samples.SELECT, binary=binary).fetchall() == [samples.ROW, samples.NULLS]
    document = {"a": [1, None, "é"], "b": {"c": 1.5}}
    found = db.execute(f"SELECT {mark} -> 'b'", [Jsonb(document)], binary=binary).fetchone()
    assert found == ({"c": 1.5},)


def test_columns_and_counts_are_described(db):
    cursor = db.execute("SELECT 1.5::numeric(5, 2) AS price, 'x'::varchar(7) AS code")
    price, code = cursor.description
    assert (price.name, price.precision, price.scale, code.display_size) == ("price", 5, 2, 7)
    assert cursor.fetchone() == (Decimal("1.50"), "x")
    cursor = db.execute("INSERT INTO t SELECT generate_series(1, %s::int)", [5])
    assert (cursor.rowcount, cursor.statusmessage) == (5, "INSERT 0 5")
    assert db.execute("DELETE FROM t WHERE id = ANY(%s)", [[1, 2, 9]]).rowcount == 2


def test_an_enum_is_found_in_the_catalog(db):
    db.execute("CREATE TYPE mood AS ENUM ('sad', 'ok')")
    info = EnumInfo.fetch(db, "mood")
    assert info.labels == ["sad", "ok"]
    register_enum(info, db)
    sad, ok = info.enum
    assert db.execute("SELECT %s < %s, ARRAY[%s]", [sad, ok, ok]).fetchone() == (True, [ok])


def test_errors_and_notices_have_their_fields(db):
    db.execute("INSERT INTO t VALUES (1)")
    with pytest.raises(errors.UniqueViolation) as raised:
        db.execute("INSERT INTO t VALUES (%s)", [1])
    fields = raised.value.diag
    assert (fields.table_name, fields.constraint_name) == ("t", "t_pkey")
    assert fields.message_detail == "Key (id)=(1) already exists."
    with pytest.raises(errors.NotNullViolation) as raised:
        db.execute("INSERT INTO t VALUES (2, NULL)")
    assert raised.value.diag.column_name == "name"
    notices = []
    db.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    db.execute("DROP TABLE IF EXISTS missing")
    assert notices == ['table "missing" does not exist, skipping']


def test_nested_transactions_roll_back_alone(db, other):
    with db.transaction():
        db.execute("INSERT INTO t VALUES (1)")
        with pytest.raises(errors.DivisionByZero), db.transaction():
            db.execute("INSERT INTO t VALUES (2)")
            db.execute("SELECT 1 / (id - 2) FROM t")
        db.execute("INSERT INTO t VALUES (3)")
        assert (ids(db), ids(other)) == ([1, 3], [])
    assert ids(other) == [1, 3]
    db.read_only = True
    with pytest.raises(errors.ReadOnlySqlTransaction), db.transaction():
        db.execute("DELETE FROM t")


def test_prepared_statements_outlive_a_rollback_and_a_new_table(db):
    for id in range(8):
        db.execute("INSERT INTO t VALUES (%s)", [id], prepare=True)
    with db.transaction(force_rollback=True):
        db.execute("DELETE FROM t")
    assert ids(db) == list(range(8))
    db.execute("DROP TABLE t; CREATE TABLE t (id int)")
    db.execute("INSERT INTO t VALUES (%s)", [9], prepare=True)
    assert ids(db) == [9]


def test_a_pipeline_is_one_transaction(db):
    with db.pipeline():
        inserts = [db.execute("INSERT INTO t VALUES (%s) RETURNING id", [n]) for n in range(300)]
    assert [insert.fetchone()[0] for insert in inserts] == list(range(300))
    with pytest.raises(errors.UniqueViolation), db.pipeline():
        for id in [1000, 1, 1001]:
            db.execute("INSERT INTO t VALUES (%s)", [id])
    assert len(ids(db)) == 300


def test_server_cursors_scroll_and_outlast_a_commit(db):
    db.execute("INSERT INTO t SELECT generate_series(1, 250)")
    with db.transaction(), db.cursor("c", scrollable=True) as cursor:
        cursor.execute("SELECT id FROM t WHERE id > %s ORDER BY id", [10])
        assert cursor.fetchmany(2) == [(11,), (12,)]
        cursor.scroll(-1)
        assert cursor.fetchone() == (12,)
        cursor.scroll(200, mode="absolute")
        assert [id for (id,) in cursor] == list(range(211, 251))
    with db.cursor("held", withhold=True) as cursor:
        cursor.execute("SELECT id FROM t ORDER BY id")
        db.execute("DELETE FROM t")
        assert [id for (id,) in cursor] == list(range(1, 251))


@pytest.mark.parametrize("format", ["text", "binary"])
def test_copy_takes_and_gives_rows(db, format):
    db.execute(samples.CREATE)
    cursor = db.execute(samples.SELECT)
    # psycopg has no dumper for char(n), whose forms are those of text.
    char = db.adapters.types["bpchar"].oid
    types = ["text" if it.type_code == char else it.type_code for it in cursor.description]
    with cursor.copy(f"COPY samples FROM STDIN (FORMAT {format})") as copy:
        copy.set_types(types)
        copy.write_row(samples.ROW)
        copy.write_row(samples.NULLS)
    with cursor.copy(f"COPY ({samples.SELECT}) TO STDOUT (FORMAT {format})") as copy:
        copy.set_types(types)
        assert list(copy.rows()) == [samples.ROW, samples.NULLS]


def test_an_abandoned_copy_loads_nothing(db):
    with pytest.raises(KeyError), db.cursor().copy("COPY t (id) FROM STDIN") as copy:
        copy.write_row([1])
        raise KeyError
    assert ids(db) == []


def test_a_statement_can_be_cancelled_or_time_out(db):
    done = threading.Event()

    def cancel():
        while not done.wait(0.05):
            db.cancel_safe()

    with ThreadPoolExecutor() as pool:
        pool.submit(cancel)
        with pytest.raises(errors.QueryCanceled, match="user request"):
            try:
                db.execute("SELECT pg_sleep(1000)")
            finally:
                done.set()
    with pytest.raises(errors.QueryCanceled, match="timeout"), db.transaction():
        db.execute("SELECT set_config('statement_timeout', %s, true)", ["200ms"])
        db.execute("SELECT pg_sleep(1000)")
    assert db.execute("SHOW statement_timeout").fetchone() == ("0",)


def test_an_advisory_lock_lets_writers_take_turns_without_a_conflict(db):
    db.execute("INSERT INTO t VALUES (0)")

    def count_up(_):
        with psycopg.connect() as connection:
            for _ in range(20):
                connection.execute("SELECT pg_advisory_xact_lock(%s)", [42])
                (id,) = ids(connection)
                connection.execute("UPDATE t SET id = %s", [id + 1])
                connection.commit()

    with ThreadPoolExecutor() as pool:
        list(pool.map(count_up, range(4)))
    assert ids(db) == [80]

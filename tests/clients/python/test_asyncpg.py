import asyncio
import io
import json

import asyncpg
import pytest
import samples

CSV = {"format": "csv", "header": True, "delimiter": ";"}


def connected(test):
    """Runs a coroutine as a test, with a connection to a database that has the table t."""

    async def run():
        db = await asyncpg.connect()
        try:
            await db.execute("CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL DEFAULT 0)")
            await test(db)
        finally:
            await db.close()

    return lambda: asyncio.run(run())


@connected
async def test_values_come_back_as_they_went_in(db):
    await db.execute(samples.CREATE)
    marks = ", ".join(f"${n + 1}" for n in range(len(samples.ROW)))
    await db.executemany(f"INSERT INTO samples VALUES ({marks})", [samples.ROW, samples.NULLS])
    assert [tuple(row) for row in await db.fetch(samples.SELECT)] == [samples.ROW, samples.NULLS]
    assert await db.fetchval("SELECT ROW(1, 'a'::text)") == (1, "a")


@connected
async def test_types_are_looked_up_in_the_catalog(db):
    await db.execute("CREATE TYPE mood AS ENUM ('sad', 'ok')")
    assert await db.fetchval("SELECT $1::mood[] || 'sad'::mood", ["ok"]) == ["ok", "sad"]
    await db.set_type_codec("jsonb", encoder=json.dumps, decoder=json.loads, schema="pg_catalog")
    assert await db.fetchval("SELECT $1::jsonb - 'a'", {"a": 1, "b": [2]}) == {"b": [2]}


@connected
async def test_a_statement_describes_itself(db):
    statement = await db.prepare("SELECT id, n::text AS label FROM t WHERE id = $1 LIMIT $2")
    assert [type.name for type in statement.get_parameters()] == ["int4", "int8"]
    columns = [(column.name, column.type.name) for column in statement.get_attributes()]
    assert columns == [("id", "int4"), ("label", "text")]
    assert await db.execute("INSERT INTO t VALUES ($1, $2)", 1, 5) == "INSERT 0 1"
    assert dict(await statement.fetchrow(1, 10)) == {"id": 1, "label": "5"}


@connected
async def test_a_cached_statement_follows_a_changed_table(db):
    await db.execute("INSERT INTO t VALUES (1)")
    assert tuple(await db.fetchrow("SELECT * FROM t")) == (1, 0)
    await db.execute("ALTER TABLE t ADD COLUMN note text DEFAULT 'new'")
    assert tuple(await db.fetchrow("SELECT * FROM t")) == (1, 0, "new")


@connected
async def test_a_batch_or_savepoint_fails_as_a_whole(db):
    with pytest.raises(asyncpg.UniqueViolationError) as raised:
        await db.executemany("INSERT INTO t VALUES ($1)", [[1], [2], [1]])
    assert (raised.value.table_name, raised.value.constraint_name) == ("t", "t_pkey")
    async with db.transaction(isolation="serializable"):
        await db.execute("INSERT INTO t VALUES (3)")
        with pytest.raises(asyncpg.NotNullViolationError):
            async with db.transaction():
                await db.execute("INSERT INTO t VALUES (4)")
                await db.execute("INSERT INTO t VALUES (5, NULL)")
    assert await db.fetchval("SELECT array_agg(id) FROM t") == [3]


@connected
async def test_cursors_page(db):
    query = "SELECT generate_series(1, $1::int)"
    async with db.transaction(isolation="repeatable_read", readonly=True):
        assert [row[0] async for row in db.cursor(query, 25, prefetch=7)] == list(range(1, 26))
        cursor = await db.cursor(query, 25)
        assert await cursor.forward(10) == 10
        assert [row[0] for row in await cursor.fetch(2)] == [11, 12]


@connected
async def test_copy_takes_records_and_gives_csv(db):
    await db.execute(samples.CREATE)
    assert await db.copy_records_to_table("samples", records=[samples.ROW]) == "COPY 1"
    assert tuple(await db.fetchrow(samples.SELECT)) == samples.ROW
    await db.copy_to_table("t", source=io.BytesIO(b"n;id\n1;2\n"), columns=["n", "id"], **CSV)
    output = io.BytesIO()
    await db.copy_from_query("SELECT * FROM t WHERE id = $1", 2, output=output, **CSV)
    assert output.getvalue() == b"id;n\n2;1\n"


@connected
async def test_a_timeout_cancels_the_statement(db):
    with pytest.raises(TimeoutError):
        await db.execute("SELECT pg_sleep(1000)", timeout=0.1)
    assert await db.fetchval("SELECT 1") == 1


@connected
async def test_a_pool_resets_its_sessions(db):
    async with asyncpg.create_pool(min_size=1, max_size=1) as pool:
        async with pool.acquire() as session:
            await session.execute("SET search_path = elsewhere; SELECT pg_advisory_lock(1)")
            assert not await db.fetchval("SELECT pg_try_advisory_lock(1)")
        assert await db.fetchval("SELECT pg_try_advisory_lock(1)")
        assert await pool.fetchval("SHOW search_path") == '"$user", public'


@connected
async def test_a_pool_updates_one_row_without_a_conflict(db):
    await db.execute("INSERT INTO t VALUES (1)")
    update = "UPDATE t SET n = n + $1 RETURNING n"
    async with asyncpg.create_pool(min_size=4, max_size=4) as pool:
        seen = await asyncio.gather(*(pool.fetchval(update, 1) for _ in range(60)))
    assert sorted(seen) == list(range(1, 61))

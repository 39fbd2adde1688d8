import assert from "node:assert/strict";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { clearInterval, setInterval } from "node:timers";
import postgres from "postgres";
import { CREATE_SAMPLES, SAMPLE, collect, test as withDatabase } from "./fixture.js";

function test(name, body) {
  withDatabase(name, async (_, context) => {
    const sql = postgres({ max: 4 });
    context.after(() => sql.end());
    await body(sql);
  });
}

const ids = async (sql) => (await sql`SELECT id FROM t ORDER BY id`).map((row) => row.id);

test("values come back as they went in", async (sql) => {
  await sql.unsafe(CREATE_SAMPLES);
  const result = await sql`INSERT INTO samples ${sql(SAMPLE)} RETURNING *`;
  assert.deepEqual([result.count, ...result], [1, SAMPLE]);
});

test("an array of an enum is found in the catalog", async (sql) => {
  await sql`CREATE TYPE mood AS ENUM ('sad', 'ok')`;
  const [{ moods }] = await sql`SELECT ${["ok"]}::mood[] || 'sad'::mood AS moods`;
  assert.deepEqual(moods, ["ok", "sad"]);
});

test("a statement describes itself, and follows a changed table", async (sql) => {
  const { types, columns } = await sql`SELECT name FROM t WHERE id = ${1}`.describe();
  assert.deepEqual([types, columns[0].type, columns[0].number], [[23], 25, 2]);
  const all = async () => [...(await sql`SELECT * FROM t WHERE id IN ${sql([1, 2])}`)];
  await sql`INSERT INTO t VALUES (1, 'a')`;
  assert.deepEqual(await all(), [{ id: 1, name: "a" }]);
  await sql`ALTER TABLE t DROP COLUMN name`;
  assert.deepEqual(await all(), [{ id: 1 }]);
});

test("a savepoint or a batch fails as a whole", async (sql) => {
  const insert = (sql, id) => sql`INSERT INTO t VALUES (${id})`;
  const duplicate = { code: "23505", constraint_name: "t_pkey" };
  await sql.begin("isolation level serializable", async (sql) => {
    await insert(sql, 1);
    await assert.rejects(
      sql.savepoint((sql) => [insert(sql, 2), insert(sql, 1)]),
      duplicate,
    );
    await insert(sql, 3);
  });
  await assert.rejects(sql.batch([insert(sql, 4), insert(sql, 1), insert(sql, 5)]), duplicate);
  assert.deepEqual(await ids(sql), [1, 3]);
});

test("pipelined updates of one row all count", async (sql) => {
  await sql`INSERT INTO t VALUES (0)`;
  await Promise.all(Array.from({ length: 100 }, () => sql`UPDATE t SET id = id + ${1}`));
  assert.deepEqual(await ids(sql), [100]);
});

test("a cursor pages while its transaction writes", async (sql) => {
  await sql`INSERT INTO t SELECT generate_series(1, 5)`;
  await sql.begin(async (sql) => {
    for await (const page of sql`SELECT id FROM t ORDER BY id`.cursor(2)) {
      await sql`INSERT INTO t VALUES (${10 * page[0].id})`;
    }
  });
  assert.deepEqual(await ids(sql), [1, 2, 3, 4, 5, 10, 30, 50]);
});

test("COPY streams in and out", async (sql) => {
  await pipeline(Readable.from(["1\ta,b\n2\t", "\\N\n"]), await sql`COPY t FROM STDIN`.writable());
  const output = await sql`COPY (SELECT * FROM t ORDER BY id) TO STDOUT CSV`.readable();
  assert.equal((await collect(output)).join(""), '1,"a,b"\n2,\n');
});

test("a query can be cancelled", async (sql) => {
  await ids(sql);
  const query = sql`SELECT pg_sleep(1000)`.execute();
  const timer = setInterval(() => query.cancel(), 200);
  await assert.rejects(query, { code: "57014" }).finally(() => clearInterval(timer));
});

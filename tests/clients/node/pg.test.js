import assert from "node:assert/strict";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import pg from "pg";
import copy from "pg-copy-streams";
import Cursor from "pg-cursor";
import { CREATE_SAMPLES, SAMPLE, collect, connect, test } from "./fixture.js";

test("values come back as they went in", async (db) => {
  await db.query(CREATE_SAMPLES);
  const values = Object.values(SAMPLE);
  const marks = values.map((_, index) => `$${index + 1}`);
  const result = await db.query(`INSERT INTO samples VALUES (${marks}) RETURNING *`, values);
  assert.deepEqual([result.command, result.rowCount, result.rows], ["INSERT", 1, [SAMPLE]]);
  const binary = await db.query({ text: "SELECT $1::int + 1 AS n", values: [1], binary: true });
  assert.deepEqual(binary.rows, [{ n: 2 }]);
});

test("a named statement is parsed once, and its errors have their fields", async (db) => {
  const insert = (id) => db.query({ name: "add", text: "INSERT INTO t VALUES ($1)" }, [id]);
  await insert(1);
  await assert.rejects(insert(1), { code: "23505", table: "t", constraint: "t_pkey" });
  await insert(2);
  await assert.rejects(db.query("SELECT id, missing FROM t"), { code: "42703", position: "12" });
  const { rows } = await db.query("SELECT id FROM t WHERE id = ANY($1) ORDER BY id", [[1, 2, 3]]);
  assert.deepEqual(rows, [{ id: 1 }, { id: 2 }]);
});

test("several statements give a result each and fail together", async (db) => {
  await assert.rejects(db.query("INSERT INTO t VALUES (1); SELECT 1 / 0"), { code: "22012" });
  const [inserted, selected] = await db.query("INSERT INTO t VALUES (2); SELECT id FROM t");
  assert.deepEqual([inserted.rowCount, selected.rows], [1, [{ id: 2 }]]);
});

test("a cursor pages and closes early", async (db) => {
  const cursor = db.query(new Cursor("SELECT generate_series(1, $1::int) AS n", [1e9]));
  assert.deepEqual(await cursor.read(2), [{ n: 1 }, { n: 2 }]);
  assert.deepEqual(await cursor.read(1), [{ n: 3 }]);
  await cursor.close();
  assert.equal((await db.query("SELECT 1")).rowCount, 1);
});

test("COPY streams in and out", async (db) => {
  const input = db.query(copy.from("COPY t FROM STDIN CSV"));
  await pipeline(Readable.from(['1,"a', ',b"\n2,\n']), input);
  const output = db.query(copy.to("COPY (SELECT * FROM t ORDER BY id) TO STDOUT"));
  assert.equal((await collect(output)).join(""), "1\ta,b\n2\t\\N\n");
});

test("settings given at login hold", async (_, context) => {
  const db = await connect(context, { statement_timeout: 500, options: "-c TimeZone=Asia/Tokyo" });
  assert.deepEqual((await db.query("SHOW TimeZone")).rows, [{ TimeZone: "Asia/Tokyo" }]);
  await assert.rejects(db.query("SELECT pg_sleep(1000)"), { code: "57014" });
});

test("a pool updates one row without a conflict", async (db, context) => {
  await db.query("INSERT INTO t VALUES (0)");
  const pool = new pg.Pool({ max: 4 });
  context.after(() => pool.end());
  await Promise.all(Array.from({ length: 60 }, () => pool.query("UPDATE t SET id = id + $1", [1])));
  assert.deepEqual((await db.query("SELECT id FROM t")).rows, [{ id: 60 }]);
});

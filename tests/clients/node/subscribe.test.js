import assert from "node:assert/strict";
import { on, once } from "node:events";
import pg from "pg";
import { connect, test } from "./fixture.js";

const change = (row) => [row._diff, row.id, row.name];

test("a query emits each update as a row, until it is cancelled", async (db, context) => {
  await db.query("INSERT INTO t VALUES (1, 'a')");
  const subscriber = await connect(context);
  const query = subscriber.query(new pg.Query("SUBSCRIBE (SELECT * FROM t WHERE id < $1)", [9]));
  const rows = on(query, "row");
  const next = async () => change((await rows.next()).value[0]);
  assert.deepEqual(await next(), ["1", 1, "a"]);
  await db.query("INSERT INTO t VALUES (9, 'filtered'); DELETE FROM t WHERE id = 1");
  assert.deepEqual(await next(), ["-1", 1, "a"]);

  const failure = once(query, "error");
  await db.query("SELECT pg_cancel_backend($1)", [subscriber.processID]);
  assert.equal((await failure)[0].code, "57014");
  assert.equal((await subscriber.query("SELECT 1")).rowCount, 1);
});

test("a cursor fetches the updates of a commit together", async (db, context) => {
  const subscriber = await connect(context);
  await subscriber.query("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE t");
  assert.equal((await subscriber.query("FETCH ALL c WITH (timeout = '10ms')")).rowCount, 0);
  const fetched = subscriber.query("FETCH ALL c");
  await db.query("INSERT INTO t VALUES (1, 'a'), (2, 'b')");
  assert.deepEqual((await fetched).rows.map(change).sort(), [
    ["1", 1, "a"],
    ["1", 2, "b"],
  ]);
});

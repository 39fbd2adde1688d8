// SHAPE_URL is the route of the server, whose secret is SHAPE_SECRET.

import { FetchError, Shape, ShapeStream } from "@electric-sql/client";
import assert from "node:assert/strict";
import { env } from "node:process";
import { setTimeout } from "node:timers/promises";
import { test } from "./fixture.js";

function follow(context, params, options) {
  const requests = [];
  const stopper = new globalThis.AbortController();
  context.after(() => stopper.abort());
  const fetchClient = async (...request) => {
    const response = await globalThis.fetch(...request);
    requests.push(response);
    return response;
  };
  const stream = new ShapeStream({
    url: env.SHAPE_URL,
    params: { secret: env.SHAPE_SECRET, ...params },
    signal: stopper.signal,
    fetchClient,
    ...options,
  });
  return Object.assign(new Shape(stream), { requests });
}

async function reaches(shape, rows) {
  const text = (list) => list.map((row) => Object.entries(row).sort().join()).sort().join("\n");
  while (!shape.isUpToDate || text(shape.currentRows) !== text(rows)) {
    assert.ifError(shape.error || undefined);
    await setTimeout(10);
  }
}

for (const liveSse of [false, true]) {
  test(`a filtered table is followed, with liveSse ${liveSse}`, async (db, context) => {
    await db.query("INSERT INTO t VALUES (1, 'a'), (2, 'out'), (3, 'line\n\nbreak')");
    const filter = { table: "t", where: "name <> $1", params: ["out"] };
    const shape = follow(context, filter, { liveSse });
    for (const change of [
      "SELECT 1",
      "UPDATE t SET name = CASE id WHEN 1 THEN 'out' ELSE name || '!' END",
      "INSERT INTO t SELECT n, repeat('x', 2000) FROM generate_series(10, 1500) n",
      "DELETE FROM t WHERE id > 2",
      "ALTER TABLE t ADD extra bool DEFAULT true",
      "TRUNCATE t",
    ]) {
      await db.query(change);
      await reaches(shape, (await db.query("SELECT * FROM t WHERE name <> 'out'")).rows);
      await setTimeout(50);
    }
    const kinds = shape.requests.map((response) => response.headers.get("content-type"));
    assert.equal(kinds.includes("text/event-stream"), liveSse);
    assert.ok(shape.requests.some((response) => response.status === 409));
  });
}

test("rows enter and leave with what a subquery reads", async (db, context) => {
  await db.query(`CREATE TABLE docs (id int PRIMARY KEY, org int);
    CREATE TABLE members (org int, who text);
    INSERT INTO docs SELECT n, n % 3 FROM generate_series(1, 9) n; INSERT INTO members VALUES (1, 'ann'), (2, 'bob')`);
  const where = "org IN (SELECT org FROM members WHERE who = $1)";
  const shape = follow(context, { table: "docs", where, params: ["ann"] });
  for (const change of [
    "SELECT 1",
    "INSERT INTO members VALUES (2, 'ann'), (2, 'ann')",
    "UPDATE docs SET org = 2 WHERE id < 4",
    "DELETE FROM members WHERE org = 1",
    "TRUNCATE members",
  ]) {
    await db.query(change);
    await reaches(shape, (await db.query(`SELECT * FROM docs WHERE ${where}`, ["ann"])).rows);
  }
  assert.ok(shape.requests.every((response) => response.status === 200));
});

for (const subsetMethod of ["GET", "POST"]) {
  test(`a subset is fetched by ${subsetMethod}, and then kept current`, async (db, context) => {
    await db.query("INSERT INTO t SELECT n, n FROM generate_series(1, 20) n; INSERT INTO t VALUES (0, 'hidden')");
    const shape = follow(context, { table: "t", where: "name <> 'hidden'" }, { log: "changes_only", subsetMethod });
    await reaches(shape, []);
    await shape.requestSnapshot({ where: "name::int > $1", params: { 1: "10" }, orderBy: "id DESC", limit: 2, offset: 1 });
    await reaches(shape, [{ id: 19, name: "19" }, { id: 18, name: "18" }]);
    await db.query("UPDATE t SET name = '0' WHERE id = 19; DELETE FROM t WHERE id = 18");
    await reaches(shape, [{ id: 19, name: "0" }]);
  });
}

test("a snapshot in several chunks arrives with the client's types", async (db, context) => {
  await db.query(`CREATE TABLE kinds AS SELECT n, n::int8 AS big, n / 2::float8 AS half,
    n = 1 AS flag, '{"a": [null]}'::jsonb AS doc, ARRAY[n, NULL] AS list, repeat('é', 2000) AS pad
    FROM generate_series(1, 1000) n`);
  const shape = follow(context, { table: "kinds" });
  const rows = await shape.rows;
  assert.ok(rows.length === 1000 && shape.requests.length > 3);
  assert.deepEqual(
    rows.find((row) => row.n === 1),
    { n: 1, big: 1n, half: 0.5, flag: true, doc: { a: [null] }, list: [1, null], pad: "é".repeat(2000) },
  );
});

test("some columns of a materialized view are followed", async (db, context) => {
  await db.query(`CREATE MATERIALIZED VIEW counts AS
    SELECT name, count(*)::int AS "Total", max(id) FROM t GROUP BY name`);
  const shape = follow(context, { table: "counts", columns: ["Total"], replica: "full" });
  await db.query("INSERT INTO t VALUES (1, 'a'), (2, 'b')");
  await reaches(shape, [{ Total: 1 }, { Total: 1 }]);
  await db.query("INSERT INTO t VALUES (3, 'a')");
  await reaches(shape, [{ Total: 1 }, { Total: 2 }]);
});

test("a client can leave out the snapshot", async (db, context) => {
  await db.query("INSERT INTO t VALUES (1, 'before')");
  const shapes = [{ offset: "now" }, { log: "changes_only" }].map((options) =>
    follow(context, { table: "t" }, options),
  );
  for (const shape of shapes) await reaches(shape, []);
  await db.query("INSERT INTO t VALUES (2, 'after')");
  for (const shape of shapes) await reaches(shape, [{ id: 2, name: "after" }]);
});

test("a refusal reaches the error handler", async (_, context) => {
  const error = await new Promise((onError) =>
    follow(context, { table: "t", where: "nothing = 1" }, { onError }),
  );
  assert.ok(error instanceof FetchError);
  assert.equal(error.json.message, 'column "nothing" does not exist');
});

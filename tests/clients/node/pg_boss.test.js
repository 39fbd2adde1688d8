import assert from "node:assert/strict";
import { env } from "node:process";
import PgBoss from "pg-boss";
import { test } from "./fixture.js";

const JOBS = 60;

async function start(errors) {
  const boss = new PgBoss({ host: env.PGHOST, port: Number(env.PGPORT), user: env.PGUSER, database: env.PGDATABASE });
  boss.on("error", (error) => errors.push(error));
  return boss.start();
}

test("it installs, has several workers run each job once, and starts again with nothing to migrate", async (db) => {
  const errors = [];
  const bosses = [await start(errors), await start(errors)];
  await bosses[0].createQueue("store");
  await bosses[0].createQueue("single", { policy: "short" });
  await Promise.all(Array.from({ length: JOBS }, (_, id) => bosses[id % 2].send("store", { id })));
  assert.deepEqual([await bosses[0].send("single", {}), await bosses[1].send("single", {})].map(Boolean), [true, false]);

  const work = async (boss) => {
    for (let jobs; (jobs = await boss.fetch("store", { batchSize: 3 })).length > 0; ) {
      for (const job of jobs) await db.query("INSERT INTO t VALUES ($1)", [job.data.id]);
      await boss.complete("store", jobs.map((job) => job.id));
    }
  };
  await Promise.all([...bosses, ...bosses].map(work));
  await work(bosses[0]);
  assert.equal((await db.query("SELECT FROM t")).rowCount, JOBS);
  await bosses[0].maintain();
  const version = await bosses[0].schemaVersion();
  await Promise.all(bosses.map((boss) => boss.stop({ graceful: false })));

  const again = await start(errors);
  assert.deepEqual([await again.schemaVersion(), await again.getQueueSize("store")], [version, 0]);
  await again.stop({ graceful: false });
  assert.deepEqual(errors, []);
});

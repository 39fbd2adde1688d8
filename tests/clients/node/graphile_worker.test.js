import assert from "node:assert/strict";
import { Logger, makeWorkerUtils, run } from "graphile-worker";
import { test } from "./fixture.js";

const JOBS = 60;

test("several workers run each job once, under a view of the backlog", async (db, context) => {
  const errors = [];
  const logger = new Logger(() => (level, message) => level === "error" && errors.push(message));
  const utils = await makeWorkerUtils({ logger });
  context.after(() => utils.release());
  await utils.migrate();
  const isFreshet = (await db.query("SELECT version()")).rows[0].version.includes("Freshet");
  await db.query(`CREATE ${isFreshet ? "MATERIALIZED" : ""} VIEW backlog AS
    SELECT task_identifier, count(*)::int FROM graphile_worker.jobs GROUP BY 1`);
  const backlog = async () => (await db.query("TABLE backlog")).rows;

  const add = (id) => utils.addJob("store", { id }, id % 3 ? { jobKey: `k${id}` } : { queueName: `q${id % 2}` });
  for (let id = 0; id < JOBS / 2; id++) await add(id);
  await add(1);
  assert.deepEqual(await backlog(), [{ task_identifier: "store", count: JOBS / 2 }]);

  const taskList = { store: ({ id }, helpers) => helpers.query("INSERT INTO t VALUES ($1)", [id]) };
  // They poll so seldom that only NOTIFY can tell them of the later jobs.
  const options = { logger, taskList, concurrency: 3, pollInterval: 600_000, noHandleSignals: true };
  const runners = await Promise.all([run(options), run(options)]);
  for (let id = JOBS / 2; id < JOBS; id++) await add(id);
  while ((await backlog()).length > 0) await db.query("SELECT pg_sleep(0.05)");
  await Promise.all(runners.map((runner) => runner.stop()));
  assert.equal((await db.query("SELECT FROM t")).rowCount, JOBS);
  assert.deepEqual(errors, []);
});

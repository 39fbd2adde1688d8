// The runner restarts the server when asked to, and answers with its new addresses.

import { Shape, ShapeStream, isChangeMessage } from "@electric-sql/client";
import assert from "node:assert/strict";
import { env, exit, stdin, stdout } from "node:process";
import { createInterface } from "node:readline";
import test from "node:test";
import { setTimeout } from "node:timers/promises";
import { connect } from "./fixture.js";

test("clients go on after a restart, and get each change once", async (context) => {
  context.after(() => stdin.destroy());
  const answers = createInterface({ input: stdin })[Symbol.asyncIterator]();
  let [url, port, isReachable] = [env.SHAPE_URL, env.PGPORT, true];
  const run = async (sql) => {
    const db = await connect(context, { port });
    await db.on("error", () => {}).query(sql);
  };
  await run(`CREATE TABLE t (id int PRIMARY KEY);
    CREATE MATERIALIZED VIEW total AS SELECT id > 0 AS is_positive, count(*)::int FROM t GROUP BY 1`);

  const stopper = new globalThis.AbortController();
  context.after(() => stopper.abort());
  const statuses = [];
  const fetchClient = async (asked, options) => {
    while (!isReachable) await setTimeout(10);
    const response = await globalThis.fetch(asked.toString().replace(env.SHAPE_URL, url), options);
    statuses.push(response.status);
    return response;
  };
  const follow = (table, liveSse) => {
    const backoffOptions = { initialDelay: 10, maxDelay: 50, multiplier: 1.3, maxRetries: Infinity };
    const options = { url, params: { table }, liveSse, fetchClient, backoffOptions };
    const stream = new ShapeStream({ ...options, signal: stopper.signal });
    const changes = [];
    stream.subscribe((messages) => {
      for (const { headers, value } of messages.filter(isChangeMessage)) {
        changes.push(`${headers.operation} ${value.id ?? value.count}`);
      }
    });
    return { table, changes, shape: new Shape(stream) };
  };
  const followers = [follow("t", false), follow("t", true), follow("total", false), follow("total", true)];
  await Promise.all(followers.map(({ shape }) => shape.rows));
  const handles = followers.map(({ shape }) => shape.handle);

  let count = 0;
  const insert = () => run(`INSERT INTO t VALUES (${++count})`);
  for (const signal of ["TERM", "KILL", "KILL"]) {
    // The first answers the requests that are waiting, so the second is missed.
    isReachable = false;
    await insert();
    await insert();
    stdout.write(`\nrestart ${signal}\n`);
    [port, url] = (await answers.next()).value.split(" ");
    await insert();
    isReachable = true;
    const deadline = Date.now() + 30_000;
    while (followers.some(({ changes }) => changes.length < count)) {
      if (Date.now() > deadline) {
        // An error would leave the process to the clients, which never give up.
        const states = followers.map(({ changes, shape }) => [changes, String(shape.error)]);
        stdout.write(`${JSON.stringify({ count, states, statuses: statuses.slice(-20) })}\n`);
        exit(1);
      }
      await setTimeout(10);
    }
  }

  for (const { table, changes } of followers) {
    const operation = (at) => (table === "t" || at === 0 ? "insert" : "update");
    assert.deepEqual(changes, Array.from({ length: count }, (_, at) => `${operation(at)} ${at + 1}`));
  }
  assert.deepEqual(followers.map(({ shape }) => shape.handle), handles);
  assert.ok(!statuses.includes(409));
  // A client whose stream of events has broken keeps the process for a minute, even once aborted.
  exit(0);
});

// The SQL screen.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { eventually, test } from "./fixture.js";

const MARKUP = "<img src=x onerror=alert(1)>";

async function sessions(db, pattern) {
  const sql = "SELECT count(*)::int FROM pg_stat_activity WHERE state = 'active' AND query LIKE $1";
  return (await db.query(sql, [pattern])).rows[0].count;
}

test("an empty server offers a demo that runs by itself", async ({ db, button, rows, open }) => {
  await db.query("DROP TABLE t");
  await open();
  await button("Start the demo").click();
  await eventually(async () => (await rows()).length, 11);
  const first = String(await rows());
  await eventually(async () => String(await rows()) !== first, true);
  const {
    rows: [levels],
  } = await db.query(`SELECT (SELECT sum(rain) FROM demo.showers) AS fallen, water
    FROM demo.levels WHERE river = 'Danube'`);
  assert.equal(levels.water, levels.fallen);
  await db.query("DROP SCHEMA demo CASCADE");
});

test("the editor completes, marks errors, cancels and remembers", async ({
  db,
  page,
  editor,
  button,
  run,
  rows,
  sees,
  open,
}) => {
  await db.query(`CREATE TABLE "Order lines" (quantity int); INSERT INTO "Order lines" VALUES (4)`);
  await open();
  await editor.fill("SELECT * FROM ord");
  await eventually(async () => {
    await editor.press("Control+Space");
    return page.getByRole("listbox").getByRole("option").allTextContents();
  }, ['"Order lines"table']);
  await editor.press("Tab");
  await editor.pressSequentially(" o WHERE 3 < o.qu");
  await editor.press("Tab");
  const completed = 'SELECT * FROM "Order lines" o WHERE 3 < o.quantity';
  assert.equal(await editor.inputValue(), completed);
  await editor.press("Control+Enter");
  await eventually(rows, ["4"]);

  await run("SELECT '😀😀😀😀';\nSELECT id, nome FROM t");
  await button("Line 2, column 12").waitFor();
  assert.equal(await page.locator(".editor mark").textContent(), "nome");

  await run("SELECT pg_sleep(1000)");
  await eventually(() => sessions(db, "SELECT pg_sleep%"), 1);
  await editor.press("Escape");
  await sees(/canceling statement due to user request|The connection was closed/);
  await eventually(() => sessions(db, "SELECT pg_sleep%"), 0);

  await run("CREATE ROLE kept_out PASSWORD 'hidden'");
  await page.getByRole("listitem").getByText("CREATE ROLE").waitFor();
  await page.reload();
  await button("History").click();
  assert.equal(await page.locator(".history button").count(), 3);
  assert.doesNotMatch(
    await page.evaluate("JSON.stringify([localStorage, sessionStorage])"),
    /hidden/,
  );
  await page.locator(".history button").last().click();
  assert.equal(await editor.inputValue(), completed);
});

test("100,000 rows scroll, sort, chart and export", async ({
  page,
  button,
  run,
  rows,
  sees,
  open,
}) => {
  await open();
  await run("SELECT n, n % 7 AS rest FROM generate_series(1, 100000) n");
  await sees("100,000 rows");
  const grid = page.getByRole("grid");
  await grid.press("End");
  await eventually(async () => (await rows()).at(-1), "100000|5");
  assert.ok((await rows()).length < 100);
  for (const key of ["Home", "ArrowUp", "Enter", "Enter"]) await grid.press(key);
  await eventually(async () => (await rows()).slice(0, 2), ["100000|5", "99999|4"]);
  const [download] = await Promise.all([
    page.waitForEvent("download"),
    button("Export CSV").click(),
  ]);
  const lines = (await readFile(await download.path(), "utf8")).trimEnd().split("\r\n");
  assert.deepEqual([lines.length, lines[1], lines.at(-1)], [100_001, "100000,5", "1,1"]);
  await button("Chart").click();
  await page.getByRole("img", { name: "rest 5" }).waitFor();
});

test("names and values stay text, on the page and in CSV", async ({
  page,
  button,
  run,
  rows,
  open,
}) => {
  await open();
  await run(`SELECT v AS "=name", -1.5 AS "${MARKUP}"
    FROM unnest(ARRAY['${MARKUP}', '=1+1', '@a', ' -2+3', E'a"b,\\nc', '', NULL]) v`);
  await eventually(async () => (await rows()).length, 7);
  assert.equal((await rows())[0], `${MARKUP}|-1.5`);
  await button("Chart").click();
  await page.locator(".bars").getByText(MARKUP).waitFor();
  assert.equal(await page.locator("main img").count(), 0);
  const [download] = await Promise.all([
    page.waitForEvent("download"),
    button("Export CSV").click(),
  ]);
  const fields = [`"${MARKUP}"`, `"'=1+1"`, `"'@a"`, `"' -2+3"`, '"a""b,\nc"', '""', ""];
  assert.equal(
    await readFile(await download.path(), "utf8"),
    `\uFEFF"'=name","${MARKUP}"\r\n${fields.map((field) => `${field},-1.5\r\n`).join("")}`,
  );
});

test("live rows appear, change and leave, also across an outage", async ({
  db,
  relay,
  page,
  run,
  rows,
  sees,
  open,
}) => {
  await open();
  const live = page.getByRole("switch", { name: "Live" });
  await run(`INSERT INTO t VALUES (1, 'fig'), (2, 'fig'), (3, 'plum');
    SELECT name, count(*) FROM t GROUP BY name ORDER BY count(*) DESC, 1 -- the most first`);
  await sees(/^in \d/);
  await page.getByText("Running…").waitFor({ state: "detached" });
  // The switch must not repeat the INSERT, which would fail.
  await live.check();
  await page.locator(".badge", { hasText: "Live" }).waitFor();
  await eventually(rows, ["fig|2", "plum|1"]);
  await run("INSERT INTO t VALUES (4, 'plum'), (5, 'plum'), (6, 'pear')");
  await eventually(rows, ["plum|3", "fig|2", "pear|1"]);
  await db.query("DELETE FROM t WHERE name = 'fig'");
  await eventually(rows, ["plum|3", "pear|1"]);

  relay.cut();
  await sees("The server is unreachable");
  await sees("These rows may be out of date");
  await db.query("UPDATE t SET name = 'lime' WHERE id > 4");
  relay.mend();
  await eventually(rows, ["lime|2", "plum|2"]);
  await page.locator(".away").waitFor({ state: "hidden" });

  // Without an order, a changed row keeps its place, and equal rows are all there.
  await run("SELECT id / 10 AS tens, name FROM t WHERE id > 4");
  await eventually(rows, ["0|lime", "0|lime"]);
  await db.query("INSERT INTO t VALUES (10, 'date')");
  await eventually(rows, ["0|lime", "0|lime", "1|date"]);
  await db.query("DELETE FROM t WHERE id = 5");
  await eventually(rows, ["0|lime", "1|date"]);
  await db.query("UPDATE t SET name = 'sloe' WHERE id = 6");
  await eventually(rows, ["0|sloe", "1|date"]);

  await run("SELECT nome FROM t");
  await sees("Line 1, column 8");
  await run("SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY 1");
  await eventually(rows, ["t"]);
  await db.query("CREATE TABLE a ()");
  await eventually(rows, ["a", "t"]);
  await run("TABLE t");
  await eventually(() => sessions(db, "SUBSCRIBE (TABLE t)%"), 1);
  await live.uncheck();
  await eventually(() => sessions(db, "SUBSCRIBE%"), 0);
});

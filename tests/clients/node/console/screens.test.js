// The screens beside SQL, and logging in. BROKER is a Kafka with the topic "totals".

import assert from "node:assert/strict";
import { env } from "node:process";
import { connect } from "../fixture.js";
import { eventually, test, texts } from "./fixture.js";

const HOSTILE = `<b>"it's"</b>`;

function tableOf(page, title) {
  return texts(page.getByRole("region", { name: title, exact: true }).locator("tbody tr"));
}

function tab(page, name) {
  return page.getByRole("navigation", { name: "Aspects" }).getByRole("link", { name }).click();
}

async function pick(page, name) {
  const search = page.getByRole("searchbox");
  await search.fill(name);
  await page.locator(".tree a").first().waitFor();
  await search.press("Enter");
  await page.getByRole("heading", { name }).waitFor();
}

test("an object shows its definition, rows, plan and errors", async ({
  db,
  page,
  rows,
  sees,
  open,
}) => {
  await db.query(`CREATE TABLE orders (id int PRIMARY KEY, quantity int DEFAULT 1); INSERT INTO orders VALUES (1, 4), (2, 5);
    CREATE MATERIALIZED VIEW ${db.escapeIdentifier(HOSTILE)} AS SELECT sum(100 / quantity) FROM orders`);
  await open("#/objects");
  await pick(page, "orders");
  await eventually(
    () => tableOf(page, "Columns"),
    ["id|integer|not null||", "quantity|integer||1|"],
  );
  assert.match(await page.locator(".definition").textContent(), /^CREATE TABLE orders/);
  assert.match((await tableOf(page, "Indexes"))[0], /^orders_pkey\|CREATE UNIQUE INDEX/);

  await pick(page, HOSTILE);
  await tab(page, "Plan");
  await page.getByRole("button", { name: /^Read orders 2 rows/ }).click();
  await page.getByRole("dialog").getByText("Arranged rows").waitFor();
  await page.keyboard.press("Escape");
  await tab(page, "Rows");
  await eventually(rows, ["45"]);
  await db.query("INSERT INTO orders VALUES (3, 100)");
  await eventually(rows, ["46"]);
  await db.query("INSERT INTO orders VALUES (7, 0)");
  await tab(page, "Errors");
  await eventually(() => tableOf(page, "Cause"), ["7|0"]);
  assert.deepEqual(await tableOf(page, "Errors"), [`division by zero|22012|${HOSTILE}|1`]);
  await db.query("DELETE FROM orders WHERE id = 7");
  await sees("This view holds no errors");

  await db.query(`CREATE MATERIALIZED VIEW endless AS WITH MUTUALLY RECURSIVE
    flip (id int) AS (SELECT id FROM orders EXCEPT SELECT id FROM flip) TABLE flip`);
  await pick(page, "endless");
  await page.getByRole("progressbar").waitFor();
  await db.query("DROP MATERIALIZED VIEW endless");
  await sees("This object does not exist");
});

test("lineage runs from a source to a sink, coloured by health", async ({ db, page, open }) => {
  await db.query(`CREATE SOURCE clock FROM LOAD GENERATOR COUNTER; CREATE TABLE counter FROM SOURCE clock;
    CREATE MATERIALIZED VIEW total AS SELECT count(*) AS n, 1 AS k FROM counter;
    CREATE CONNECTION kafka TO KAFKA (BROKER '${env.BROKER}');
    CREATE SINK feed FROM total INTO KAFKA CONNECTION kafka (TOPIC 'totals') KEY (k) FORMAT JSON ENVELOPE UPSERT;
    INSERT INTO t VALUES (0); CREATE MATERIALIZED VIEW broken AS SELECT 1 / id FROM t`);
  await open("#/lineage");
  // From left to right.
  const nodes = () =>
    page
      .locator(".node")
      .evaluateAll((all) =>
        all
          .sort((a, b) => a.offsetLeft - b.offsetLeft)
          .map((it) => `${it.firstChild.textContent} ${it.classList[1]}`),
      );
  await page.getByRole("searchbox").fill("total");
  await eventually(nodes, ["clock good", "counter good", "total good", "feed good"]);
  await db.query("ALTER SOURCE clock PAUSE");
  await eventually(nodes, ["clock warn", "counter warn", "total warn", "feed good"]);
  await page.getByRole("searchbox").fill("broken");
  await eventually(nodes, ["t plain", "broken bad"]);
  await open("#/health");
  const connectors = async () =>
    (await tableOf(page, "Sources and sinks")).map((row) => row.split("|", 3).join(" "));
  await eventually(connectors, ["public.clock source paused", "public.feed sink running"]);
});

test("health shows who blocks whom, and stops either", async ({
  db,
  context,
  page,
  button,
  open,
}) => {
  await db.query("INSERT INTO t VALUES (1, 'a')");
  const [holder, waiter] = [await connect(context), await connect(context)];
  const ended = new Promise((resolve) => holder.on("error", resolve));
  await holder.query("BEGIN; UPDATE t SET name = 'b'");
  const waited = waiter.query("UPDATE t SET name = 'c'").catch((error) => error.code);
  await open("#/health");
  const row = (text) =>
    page.getByRole("row").filter({ has: page.getByText(text, { exact: true }) });
  await row(`blocks ${waiter.processID}`).waitFor();
  await row(`waits for ${holder.processID}`).getByRole("button", { name: "Cancel" }).click();
  assert.equal(await waited, "57014");
  // The rows must have settled, or another session could move under the pointer.
  await page.getByText(/^blocks/).waitFor({ state: "detached" });
  await row("idle in transaction").getByRole("button", { name: "End" }).click();
  await button("End the session").click();
  assert.equal((await ended).code, "57P01");
  await page.getByRole("img", { name: /^Server \d+.* [MG]B/ }).waitFor();
  await page.getByRole("img", { name: /^Commits \d/ }).waitFor();
  await db.query("SELECT pg_stat_statements_reset(); SELECT pg_sleep(0.1)");
  await eventually(
    async () =>
      (await tableOf(page, "Slowest statements")).some((it) =>
        it.includes("|SELECT pg_sleep($1)|1|"),
      ),
    true,
  );
});

test("every screen fits a phone, with 1,000 objects and in the dark", async ({
  db,
  page,
  sees,
  open,
}) => {
  await db.query(
    Array.from({ length: 999 }, (_, n) => `CREATE VIEW view_${n} AS SELECT id FROM t;`).join(""),
  );
  await page.setViewportSize({ width: 360, height: 700 });
  await page.emulateMedia({ colorScheme: "dark" });
  for (const [path, text] of [
    ["#/sql", "Run a query"],
    ["#/lineage", "1,000 objects"],
    ["#/health", "Clusters"],
    ["#/objects", "999"],
  ]) {
    await open(path);
    await sees(text);
    const overflow = await page
      .locator("html, .screen")
      .evaluateAll((all) => Math.max(...all.map((it) => it.scrollWidth - it.clientWidth)));
    assert.equal(overflow, 0, path);
  }
  await page.getByRole("searchbox").fill("view_998");
  for (const key of ["ArrowDown", "ArrowDown", "ArrowDown", "Enter"])
    await page.keyboard.press(key);
  await sees("CREATE VIEW view_998");
  const background = () => page.evaluate("getComputedStyle(document.body).backgroundColor");
  assert.equal(await background(), "rgb(14, 19, 24)");
  await page.getByRole("button", { name: "Switch between light and dark" }).click();
  await page.reload();
  await sees("CREATE VIEW view_998");
  assert.equal(await background(), "rgb(245, 247, 249)");
});

// It comes last, since no later test could log in.
test("a server with a password asks for it, and a role has only its own rights", async ({
  db,
  page,
  button,
  run,
  rows,
  sees,
  open,
}) => {
  await db.query("GRANT USAGE ON SCHEMA public TO PUBLIC");
  await db.query("CREATE USER ada PASSWORD 'pässword'; ALTER ROLE freshet PASSWORD 'root'");
  await open();
  await page.getByLabel("Role").fill("ada");
  await page.getByLabel("Password").fill("wrong");
  await button("Log in").click();
  await sees("password authentication failed");
  await page.getByLabel("Password").fill("pässword");
  await page.keyboard.press("Enter");
  await run("TABLE t");
  await sees("permission denied for table t");
  const before = await page.locator(".editor").elementHandle();
  await page.getByRole("combobox", { name: "Database" }).selectOption("postgres");
  await before.waitForElementState("hidden");
  await run("SELECT current_user, current_database()");
  await eventually(rows, ["ada|postgres"]);
  assert.doesNotMatch(
    await page.evaluate("JSON.stringify([localStorage, sessionStorage, document.cookie])"),
    /ssword/,
  );
  await db.query("ALTER ROLE ada PASSWORD 'another'");
  await button("Log in").waitFor();
});

// The example page in headless Chromium, against the open route SHAPE_URL.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { env } from "node:process";
import { URL, URLSearchParams } from "node:url";
import { chromium } from "playwright-core";
import { test } from "./fixture.js";

const CLIENT = "node_modules/@electric-sql/client/dist/index.browser.mjs";
const FILES = {
  "/": ["text/html", "../../../examples/live-view.html"],
  [`/${CLIENT}`]: ["text/javascript", `../${CLIENT}`],
};

// On another port, so that the page needs CORS.
async function servePage(context) {
  const site = createServer(async (request, response) => {
    const [type, path] = FILES[request.url.split("?")[0]] ?? [];
    if (!path) return response.writeHead(404).end();
    response.setHeader("content-type", type).end(await readFile(new URL(path, import.meta.url)));
  });
  await once(site.listen(0, "127.0.0.1"), "listening");
  context.after(() => site.close().closeAllConnections());
  return `http://127.0.0.1:${site.address().port}/`;
}

test("the example page shows a view as it changes", async (db, context) => {
  await db.query(`INSERT INTO t VALUES (1, 'a'), (2, 'a');
    CREATE MATERIALIZED VIEW counts AS SELECT name, count(*) FROM t GROUP BY name`);
  const browser = await chromium.launch({ executablePath: env.CHROMIUM, args: ["--disable-quic"] });
  context.after(() => browser.close());
  const page = await browser.newPage();
  const query = new URLSearchParams({ url: env.SHAPE_URL, table: "counts" });
  await page.goto(`${await servePage(context)}?${query}`);

  const shows = async (cells) => {
    await page.getByText(cells.at(-1), { exact: true }).waitFor();
    assert.deepEqual(await page.locator("td").allTextContents(), cells);
  };
  await shows(["a", "2"]);
  await db.query("INSERT INTO t VALUES (3, 'a'), (4, '<b>')");
  await shows(["<b>", "1", "a", "3"]);
  await page.reload();
  await db.query("DELETE FROM t WHERE id > 1");
  await page.getByText("<b>").waitFor({ state: "detached" });
  await shows(["a", "1"]);
});

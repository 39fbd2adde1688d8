// The console in headless Chromium. It reaches the server's HTTP_PORT through a relay that a test can cut.

import assert from "node:assert/strict";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { env } from "node:process";
import { after } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { chromium } from "playwright-core";
import { test as withDatabase } from "../fixture.js";

const PATIENCE_MS = 90_000;

const browser = await chromium.launch({ executablePath: env.CHROMIUM, args: ["--disable-quic"] });
after(() => browser.close());

async function startRelay(context) {
  const sockets = new Set();
  let isCut = false;
  const relay = createServer((near) => {
    if (isCut) return near.destroy();
    const far = connect(Number(env.HTTP_PORT), "127.0.0.1");
    for (const [from, to] of [
      [near, far],
      [far, near],
    ]) {
      sockets.add(from.setNoDelay());
      from
        .on("error", () => to.destroy())
        .on("close", () => to.destroy())
        .pipe(to);
    }
  });
  await once(relay.listen(0, "127.0.0.1"), "listening");
  const cut = () => {
    isCut = true;
    sockets.forEach((socket) => socket.destroy());
  };
  context.after(() => {
    cut();
    relay.close();
  });
  return { url: `http://127.0.0.1:${relay.address().port}/`, cut, mend: () => (isCut = false) };
}

export async function eventually(read, expected) {
  const deadline = Date.now() + PATIENCE_MS;
  let actual;
  while (!isDeepStrictEqual((actual = await read()), expected) && Date.now() < deadline)
    await sleep(50);
  assert.deepEqual(actual, expected);
}

// The cells of each row, joined by "|".
export function texts(rows) {
  return rows.evaluateAll((all) =>
    all.map((row) => [...row.children].map((cell) => cell.textContent).join("|")),
  );
}

// A test fails if the page throws, breaks its content policy or asks another server for anything.
export function test(name, body) {
  withDatabase(name, async (db, context) => {
    const relay = await startRelay(context);
    const page = await browser.newPage();
    page.setDefaultTimeout(PATIENCE_MS);
    const faults = [];
    page.on("pageerror", (error) => faults.push(error.message));
    page.on(
      "console",
      (it) => /Content Security|Trusted/.test(it.text()) && faults.push(it.text()),
    );
    page.on("request", (it) => it.url().includes(relay.url) || faults.push(it.url()));
    const editor = page.getByRole("textbox", { name: "SQL" });
    const button = (name) => page.getByRole("button", { name, exact: true });
    const run = async (sql) => {
      await page.locator('.primary:text-is("Run"):not([aria-disabled="true"])').waitFor();
      await editor.fill(sql);
      await editor.press("Control+Enter");
    };
    const rows = () => texts(page.locator('[role="rowgroup"] > [role="row"]'));
    const sees = (text) => page.getByText(text).filter({ visible: true }).first().waitFor();
    const open = (path = "") => page.goto(relay.url + path);
    try {
      await body({ db, context, relay, page, editor, button, run, rows, sees, open });
    } finally {
      await page.close();
    }
    assert.deepEqual(faults, []);
  });
}

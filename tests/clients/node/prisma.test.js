// Prisma's schema engine, which does the work of `prisma db push` and `prisma db pull`.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { URL } from "node:url";
import { PrismaPg } from "@prisma/adapter-pg";
import { bindMigrationAwareSqlAdapterFactory } from "@prisma/driver-adapter-utils";
import * as bindings from "@prisma/schema-engine-wasm/schema_engine_bg";
import pg from "pg";
import { test } from "./fixture.js";

const { WebAssembly, setTimeout } = globalThis;

const binary = new URL("schema_engine_bg.wasm", import.meta.resolve("@prisma/schema-engine-wasm"));
const { instance } = await WebAssembly.instantiate(await readFile(binary), { "./schema_engine_bg.js": bindings });
bindings.__wbg_set_wasm(instance.exports);
instance.exports.__wbindgen_start();

// The engine never clears its timeouts, which would keep the process for a minute.
globalThis.setTimeout = (...parameters) => setTimeout(...parameters).unref();

const HEAD = `datasource db {
  provider = "postgresql"
}
`;

// As the engine writes them.
const MODELS = `
model Author {
  id     Int      @id @default(autoincrement())
  name   String   @unique @db.VarChar(40)
  joined DateTime @default(now()) @db.Date
  Book   Book[]
}

model Book {
  id       BigInt   @id @default(autoincrement())
  authorId Int
  title    String   @default("untitled")
  price    Decimal  @default(0) @db.Decimal(6, 2)
  genre    Genre    @default(prose)
  tags     String[] @default([])
  details  Json?
  Author   Author   @relation(fields: [authorId], references: [id], onDelete: Cascade)

  @@index([title, price(sort: Desc)])
}

enum Genre {
  prose
  verse
}
`;

const container = (models) => ({ files: [{ path: "schema.prisma", content: HEAD + models }] });

// The adapter does not know the type "char", on PostgreSQL either. The native engine has its own driver.
class Pool extends pg.Pool {
  async query(...parameters) {
    const { CHAR, TEXT } = pg.types.builtins;
    const result = await super.query(...parameters);
    for (const field of result.fields ?? []) {
      if (field.dataTypeID === CHAR) field.dataTypeID = TEXT;
    }
    return result;
  }
}

async function startEngine() {
  const adapter = bindMigrationAwareSqlAdapterFactory(new PrismaPg(new Pool({ allowExitOnIdle: true })));
  return bindings.SchemaEngine.new({ datamodels: [["schema.prisma", HEAD]] }, () => {}, adapter);
}

async function push(engine, models) {
  const filters = { externalTables: [], externalEnums: [] };
  return engine.schemaPush({ force: false, schema: container(models), filters });
}

test("a pushed schema is pulled as it was", async () => {
  const engine = await startEngine();
  await push(engine, MODELS);
  const options = { baseDirectoryPath: "/", force: false, compositeTypeDepth: 0, namespaces: null };
  const pulled = await engine.introspect({ schema: container(""), ...options });
  assert.equal(pulled.schema.files[0].content, HEAD + MODELS);
});

test("concurrent writes through its adapter leave no drift", async (db, context) => {
  const engine = await startEngine();
  await push(engine, MODELS);
  const adapter = await new PrismaPg({}).connect();
  context.after(() => adapter.dispose());
  const sql = `INSERT INTO "Author" (name) VALUES ($1) ON CONFLICT (name) DO UPDATE SET joined = now()`;
  const argTypes = [{ scalarType: "string", arity: "scalar" }];
  await Promise.all(Array.from({ length: 40 }, (_, n) => adapter.executeRaw({ sql, args: [`A${n % 10}`], argTypes })));
  assert.equal((await db.query('TABLE "Author"')).rowCount, 10);
  assert.deepEqual(await push(engine, MODELS), { executedSteps: 0, unexecutable: [], warnings: [] });
});

test("a push changes only what differs, and keeps the rows", async (db) => {
  const engine = await startEngine();
  await push(engine, MODELS);
  await db.query(`INSERT INTO "Author" (name) VALUES ('Ada'); INSERT INTO "Book" ("authorId") VALUES (1)`);
  assert.deepEqual(await push(engine, MODELS), { executedSteps: 0, unexecutable: [], warnings: [] });

  const wider = MODELS.replace("details  Json?", "details  Json?\n  pages Int @default(100)");
  assert.deepEqual(await push(engine, wider), { executedSteps: 1, unexecutable: [], warnings: [] });
  assert.deepEqual((await db.query('SELECT title, pages FROM "Book"')).rows, [{ title: "untitled", pages: 100 }]);

  const { executedSteps, warnings } = await push(engine, MODELS);
  assert.equal(executedSteps, 0);
  assert.match(warnings.join(), /drop the column `pages`.*1 non-null/);
});

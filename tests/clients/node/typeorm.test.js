import assert from "node:assert/strict";
import { env } from "node:process";
import { DataSource, EntitySchema } from "typeorm";
import { test } from "./fixture.js";

const WRITERS = 8;

const Author = new EntitySchema({
  name: "author",
  columns: {
    id: { type: "uuid", primary: true, generated: "uuid" },
    name: { type: "citext", unique: true },
    written: { type: "int", default: 0 },
    joined: { type: "timestamptz", createDate: true },
  },
});

const book = (more) =>
  new EntitySchema({
    name: "book",
    columns: {
      id: { type: "bigint", primary: true, generated: "increment" },
      title: { type: "varchar", length: 40, default: "untitled", collation: "en-x-icu", comment: "As printed" },
      genre: { type: "enum", enum: ["prose", "verse"], default: "prose" },
      price: { type: "numeric", precision: 6, scale: 2 },
      details: { type: "jsonb", default: {} },
      tags: { type: "text", array: true, default: [] },
      lent: { type: "tstzrange", nullable: true },
      ...more,
    },
    relations: { author: { type: "many-to-one", target: "author", onDelete: "CASCADE" } },
    indices: [{ columns: ["title", "price"], where: "price > 0" }],
    checks: [{ expression: "price >= 0" }],
    exclusions: [{ expression: "USING gist (title WITH =, lent WITH &&)" }],
  });

async function open(context, more) {
  const server = { host: env.PGHOST, port: Number(env.PGPORT), username: env.PGUSER, database: env.PGDATABASE };
  const source = await new DataSource({ type: "postgres", ...server, entities: [Author, book(more)] }).initialize();
  context.after(() => source.destroy());
  return source;
}

const drift = async (source) => (await source.driver.createSchemaBuilder().log()).upQueries.map((it) => it.query);

test("it migrates, writes concurrently, migrates again and finds no drift", async (db, context) => {
  const source = await open(context);
  await source.synchronize();
  assert.deepEqual(await drift(source), []);

  const author = await source.manager.save("author", { name: "Ada" });
  const write = async () => {
    for (let round = 0; round < 5; round++) {
      await source.transaction(async (manager) => {
        await manager.save("book", { author, price: round });
        await manager.increment("author", { id: author.id }, "written", 1);
      });
    }
  };
  await Promise.all(Array.from({ length: WRITERS }, write));
  assert.equal((await source.manager.findOneBy("author", { name: "ADA" })).written, 5 * WRITERS);

  const revised = await open(context, {
    pages: { type: "int", default: 100 },
    genre: { type: "enum", enum: ["prose", "verse", "drama"], default: "prose" },
  });
  await revised.synchronize();
  assert.deepEqual(await drift(revised), []);
  assert.equal((await db.query("SELECT sum(pages) FROM book WHERE genre = 'prose'")).rows[0].sum, "4000");
});

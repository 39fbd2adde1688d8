// The server is the one that PGHOST, PGPORT, PGUSER and PGDATABASE name.

import { Buffer } from "node:buffer";
import nodeTest from "node:test";
import pg from "pg";

export async function connect(context, options) {
  const client = new pg.Client(options);
  await client.connect();
  context.after(() => client.end());
  return client;
}

// Gives the test a session in a database that has only the table t.
export function test(name, body) {
  nodeTest(name, async (context) => {
    const db = await connect(context);
    await db.query(`DROP SCHEMA public CASCADE; CREATE SCHEMA public;
      CREATE TABLE t (id int PRIMARY KEY, name text)`);
    await body(db, context);
  });
}

export async function collect(iterable) {
  const items = [];
  for await (const item of iterable) items.push(item);
  return items;
}

export const CREATE_SAMPLES = `CREATE TABLE samples (flag bool, small int4, large int8, ratio float8,
  price numeric(9, 3), note text, data bytea, id uuid, at timestamptz, doc jsonb, list int4[], tags text[])`;

export const SAMPLE = {
  flag: true,
  small: -7,
  large: "9223372036854775807",
  ratio: 0.1,
  price: "-12345.670",
  note: "it's \\ \"é\"\t\n☃",
  data: Buffer.from([0, 255, 92]),
  id: "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
  at: new Date("2024-02-29T01:02:03.004Z"),
  doc: { a: [1, null, "é"] },
  list: [1, 2, 3],
  tags: ["a,b", "", 'q"{}'],
};

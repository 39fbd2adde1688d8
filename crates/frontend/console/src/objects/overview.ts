// An object's size, definition, columns and indexes.

import { highlighted } from "../sql/highlight";
import { h } from "../ui/dom";
import { bytes, whole } from "../ui/format";
import { facts, section, table } from "../ui/parts";
import { refreshed } from "../ui/refreshed";
import type { Tab, TabContext } from "./tab";

export function sizeQuery(id: number): string {
  return `SELECT reltuples::int8 AS rows, pg_table_size(oid) AS size, pg_indexes_size(oid) AS indexes
    FROM pg_catalog.pg_class WHERE oid = ${id} AND reltuples >= 0`;
}

function queries(id: number): string {
  return `
    SELECT create_sql FROM freshet_catalog.objects WHERE id = ${id};
    SELECT obj_description(${id}, 'pg_class') AS comment FROM pg_catalog.pg_class WHERE oid = ${id};
    ${sizeQuery(id)};
    SELECT attname AS name, format_type(atttypid, atttypmod) AS type, attnotnull AS required,
           pg_get_expr(adbin, adrelid) AS default, col_description(attrelid, attnum) AS comment
    FROM pg_catalog.pg_attribute LEFT JOIN pg_catalog.pg_attrdef ON adrelid = attrelid AND adnum = attnum
    WHERE attrelid = ${id} AND attnum > 0 AND NOT attisdropped ORDER BY attnum;
    SELECT indexrelid AS id, relname AS name, pg_get_indexdef(indexrelid) AS definition, pg_relation_size(indexrelid) AS size
    FROM pg_catalog.pg_index JOIN pg_catalog.pg_class c ON c.oid = indexrelid WHERE indrelid = ${id} ORDER BY relname`;
}

export function overviewTab({ client, signal, object }: TabContext): Tab {
  const element = refreshed(signal, async () => {
    const [[definition] = [], [about] = [], [size] = [], columns = [], indexes = []] =
      await client.read(queries(object.id), signal);
    const isRelation = columns.length > 0 && object.type !== "index";
    return [
      about?.comment && h("p", {}, about.comment),
      facts([
        ["Rows, about", size && whole(Number(size.rows))],
        ["Size", size && bytes(Number(size.size))],
        ["Size of indexes", size && indexes.length > 0 && bytes(Number(size.indexes))],
        ["Cluster", object.cluster],
        ["Owner", object.owner],
      ]),
      definition?.create_sql &&
        section(
          "Definition",
          h("pre", { class: "definition", tabindex: 0 }, highlighted(definition.create_sql)),
        ),
      columns.length > 0 &&
        section(
          "Columns",
          table(columns, "", [
            ["Name", (it) => it.name, "code"],
            ["Type", (it) => it.type, "code"],
            ["Null", (it) => (it.required === "t" ? "not null" : "")],
            ["Default", (it) => it.default, "code"],
            ["Comment", (it) => it.comment, "prose"],
          ]),
        ),
      isRelation &&
        section(
          "Indexes",
          table(indexes, "It has no indexes.", [
            ["Name", (it) => h("a", { href: `#/objects/${Number(it.id)}` }, it.name)],
            ["Definition", (it) => highlighted(it.definition ?? ""), "code"],
            ["Size", (it) => bytes(Number(it.size)), "number"],
          ]),
        ),
    ];
  });
  return { element };
}

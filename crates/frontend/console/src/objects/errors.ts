// The errors that a materialized view holds, and a row that causes one.

import { type Client, type Fields, SqlError } from "../server/client";
import { type Child, h } from "../ui/dom";
import { whole } from "../ui/format";
import { reachable } from "../ui/layout";
import { errorBox, note, section, table, type TableColumn } from "../ui/parts";
import { type Catalog, type CatalogObject, linkTo } from "./catalog";
import { refreshed } from "../ui/refreshed";
import type { Tab, TabContext } from "./tab";

const ERRORS = `SELECT origin, sqlstate, message, count FROM freshet_catalog.view_errors
  WHERE schema = $1 AND name = $2 ORDER BY count DESC, message`;
const KEY_COLUMNS = `SELECT quote_ident(attname) AS name FROM pg_catalog.pg_index, unnest(indkey) WITH ORDINALITY AS k (number, place), pg_catalog.pg_attribute
  WHERE indrelid = $1 AND indisprimary AND attrelid = indrelid AND attnum = number ORDER BY place`;

/** The context of a failed read ends in `row (id)=(7) of "orders"`. */
async function rowsNamedBy(
  context: string,
  inputs: CatalogObject[],
  client: Client,
  signal: AbortSignal,
): Promise<Child[]> {
  const [, key, name] = /, row \(.*?\)=\((.*)\) of "(.*)"$/s.exec(context) ?? [];
  const [input, namesake] = inputs.filter((it) => it.name === name && it.type === "table");
  if (key === undefined || !input || namesake) return [];
  const [columns = []] = await client.read(KEY_COLUMNS, signal, [String(input.id)]);
  const names = columns.map((column) => column.name ?? "");
  if (names.length === 0) return [];
  const keyText = names.length === 1 ? names.join() : `concat_ws(', ', ${names.join(", ")})`;
  const [rows = []] = await client.read(
    `SELECT * FROM ${input.sqlName} WHERE ${keyText} = $1 LIMIT 10`,
    signal,
    [key],
  );
  const shown = Object.keys(rows[0] ?? {}).map((column): TableColumn<Fields> => [
    column,
    (row) => row[column] ?? "NULL",
    "code",
  ]);
  return [
    note(
      "This row of ",
      h("a", { href: linkTo(input) }, input.name),
      " causes it. Once it is corrected, the next one shows.",
    ),
    table(rows, "The row has gone.", shown),
  ];
}

export function errorsTab({ client, signal, object }: TabContext): Tab {
  let inputs: CatalogObject[] = [];
  const cause = async (): Promise<Child[]> => {
    try {
      await client.read(`SELECT * FROM ${object.sqlName} LIMIT 1`, signal);
      return [note("Reads succeed again.")];
    } catch (error) {
      if (!(error instanceof SqlError)) throw error;
      const rows = await rowsNamedBy(error.report.context ?? "", inputs, client, signal).catch(
        () => [],
      );
      const missing = note(
        "No row can be shown. The server names none within a recursive query, in a table without a primary key, or to a role that may not read it.",
      );
      return [errorBox(error), ...(rows.length > 0 ? rows : [missing])];
    }
  };
  const element = refreshed(signal, async () => {
    const [errors = []] = await client.read(ERRORS, signal, [object.schema, object.name]);
    return [
      section(
        "Errors",
        table(errors, "This view holds no errors.", [
          ["Message", (it) => it.message, "prose"],
          ["SQLSTATE", (it) => it.sqlstate, "code"],
          ["Arose in", (it) => it.origin],
          ["Count", (it) => whole(Number(it.count)), "number"],
        ]),
      ),
      errors.length > 0 && section("Cause", ...(await cause())),
    ];
  });
  const update = ({ objects, edges }: Catalog): void => {
    const beneath = reachable([object.id], (id) =>
      edges.filter(([, to]) => to === id).map(([from]) => from),
    );
    inputs = [...objects.values()].filter(({ id }) => beneath.has(id));
  };
  return { element, update };
}

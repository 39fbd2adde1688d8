// A result as CSV (RFC 4180).

import type { Cell } from "../server/client";
import { h } from "../ui/dom";
import type { Rows } from "./rows";

const NUMBER = /^-?\d+(\.\d+)?(e[+-]?\d+)?$/;
/** A spreadsheet would take such a field for a formula, quoted or not. */
const FORMULA = /^(\s*[=+\-@＝＋－＠]|[\t\r\n])/;

function field(cell: Cell): string {
  if (cell === null) return "";
  if (NUMBER.test(cell)) return cell;
  return `"${FORMULA.test(cell) ? "'" : ""}${cell.replaceAll('"', '""')}"`;
}

export function downloadCsv(rows: Rows, name: string): void {
  const lines = [rows.columns.map((column): Cell => column.name), ...rows.current()].map(
    (cells) => `${cells.map(field).join(",")}\r\n`,
  );
  // Without the byte order mark, Excel does not take it for UTF-8.
  const href = URL.createObjectURL(new Blob(["\uFEFF", lines.join("")], { type: "text/csv" }));
  h("a", { href, download: `${name}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

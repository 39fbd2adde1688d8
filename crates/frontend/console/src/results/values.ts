// What the text of a value stands for, and so how rows compare.

import type { Cell, Column } from "../server/client";

export interface SortKey {
  column: number;
  descending: boolean;
  nullsFirst: boolean;
}

export type RowOrder = (a: Cell[], b: Cell[]) => number;

export function isNumeric({ type }: Column): boolean {
  return /^(smallint|integer|bigint|real|double precision|numeric(\(.*\))?|oid)$/.test(type);
}

export function isTime({ type }: Column): boolean {
  return /^(date|timestamp.*zone)$/.test(type);
}

/** Milliseconds since 1970. A time without a zone counts as UTC. */
export function parseTime(text: string): number {
  const iso = text.replace(" ", "T").replace(/(T.*[+-]\d\d)$/, "$1:00");
  return Date.parse(/T[\d:.]*$/.test(iso) ? `${iso}Z` : iso);
}

/** Seconds, of an interval in PostgreSQL's default style. */
function parseInterval(text: string): number {
  const days: Partial<Record<string, number>> = { year: 360, mon: 30, day: 1 };
  const parts = [...text.matchAll(/(-?\d+) (year|mon|day)/g)];
  const [, sign, hours = 0, minutes = 0, seconds = 0] = /(-?)(\d+):(\d+):([\d.]+)/.exec(text) ?? [];
  const clock = Number(hours) * 3600 + Number(minutes) * 60 + Number(seconds);
  return parts.reduce(
    (sum, [, count, unit = ""]) => sum + Number(count) * (days[unit] ?? 0) * 86_400,
    sign ? -clock : clock,
  );
}

function comparison(column: Column | undefined): (a: string, b: string) => number {
  const byText = (a: string, b: string): number => (a < b ? -1 : Number(a > b));
  if (column?.type === "interval")
    return (a, b) => parseInterval(a) - parseInterval(b) || byText(a, b);
  // Numbers that a double cannot tell apart differ in their last digits.
  if (column && isNumeric(column))
    return (a, b) =>
      Number(a) - Number(b) ||
      (a.startsWith("-") && b.startsWith("-") ? byText(b, a) : byText(a, b));
  return byText;
}

export function rowOrder(keys: SortKey[], columns: Column[]): RowOrder {
  const comparisons = keys.map((key) => ({ ...key, compare: comparison(columns[key.column]) }));
  return (left, right) => {
    for (const { column, descending, nullsFirst, compare } of comparisons) {
      const a = left[column] ?? null;
      const b = right[column] ?? null;
      if (a === b) continue;
      if (a === null || b === null) return (a === null) === nullsFirst ? -1 : 1;
      return descending ? compare(b, a) : compare(a, b);
    }
    return 0;
  };
}

// The rows of a result, and how changes land among them.

import type { Cell, Column } from "../server/client";
import { whole } from "../ui/format";

export interface Row {
  cells: Cell[];
  /** What last happened to it in a live result. */
  change?: { kind: "added" | "changed" | "removed"; at: number; before?: Cell[] };
}

export interface SortKey {
  column: number;
  descending: boolean;
  nullsFirst: boolean;
}

export type Change = [cells: Cell[], copies: number];

/** Browsers cannot scroll through many more. */
const MAX_ROWS = 500_000;
const MAX_CHARACTERS = 200_000_000;
/** How long a row that has left stays in its place, struck out. */
export const FAREWELL_MS = 700;
/** More would crowd out the rows that are there. */
const MAX_LEAVING = 20;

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

function comparison(column: Column): (a: string, b: string) => number {
  const byText = (a: string, b: string): number => (a < b ? -1 : Number(a > b));
  if (column.type === "interval")
    return (a, b) => parseInterval(a) - parseInterval(b) || byText(a, b);
  // Numbers that a double cannot tell apart differ in their last digits.
  if (isNumeric(column))
    return (a, b) =>
      Number(a) - Number(b) ||
      (a.startsWith("-") && b.startsWith("-") ? byText(b, a) : byText(a, b));
  return byText;
}

export function checkRoom(rows: number, characters: number): void {
  if (rows > MAX_ROWS || characters > MAX_CHARACTERS) {
    const limits = `${whole(MAX_ROWS)} rows and ${whole(MAX_CHARACTERS / 1e6)} MB`;
    throw new Error(`The console holds up to ${limits}, so it stopped the statement. Add a LIMIT.`);
  }
}

export function sizeOf(cells: Cell[]): number {
  return cells.reduce((sum, cell) => sum + 8 + (cell?.length ?? 0), 0);
}

export class Rows {
  private rows: Row[] = [];
  /** Those of a live result, by their cells as JSON. */
  private readonly byValue = new Map<string, Row[]>();
  private order: SortKey[] = [];
  private isTidy = true;
  private characters = 0;
  private hasContents = false;
  count = 0;

  constructor(readonly columns: Column[]) {}

  get sortKeys(): readonly SortKey[] {
    return this.order;
  }

  sortBy(order: SortKey[]): void {
    [this.order, this.isTidy] = [order, false];
  }

  append(cells: Cell[]): Row {
    checkRoom(this.count + 1, this.characters + sizeOf(cells));
    const row = { cells };
    this.rows.push(row);
    this.count += 1;
    this.characters += sizeOf(cells);
    this.isTidy &&= this.order.length === 0;
    return row;
  }

  /** Applies whole commits. A row that leaves while a similar one comes has changed. */
  apply(changes: Change[]): void {
    const sums = new Map<string, Change>();
    for (const [cells, copies] of changes) {
      const key = JSON.stringify(cells);
      sums.set(key, [cells, copies + (sums.get(key)?.[1] ?? 0)]);
    }
    const [leaving, coming]: [Row[], Cell[][]] = [[], []];
    for (const [key, [cells, copies]] of sums) {
      checkRoom(coming.length + copies, 0);
      for (let copy = 0; copy < copies; copy++) coming.push(cells);
      const equal = this.byValue.get(key) ?? [];
      for (const row of copies < 0 ? equal.splice(copies) : []) leaving.push(row);
      if (equal.length === 0) this.byValue.delete(key);
    }
    this.land(leaving, coming);
  }

  /** Makes these the rows, by the fewest changes. */
  replace(contents: Change[]): void {
    const retractions = [...this.byValue.values()].map((equal): Change => [
      equal[0]?.cells ?? [],
      -equal.length,
    ]);
    this.apply(contents.concat(retractions));
  }

  /** As `replace`, for a query's own rows, which come in its order. */
  replaceInOrder(contents: Cell[][]): void {
    this.replace(contents.map((cells) => [cells, 1]));
    const places = new Map(contents.map((cells, place) => [JSON.stringify(cells), place]));
    const placed = this.rows.map((row, old) => ({
      row,
      place: places.get(JSON.stringify(row.cells)) ?? old - 0.5,
    }));
    this.rows = placed.sort((a, b) => a.place - b.place).map(({ row }) => row);
    this.isTidy = false;
  }

  /** In order, with those that are just leaving. */
  shown(): readonly Row[] {
    if (this.isTidy) return this.rows;
    const since = performance.now() - FAREWELL_MS;
    this.rows = this.rows.filter(({ change }) => change?.kind !== "removed" || change.at > since);
    this.isTidy = this.rows.length === this.count;
    // The sort is stable, so the first key goes last.
    for (const { column, descending, nullsFirst } of this.order.toReversed()) {
      const compare = comparison(this.columns[column] ?? { name: "", type: "" });
      this.rows.sort((left, right) => {
        const [a = null, b = null] = [left.cells[column], right.cells[column]];
        if (a === null || b === null)
          return (Number(a === null) - Number(b === null)) * (nullsFirst ? -1 : 1);
        return descending ? compare(b, a) : compare(a, b);
      });
    }
    return this.rows;
  }

  current(): Cell[][] {
    return this.shown()
      .filter((row) => row.change?.kind !== "removed")
      .map((row) => row.cells);
  }

  private land(leaving: Row[], coming: Cell[][]): void {
    const at = this.hasContents ? performance.now() : -Infinity;
    const successors = this.pair(leaving, coming);
    const departed = new Set(leaving);
    for (const row of successors.values()) departed.delete(row);
    for (const row of leaving) this.characters -= sizeOf(row.cells);
    for (const row of departed)
      row.change = { kind: "removed", at: departed.size > MAX_LEAVING ? -Infinity : at };
    this.count -= departed.size;
    this.isTidy &&= leaving.length + coming.length === 0;
    this.hasContents = true;
    coming.forEach((cells, index) => {
      const old = successors.get(index);
      const row = old ?? this.append(cells);
      if (old) this.characters += sizeOf(cells);
      row.change = old ? { kind: "changed", at, before: old.cells } : { kind: "added", at };
      row.cells = cells;
      const key = JSON.stringify(cells);
      if (!this.byValue.get(key)?.push(row)) this.byValue.set(key, [row]);
    });
    // Nothing else drops the rows that have left while the result is out of sight.
    if (this.rows.length > 2 * this.count + 1000) this.shown();
  }

  /** A result has no declared key, so rows go together by their first columns, the more the better. */
  private pair(leaving: Row[], coming: Cell[][]): Map<number, Row> {
    const [pairs, unpaired] = [new Map<number, Row>(), new Set(leaving)];
    const shortest = this.count === 1 && coming.length === 1 ? 0 : 1;
    for (
      let length = Math.min(this.columns.length - 1, 4);
      length >= shortest && unpaired.size > 0;
      length--
    ) {
      const prefix = (cells: Cell[]): string => JSON.stringify(cells.slice(0, length));
      const candidates = new Map([...unpaired].map((row) => [prefix(row.cells), row]));
      coming.forEach((cells, index) => {
        const row = pairs.has(index) ? undefined : candidates.get(prefix(cells));
        if (row && unpaired.delete(row)) pairs.set(index, row);
      });
    }
    return pairs;
  }
}

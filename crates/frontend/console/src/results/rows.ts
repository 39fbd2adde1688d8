// The rows of a result, and how changes land among them.

import type { Cell, Column } from "../server/client";
import { whole } from "../ui/format";
import { type RowOrder, rowOrder, type SortKey } from "./values";

export interface Row {
  cells: Cell[];
  /** What last happened to it in a live result. */
  change?: { kind: "added" | "changed" | "removed"; at: number; before?: Cell[] };
}

export type Change = [cells: Cell[], copies: number];

/** Browsers cannot scroll through many more. */
const MAX_ROWS = 500_000;
const MAX_CHARACTERS = 200_000_000;
/** How long a row that has left stays in its place, struck out. */
export const FAREWELL_MS = 700;
/** More would crowd out the rows that are there. */
const MAX_LEAVING = 20;
const MAX_INSERTED = 200;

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
  private compare: RowOrder = () => 0;
  /** A few are put in their places one by one, which is far quicker than sorting all. */
  private misplaced: Set<Row> | "all" = new Set();
  private isTidy = true;
  private characters = 0;
  private hasContents = false;
  count = 0;

  constructor(readonly columns: Column[]) {}

  get sortKeys(): readonly SortKey[] {
    return this.order;
  }

  sortBy(order: SortKey[]): void {
    [this.order, this.compare] = [order, rowOrder(order, this.columns)];
    this.misplace("all");
  }

  append(cells: Cell[]): Row {
    checkRoom(this.count + 1, this.characters + sizeOf(cells));
    const row = { cells };
    this.rows.push(row);
    this.count += 1;
    this.characters += sizeOf(cells);
    this.misplace(row);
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
    this.misplace("all");
  }

  /** In order, with those that are just leaving. */
  shown(): readonly Row[] {
    if (this.isTidy) return this.rows;
    const since = performance.now() - FAREWELL_MS;
    const lifted = this.misplaced === "all" ? undefined : this.misplaced;
    const isGone = ({ change }: Row): boolean => change?.kind === "removed" && change.at <= since;
    this.rows = this.rows.filter((row) => !isGone(row) && !lifted?.has(row));
    if (this.misplaced === "all") this.rows.sort((a, b) => this.compare(a.cells, b.cells));
    else for (const row of this.misplaced) if (row.change?.kind !== "removed") this.insert(row);
    [this.misplaced, this.isTidy] = [new Set(), this.rows.length === this.count];
    return this.rows;
  }

  current(): Cell[][] {
    return this.shown()
      .filter((row) => row.change?.kind !== "removed")
      .map((row) => row.cells);
  }

  private misplace(row: Row | "all"): void {
    if (this.order.length === 0) return;
    this.isTidy = false;
    if (row === "all" || this.misplaced === "all" || this.misplaced.add(row).size > MAX_INSERTED)
      this.misplaced = "all";
  }

  /** After all rows that are equal to it. */
  private insert(row: Row): void {
    let [low, high] = [0, this.rows.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.compare(this.rows[middle]?.cells ?? [], row.cells) <= 0) low = middle + 1;
      else high = middle;
    }
    this.rows.splice(low, 0, row);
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
      if (old && this.compare(old.cells, cells) !== 0) this.misplace(old);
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

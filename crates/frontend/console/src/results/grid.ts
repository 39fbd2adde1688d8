// A table that has elements only for the rows in sight.

import type { Cell } from "../server/client";
import { h, oncePerFrame, show } from "../ui/dom";
import { openDialog } from "../ui/parts";
import { FAREWELL_MS, type Row, type Rows } from "./rows";
import { isNumeric } from "./values";

/** As `.grid [role="row"]` has it. */
const ROW_HEIGHT = 28;
const SPARE_ROWS = 6;
const WIDTH = { least: 6, most: 60 };
/** Enter shows the rest. */
const SHOWN_CHARACTERS = 200;
const FLASH_MS = 1200;

let gridCount = 0;

export class Grid {
  private readonly head = h("div", { role: "row", class: "head", "aria-rowindex": 1 });
  private readonly body = h("div", { role: "rowgroup" });
  readonly element = h(
    "div",
    { class: "grid", role: "grid", tabindex: 0, "aria-label": "Rows" },
    this.head,
    this.body,
  );
  readonly refresh = oncePerFrame(() => this.draw());
  private readonly activeId = `active-cell-${++gridCount}`;
  /** Row -1 is the head. */
  private active = { row: 0, column: 0 };
  /** In characters. They only grow, so that a live result holds still. */
  private readonly widths: number[];
  private farewell: number | undefined;

  constructor(private readonly rows: Rows) {
    this.widths = rows.columns.map(({ name, type }) =>
      Math.max(name.length + 2, Math.min(type.length, 16), WIDTH.least),
    );
    this.element.setAttribute("aria-activedescendant", this.activeId);
    this.element.addEventListener("scroll", this.refresh);
    this.element.addEventListener("keydown", (event) => this.press(event));
    new ResizeObserver(this.refresh).observe(this.element);
    this.head.append(
      ...rows.columns.map(({ name, type }, column) =>
        h(
          "div",
          {
            role: "columnheader",
            title: `${name}: ${type}`,
            class: this.alignment(column),
            onclick: () => this.sort(column),
          },
          h("b", {}, name),
          h("small", {}, type),
        ),
      ),
    );
  }

  private alignment(index: number): string {
    const column = this.rows.columns[index];
    return column && isNumeric(column) ? "number" : "";
  }

  private draw(): void {
    if (this.element.clientHeight === 0) return;
    const rows = this.rows.shown();
    this.body.style.height = `${rows.length * ROW_HEIGHT}px`;
    this.active.row = Math.min(this.active.row, Math.max(rows.length - 1, 0));
    const first = Math.max(Math.floor(this.element.scrollTop / ROW_HEIGHT) - SPARE_ROWS, 0);
    const inSight = rows.slice(
      first,
      first + Math.ceil(this.element.clientHeight / ROW_HEIGHT) + 2 * SPARE_ROWS,
    );
    for (const { cells } of inSight) {
      cells.forEach(
        (cell, column) =>
          (this.widths[column] = Math.max(this.widths[column] ?? 0, cell?.length ?? 0)),
      );
    }
    // The last column pushes no other out of sight, as with the lines of a plan.
    const most = (column: number): number =>
      column === this.widths.length - 1 ? SHOWN_CHARACTERS : WIDTH.most;
    const widths = this.widths.map((width, at) => `calc(${Math.min(width, most(at))}ch + 26px)`);
    this.element.style.setProperty("--columns", widths.join(" "));
    this.element.setAttribute("aria-rowcount", String(rows.length + 1));
    this.body.style.paddingTop = `${first * ROW_HEIGHT}px`;
    show(this.body, ...inSight.map((row, index) => this.rowElement(row, first + index)));
    const [key] = this.rows.sortKeys;
    [...this.head.children].forEach((title, column) => {
      title.ariaSort =
        key?.column === column ? (key.descending ? "descending" : "ascending") : null;
    });
    this.markActive();
    clearTimeout(this.farewell);
    if (rows.length > this.rows.count) this.farewell = setTimeout(this.refresh, FAREWELL_MS / 4);
  }

  private rowElement({ cells, change }: Row, row: number): HTMLElement {
    const age = performance.now() - (change?.at ?? -Infinity);
    const recent = age < FLASH_MS ? change : undefined;
    const cellElement = (cell: Cell, column: number): HTMLElement => {
      const isChanged = recent?.before !== undefined && recent.before[column] !== cell;
      return h(
        "div",
        {
          role: "gridcell",
          class: [
            this.alignment(column),
            cell === null ? "null" : "",
            isChanged ? "flash" : "",
          ].join(" "),
          onpointerdown: () => this.activate(row, column),
          ondblclick: () => this.open(),
        },
        cell?.slice(0, 2 * SHOWN_CHARACTERS).replaceAll("\n", "↵") ?? "NULL",
      );
    };
    // Each drawing makes new elements, whose animations must go on where the old ones were.
    const style = recent && `--age: ${-Math.round(age)}ms`;
    return h(
      "div",
      { role: "row", "aria-rowindex": row + 2, class: recent?.kind, style },
      ...cells.map(cellElement),
    );
  }

  private activate(row: number, column: number): void {
    this.active = { row, column };
    this.markActive();
  }

  private markActive(): Element | undefined {
    this.element.querySelector(`#${this.activeId}`)?.removeAttribute("id");
    const cell = this.element.querySelector(`[aria-rowindex="${this.active.row + 2}"]`)?.children[
      this.active.column
    ];
    cell?.setAttribute("id", this.activeId);
    return cell;
  }

  private sort(column: number): void {
    const [key] = this.rows.sortKeys;
    const descending = key?.column === column && !key.descending;
    this.rows.sortBy([{ column, descending, nullsFirst: descending }]);
    this.refresh();
  }

  private open(): void {
    const { row, column } = this.active;
    const cell = this.rows.shown()[row]?.cells[column];
    if (row < 0) this.sort(column);
    else if (cell !== undefined)
      openDialog(this.rows.columns[column]?.name ?? "", h("pre", { tabindex: 0 }, cell ?? "NULL"));
  }

  private press(event: KeyboardEvent): void {
    const [lastRow, lastColumn] = [this.rows.shown().length - 1, this.rows.columns.length - 1];
    const page = Math.max(
      Math.floor((this.element.clientHeight - this.head.offsetHeight) / ROW_HEIGHT),
      1,
    );
    const { row, column } = this.active;
    const targets: Partial<Record<string, [number, number]>> = {
      ArrowUp: [row - 1, column],
      ArrowDown: [row + 1, column],
      ArrowLeft: [row, column - 1],
      ArrowRight: [row, column + 1],
      PageUp: [Math.max(row - page, 0), column],
      PageDown: [row + page, column],
      Home: [0, column],
      End: [lastRow, column],
    };
    const target = targets[event.key];
    if (event.key === "Enter" && !event.ctrlKey && !event.metaKey) this.open();
    else if (!target || event.altKey) return;
    event.preventDefault();
    if (!target) return;
    this.active = {
      row: Math.max(Math.min(target[0], lastRow), -1),
      column: Math.max(Math.min(target[1], lastColumn), 0),
    };
    const top = this.active.row * ROW_HEIGHT;
    this.element.scrollTop = Math.min(
      Math.max(this.element.scrollTop, top - (page - 1) * ROW_HEIGHT),
      top,
    );
    this.draw();
    this.markActive()?.scrollIntoView({ block: "nearest", inline: "nearest" });
  }
}

// One column of a result against another: a line over numbers or times, and else bars.

import type { Cell, Column } from "../server/client";
import { h, oncePerFrame, patch, show } from "../ui/dom";
import { short, whole } from "../ui/format";
import { LineChart, type Point } from "../ui/line_chart";
import { note } from "../ui/parts";
import type { Rows } from "./rows";
import { isNumeric, isTime, parseTime } from "./values";

const MAX_BARS = 50;

function number(cell: Cell | undefined): number {
  return cell === null ? NaN : Number(cell);
}

export class Chart {
  private readonly line = new LineChart();
  private readonly bars = h("div", {
    class: "bars",
    tabindex: 0,
    role: "group",
    "aria-label": "Bar chart",
  });
  private readonly across: HTMLSelectElement;
  private readonly value: HTMLSelectElement;
  readonly element = h("div", { class: "chart" });
  readonly refresh = oncePerFrame(() => this.draw());

  constructor(private readonly rows: Rows) {
    const { columns } = rows;
    const choice = (fits: (column: Column) => boolean, chosen: number): HTMLSelectElement =>
      h(
        "select",
        { onchange: this.refresh },
        ...columns.map(
          (it, value) => fits(it) && h("option", { value, selected: value === chosen }, it.name),
        ),
      );
    const [sorted] = rows.sortKeys
      .map((key) => key.column)
      .filter((at) => at > 0 && columns[at] && isNumeric(columns[at]));
    this.value = choice(isNumeric, sorted ?? columns.findLastIndex(isNumeric));
    this.across = choice(
      () => true,
      Math.max(
        columns.findIndex((it) => !isNumeric(it)),
        0,
      ),
    );
    const choices = h(
      "div",
      { class: "toolbar" },
      h("label", {}, "Show ", this.value),
      h("label", {}, "by ", this.across),
    );
    if (columns.some(isNumeric)) show(this.element, choices, this.line.element, this.bars);
    else show(this.element, note("A chart needs a column of numbers."));
  }

  private draw(): void {
    const [x, y] = [Number(this.across.value), Number(this.value.value)];
    const [across, value] = [this.rows.columns[x], this.rows.columns[y]];
    if (this.element.hidden || !across || !value) return;
    const rows = this.rows.current();
    const isLine = (isNumeric(across) || isTime(across)) && rows.length > 1;
    [this.line.element.hidden, this.bars.hidden] = [!isLine, isLine];
    if (!isLine) return this.drawBars(rows, x, y);
    const place = (cell: Cell | undefined): number =>
      isTime(across) ? parseTime(cell ?? "") : number(cell);
    const points = rows
      .map((cells): Point => [place(cells[x]), number(cells[y])])
      .filter(([at]) => Number.isFinite(at));
    points.sort(([a], [b]) => a - b);
    const time = (at: number): string =>
      new Date(at)
        .toISOString()
        .slice(0, across.type === "date" ? 10 : 19)
        .replace("T", " ");
    const labels = { x: isTime(across) ? time : whole, y: short };
    this.line.update(
      [{ name: value.name, points }],
      [points[0]?.[0] ?? 0, points.at(-1)?.[0] ?? 1],
      labels,
    );
  }

  private drawBars(rows: Cell[][], x: number, y: number): void {
    const first = rows.slice(0, MAX_BARS);
    const values = first
      .map((cells) => number(cells[y]))
      .map((it) => (Number.isFinite(it) ? it : 0));
    const [low, high] = [Math.min(0, ...values), Math.max(0, ...values)];
    const share = (value: number): string => `${(100 * value) / (high - low || 1)}%`;
    const bars = first.flatMap((cells, index) => {
      const value = values[index] ?? 0;
      const style = `margin-left: ${share(Math.min(value, 0) - low)}; width: ${share(Math.abs(value))}`;
      return [
        h("span", {}, cells[x] ?? "NULL"),
        h("div", {}, h("div", { class: "bar", style })),
        h("b", {}, cells[y] ?? "NULL"),
      ];
    });
    patch(
      this.bars,
      ...bars,
      rows.length > MAX_BARS && note(`The first ${MAX_BARS} of ${whole(rows.length)} rows.`),
    );
  }
}

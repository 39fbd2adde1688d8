// A result: its rows as a grid or a chart, their number, and the export.

import { type Child, h, oncePerFrame, patch } from "../ui/dom";
import { counted } from "../ui/format";
import { button } from "../ui/parts";
import { Chart } from "./chart";
import { downloadCsv } from "./csv";
import { Grid } from "./grid";
import type { Rows } from "./rows";

export class ResultPanel {
  readonly element: HTMLElement;
  private readonly grid: Grid;
  private readonly chart: Chart;
  private readonly count = h("span", { class: "count" });
  private readonly status = h("span", { class: "status", role: "status" });
  private readonly gridButton = button("Table", () => this.choose(false));
  private readonly chartButton = button("Chart", () => this.choose(true));
  readonly refresh = oncePerFrame(() => {
    patch(this.count, counted(this.rows.count, "row"));
    (this.chart.element.hidden ? this.grid : this.chart).refresh();
  });

  constructor(
    readonly rows: Rows,
    fileName = "result",
  ) {
    [this.grid, this.chart] = [new Grid(rows), new Chart(rows)];
    const views = h("div", { class: "segments" }, this.gridButton, this.chartButton);
    const toolbar = h(
      "div",
      { class: "toolbar" },
      this.count,
      this.status,
      views,
      button("Export CSV", () => downloadCsv(rows, fileName)),
    );
    this.element = h("div", { class: "result" }, toolbar, this.grid.element, this.chart.element);
    this.choose(false);
  }

  setStatus(...children: Child[]): void {
    patch(this.status, ...children);
  }

  private choose(isChart: boolean): void {
    [this.grid.element.hidden, this.chart.element.hidden] = [isChart, !isChart];
    [this.gridButton.ariaPressed, this.chartButton.ariaPressed] = [
      String(!isChart),
      String(isChart),
    ];
    this.refresh();
  }
}

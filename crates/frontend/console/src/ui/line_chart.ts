// Lines over a numeric or a time axis, drawn to the size of their box.

import { h, oncePerFrame, patch, svg } from "./dom";

/** A `y` of NaN is a gap. */
export type Point = [x: number, y: number];

export interface Series {
  name: string;
  /** In ascending order of `x`. */
  points: Point[];
}

export interface Labels {
  x: (value: number) => string;
  y: (value: number) => string;
}

const MARGIN = { left: 60, right: 10, top: 8, bottom: 22 };

/** Round values that enclose a range and zero. */
function ticks(low: number, high: number): number[] {
  if (low === high) return [0, 1];
  const rough = (high - low) / 3;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = ([1, 2, 5].find((it) => it * power >= rough) ?? 10) * power;
  const first = Math.floor(low / step);
  const last = Math.max(Math.ceil(high / step), first + 1);
  return Array.from({ length: last - first + 1 }, (_, index) => (first + index) * step);
}

/** Only the extremes of each column of pixels, so that any number of points draws quickly. */
function outline(points: Point[], toX: (x: number) => number, toY: (y: number) => number): string {
  const columns: { x: number; low: number; high: number; follows: boolean }[] = [];
  let follows = false;
  for (const [value, y] of points) {
    const [x, last] = [Math.round(toX(value)), columns.at(-1)];
    if (Number.isFinite(y) && follows && last?.x === x) {
      [last.low, last.high] = [Math.min(last.low, y), Math.max(last.high, y)];
    } else if (Number.isFinite(y)) columns.push({ x, low: y, high: y, follows });
    follows = Number.isFinite(y);
  }
  return columns
    .map(
      (it) =>
        `${it.follows ? "L" : "M"}${it.x} ${toY(it.low).toFixed(1)}V${toY(it.high).toFixed(1)}`,
    )
    .join("");
}

export class LineChart {
  private readonly legend = h("div", { class: "legend" });
  private readonly canvas = svg("svg", { role: "img" });
  readonly element = h("div", { class: "line-chart" }, this.legend, h("div", {}, this.canvas));
  private series: Series[] = [];
  private labels: Labels = { x: String, y: String };
  private range: [number, number] = [0, 1];
  /** In pixels from the left. */
  private pointer: number | undefined;
  private readonly redraw = oncePerFrame(() => this.draw());

  constructor() {
    new ResizeObserver(this.redraw).observe(this.element);
    const point = (pointer?: number): void => {
      this.pointer = pointer;
      this.redraw();
    };
    this.canvas.addEventListener("pointermove", (event) =>
      point(event.clientX - this.canvas.getBoundingClientRect().left),
    );
    this.canvas.addEventListener("pointerleave", () => point());
  }

  update(series: Series[], range: [number, number], labels: Labels): void {
    [this.series, this.range, this.labels] = [series, range, labels];
    this.redraw();
  }

  private draw(): void {
    const { width, height } = this.canvas.getBoundingClientRect();
    if (width === 0) return;
    const values = this.series.flatMap((it) => it.points.map(([, y]) => y).filter(Number.isFinite));
    const levels = ticks(
      values.reduce((a, b) => Math.min(a, b), 0),
      values.reduce((a, b) => Math.max(a, b), 0),
    );
    const [low = 0, high = 1] = [levels[0], levels.at(-1)];
    const [start, end] = this.range;
    const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
    const toX = (x: number): number =>
      MARGIN.left + ((x - start) / (end - start || 1)) * (right - MARGIN.left);
    const toY = (y: number): number => bottom - ((y - low) / (high - low)) * (bottom - MARGIN.top);

    const shown = this.series.map(
      ({ points }) => points.find(([x]) => toX(x) >= (this.pointer ?? Infinity)) ?? points.at(-1),
    );
    const marked = this.pointer === undefined ? undefined : shown[0]?.[0];
    patch(
      this.canvas,
      ...levels.flatMap((level) => [
        svg("path", { class: "rule", d: `M${MARGIN.left} ${toY(level)}H${right}` }),
        svg(
          "text",
          { x: MARGIN.left - 8, y: toY(level) + 4, "text-anchor": "end" },
          this.labels.y(level),
        ),
      ]),
      svg("text", { x: MARGIN.left, y: height - 4 }, this.labels.x(start)),
      svg("text", { x: right, y: height - 4, "text-anchor": "end" }, this.labels.x(end)),
      ...this.series.map(({ points }, index) =>
        svg("path", { class: `line series-${index}`, d: outline(points, toX, toY) }),
      ),
      marked !== undefined &&
        svg("path", { class: "marker", d: `M${toX(marked)} ${MARGIN.top}V${bottom}` }),
    );
    const entries = this.series.map(({ name }, index) => {
      const y = shown[index]?.[1] ?? NaN;
      return h(
        "span",
        { class: `series-${index}` },
        `${name} `,
        h("b", {}, Number.isFinite(y) ? this.labels.y(y) : "–"),
      );
    });
    this.canvas.setAttribute("aria-label", entries.map((it) => it.textContent).join(", "));
    patch(
      this.legend,
      ...entries,
      marked !== undefined && h("small", {}, `at ${this.labels.x(marked)}`),
    );
  }
}

// Boxes joined by lines, in a frame that scrolls and zooms.

import { h, patch, svg } from "./dom";
import { components, type Edge, layOut, type Place } from "./layout";

export interface GraphStyle {
  label: string;
  /** The way in which the layers follow each other. */
  direction: "right" | "down";
  width: number;
  height: number;
}

type Position = [x: number, y: number];

const LAYER_GAP = { right: 44, down: 22 };
const NODE_GAP = 12;
const PART_GAP = 24;
const ZOOM = { least: 0.25, readable: 0.75, most: 1.5, step: 1.25 };

export class Graph {
  private readonly canvas = h("div", { class: "canvas" });
  private readonly frame: HTMLElement;
  readonly element: HTMLElement;
  private zoom = 1;
  private isFitted = false;

  constructor(private readonly style: GraphStyle) {
    this.frame = h(
      "div",
      { class: "frame", tabindex: 0, role: "group", "aria-label": style.label },
      this.canvas,
    );
    const zoomButton = (text: string, label: string, factor: number): HTMLElement =>
      h("button", { type: "button", "aria-label": label, onclick: () => this.scale(factor) }, text);
    const zoom = h(
      "div",
      { class: "zoom" },
      zoomButton("−", "Zoom out", 1 / ZOOM.step),
      zoomButton("+", "Zoom in", ZOOM.step),
    );
    this.element = h("div", { class: "graph" }, this.frame, zoom);
  }

  /** Connected parts stand side by side as far as they fit, in the order of `nodes`. */
  update(nodes: Map<number, HTMLElement>, edges: Edge[]): void {
    const { width, height } = this.style;
    const room = this.frame.offsetWidth / this.zoom - 2 * PART_GAP;
    const lines: string[] = [];
    let [left, top, right, bottom] = [0, 0, 0, -PART_GAP];
    for (const part of components([...nodes.keys()], edges)) {
      const { places, routes } = layOut(part.ids, part.edges);
      const corners = [...places.values(), ...routes.flat()].map((place) => this.position(place));
      const partWidth = corners.reduce((most, [x]) => Math.max(most, x), 0) + width;
      const partHeight = corners.reduce((most, [, y]) => Math.max(most, y), 0) + height;
      if (left > 0 && left + partWidth > room) [left, top] = [0, bottom + PART_GAP];
      for (const [id, place] of places) {
        const [x, y] = this.position(place, [left, top]);
        const box = { left: `${x}px`, top: `${y}px`, width: `${width}px`, height: `${height}px` };
        Object.assign(nodes.get(id)?.style ?? {}, box);
      }
      for (const route of routes)
        lines.push(this.line(route.map((place) => this.position(place, [left, top]))));
      [right, bottom] = [Math.max(right, left + partWidth), Math.max(bottom, top + partHeight)];
      left += partWidth + 2 * PART_GAP;
    }
    const size = { width: right, height: Math.max(bottom, 0) };
    Object.assign(this.canvas.style, { width: `${size.width}px`, height: `${size.height}px` });
    patch(
      this.canvas,
      svg("svg", { ...size, "aria-hidden": true }, svg("path", { d: lines.join("") })),
      ...nodes.values(),
    );
    if (!this.isFitted && room > 0 && right > 0) this.fit(room / right);
  }

  /** Once, so that a refresh leaves the user's own view alone. */
  private fit(factor: number): void {
    this.isFitted = true;
    this.scale(Math.min(Math.max(factor, ZOOM.readable), 1));
    this.canvas.querySelector(".chosen")?.scrollIntoView({ block: "nearest", inline: "center" });
  }

  private scale(factor: number): void {
    this.zoom = Math.min(Math.max(this.zoom * factor, ZOOM.least), ZOOM.most);
    this.canvas.style.zoom = String(this.zoom);
  }

  private position({ layer, offset }: Place, [left, top]: Position = [0, 0]): Position {
    const { direction, width, height } = this.style;
    return direction === "right"
      ? [left + layer * (width + LAYER_GAP.right), top + offset * (height + NODE_GAP)]
      : [left + offset * (width + NODE_GAP), top + layer * (height + LAYER_GAP.down)];
  }

  /** Through the boxes whose top left corners these are. Rows flow to the right, or up. */
  private line(corners: Position[]): string {
    const { direction, width, height } = this.style;
    const runsRight = direction === "right";
    const entry = ([x, y]: Position): Position =>
      runsRight ? [x, y + height / 2] : [x + width / 2, y];
    const exit = ([x, y]: Position): Position =>
      entry(runsRight ? [x + width, y] : [x, y + height]);
    const curves = corners.slice(1).map((corner, index) => {
      const [[x0, y0], [x1, y1]] = [exit(corners[index] ?? corner), entry(corner)];
      const [x, y] = [(x0 + x1) / 2, (y0 + y1) / 2];
      const bend = runsRight ? `${x} ${y0} ${x} ${y1}` : `${x0} ${y} ${x1} ${y}`;
      return `${index === 0 ? "M" : "L"}${x0} ${y0}C${bend} ${x1} ${y1}`;
    });
    const [first = [0, 0], last = first] = [corners[0], corners.at(-1)];
    const arrow = runsRight
      ? `M${entry(last).join(" ")}m-5 -4l5 4l-5 4`
      : `M${exit(first).join(" ")}m-4 5l4 -5l4 5`;
    return curves.join("") + arrow;
  }
}

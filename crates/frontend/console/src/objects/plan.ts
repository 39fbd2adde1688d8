// The operators of a view or an index, each with its rows, memory and time.

import { h } from "../ui/dom";
import { bytes, duration, short, whole } from "../ui/format";
import { Graph } from "../ui/graph";
import type { Edge } from "../ui/layout";
import { facts, note, openDialog } from "../ui/parts";
import { refreshed } from "../ui/refreshed";
import type { Tab, TabContext } from "./tab";

/** As `EXPLAIN (ANALYZE, FORMAT JSON)` has it. One that does not run has no figures. */
interface Operator {
  "Node Type": string;
  Description: string;
  "Actual Rows"?: number;
  "Arranged Rows"?: number;
  "Memory Bytes"?: number;
  "Disk Bytes"?: number;
  /** In milliseconds. */
  "Actual Total Time"?: number;
  Plans?: Operator[];
}

function secondsOf(operator: Operator): number {
  return (operator["Actual Total Time"] ?? 0) / 1000;
}

function explain(operator: Operator): void {
  const figures = facts([
    ["Rows", whole(operator["Actual Rows"] ?? 0)],
    ["Arranged rows", whole(operator["Arranged Rows"] ?? 0)],
    ["Memory", bytes(operator["Memory Bytes"] ?? 0)],
    ["Disk", bytes(operator["Disk Bytes"] ?? 0)],
    ["Time", duration(secondsOf(operator))],
  ]);
  openDialog(
    operator["Node Type"],
    h("pre", {}, operator.Description),
    "Actual Rows" in operator && figures,
  );
}

function node(operator: Operator, longest: number, onclick: () => void): HTMLElement {
  const { "Node Type": kind, Description: description, "Actual Rows": rows } = operator;
  const figures =
    rows === undefined
      ? []
      : [
          `${short(rows)} ${rows === 1 ? "row" : "rows"}`,
          bytes(operator["Memory Bytes"] ?? 0),
          duration(secondsOf(operator)),
        ];
  return h(
    "button",
    { type: "button", class: "node operator", title: description, onclick },
    h(
      "b",
      {},
      kind,
      " ",
      h("span", {}, description.startsWith(kind) ? description.slice(kind.length) : description),
    ),
    h("small", {}, ...figures.map((figure) => h("span", {}, figure))),
    h("i", { style: `width: ${(100 * secondsOf(operator)) / (longest || 1)}%` }),
  );
}

export function planTab({ client, signal, object }: TabContext): Tab {
  const graph = new Graph({ label: "Plan", direction: "down", width: 236, height: 54 });
  let operators: Operator[] = [];
  const summary = refreshed(signal, async () => {
    const kind = object.type === "index" ? "INDEX" : "MATERIALIZED VIEW";
    const [lines = []] = await client.read(
      `EXPLAIN (ANALYZE, FORMAT JSON) ${kind} ${object.sqlName}`,
      signal,
    );
    const plans = JSON.parse(lines.flatMap((line) => Object.values(line)).join("\n")) as {
      Plan: Operator;
    }[];
    operators = plans.map((plan) => plan.Plan);
    const edges: Edge[] = [];
    for (const [parent, { Plans: inputs = [] }] of operators.entries()) {
      for (const input of inputs) edges.push([parent, operators.push(input) - 1]);
    }
    const longest = Math.max(...operators.map(secondsOf));
    const explainLatest = (id: number) => () => operators.slice(id, id + 1).forEach(explain);
    graph.update(
      new Map(operators.map((it, id) => [id, node(it, longest, explainLatest(id))])),
      edges,
    );
    return [
      note("Rows flow upwards. Each operator shows its rows, its memory and its time so far."),
    ];
  });
  return { element: h("div", { class: "plan" }, summary, graph.element) };
}

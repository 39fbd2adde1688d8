// How rows flow from sources through views to sinks.

import type { Client } from "../server/client";
import { h, patch } from "../ui/dom";
import { counted } from "../ui/format";
import { Graph } from "../ui/graph";
import { type Edge, grouped, reachable } from "../ui/layout";
import { badge, errorBox, note } from "../ui/parts";
import { type Catalog, type CatalogObject, linkTo, needsAttention, watchCatalog } from "./catalog";
import { matches } from "./tree";

const CARRYING_KINDS = ["source", "subsource", "table", "view", "materialized view", "sink"];

/** An index counts where it is what maintains a plain view. */
export function carriers({ objects, edges }: Catalog): CatalogObject[] {
  const onViews = new Set(
    edges.filter(([from]) => objects.get(from)?.type === "view").map(([, to]) => to),
  );
  return [...objects.values()].filter(
    ({ id, type }) => CARRYING_KINDS.includes(type) || (type === "index" && onViews.has(id)),
  );
}

function node(object: CatalogObject, isChosen: boolean): HTMLElement {
  const { schema, name, type, health } = object;
  const title = [`${schema}.${name}`, health.error].filter(Boolean).join("\n");
  return h(
    "a",
    { class: `node ${health.tone}${isChosen ? " chosen" : ""}`, href: linkTo(object), title },
    h("b", {}, schema !== "public" && h("span", {}, `${schema}.`), name),
    h("small", {}, h("span", {}, type), h("em", {}, health.label)),
  );
}

export class Lineage {
  private readonly graph = new Graph({
    label: "Lineage",
    direction: "right",
    width: 196,
    height: 50,
  });
  readonly element = this.graph.element;

  /** Shows all, or else the chosen objects with what they read and what reads them. Returns how many. */
  update(catalog: Catalog, chosen?: CatalogObject[]): number {
    const all = carriers(catalog);
    const within = (ids: Set<number>, edges: Edge[]): Edge[] =>
      edges.filter((edge) => edge.every((id) => ids.has(id)));
    const edges = within(new Set(all.map(({ id }) => id)), catalog.edges);
    const [leaving, entering] = [grouped(edges, ([from]) => from), grouped(edges, ([, to]) => to)];
    const start = (chosen ?? all).map(({ id }) => id);
    const shown = new Set([
      ...reachable(start, (id) => entering.get(id)?.map(([from]) => from) ?? []),
      ...reachable(start, (id) => leaving.get(id)?.map(([, to]) => to) ?? []),
    ]);
    const isAlone = ({ id }: CatalogObject): number =>
      Number(!leaving.has(id) && !entering.has(id));
    // What needs attention comes first, and what stands alone last.
    const rank = (it: CatalogObject): number => (needsAttention(it) ? -1 : isAlone(it));
    const objects = all.filter(({ id }) => shown.has(id)).sort((a, b) => rank(a) - rank(b));
    const marked = new Set(chosen);
    this.graph.update(
      new Map(objects.map((it) => [it.id, node(it, marked.has(it))])),
      within(shown, edges),
    );
    return objects.length;
  }
}

export function lineageScreen(client: Client, signal: AbortSignal): HTMLElement {
  const lineage = new Lineage();
  let catalog: Catalog | undefined;
  const draw = (): void => {
    if (!catalog) return;
    const isNarrowed = search.value !== "" || troubled.checked;
    const chosen = carriers(catalog).filter(
      (it) => matches(it, search.value) && (!troubled.checked || needsAttention(it)),
    );
    const shown = lineage.update(catalog, isNarrowed ? chosen : undefined);
    patch(count, counted(shown, "object"));
    const advice = isNarrowed
      ? "No object matches."
      : "Sources, tables, views and sinks appear here, each joined to what reads it.";
    patch(remarks, shown === 0 && h("div", { class: "welcome" }, note(advice)));
    lineage.element.style.visibility = shown === 0 ? "hidden" : "";
  };
  const search = h("input", {
    type: "search",
    placeholder: "Search objects",
    "aria-label": "Search objects",
    oninput: draw,
  });
  const troubled = h("input", { type: "checkbox", role: "switch", onchange: draw });
  const [count, remarks] = [
    h("span", { class: "status" }),
    h("div", { class: "remarks" }, note("Loading…")),
  ];
  const legend = h(
    "span",
    { class: "keys" },
    badge("good", "current"),
    badge("busy", "building"),
    badge("warn", "behind"),
    badge("bad", "failing"),
  );
  const take = (latest: Catalog): void => {
    catalog = latest;
    draw();
  };
  watchCatalog(client, signal, take, (error) => patch(remarks, errorBox(error)));
  const toolbar = h(
    "div",
    { class: "toolbar" },
    search,
    h("label", { class: "switch" }, troubled, "Only problems"),
    count,
    legend,
  );
  return h(
    "div",
    { class: "lineage screen" },
    h("h1", { class: "unseen" }, "Lineage"),
    toolbar,
    remarks,
    lineage.element,
  );
}

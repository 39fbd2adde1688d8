// One object: how it is doing, and its tabs.

import { h, patch } from "../ui/dom";
import { bytes, capitalized, duration, percent } from "../ui/format";
import { badge, button } from "../ui/parts";
import { type Catalog, type CatalogObject, linkTo } from "./catalog";
import { contentsTab } from "./contents";
import { errorsTab } from "./errors";
import { Lineage } from "./lineage";
import { overviewTab } from "./overview";
import { planTab } from "./plan";
import type { Tab, TabContext } from "./tab";

const READABLE = ["table", "view", "materialized view", "source", "subsource"];

function lineageTab(): Tab {
  const lineage = new Lineage();
  return {
    element: lineage.element,
    update: (catalog, object) => void lineage.update(catalog, [object]),
  };
}

const TABS: [
  name: string,
  open: (context: TabContext) => Tab,
  fits: (object: CatalogObject) => boolean,
][] = [
  ["overview", overviewTab, () => true],
  ["rows", contentsTab, ({ type }) => READABLE.includes(type)],
  ["lineage", lineageTab, ({ type }) => READABLE.includes(type) || type === "sink"],
  [
    "plan",
    planTab,
    ({ type, cluster }) => cluster !== undefined && ["materialized view", "index"].includes(type),
  ],
  ["errors", errorsTab, ({ type }) => type === "materialized view"],
];

export class Detail {
  private readonly head = h("header");
  private readonly tab: Tab;
  private readonly tabName: string;
  readonly element: HTMLElement;

  constructor(
    context: TabContext,
    wanted: string | undefined,
    private readonly edit: (sql: string) => void,
  ) {
    const [name, open] = TABS.find(([name, , fits]) => name === wanted && fits(context.object)) ?? [
      "overview",
      overviewTab,
    ];
    [this.tabName, this.tab] = [name, open(context)];
    this.element = h("article", {}, this.head, this.tab.element);
  }

  focusTab(): void {
    this.head.querySelector<HTMLElement>("[aria-current]")?.focus();
  }

  update(catalog: Catalog, object: CatalogObject): void {
    const { schema, name, type, health, dataflow, sqlName } = object;
    const query =
      READABLE.includes(type) &&
      button("Query", () => this.edit(`SELECT * FROM ${sqlName} LIMIT 100;`));
    if (query) query.dataset.key = sqlName;
    const state = dataflow && [
      `lag ${duration(dataflow.lag)}`,
      `${bytes(dataflow.memory)} in memory`,
      `${bytes(dataflow.disk)} on disk`,
    ];
    const link = ([tab]: (typeof TABS)[number]): HTMLElement =>
      h(
        "a",
        { href: linkTo(object, tab), "aria-current": tab === this.tabName ? "page" : undefined },
        capitalized(tab),
      );
    patch(
      this.head,
      h("a", { class: "back", href: "#/objects" }, "‹ All objects"),
      h(
        "div",
        { class: "toolbar" },
        h("h1", {}, h("span", {}, `${schema}.`), name),
        health.label && badge(health.tone, health.label),
        query,
      ),
      h(
        "p",
        { class: "note" },
        [capitalized(type), ...(state ?? [])].map((it) => it.replaceAll(" ", "\u00a0")).join(" · "),
      ),
      h(
        "div",
        {},
        dataflow?.isBuilt === false &&
          !dataflow.error &&
          h(
            "label",
            { class: "build" },
            h("progress", { value: dataflow.progress, max: 1 }),
            `The build has read ${percent(dataflow.progress)} of its inputs.`,
          ),
        health.error && this.tabName !== "errors" && h("p", { class: "error" }, health.error),
      ),
      h(
        "nav",
        { class: "tabs", "aria-label": "Aspects" },
        ...TABS.filter(([, , fits]) => fits(object)).map(link),
      ),
    );
    this.tab.update?.(catalog, object);
  }
}

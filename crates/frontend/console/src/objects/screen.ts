// The Objects screen: the tree, and beside it one object or a summary of all.

import type { Client } from "../server/client";
import { Latest } from "../server/poll";
import { type Child, h, patch, show } from "../ui/dom";
import { bytes, capitalized, duration, plural, whole } from "../ui/format";
import { grouped } from "../ui/layout";
import { badge, errorBox, facts, note, section, table, type TableColumn } from "../ui/parts";
import { type Catalog, type CatalogObject, linkTo, needsAttention, watchCatalog } from "./catalog";
import { Detail } from "./detail";
import { Tree } from "./tree";

const MAX_LARGEST = 10;

function summary(objects: CatalogObject[]): Child[] {
  if (objects.length === 0) {
    return [
      h(
        "div",
        { class: "welcome" },
        h("h2", {}, "This database is empty"),
        h(
          "p",
          {},
          "Create a table, or start the demo, on the ",
          h("a", { href: "#/sql" }, "SQL screen"),
          ".",
        ),
      ),
    ];
  }
  const name: TableColumn<CatalogObject> = [
    "Name",
    (it) => h("a", { href: linkTo(it) }, `${it.schema}.${it.name}`),
  ];
  const status: TableColumn<CatalogObject> = [
    "Status",
    ({ health }) => badge(health.tone, health.label),
  ];
  const sizeOf = ({ dataflow }: CatalogObject): number =>
    dataflow ? dataflow.memory + dataflow.disk : 0;
  const largest = objects
    .filter((it) => sizeOf(it) > 0)
    .sort((a, b) => sizeOf(b) - sizeOf(a))
    .slice(0, MAX_LARGEST);
  return [
    facts(
      [...grouped(objects, ({ type }) => type)].map(([type, all]) => [
        capitalized(plural(type)),
        whole(all.length),
      ]),
    ),
    section(
      "Problems",
      table(objects.filter(needsAttention), "Nothing is failing or behind.", [
        name,
        status,
        ["Error", ({ health }) => health.error, "prose"],
      ]),
    ),
    section(
      "Views with the most state",
      table(largest, "No view keeps any state.", [
        name,
        status,
        ["Memory", (it) => bytes(it.dataflow?.memory ?? 0), "number"],
        ["Disk", (it) => bytes(it.dataflow?.disk ?? 0), "number"],
        ["Lag", (it) => duration(it.dataflow?.lag ?? 0), "number"],
      ]),
    ),
  ];
}

export class ObjectsScreen {
  private readonly tree = new Tree();
  private readonly trouble = h("div", { class: "remarks" });
  private readonly content = h("div", { class: "content" }, note("Loading…"));
  readonly element = h(
    "div",
    { class: "objects screen" },
    this.tree.element,
    h("div", { class: "pane" }, this.trouble, this.content),
  );
  private readonly tabs: Latest;
  private catalog: Catalog | undefined;
  private route: { id?: number; tab?: string } = {};
  private detail: { view: Detail; sqlName: string } | undefined;

  constructor(
    private readonly client: Client,
    signal: AbortSignal,
    private readonly edit: (sql: string) => void,
  ) {
    this.tabs = new Latest(signal);
    const take = (catalog: Catalog): void => {
      this.catalog = catalog;
      show(this.trouble);
      this.draw();
    };
    watchCatalog(client, signal, take, (error) => patch(this.trouble, errorBox(error)));
  }

  go(id: string | undefined, tab: string | undefined): void {
    const hadFocus = this.content.contains(document.activeElement);
    this.route = { id: id ? Number(id) : undefined, tab };
    this.element.classList.toggle("has-object", Boolean(id));
    this.closeDetail();
    this.draw();
    if (hadFocus) this.detail?.view.focusTab();
  }

  private closeDetail(): void {
    if (this.detail) show(this.content);
    this.detail = undefined;
    this.tabs.stop();
  }

  private draw(): void {
    const { catalog, client, route } = this;
    if (!catalog) return;
    const objects = [...catalog.objects.values()];
    this.tree.update(objects, route.id);
    const object = catalog.objects.get(route.id ?? NaN);
    // Its tabs ask for it by name.
    if (object?.sqlName !== this.detail?.sqlName) this.closeDetail();
    if (!object) {
      const body =
        route.id === undefined
          ? summary(objects)
          : [note("This object does not exist. ", h("a", { href: "#/objects" }, "All objects"))];
      return patch(
        this.content,
        h("div", { class: "sections" }, h("h1", { class: "unseen" }, "Objects"), ...body),
      );
    }
    if (!this.detail) {
      this.detail = {
        view: new Detail({ client, signal: this.tabs.begin(), object }, route.tab, this.edit),
        sqlName: object.sqlName,
      };
      show(this.content, this.detail.view.element);
    }
    this.detail.view.update(catalog, object);
  }
}

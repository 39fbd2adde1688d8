// The objects by schema and kind, with a search. The arrow keys move through it.

import { type Child, h, patch } from "../ui/dom";
import { capitalized, plural, whole } from "../ui/format";
import { grouped } from "../ui/layout";
import { note } from "../ui/parts";
import { type CatalogObject, type Health, linkTo, needsAttention } from "./catalog";

const FIRST_KINDS = ["source", "table", "view", "materialized view", "sink"];
/** With more objects, the groups begin closed. */
const MAX_UNFOLDED = 60;

function rank(kind: string): number {
  return FIRST_KINDS.includes(kind) ? FIRST_KINDS.indexOf(kind) : FIRST_KINDS.length;
}

function dot(health: Health | undefined): Child {
  return (
    health?.label &&
    h("i", { class: `dot ${health.tone}`, role: "img", "aria-label": health.label })
  );
}

export function matches({ schema, name }: CatalogObject, search: string): boolean {
  return `${schema}.${name}`.toLowerCase().includes(search.trim().toLowerCase());
}

export class Tree {
  private readonly search = h("input", {
    type: "search",
    placeholder: "Search objects",
    "aria-label": "Search objects",
    oninput: () => this.draw(),
  });
  private readonly list = h("div", { class: "branches" });
  readonly element = h(
    "nav",
    {
      class: "tree",
      "aria-label": "Objects",
      onkeydown: (event: KeyboardEvent) => this.press(event),
    },
    this.search,
    this.list,
  );
  /** The groups that the user has opened or closed. */
  private readonly unfolded = new Map<string, boolean>();
  private objects: CatalogObject[] = [];
  private selected: number | undefined;

  update(objects: CatalogObject[], selected: number | undefined): void {
    const hasMoved = selected !== this.selected;
    [this.objects, this.selected] = [objects, selected];
    this.draw();
    if (hasMoved) this.list.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
  }

  private draw(): void {
    const found = this.objects.filter((object) => matches(object, this.search.value));
    const schemas = [...grouped(found, ({ schema }) => schema)].map(([schema, inSchema]) =>
      this.group([schema], schema, inSchema, true, () =>
        [...grouped(inSchema, ({ type }) => type)]
          .sort(([a], [b]) => rank(a) - rank(b))
          .map(([kind, ofKind]) =>
            this.group(
              [schema, kind],
              capitalized(plural(kind)),
              ofKind,
              found.length <= MAX_UNFOLDED,
              () => ofKind.map((it) => this.leaf(it)),
            ),
          ),
      ),
    );
    patch(
      this.list,
      ...schemas,
      found.length === 0 &&
        note(this.objects.length > 0 ? "Nothing has this name." : "No objects yet."),
    );
  }

  private group(
    path: string[],
    title: string,
    members: CatalogObject[],
    isOpenAtFirst: boolean,
    children: () => HTMLElement[],
  ): HTMLElement {
    const key = JSON.stringify([this.search.value, ...path]);
    const isOpen =
      this.unfolded.get(key) ??
      (isOpenAtFirst || this.search.value !== "" || members.some(({ id }) => id === this.selected));
    const onclick = (event: MouseEvent): void => {
      this.unfolded.set(key, (event.currentTarget as HTMLElement).ariaExpanded !== "true");
      this.draw();
    };
    const head = h(
      "button",
      { type: "button", tabindex: path.length === 1 ? 0 : -1, "aria-expanded": isOpen, onclick },
      h("span", {}, title),
      !isOpen && dot(members.find(needsAttention)?.health),
      h("small", {}, whole(members.length)),
    );
    return h("div", { class: "branch", "data-key": key }, head, ...(isOpen ? children() : []));
  }

  private leaf(object: CatalogObject): HTMLElement {
    const { id, name, health } = object;
    const attributes = {
      href: linkTo(object),
      title: name,
      tabindex: -1,
      "aria-current": id === this.selected ? "page" : undefined,
    };
    return h("a", attributes, h("span", {}, name), dot(health));
  }

  private press(event: KeyboardEvent): void {
    const stops = [this.search, ...this.list.querySelectorAll<HTMLElement>("button, a")];
    const at = stops.findIndex((stop) => stop === event.target);
    const unfolds = stops[at]?.ariaExpanded === "false" ? "ArrowRight" : "ArrowLeft";
    if (event.key === "ArrowDown") stops[at + 1]?.focus();
    else if (event.key === "ArrowUp") stops[at - 1]?.focus();
    else if (event.key === "Enter" && at === 0) this.list.querySelector("a")?.click();
    else if (event.key === unfolds && stops[at]?.ariaExpanded) stops[at].click();
    else return;
    event.preventDefault();
  }
}

// Small pieces that several screens have.

import { SqlError } from "../server/client";
import { type Child, h } from "./dom";

export type Tone = "good" | "busy" | "warn" | "bad" | "plain";

export function badge(tone: Tone, text: string): HTMLElement {
  return h("span", { class: `badge ${tone}` }, text);
}

export function button(label: string, onclick: () => void, kind?: "primary"): HTMLButtonElement {
  return h("button", { type: "button", class: kind, onclick }, label);
}

export function note(...children: Child[]): HTMLElement {
  return h("p", { class: "note" }, ...children);
}

export function section(title: string, ...children: Child[]): HTMLElement {
  return h("section", { "aria-label": title }, h("h2", {}, title), ...children);
}

export function facts(entries: [label: string, value: Child][]): HTMLElement {
  const entry = ([label, value]: [string, Child]): Child =>
    Boolean(value) && h("div", {}, h("dt", {}, label), h("dd", {}, value));
  return h("dl", { class: "facts" }, ...entries.map(entry));
}

export type TableColumn<T> = [
  title: string,
  cell: (item: T) => Child,
  kind?: "number" | "code" | "prose",
];

export function table<T>(items: T[], whenEmpty: string, columns: TableColumn<T>[]): HTMLElement {
  if (items.length === 0) return note(whenEmpty);
  const titles = columns.map(([title, , kind]) => h("th", { scope: "col", class: kind }, title));
  const row = (item: T): Child =>
    h("tr", {}, ...columns.map(([, cell, kind]) => h("td", { class: kind }, cell(item))));
  const body = h("tbody", {}, ...items.map(row));
  return h(
    "div",
    { class: "table", tabindex: 0 },
    h("table", {}, h("thead", {}, h("tr", {}, ...titles)), body),
  );
}

export function errorBox(error: unknown, ...more: Child[]): HTMLElement {
  const report = error instanceof SqlError ? error.report : undefined;
  const line = (label: string, text?: string): Child =>
    text && h("p", {}, h("b", {}, `${label}: `), text);
  return h(
    "div",
    { class: "error", role: "alert" },
    h(
      "p",
      {},
      h("strong", {}, error instanceof Error ? error.message : String(error)),
      " ",
      report && h("code", {}, report.code),
    ),
    line("Detail", report?.detail),
    line("Hint", report?.hint),
    line("Context", report?.context),
    ...more,
  );
}

export function openDialog(title: string, ...children: Child[]): HTMLDialogElement {
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() });
  dialog.append(
    h(
      "header",
      {},
      h("h2", {}, title),
      button("Close", () => dialog.close()),
    ),
    h("div", {}, ...children),
  );
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

// The statements that a user has run in this browser, and the text that the editor has in this tab.

import { h, show } from "../ui/dom";
import { button, note, openDialog } from "../ui/parts";
import { recall, remember } from "../ui/storage";
import { highlighted } from "./highlight";

const MAX_ENTRIES = 100;
const MAX_CHARACTERS = 20_000;

/** The browser's storage is not a place for passwords. */
function isKept(sql: string): boolean {
  return sql.length <= MAX_CHARACTERS && !/password|secret/i.test(sql);
}

export class History {
  constructor(private readonly user: string) {}

  get draft(): string {
    return recall("sessionStorage", `draft.${this.user}`) ?? "";
  }

  set draft(sql: string) {
    remember("sessionStorage", `draft.${this.user}`, isKept(sql) ? sql : "");
  }

  private get entries(): string[] {
    return (recall("localStorage", `history.${this.user}`) ?? "").split("\0").filter(Boolean);
  }

  private set entries(entries: string[]) {
    remember("localStorage", `history.${this.user}`, entries.slice(0, MAX_ENTRIES).join("\0"));
  }

  add(sql: string): void {
    if (isKept(sql)) this.entries = [sql, ...this.entries.filter((it) => it !== sql)];
  }

  browse(onPick: (sql: string) => void): void {
    const list = h("div", { class: "history" });
    const search = h("input", {
      type: "search",
      placeholder: "Search",
      "aria-label": "Search the history",
      autofocus: true,
    });
    const entry = (sql: string): HTMLElement => {
      const onclick = (): void => {
        dialog.close();
        onPick(sql);
      };
      return h("button", { type: "button", onclick }, h("pre", {}, highlighted(sql.slice(0, 500))));
    };
    const draw = (): void => {
      const found = this.entries.filter((sql) =>
        sql.toLowerCase().includes(search.value.toLowerCase()),
      );
      show(list, ...found.map(entry), found.length === 0 && note("No statements."));
    };
    const clear = button("Clear history", () => {
      this.entries = [];
      draw();
    });
    search.addEventListener("input", draw);
    draw();
    const dialog = openDialog("History", h("div", { class: "toolbar" }, search, clear), list);
  }
}

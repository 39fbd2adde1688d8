// The frame around the screens, and the address that chooses among them.

import { Recorder } from "./health/recorder";
import { healthScreen } from "./health/screen";
import type { Admission } from "./login";
import { lineageScreen } from "./objects/lineage";
import { ObjectsScreen } from "./objects/screen";
import { Latest } from "./server/poll";
import { SqlScreen } from "./sql/screen";
import { themeButton } from "./theme";
import { h, show } from "./ui/dom";
import { button } from "./ui/parts";

export interface Exits {
  switchDatabase: (name: string) => void;
  logOut: () => void;
}

const SCREENS = ["SQL", "Objects", "Lineage", "Health"];

export function showShell(
  { client, databases }: Admission,
  signal: AbortSignal,
  exits: Exits,
): void {
  const { user, database } = client.login;
  const links = SCREENS.map((title) => h("a", { href: `#/${title.toLowerCase()}` }, title));
  const choice = h(
    "select",
    { "aria-label": "Database", onchange: () => exits.switchDatabase(choice.value) },
    ...databases.map((name) => h("option", { value: name, selected: name === database }, name)),
  );
  const header = h(
    "header",
    { class: "top" },
    h("span", { class: "brand" }, h("img", { src: "icon.svg", alt: "" }), "Freshet"),
    h("nav", { class: "tabs", "aria-label": "Screens" }, ...links),
    h(
      "div",
      { class: "account" },
      choice,
      h("span", { class: "role", title: "Role" }, `as ${user}`),
      button("Log out", exits.logOut),
      themeButton(),
    ),
  );
  const away = h(
    "p",
    { class: "away", role: "alert", hidden: true },
    "The server is unreachable. What you see may be out of date. Reconnecting…",
  );
  client.onReachable = (isReachable) => (away.hidden = isReachable);

  // The SQL screen stays, so that its statement goes on and its result is kept.
  const sql = new SqlScreen(client, signal);
  const main = h("main", {}, sql.element);
  const [recorder, visit] = [new Recorder(client, signal), new Latest(signal)];
  let objects: ObjectsScreen | undefined;
  const edit = (text: string): void => {
    history.pushState(null, "", "#/sql");
    route();
    sql.edit(text);
  };
  const route = (): void => {
    const [, name, id, tab] = location.hash.split("/");
    const title = SCREENS.find((it) => it.toLowerCase() === name) ?? "SQL";
    document.title = `${title} · Freshet`;
    for (const link of links) link.ariaCurrent = link.text === title ? "page" : null;
    if (objects && title === "Objects") return objects.go(id, tab);
    const whileHere = visit.begin();
    sql.element.nextElementSibling?.remove();
    sql.element.hidden = title !== "SQL";
    objects = title === "Objects" ? new ObjectsScreen(client, whileHere, edit) : undefined;
    objects?.go(id, tab);
    if (objects) main.append(objects.element);
    else if (title === "Lineage") main.append(lineageScreen(client, whileHere));
    else if (title === "Health") main.append(healthScreen(client, whileHere, recorder));
    else sql.enter();
  };
  addEventListener("hashchange", route, { signal });
  show(document.body, header, away, main);
  route();
  // On a touch screen, the keyboard would cover the page.
  if (matchMedia("(hover: hover)").matches) sql.focus();
}

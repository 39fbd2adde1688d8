// Logging in. The password stays in this page's memory, and is sent with each request.

import { Client, type Login, SqlError } from "./server/client";
import { h, show } from "./ui/dom";
import { errorBox } from "./ui/parts";
import { recall, remember } from "./ui/storage";

export function lastLogin(): Login {
  return {
    user: recall("sessionStorage", "user") ?? "freshet",
    password: "",
    database: recall("sessionStorage", "database") ?? "freshet",
  };
}

export interface Admission {
  client: Client;
  /** Those that the role may connect to. */
  databases: string[];
}

export async function logIn(login: Login): Promise<Admission> {
  const client = new Client(login);
  const query = `SELECT datname FROM pg_catalog.pg_database
    WHERE datallowconn AND (NOT datistemplate OR datname = current_database()) AND has_database_privilege(oid, 'CONNECT') ORDER BY 1`;
  const [databases = []] = await client.read(query, new AbortController().signal);
  remember("sessionStorage", "user", login.user);
  remember("sessionStorage", "database", login.database);
  return { client, databases: databases.map(({ datname = "" }) => datname) };
}

export function asksForPassword(error: unknown): boolean {
  return error instanceof SqlError && error.report.code === "28P01";
}

export function showLoginForm(
  login: Login,
  problem: unknown,
  onAdmitted: (admission: Admission) => void,
): void {
  const user = h("input", {
    value: login.user,
    required: true,
    autocomplete: "username",
    autocapitalize: "off",
  });
  const password = h("input", { type: "password", autocomplete: "current-password" });
  const database = h("input", { value: login.database, required: true, autocapitalize: "off" });
  const outcome = h("div", { class: "remarks" }, problem !== undefined && errorBox(problem));
  const onsubmit = (event: SubmitEvent): void => {
    event.preventDefault();
    logIn({ user: user.value, password: password.value, database: database.value }).then(
      onAdmitted,
      (error: unknown) => show(outcome, errorBox(error)),
    );
  };
  const form = h(
    "form",
    { onsubmit },
    h("h1", { class: "brand" }, h("img", { src: "icon.svg", alt: "" }), "Freshet"),
    h("label", {}, "Role", user),
    h("label", {}, "Password", password),
    h("label", {}, "Database", database),
    outcome,
    h("button", { class: "primary" }, "Log in"),
  );
  document.title = "Log in · Freshet";
  show(document.body, h("main", { class: "login" }, form));
  password.focus();
}

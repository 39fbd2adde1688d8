// The Health screen: charts, sessions, the slowest statements, and what joins the server to others.

import { toneOfStatus } from "../objects/catalog";
import { type Client, type Fields, MONITOR_NAME } from "../server/client";
import { highlighted } from "../sql/highlight";
import { type Child, h, show } from "../ui/dom";
import { bytes, counted, duration, whole } from "../ui/format";
import {
  badge,
  button,
  errorBox,
  note,
  openDialog,
  section,
  table,
  type TableColumn,
} from "../ui/parts";
import { refreshed } from "../ui/refreshed";
import { healthCharts } from "./charts";
import type { Recorder } from "./recorder";

const MAX_SESSIONS = 100;

const QUERIES = `
  SELECT pid, usename, application_name, state, query, array_to_string(pg_blocking_pids(pid), ', ') AS blockers,
         extract(epoch FROM now() - CASE state WHEN 'active' THEN query_start ELSE state_change END) AS age
  FROM pg_catalog.pg_stat_activity WHERE application_name <> '${MONITOR_NAME}' ORDER BY state = 'idle', pid;
  SELECT query, calls, mean_exec_time / 1000 AS mean, max_exec_time / 1000 AS max, total_exec_time / 1000 AS total
  FROM pg_catalog.pg_stat_statements WHERE query !~* '(pg|freshet)_catalog|^subscribe|^explain' ORDER BY mean_exec_time DESC LIMIT 10;
  SELECT schema, name, 'source' AS kind, status, error, lag_seconds, lag_bytes, lag_records FROM freshet_catalog.sources
  UNION ALL SELECT schema, name, 'sink', status, error, NULL, NULL, NULL FROM freshet_catalog.sinks ORDER BY 1, 2;
  SELECT name, status, workers, error FROM freshet_catalog.clusters ORDER BY name`;

const STATUS: TableColumn<Fields> = [
  "Status",
  ({ status = "" }) => badge(toneOfStatus(status), status),
];
const ERROR: TableColumn<Fields> = ["Error", (it) => it.error, "prose"];
const STATEMENT: TableColumn<Fields> = [
  "Statement",
  ({ query = "" }) =>
    h("div", { class: "statement", title: query }, highlighted(query.slice(0, 300))),
  "code",
];

function time(title: string, name: string): TableColumn<Fields> {
  return [title, (it) => it[name] && duration(Number(it[name])), "number"];
}

/** Those that wait for a lock, and those that they wait for, come first. */
function sessionTable(
  sessions: Fields[],
  signalSession: (kind: "cancel" | "terminate", pid: number) => void,
): Child[] {
  const waiting = sessions.filter(({ blockers }) => blockers);
  const blocked = ({ pid = "" }: Fields): string =>
    waiting
      .filter((it) => it.blockers?.split(", ").includes(pid))
      .map((it) => it.pid)
      .join(", ");
  const involved = new Set([...sessions.filter(blocked), ...waiting]);
  const shown = [...involved, ...sessions.filter((it) => !involved.has(it))].slice(0, MAX_SESSIONS);
  const locks = (it: Fields): Child =>
    h(
      "span",
      { class: "badges" },
      blocked(it) && badge("bad", `blocks ${blocked(it)}`),
      it.blockers && badge("warn", `waits for ${it.blockers}`),
    );
  const actions = ({ pid, state }: Fields): Child => {
    const confirmEnd = (): void => {
      const dialog = openDialog(
        `End session ${Number(pid)}?`,
        h("p", {}, "Its open transaction is rolled back, and its client is disconnected."),
        button(
          "End the session",
          () => {
            dialog.close();
            signalSession("terminate", Number(pid));
          },
          "primary",
        ),
      );
    };
    const cancel =
      state === "active" && button("Cancel", () => signalSession("cancel", Number(pid)));
    return h(
      "span",
      { class: "actions", "data-key": `${Number(pid)} ${state ?? ""}` },
      cancel,
      button("End", confirmEnd),
    );
  };
  return [
    table(shown, "No other client is connected.", [
      ["Process", (it) => it.pid, "number"],
      ["Role", (it) => it.usename],
      ["Application", (it) => it.application_name],
      ["State", (it) => it.state],
      time("For", "age"),
      ["Locks", locks],
      STATEMENT,
      ["Stop", actions],
    ]),
    shown.length < sessions.length &&
      note(`The first ${shown.length} of ${counted(sessions.length, "session")}.`),
  ];
}

export function healthScreen(client: Client, signal: AbortSignal, recorder: Recorder): HTMLElement {
  const signalSession = (kind: string, pid: number): void => {
    client.read(`SELECT pg_catalog.pg_${kind}_backend(${pid})`, signal).then(
      () => show(outcome, `Session ${pid} was told to stop.`),
      (error: unknown) => openDialog(`Session ${pid} was not stopped`, errorBox(error)),
    );
  };
  const outcome = h("p", { class: "unseen", role: "status" });
  const tables = refreshed(signal, async () => {
    const [sessions = [], statements = [], connectors = [], clusters = []] = await client.read(
      QUERIES,
      signal,
    );
    const backlog = ({ lag_bytes: size, lag_records: records }: Fields): Child =>
      size ? bytes(Number(size)) : records && counted(Number(records), "record");
    return [
      section("Sessions", ...sessionTable(sessions, signalSession)),
      section(
        "Slowest statements",
        table(
          statements,
          "None has run yet. Subscriptions and reads of the catalog are left out.",
          [
            time("Mean", "mean"),
            STATEMENT,
            ["Calls", (it) => whole(Number(it.calls)), "number"],
            time("Longest", "max"),
            time("Total", "total"),
          ],
        ),
      ),
      section(
        "Sources and sinks",
        table(connectors, "This database has no sources or sinks.", [
          ["Name", ({ schema = "", name = "" }) => `${schema}.${name}`],
          ["Kind", (it) => it.kind],
          STATUS,
          time("Lag", "lag_seconds"),
          ["Yet to read", backlog, "number"],
          ERROR,
        ]),
      ),
      section(
        "Clusters",
        table(clusters, "", [
          ["Name", (it) => it.name],
          STATUS,
          ["Workers", (it) => it.workers, "number"],
          ERROR,
        ]),
      ),
    ];
  });
  return h(
    "div",
    { class: "health screen" },
    h("h1", { class: "unseen" }, "Health"),
    healthCharts(recorder),
    tables,
    outcome,
  );
}

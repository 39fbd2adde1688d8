// Keeps a result current: by a subscription, or else by running its query again and again.

import { type Cell, type Client, type Column, ServerAway, SqlError } from "../server/client";
import { pauseAfter, sleep } from "../server/poll";
import { badge } from "../ui/parts";
import { ResultPanel } from "./panel";
import { type Change, checkRoom, Rows, sizeOf } from "./rows";
import type { SortKey } from "./values";

export interface LiveQuery {
  /** A `SUBSCRIBE` with `PROGRESS`. */
  subscription?: string;
  /** What is repeated if there is no subscription, or the server cannot maintain it. */
  query: string;
  /** A subscription has no order. `undefined` if the query's own cannot be followed. */
  order?: (columns: Column[]) => SortKey[] | undefined;
  remark?: string;
  fileName?: string;
}

/** `_time`, `_progressed` and `_diff` come before the data. */
const META_COLUMNS = 3;
const REPEAT_MS = 1000;
/** A shutdown, a full server, and a subscriber that fell behind. */
const PASSING_STATES = ["57P01", "53300", "72000"];
const READ_ONLY = { default_transaction_read_only: "on" };

export class LiveResult {
  /** The statement that was sent last, to which the position of an error refers. */
  sent = "";
  private panel: ResultPanel | undefined;
  private remark: string | undefined;

  constructor(
    private readonly client: Client,
    private readonly live: LiveQuery,
    private readonly onPanel: (panel: ResultPanel) => void,
  ) {}

  /** Goes on until `signal` ends, or the query fails for good. */
  async follow(signal: AbortSignal): Promise<void> {
    let { subscription } = this.live;
    try {
      for (;;) {
        const started = performance.now();
        // A browser has only six connections to a server, so a hidden tab gives its own back.
        const hiding = new AbortController();
        document.addEventListener("visibilitychange", () => hiding.abort(), {
          signal: hiding.signal,
        });
        const whileShown = AbortSignal.any([signal, hiding.signal]);
        try {
          if (document.hidden) await sleep(60_000, whileShown);
          else if (subscription) await this.subscribe(subscription, whileShown);
          else await this.repeat(whileShown);
          await sleep(pauseAfter(started, REPEAT_MS), whileShown);
        } catch (error) {
          const state = error instanceof SqlError ? error.report.code : "";
          if (subscription && state === "0A000") subscription = undefined;
          else if (error instanceof ServerAway || PASSING_STATES.includes(state)) {
            this.panel?.setStatus(badge("warn", "Reconnecting"), "These rows may be out of date.");
            await sleep(REPEAT_MS, signal);
          } else if (!whileShown.aborted) throw error;
        } finally {
          hiding.abort();
        }
        if (signal.aborted) return;
      }
    } finally {
      this.panel?.setStatus(badge("plain", "Stopped"));
    }
  }

  private async subscribe(sql: string, signal: AbortSignal): Promise<void> {
    let [columns, changes, size, isFirst]: [Column[], Change[], number, boolean] = [
      [],
      [],
      0,
      true,
    ];
    await this.client.stream({ sql: (this.sent = sql), settings: READ_ONLY }, signal, (event) => {
      columns = event.columns?.slice(META_COLUMNS) ?? columns;
      if (!event.row) return;
      const [, progressed, copies] = event.row;
      if (progressed !== "t") {
        changes.push([event.row.slice(META_COLUMNS), Number(copies)]);
        checkRoom(changes.length / (isFirst ? 1 : 2), (size += sizeOf(event.row)));
        return;
      }
      const panel = this.panelFor(columns);
      if (isFirst) panel.rows.replace(changes);
      else panel.rows.apply(changes);
      if (isFirst) panel.setStatus(badge("good", "Live"), this.remark);
      if (isFirst || changes.length > 0) panel.refresh();
      [changes, size, isFirst] = [[], 0, false];
    });
  }

  private async repeat(signal: AbortSignal): Promise<void> {
    let [columns, size]: [Column[], number] = [[], 0];
    const rows: Cell[][] = [];
    await this.client.stream(
      { sql: (this.sent = this.live.query), settings: READ_ONLY },
      signal,
      (event) => {
        columns = event.columns ?? columns;
        if (event.row) checkRoom(rows.push(event.row), (size += sizeOf(event.row)));
      },
    );
    const panel = this.panelFor(columns);
    panel.rows.replaceInOrder(rows);
    panel.setStatus(
      badge("good", "Live"),
      this.live.remark ?? "No subscription can follow this, so it is run again and again.",
    );
    panel.refresh();
  }

  /** The present one, unless the columns have changed. */
  private panelFor(columns: Column[]): ResultPanel {
    if (this.panel && JSON.stringify(this.panel.rows.columns) === JSON.stringify(columns))
      return this.panel;
    const [rows, order] = [new Rows(columns), this.live.order ? this.live.order(columns) : []];
    rows.sortBy(order ?? []);
    this.remark = order
      ? this.live.remark
      : "To keep these rows in order, select what ORDER BY names.";
    this.panel = new ResultPanel(rows, this.live.fileName);
    this.onPanel(this.panel);
    return this.panel;
  }
}

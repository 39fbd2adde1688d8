// One run of the editor's statements, as a session of its own.

import { ResultPanel } from "../results/panel";
import { Rows } from "../results/rows";
import { type Client, ServerAway, type ServerEvent } from "../server/client";
import { h } from "../ui/dom";
import { duration } from "../ui/format";
import { badge } from "../ui/parts";

/** Of a long script, only the last are shown. */
const MAX_MESSAGES = 100;
const MAX_RESULTS = 10;

export class Run {
  readonly panels: ResultPanel[] = [];
  readonly messages = h("ul", { class: "tags" });
  private readonly dropping = new AbortController();
  private open: ResultPanel | undefined;
  private pid: number | undefined;
  private readonly started = performance.now();
  private isCancelled = false;

  constructor(
    private readonly client: Client,
    private readonly signal: AbortSignal,
    private readonly onPanel: () => void,
  ) {}

  async send(sql: string): Promise<void> {
    try {
      await this.client.stream(
        { sql },
        AbortSignal.any([this.signal, this.dropping.signal]),
        (event) => this.take(event),
      );
    } catch (error) {
      this.open?.setStatus(badge("warn", "Incomplete"));
      if (!(error instanceof ServerAway) && !this.dropping.signal.aborted) throw error;
      const cause = error instanceof ServerAway ? error.message : "The connection was closed.";
      throw new Error(`${cause} What these statements wrote may or may not have been committed.`, {
        cause: error,
      });
    }
  }

  /** Asks the server, which then says how the statement ended. The second time, it just hangs up. */
  cancel(): void {
    const hangUp = (): void => this.dropping.abort();
    if (this.pid === undefined || this.isCancelled) return hangUp();
    this.isCancelled = true;
    this.client.read(`SELECT pg_catalog.pg_cancel_backend(${this.pid})`, this.signal).catch(hangUp);
  }

  private take({ pid, columns, row, tag, notice }: ServerEvent): void {
    this.pid ??= pid;
    if (columns) {
      this.open = new ResultPanel(new Rows(columns));
      this.open.setStatus(badge("busy", "Receiving"));
      if (this.panels.push(this.open) > MAX_RESULTS) this.panels.shift();
      this.onPanel();
    }
    if (row) {
      this.open?.rows.append(row);
      this.open?.refresh();
    }
    if (tag) {
      if (this.open)
        this.open.setStatus(`in ${duration((performance.now() - this.started) / 1000)}`);
      if (!this.open || !/^(SELECT|SHOW|EXPLAIN)/.test(tag)) this.say(h("li", {}, tag));
      this.open = undefined;
    }
    if (notice)
      this.say(
        h(
          "li",
          { class: "notice" },
          [`${notice.severity}: ${notice.message}`, notice.detail, notice.hint]
            .filter(Boolean)
            .join("\n"),
        ),
      );
  }

  private say(message: HTMLElement): void {
    this.messages.append(message);
    if (this.messages.childElementCount > MAX_MESSAGES) this.messages.firstElementChild?.remove();
  }
}

// The SQL screen: an editor, and below it what its statements gave.

import { LiveResult } from "../results/live";
import { type Client, SqlError } from "../server/client";
import { Latest, persist } from "../server/poll";
import { type Child, h, show } from "../ui/dom";
import { button, errorBox, note } from "../ui/parts";
import { Completer } from "./completion";
import { DEMO_QUERY, DEMO_SETUP, demoOffer } from "./demo";
import { Editor } from "./editor";
import { History } from "./history";
import { orderOf } from "./order";
import { Run } from "./run";
import { type Span, statementsOf } from "./tokens";

const SUBSCRIBABLE = ["select", "with", "values", "table", "("];
const REPEATABLE = [...SUBSCRIBABLE, "show", "explain"];
const DEFINING = ["create", "alter", "drop", "do", "call"];
/** Other clients create objects too. */
const NAMES_LAST_MS = 30_000;
const COMMAND_KEY = navigator.userAgent.includes("Mac") ? "⌘" : "Ctrl";

export class SqlScreen {
  private readonly completer = new Completer();
  private readonly history: History;
  private readonly editor: Editor;
  private readonly runButton = button("Run", () => void this.submit(), "primary");
  private readonly cancelButton = button("Cancel", () => this.run?.cancel());
  private readonly liveSwitch = h("input", {
    type: "checkbox",
    role: "switch",
    onchange: () => this.toggleLive(),
  });
  private readonly messages = h("div", { class: "messages", "aria-live": "polite" });
  private readonly results = h("div", { class: "results" });
  readonly element: HTMLElement;
  private readonly following: Latest;
  private readonly learning: Latest;
  private learnedAt = 0;
  private run: Run | undefined;
  /** The last statements that ended in a query, which the switch makes live. */
  private lastQuery: Span | undefined;
  private hasOutput = false;

  constructor(
    private readonly client: Client,
    private readonly signal: AbortSignal,
  ) {
    [this.following, this.learning] = [new Latest(signal), new Latest(signal)];
    this.history = new History(client.login.user);
    this.editor = new Editor(this.completer, (text) => (this.history.draft = text));
    this.editor.text = this.history.draft;
    this.editor.element.addEventListener("keydown", () => {
      if (performance.now() - this.learnedAt > NAMES_LAST_MS) this.learnNames();
    });
    this.cancelButton.disabled = true;
    const toolbar = h(
      "div",
      { class: "toolbar" },
      this.runButton,
      this.cancelButton,
      h("label", { class: "switch" }, this.liveSwitch, "Live"),
      h(
        "span",
        { class: "keys" },
        h("kbd", {}, `${COMMAND_KEY}+Enter`),
        " runs the selection, or everything",
      ),
      button("History", () => this.history.browse((sql) => this.edit(sql))),
    );
    const onkeydown = (event: KeyboardEvent): void => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
        event.preventDefault();
        void this.submit();
      } else if (event.key === "Escape" && !event.defaultPrevented) this.run?.cancel();
    };
    this.element = h(
      "div",
      { class: "sql screen", onkeydown },
      h("h1", { class: "unseen" }, "SQL"),
      this.editor.element,
      toolbar,
      this.messages,
      this.results,
    );
  }

  /** Each time that the screen comes into sight. */
  enter(): void {
    this.learnNames();
    if (this.hasOutput) return;
    void persist(this.signal, async () => {
      const [objects] = await this.client.read(
        "SELECT id FROM freshet_catalog.objects LIMIT 1",
        this.signal,
      );
      if (this.hasOutput) return;
      const advice = note(
        "Run a query to see its rows here. Switch on Live, and they change as the data does.",
      );
      show(
        this.results,
        objects?.length === 0
          ? demoOffer(() => void this.startDemo())
          : h("div", { class: "welcome" }, advice),
      );
    });
  }

  edit(sql: string): void {
    this.editor.text = sql;
    this.editor.focus(sql.length);
  }

  focus(): void {
    this.editor.focus();
  }

  private learnNames(): void {
    const signal = this.learning.begin();
    this.learnedAt = performance.now();
    void persist(signal, () => this.completer.load(this.client, signal));
  }

  private async startDemo(): Promise<void> {
    if (this.run || !(await this.execute({ text: DEMO_SETUP, start: 0 }))) return;
    this.edit(DEMO_QUERY);
    this.liveSwitch.checked = true;
    await this.submit();
  }

  private async submit(): Promise<void> {
    const { span } = this.editor;
    const statements = statementsOf(span);
    const last = statements.at(-1);
    if (this.run || !last) return;
    this.history.add(span.text.trim());
    this.editor.paint();
    const endsInQuery = REPEATABLE.includes(last.firstWord);
    if (endsInQuery) this.lastQuery = span;
    show(this.messages);
    if (!endsInQuery || !this.liveSwitch.checked) {
      await this.execute(span);
      return;
    }
    const earlier = { text: span.text.slice(0, last.start - span.start), start: span.start };
    if (statements.length === 1 || (await this.execute(earlier))) this.follow(span);
  }

  /** Whether all statements succeeded. A live result stays, unless they return rows of their own. */
  private async execute(span: Span): Promise<boolean> {
    const run = new Run(this.client, this.signal, () => {
      this.following.stop();
      show(this.results, ...run.panels.map((panel) => panel.element));
      this.results.scrollTop = this.results.scrollHeight;
    });
    if (!this.liveSwitch.checked || !this.hasOutput) show(this.results);
    const waiting = h("p", { class: "note waiting" }, "Running…");
    show(this.messages, run.messages, waiting);
    this.setRun(run);
    try {
      await run.send(span.text);
      return true;
    } catch (error) {
      this.report(error, span.text, 0, span);
      return false;
    } finally {
      waiting.remove();
      this.setRun(undefined);
      if (statementsOf(span).some(({ firstWord }) => DEFINING.includes(firstWord)))
        this.learnNames();
    }
  }

  private setRun(run: Run | undefined): void {
    [this.run, this.hasOutput] = [run, true];
    // Not `disabled`, which would take the focus away.
    this.runButton.ariaDisabled = String(run !== undefined);
    this.cancelButton.disabled = !run;
  }

  private toggleLive(): void {
    if (!this.liveSwitch.checked) return this.following.stop();
    const { span } = this.editor;
    const query = REPEATABLE.includes(statementsOf(span).at(-1)?.firstWord ?? "")
      ? span
      : this.lastQuery;
    if (!query || this.run) return;
    show(this.messages);
    this.follow(query);
  }

  /** Follows the last statement, under the settings of those before it. It repeats none of their writes. */
  private follow(span: Span): void {
    const statements = statementsOf(span);
    const query = statements.pop();
    if (!query) return;
    const settings = statements
      .map(({ firstWord, text }) => (firstWord === "set" ? `${text};` : ""))
      .join("");
    const opening = `${settings}SUBSCRIBE (`;
    const subscription = SUBSCRIBABLE.includes(query.firstWord)
      ? `${opening}${query.text}) WITH (PROGRESS)`
      : undefined;
    const live = new LiveResult(
      this.client,
      {
        subscription,
        query: settings + query.text,
        order: (columns) => orderOf(query.text, columns),
      },
      (panel) => show(this.results, panel.element),
    );
    this.hasOutput = true;
    const waiting = h(
      "p",
      { class: "note waiting" },
      "Waiting for the first rows… Switch Live off to stop.",
    );
    show(this.results, waiting);
    live
      .follow(this.following.begin())
      .catch((error: unknown) =>
        this.report(
          error,
          live.sent,
          (live.sent === subscription ? opening : settings).length,
          query,
        ),
      )
      .finally(() => waiting.remove());
  }

  /** `sent` has the text of `span` from `offset` on. */
  private report(error: unknown, sent: string, offset: number, span: Span): void {
    const position = error instanceof SqlError ? error.report.position : undefined;
    let place: Child;
    if (position !== undefined && this.editor.text.startsWith(span.text, span.start)) {
      // The server counts characters, and JavaScript UTF-16 units.
      const inSent = Array.from(sent)
        .slice(0, position - 1)
        .join("").length;
      const at = span.start + Math.min(Math.max(inSent - offset, 0), span.text.length);
      const lines = this.editor.text.slice(0, at).split("\n");
      this.editor.paint(at);
      place = button(
        `Line ${lines.length}, column ${Array.from(lines.at(-1) ?? "").length + 1}`,
        () => this.editor.focus(at),
      );
    }
    this.messages.append(errorBox(error, place));
    this.messages.scrollTop = this.messages.scrollHeight;
  }
}

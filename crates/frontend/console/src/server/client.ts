// The console's only way to the server: POST /v1/sql.

export type Cell = string | null;

export interface Column {
  name: string;
  type: string;
}

export interface Report {
  severity: string;
  code: string;
  message: string;
  detail?: string;
  hint?: string;
  context?: string;
  /** In characters of the statement's text, from 1. */
  position?: number;
}

/** A line of the stream has one of these. */
export interface ServerEvent {
  pid?: number;
  columns?: Column[];
  row?: Cell[];
  tag?: string;
  notice?: Report;
  error?: Report;
  done?: true;
}

export interface Statement {
  sql: string;
  params?: Cell[];
  settings?: Record<string, string>;
}

export interface Login {
  user: string;
  password: string;
  database: string;
}

/** A row by the names of its columns. */
export type Fields = Partial<Record<string, string>>;

export class SqlError extends Error {
  constructor(readonly report: Report) {
    super(report.message);
  }
}

export class ServerAway extends Error {
  constructor() {
    super("The server is unreachable.");
  }
}

/** For the console's own queries, which must change nothing and call no user's function by mistake. */
const MONITOR = {
  application_name: "freshet console monitor",
  default_transaction_read_only: "on",
  search_path: "pg_catalog",
  statement_timeout: "15s",
};
/** A server that takes this long over one of those has stopped answering. */
const SILENCE_MS = 20_000;
export const MONITOR_NAME = MONITOR.application_name;

function basicAuthorization({ user, password }: Login): string {
  const utf8 = new TextEncoder().encode(`${user}:${password}`);
  return `Basic ${btoa(Array.from(utf8, (byte) => String.fromCharCode(byte)).join(""))}`;
}

export class Client {
  onReachable: (isReachable: boolean) => void = () => undefined;
  onRefused: (error: SqlError) => void = () => undefined;

  constructor(readonly login: Login) {}

  /** Hands over each event, and throws if the statement fails. */
  async stream(
    statement: Statement,
    signal: AbortSignal,
    take: (event: ServerEvent) => void,
  ): Promise<void> {
    const response = await this.post(statement, signal);
    const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
    let [rest, failure]: [string, Report?] = [""];
    try {
      for (;;) {
        const chunk = await reader?.read().catch(() => undefined);
        if (chunk?.value === undefined) throw this.lost(signal);
        const lines = chunk.value.split("\n");
        lines[0] = rest + (lines[0] ?? "");
        rest = lines.pop() ?? "";
        for (const line of lines) {
          signal.throwIfAborted();
          const event = JSON.parse(line) as ServerEvent;
          failure ??= event.error;
          if (event.done && failure) throw new SqlError(failure);
          if (event.done) {
            // Read to its end, a response leaves its connection open for the next.
            await reader?.read().catch(() => undefined);
            return;
          }
          take(event);
        }
      }
    } finally {
      // Closing the connection stops the statement.
      reader?.cancel().catch(() => undefined);
    }
  }

  /** Runs the console's own queries, and returns the rows of each. */
  async read(sql: string, signal: AbortSignal, params?: Cell[]): Promise<Fields[][]> {
    const results: Fields[][] = [];
    let names: string[] = [];
    const patience = AbortSignal.any([signal, AbortSignal.timeout(SILENCE_MS)]);
    await this.stream({ sql, params, settings: MONITOR }, patience, ({ columns, row }) => {
      if (columns) results.push([]);
      if (columns) names = columns.map((column) => column.name);
      if (row)
        results
          .at(-1)
          ?.push(Object.fromEntries(names.map((name, at) => [name, row[at] ?? undefined])));
    });
    return results;
  }

  private async post(statement: Statement, signal: AbortSignal): Promise<Response> {
    const settings = { application_name: "freshet console", ...statement.settings };
    const response = await fetch("v1/sql", {
      method: "POST",
      headers: {
        accept: "application/x-ndjson",
        authorization: basicAuthorization(this.login),
        "content-type": "application/json",
      },
      body: JSON.stringify({ ...statement, settings, database: this.login.database }),
      // Otherwise the browser answers a 401 with a dialog of its own.
      credentials: "omit",
      signal,
    }).catch(() => undefined);
    if (response?.ok) {
      this.onReachable(true);
      return response;
    }
    // What a proxy says in the server's absence is not ours.
    const refusal = (await response?.json().catch(() => undefined)) as ServerEvent | undefined;
    if (!refusal?.error?.code) throw this.lost(signal);
    this.onReachable(true);
    const error = new SqlError(refusal.error);
    if (response?.status === 401 || error.report.code === "3D000") this.onRefused(error);
    throw error;
  }

  private lost(signal: AbortSignal): unknown {
    const reason: unknown = signal.reason;
    if (signal.aborted && !(reason instanceof DOMException && reason.name === "TimeoutError"))
      return reason;
    this.onReachable(false);
    return new ServerAway();
  }
}

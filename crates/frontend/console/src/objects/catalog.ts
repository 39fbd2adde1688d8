// The objects of the database, how each is doing, and what each reads.

import type { Client, Fields } from "../server/client";
import { poll } from "../server/poll";
import { duration, percent } from "../ui/format";
import { type Edge, grouped, reachable } from "../ui/layout";
import type { Tone } from "../ui/parts";

export interface Health {
  tone: Tone;
  label: string;
  error?: string;
}

export interface Dataflow {
  isBuilt: boolean;
  progress: number;
  lag: number;
  memory: number;
  disk: number;
  error?: string;
}

export interface CatalogObject {
  id: number;
  schema: string;
  name: string;
  /** With its schema, and quoted for SQL. */
  sqlName: string;
  type: string;
  owner: string;
  cluster?: string;
  dataflow?: Dataflow;
  health: Health;
}

export interface Catalog {
  objects: Map<number, CatalogObject>;
  /** From each input to its reader. */
  edges: Edge[];
}

const REFRESH_MS = 2000;
/** From this many seconds on, a lag is worth a colour. */
const NOTABLE_LAG = 5;
/** Puts `t2` before `t10`. */
const NAME_ORDER = new Intl.Collator("en", { numeric: true });

const QUERIES = `
  SELECT id, schema, name, quote_ident(schema) || '.' || quote_ident(name) AS sql_name, type, owner, cluster
  FROM freshet_catalog.objects;
  SELECT id, depends_on FROM freshet_catalog.dependencies;
  SELECT id, unnest(objects) AS name, hydrated, progress, extract(epoch FROM lag) AS lag, memory_bytes, disk_bytes, error
  FROM freshet_catalog.dataflows;
  SELECT schema, name, status, error, lag_seconds AS lag FROM freshet_catalog.sources
  UNION ALL SELECT schema, name, status, error, NULL FROM freshet_catalog.source_tables
  UNION ALL SELECT schema, name, status, error, NULL FROM freshet_catalog.sinks;
  SELECT schema, name, min(message) AS message FROM freshet_catalog.view_errors GROUP BY schema, name;
  SELECT name, status, error FROM freshet_catalog.clusters`;

export function toneOfStatus(status: string): Tone {
  if (status === "running") return "good";
  if (["failed", "disconnected"].includes(status)) return "bad";
  return ["stalled", "degraded", "paused", "unresponsive"].includes(status) ? "warn" : "busy";
}

export function needsAttention({ health }: CatalogObject): boolean {
  return health.tone === "bad" || health.tone === "warn";
}

export function linkTo({ id }: CatalogObject, tab = ""): string {
  return `#/objects/${id}${tab && `/${tab}`}`;
}

function lagging(lag: number): Health | undefined {
  return lag >= NOTABLE_LAG ? { tone: "warn", label: `${duration(lag)} behind` } : undefined;
}

function connectorHealth({ status = "", error, lag }: Fields): Health {
  return (
    (status === "running" ? lagging(Number(lag)) : undefined) ?? {
      tone: toneOfStatus(status),
      label: status,
      error,
    }
  );
}

function viewHealth(
  dataflow: Dataflow | undefined,
  cluster: Fields | undefined,
  failure: string | undefined,
): Health {
  const { status = "running", error } = cluster ?? {};
  if (status !== "running")
    return { tone: toneOfStatus(status), label: `cluster ${status}`, error };
  if (dataflow?.error) return { tone: "bad", label: "suspended", error: dataflow.error };
  if (failure) return { tone: "bad", label: "failing", error: failure };
  if (!dataflow) return { tone: "plain", label: "" };
  if (!dataflow.isBuilt) return { tone: "busy", label: `building ${percent(dataflow.progress)}` };
  return lagging(dataflow.lag) ?? { tone: "good", label: "current" };
}

function dataflowOf(row: Fields): Dataflow {
  return {
    isBuilt: row.hydrated === "t",
    progress: Number(row.progress),
    lag: Number(row.lag),
    memory: Number(row.memory_bytes),
    disk: Number(row.disk_bytes),
    error: row.error,
  };
}

/** A view that keeps up with its inputs is not current while their source is in trouble. */
function passOnTroubleOfSources({ objects, edges }: Catalog): void {
  const leaving = grouped(edges, ([from]) => from);
  const inputs = [...objects.values()].filter(({ cluster, type }) => !cluster && type !== "sink");
  // The tables of a degraded source say for themselves which has failed.
  for (const { id, health } of inputs.filter((it) => it.health.label !== "degraded")) {
    if (health.tone === "good" || health.tone === "plain") continue;
    for (const reader of reachable([id], (it) => leaving.get(it)?.map(([, to]) => to) ?? [])) {
      const view = objects.get(reader);
      if (view?.health.label === "current")
        view.health = { ...health, label: `source ${health.label}` };
    }
  }
}

async function readCatalog(client: Client, signal: AbortSignal): Promise<Catalog> {
  const [
    listed = [],
    dependencies = [],
    dataflows = [],
    connectors = [],
    failures = [],
    clusters = [],
  ] = await client.read(QUERIES, signal);
  const keyOf = ({ schema, name }: Fields): string => JSON.stringify([schema, name]);
  const byId = grouped(listed, ({ id }) => id);
  // Mutually recursive views share the dataflow of the first.
  const dataflowsByName = grouped(dataflows, ({ id, name }) =>
    keyOf({ schema: byId.get(id)?.[0]?.schema, name }),
  );
  const [connectorsByName, failuresByName] = [grouped(connectors, keyOf), grouped(failures, keyOf)];
  const objects = new Map<number, CatalogObject>();
  const qualified = ({ schema = "", name = "" }: Fields): string => `${schema} ${name}`;
  for (const row of listed.sort((a, b) => NAME_ORDER.compare(qualified(a), qualified(b)))) {
    const { schema = "", name = "", sql_name: sqlName = "", type = "", owner = "", cluster } = row;
    const [dataflow] =
      cluster === undefined ? [] : (dataflowsByName.get(keyOf(row)) ?? []).map(dataflowOf);
    const [connector] = connectorsByName.get(keyOf(row)) ?? [];
    const [failure] = failuresByName.get(keyOf(row)) ?? [];
    const health = connector
      ? connectorHealth(connector)
      : viewHealth(
          dataflow,
          clusters.find((it) => it.name === cluster),
          failure?.message,
        );
    objects.set(Number(row.id), {
      id: Number(row.id),
      schema,
      name,
      sqlName,
      type,
      owner,
      cluster,
      dataflow,
      health,
    });
  }
  const edges = dependencies.map(({ id, depends_on }): Edge => [Number(depends_on), Number(id)]);
  const catalog = { objects, edges };
  passOnTroubleOfSources(catalog);
  return catalog;
}

export function watchCatalog(
  client: Client,
  signal: AbortSignal,
  take: (catalog: Catalog) => void,
  fail: (error: unknown) => void,
): void {
  poll(REFRESH_MS, signal, async () => take(await readCatalog(client, signal)), fail);
}

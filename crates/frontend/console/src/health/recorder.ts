// The server's figures over time, from the moment at which the console was opened.

import type { Client, Fields } from "../server/client";
import { poll } from "../server/poll";

/** A figure that is not known is NaN. */
export interface Sample {
  at: number;
  commitRate: number;
  conflictRate: number;
  meanLatency: number;
  /** The bound of the histogram's bucket that has the 99th percentile. */
  slowLatency: number;
  viewLag: number;
  sourceLag: number;
  memory: number;
  viewMemory: number;
  diskUsed: number;
  diskFree: number;
  acceptsWrites: boolean;
}

interface Reading {
  at: number;
  health: Fields;
  latencies: Fields[];
}

const SAMPLE_MS = 2000;
const KEPT_MS = 30 * 60_000;

const QUERIES = `
  SELECT * FROM freshet_catalog.health;
  SELECT * FROM freshet_catalog.commit_latencies ORDER BY up_to_seconds;
  SELECT coalesce(extract(epoch FROM max(lag)), 0) AS lag, coalesce(sum(memory_bytes), 0) AS memory FROM freshet_catalog.dataflows;
  SELECT max(lag_seconds) AS lag FROM freshet_catalog.sources`;

/** Counts begin again with a restart. */
function growth(now: string | undefined, before: string | undefined): number {
  const difference = Number(now) - Number(before);
  return difference >= 0 ? difference : NaN;
}

function slowLatency(now: Fields[], before: Fields[] = []): number {
  const counts = now.map((bucket, at) => growth(bucket.commits, before[at]?.commits));
  const total = counts.reduce((sum, count) => sum + count, 0);
  let seen = 0;
  const bucket = counts.findIndex((count) => (seen += count) >= 0.99 * total);
  // The last bucket has no bound.
  return total > 0 ? Number(now[Math.min(bucket, now.length - 2)]?.up_to_seconds) : NaN;
}

export class Recorder {
  samples: Sample[] = [];
  /** Why the last sample is missing. */
  failure: unknown;
  onChange: () => void = () => undefined;
  private previous: Reading | undefined;

  /** Its queries are also how the console notices that the server has gone, or is back. */
  constructor(client: Client, signal: AbortSignal) {
    const settle = (failure?: unknown): void => {
      this.failure = failure;
      this.onChange();
    };
    const sample = async (): Promise<void> => {
      this.add(await client.read(QUERIES, signal));
      settle();
    };
    poll(SAMPLE_MS, signal, sample, settle);
  }

  private add(results: Fields[][]): void {
    const [[health = {}] = [], latencies = [], [views] = [], [sources] = []] = results;
    const [at, before] = [Date.now(), this.previous];
    const grown = (name: string): number => growth(health[name], before?.health[name]);
    const seconds = (at - (before?.at ?? NaN)) / 1000;
    this.samples = this.samples.filter((sample) => sample.at > at - KEPT_MS);
    this.samples.push({
      at,
      commitRate: grown("commits") / seconds,
      conflictRate: grown("conflicts") / seconds,
      meanLatency: grown("commit_seconds") / grown("commits"),
      slowLatency: slowLatency(latencies, before?.latencies),
      viewLag: Number(views?.lag),
      sourceLag: Number(sources?.lag),
      memory: Number(health.memory_bytes),
      viewMemory: Number(views?.memory),
      diskUsed: Number(health.disk_used_bytes),
      diskFree: Number(health.disk_free_bytes),
      acceptsWrites: health.storage_up === "t",
    });
    this.previous = { at, health, latencies };
  }
}

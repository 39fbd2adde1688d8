// Waiting, and asking again.

import { ServerAway } from "./client";

/** Ends early if `signal` does. */
export function sleep(milliseconds: number, signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const wake = (): void => {
      clearTimeout(timer);
      signal.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, signal.aborted ? 0 : milliseconds);
    signal.addEventListener("abort", wake);
  });
}

/** The longer the server took, the longer it is left alone. */
export function pauseAfter(started: number, least: number): number {
  return Math.min(Math.max(least, 3 * (performance.now() - started)), 10 * least);
}

/** Runs `refresh` until `signal` ends. The page as a whole says when the server is away. */
export function poll(
  milliseconds: number,
  signal: AbortSignal,
  refresh: () => Promise<void>,
  fail: (error: unknown) => void,
): void {
  void (async () => {
    while (!signal.aborted) {
      const started = performance.now();
      await refresh().catch((error: unknown) => {
        if (!signal.aborted && !(error instanceof ServerAway)) fail(error);
      });
      await sleep(pauseAfter(started, milliseconds), signal);
    }
  })();
}

/** Tries until it succeeds. For comforts, whose absence needs no message. */
export async function persist(signal: AbortSignal, attempt: () => Promise<void>): Promise<void> {
  for (let pause = 1000; !signal.aborted; pause = Math.min(2 * pause, 30_000)) {
    try {
      await attempt();
      return;
    } catch {
      await sleep(pause, signal);
    }
  }
}

/** Work of which only the latest goes on. */
export class Latest {
  private controller = new AbortController();

  constructor(private readonly parent: AbortSignal) {}

  begin(): AbortSignal {
    this.stop();
    this.controller = new AbortController();
    return AbortSignal.any([this.parent, this.controller.signal]);
  }

  stop(): void {
    this.controller.abort();
  }
}

// An object's rows, live.

import { type LiveQuery, LiveResult } from "../results/live";
import { poll } from "../server/poll";
import { h, show } from "../ui/dom";
import { whole } from "../ui/format";
import { errorBox, note } from "../ui/parts";
import type { CatalogObject } from "./catalog";
import { sizeQuery } from "./overview";
import type { Tab, TabContext } from "./tab";

const MAX_FOLLOWED_WHOLE = 20_000;
const SAMPLE = 1000;
const RETRY_MS = 2000;

/** A subscription with a LIMIT would keep the whole relation in a dataflow, just for a look at it. */
function liveQuery({ sqlName, name }: CatalogObject, rows: number): LiveQuery {
  if (rows <= MAX_FOLLOWED_WHOLE) {
    return {
      subscription: `SUBSCRIBE ${sqlName} WITH (PROGRESS)`,
      query: `SELECT * FROM ${sqlName}`,
      fileName: name,
    };
  }
  const remark = `Up to ${whole(SAMPLE)} rows, read again every few seconds.`;
  return { query: `SELECT * FROM ${sqlName} LIMIT ${SAMPLE}`, remark, fileName: name };
}

export function contentsTab({ client, signal, object }: TabContext): Tab {
  const element = h("div", { class: "results" }, note("Waiting for the first rows…"));
  const follow = async (): Promise<void> => {
    const [[size] = []] = await client.read(sizeQuery(object.id), signal);
    // A plain view has no known size, nor has one that is being built.
    const rows = object.dataflow?.isBuilt === false ? Infinity : Number(size?.rows ?? Infinity);
    await new LiveResult(client, liveQuery(object, rows), (panel) =>
      show(element, panel.element),
    ).follow(signal);
  };
  // The rows of a failing view come back once the cause is corrected.
  poll(RETRY_MS, signal, follow, (error) => show(element, errorBox(error)));
  return { element };
}

import { poll } from "../server/poll";
import { type Child, h, patch } from "./dom";
import { errorBox, note } from "./parts";

const REFRESH_MS = 2000;

/** An element that shows what `read` gives, again and again. */
export function refreshed(signal: AbortSignal, read: () => Promise<Child[]>): HTMLElement {
  const element = h("div", { class: "sections" }, note("Loading…"));
  poll(
    REFRESH_MS,
    signal,
    async () => patch(element, ...(await read())),
    (error) => patch(element, errorBox(error)),
  );
  return element;
}

// What the tabs of an object have in common.

import type { Client } from "../server/client";
import type { Catalog, CatalogObject } from "./catalog";

export interface TabContext {
  client: Client;
  /** Ends when the tab is left. */
  signal: AbortSignal;
  /** As it was when the tab was opened. */
  object: CatalogObject;
}

export interface Tab {
  element: HTMLElement;
  /** Hears of each new reading of the catalog. */
  update?: (catalog: Catalog, object: CatalogObject) => void;
}

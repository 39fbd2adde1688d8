// Places a directed graph in layers, so that its edges run one way and seldom cross.

export type Edge = [from: number, to: number];

/** `layer` counts along the edges, and `offset` across them, in units of one node. */
export interface Place {
  layer: number;
  offset: number;
}

export interface Layout {
  places: Map<number, Place>;
  /** For each edge: its start, a place in each layer that it passes, and its end. */
  routes: Place[][];
}

interface Vertex extends Place {
  breadth: number;
  before: Vertex[];
  after: Vertex[];
}

/** The room that an edge takes in a layer that it passes. */
const LANE = 0.25;
/** Longer edges get no lanes, of which a long chain with shortcuts would need too many. */
const MAX_LANES = 12;

export function grouped<T, Key>(items: Iterable<T>, keyOf: (item: T) => Key): Map<Key, T[]> {
  const groups = new Map<Key, T[]>();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.get(key)?.push(item)) groups.set(key, [item]);
  }
  return groups;
}

/** The nodes that can be reached from `start` along `next`, itself included. */
export function reachable(start: number[], next: (id: number) => number[]): Set<number> {
  const found = new Set(start);
  for (const id of found) for (const other of next(id)) found.add(other);
  return found;
}

/** The connected parts of a graph, in the order of their first nodes. */
export function components(ids: number[], edges: Edge[]): { ids: number[]; edges: Edge[] }[] {
  const touching = grouped(
    edges.flatMap(([from, to]): Edge[] => [
      [from, to],
      [to, from],
    ]),
    ([from]) => from,
  );
  const firstOf = new Map<number, number>();
  for (const id of ids) {
    if (firstOf.has(id)) continue;
    for (const other of reachable([id], (it) => touching.get(it)?.map(([, to]) => to) ?? []))
      firstOf.set(other, id);
  }
  const edgesOf = grouped(edges, ([from]) => firstOf.get(from));
  return [...grouped(ids, (id) => firstOf.get(id))].map(([first, ids]) => ({
    ids,
    edges: edgesOf.get(first) ?? [],
  }));
}

/** Each node comes after all that lead to it. A cycle is cut at its first node. */
function layersOf(ids: number[], edges: Edge[]): Map<number, number> {
  const [leaving, entering] = [grouped(edges, ([from]) => from), grouped(edges, ([, to]) => to)];
  const layers = new Map<number, number>();
  const inputs = (id: number): number[] => entering.get(id)?.map(([from]) => from) ?? [];
  const awaited = new Map(ids.map((id) => [id, inputs(id).length]));
  for (const root of [...ids.filter((id) => !entering.has(id)), ...ids]) {
    const ready = [root];
    for (const id of ready) {
      if (layers.has(id)) continue;
      layers.set(
        id,
        inputs(id).reduce((layer, from) => Math.max(layer, (layers.get(from) ?? -1) + 1), 0),
      );
      for (const [, to] of leaving.get(id) ?? []) {
        awaited.set(to, (awaited.get(to) ?? 0) - 1);
        if (awaited.get(to) === 0) ready.push(to);
      }
    }
  }
  // A root stands right before its first reader.
  for (const id of ids.filter((it) => !entering.has(it) && leaving.has(it))) {
    layers.set(id, Math.min(...(leaving.get(id) ?? []).map(([, to]) => layers.get(to) ?? 1)) - 1);
  }
  return layers;
}

/** Puts each vertex level with its first neighbour, or else at the next free place. */
function align(layer: Vertex[], side: "before" | "after", reorders: boolean): void {
  const mean = (it: Vertex): number =>
    it[side].reduce((sum, other) => sum + other.offset, 0) / it[side].length;
  if (reorders) {
    const keys = new Map(layer.map((it) => [it, it[side].length > 0 ? mean(it) : it.offset]));
    layer.sort((a, b) => (keys.get(a) ?? 0) - (keys.get(b) ?? 0));
  }
  let free = 0;
  for (const vertex of layer) {
    const first = vertex[side].reduce((least, other) => Math.min(least, other.offset), Infinity);
    const wanted = reorders ? 0 : Number.isFinite(first) ? first : vertex.offset;
    vertex.offset = Math.max(wanted, free - (1 - vertex.breadth) / 2);
    free = vertex.offset + (1 + vertex.breadth) / 2;
  }
}

export function layOut(ids: number[], edges: Edge[]): Layout {
  const vertex = (layer: number, breadth: number): Vertex => ({
    layer,
    breadth,
    offset: 0,
    before: [],
    after: [],
  });
  const layerOf = layersOf(ids, edges);
  const places = new Map(ids.map((id) => [id, vertex(layerOf.get(id) ?? 0, 1)]));
  const routes = edges.map((edge) => {
    const [from, to] = edge.map((id) => places.get(id));
    if (!from || !to) return [];
    const passed = to.layer - from.layer - 1;
    const lanes = Array.from({ length: passed > MAX_LANES ? 0 : passed }, (_, index) =>
      vertex(from.layer + index + 1, LANE),
    );
    const route = [from, ...lanes, to];
    route.reduce((earlier, later) => {
      earlier.after.push(later);
      later.before.push(earlier);
      return later;
    });
    return route;
  });
  const byLayer = grouped(new Set([...places.values(), ...routes.flat()]), (it) => it.layer);
  const layers = [...byLayer].sort(([a], [b]) => a - b).map(([, layer]) => layer);
  for (const reorders of [true, false]) {
    for (const layer of layers) align(layer, "before", reorders);
    for (const layer of layers.toReversed()) align(layer, "after", reorders);
    if (reorders) for (const layer of layers) align(layer, "before", reorders);
  }
  return { places, routes };
}
